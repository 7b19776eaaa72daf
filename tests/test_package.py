"""What the kernels assume of Numba, and that the docs, examples and benchmarks run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unspool as us
from unspool.kernels.jit import generic_kernel
from unspool.kernels.memory import copy, span

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in page.read_text()
]


def python(*arguments):
    """Run a program as users do, without bounds checks."""
    env = {**os.environ, "NUMBA_BOUNDSCHECK": "0"}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@generic_kernel
def shift(to, source, size):
    copy(span(to), 0, span(source), 1, size)


def test_raw_copies_are_bounds_checked_in_tests():
    to, source = np.zeros(4, np.uint8), np.arange(4, dtype=np.uint8)
    shift(to, source, 3)
    assert to.tolist() == [1, 2, 3, 0]
    with pytest.raises(IndexError):
        shift(to, source, 4)


def test_kernels_do_no_reference_counting():
    with pytest.raises(Exception, match="NRT required but not enabled"):
        generic_kernel(lambda: np.zeros(3).size)()


def test_import_loads_no_integration():
    loaded = python("-c", "import sys, unspool; print(*sys.modules)").split()
    assert not {"torch", "gymnasium", "jax", "pettingzoo"} & set(loaded)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_in_the_docs_run(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    namespace = {}
    exec("\n".join(blocks), namespace)
    assert any(isinstance(value, us.Source) and value.schema for value in namespace.values())


def test_quickstart_prints_its_rates():
    output = python("examples/quickstart.py")
    assert len(re.findall(r"[\d,]+ steps/s", output)) == 2


def test_dqn_starts_to_learn():
    returns = re.findall(r"mean return ([\d.]+)", python("examples/dqn.py", "--steps", 20_000))
    assert max(map(float, returns)) > 60  # random play gets 22


def test_her_starts_to_learn():
    successes = re.findall(r"success (\d+)%", python("examples/her.py", "--steps", 2_000))
    assert max(map(int, successes)) >= 50


def test_benchmarks_run():
    output = python("benchmarks/run.py", "train_per", "--peers", "--rounds", 1)
    assert re.search(r"train_per 64 +\d", output)

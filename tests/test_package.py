"""What the kernels assume of Numba, and that the docs, examples and benchmarks run."""

import ast
import re
from importlib.util import resolve_name

import numpy as np
import pytest
import writers
from helpers import ROOT, launch, python, run_page

from unspool.kernels.jit import generic_kernel
from unspool.kernels.memory import copy, span

PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))
    if "```python" in page.read_text()
]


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
    assert not {
        "torch",
        "gymnasium",
        "jax",
        "pettingzoo",
        "av",
        "h5py",
        "pyarrow",
        "zarr",
        "PIL",
        "tqdm",
        "stable_baselines3",
        "tensordict",
    } & set(loaded)


# Each may import only those before it.
LAYERS = [
    "errors",
    "checks",
    "limits",
    "nested",
    "progress",
    "ragged",
    "transposing",
    "group",
    "schema",
    "kernels",
    "learn",
    "store",
    "dataset",
    "sample",
    "rollout",
    "disk",
    "formats",
    "durable",
    "parallel",
    "pettingzoo",
    "mlagents",
    "torch",
    "distributed",
    "sb3",
    "torchrl",
    "cli",
    "__init__",
    "__main__",
]


def imports_of(file):
    """The modules that a file imports anywhere, by their full names."""
    package = ".".join(file.relative_to(ROOT / "src").parent.parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_one_way_and_only_kernels_use_numba():
    for file in (package := ROOT / "src/unspool").rglob("*.py"):
        layer = file.relative_to(package).parts[0].removesuffix(".py")
        for top, inner, *_ in (f"{name}.".split(".") for name in imports_of(file)):
            assert top != "unspool" or LAYERS.index(inner) <= LAYERS.index(layer), (file, inner)
            assert top not in ("numba", "llvmlite") or layer == "kernels", file


def test_the_reference_and_the_chart_are_up_to_date():
    assert python("docs/build.py", "--check") == ""


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles
            ], page


@pytest.mark.filterwarnings("ignore:.*fork")  # other tests have started threads
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_in_the_docs_run(page):
    namespace = run_page(page)
    filled = [namespace[name] for name in ("buffer", "rollout", "batch") if name in namespace]
    assert len(filled[0]) > 0


def test_quickstart_prints_its_rates():
    output = python("examples/quickstart.py")
    assert len(re.findall(r"[\d,]+ steps/s", output)) == 2


def test_dqn_starts_to_learn():
    returns = re.findall(r"mean return ([\d.]+)", python("examples/dqn.py", "--steps", 20_000))
    assert max(map(float, returns)) > 60  # random play gets 22


def test_her_starts_to_learn():
    successes = re.findall(r"success (\d+)%", python("examples/her.py", "--steps", 2_000))
    assert max(map(int, successes)) >= 50


def test_recurrent_ppo_starts_to_learn():
    output = python("examples/recurrent_ppo.py", "--steps", 70_000)
    assert max(map(float, re.findall(r"mean return ([\d.]+)", output))) > 100  # random play gets 22


def test_multi_agent_ppo_beats_random_play():
    output = python("examples/multi_agent_ppo.py", "--updates", 25, "--tests", 8)
    random, trained = map(float, re.findall(r"(?:random|trained): +([\d.]+)", output))
    assert trained > 2 * random


def test_muzero_starts_to_learn_tic_tac_toe():
    output = python("examples/muzero.py", "--rounds", 1_000, "--tests", 100)
    first, second = map(float, re.findall(r"([\d.]+)% as", output)[-2:])
    assert first + second < 30  # random play loses 29% and 58%


def test_muzero_trains_on_go_at_batch_2048():
    output = python(
        "examples/muzero.py", *["--game", "go", "--batch", "2048", "--rounds", "3", "--tests", "0"]
    )
    assert re.search(r"3 updates .* loss \d", output)


def test_action_chunks_trains_on_a_dataset_that_it_is_given(tmp_path):
    writers.lerobot(tmp_path, writers.episodes_of([30, 80, 60]))
    output = python("examples/action_chunks.py", tmp_path, "--updates", 100)
    first, second = map(float, re.findall(r"loss ([\d.]+)", output))
    assert second < first
    assert "samples held [1, 2, 3] chunks" in output


def test_record_adds_to_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    outputs = [python("examples/record.py", tmp_path, "--episodes", 1) for _ in range(2)]
    assert "in 2 episodes" in outputs[1]


def test_jax_dqn_starts_to_learn_and_compiles_once():
    output = python("examples/jax_dqn.py", "--steps", 30_000)
    assert max(map(float, re.findall(r"mean return ([\d.]+)", output))) > 60
    assert "compiled 1 time" in output


def test_actors_start_to_learn_and_outlive_a_kill():
    output = python("examples/actors.py", "--updates", 3_000)
    assert max(map(float, re.findall(r"mean return ([\d.]+)", output))) > 60
    assert re.search(r"killed an actor.* [1-9] cut", output)


def test_distributed_ppo_starts_to_learn_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "0")
    for updates in 15, 20:
        results = launch(2, "examples/distributed_ppo.py", "--updates", updates, "--save", tmp_path)
        assert [code for code, _, _ in results] == [0, 0], results
    assert re.findall(r"update +(\d+)", results[0][1]) == ["20"]
    assert float(re.findall(r"mean return ([\d.]+)", results[0][1])[0]) > 60


def test_benchmarks_run():
    workloads = "train_per", "gae", "rec", "ppo", "tick", "seq", "muzero", "collate"
    output = python("benchmarks/run.py", *workloads, "--peers", "--rounds", 1)
    titles = "by priority, 64 env", "advantages", "recurrent", "PPO", "tick", "windows", "MuZero"
    assert all(re.search(rf"{title}[^|]* \| \d", output) for title in (*titles, "collate"))


def test_a_short_soak_has_no_wrong_row():
    assert re.search(
        r"\| 1,283,200 \| [\d,]+ \| 0 \|", python("benchmarks/soak.py", "--steps", 1_283_200)
    )

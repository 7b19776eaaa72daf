"""Small builders that the tests share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import unspool as us

ROOT = Path(__file__).parent.parent


def python(*arguments):
    """Run a program as users do, without bounds checks."""
    env = {**os.environ, "NUMBA_BOUNDSCHECK": "0"}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_page(page):
    """Run the examples of a page of the docs, and return what they define."""
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), namespace)
    return namespace


def add(buffer, obs, reward=None, end="terminated", **options):
    """An episode of scalar observations, whose actions repeat them."""
    obs = np.asarray(obs, np.float32)
    steps = len(obs) - options.get("final_obs", True)
    reward = np.ones(steps) if reward is None else reward
    buffer.add_episode({"obs": obs, "action": obs[:steps], "reward": reward}, end=end, **options)
    return buffer


def play(writer, obs, reward=None, end="open"):
    """The same, step by step."""
    steps = len(obs) - 1
    for t in range(steps):
        ended = [t == steps - 1 and end == kind for kind in ("terminated", "truncated")]
        value = 1.0 if reward is None else reward[t]
        writer.add(np.float32(obs[t]), np.float32(obs[t]), value, np.float32(obs[t + 1]), *ended)


def every(source, **options):
    """Each transition once, in the order of ids."""
    options.setdefault("gamma", 0.5)
    (batch,) = us.Transitions(source, seed=0, **options).epoch(10**6)
    order = np.argsort(batch["id"])
    return tree_map(lambda array: array[order], batch)


def pairs(batch):
    return list(zip(batch["obs"].tolist(), batch["next_obs"].tolist(), strict=True))


def tree_map(function, tree):
    if isinstance(tree, dict):
        return {key: tree_map(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(tree_map(function, value) for value in tree)
    return function(tree)


def plain(tree):
    """Nested lists and dtypes, to compare with `==`."""
    return tree_map(_listed, tree)


def _listed(array):
    if isinstance(array, us.Ragged):
        return [_listed(array.values), array.offsets.tolist()]
    return [str(array.dtype), array.tolist()]


def contents(source):
    """Everything that a user can see of a source."""
    names = [*source.schema, "id"]
    episodes = [plain(source.episode(i, names)) for i in range(len(source.lengths))]
    return len(source), dict(source.schema), source.stacked, source.ends.tolist(), episodes

"""Small builders that the tests share."""

import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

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


def launch(count, *arguments, timeout=240):
    """Run a program on ranks as `torchrun` does, but with every socket on 127.0.0.1.

    Returns each one's exit code, output and errors.
    """
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, None, True, master_listen_fd=listener.detach())
    env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port)}
    env |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    env |= {"WORLD_SIZE": str(count), "OMP_NUM_THREADS": "1", "NCCL_SOCKET_IFNAME": "lo"}

    def run(rank):
        own = env | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, env=own, cwd=ROOT, capture_output=True, text=True, timeout=timeout
        )
        return done.returncode, done.stdout, done.stderr

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def opened(path, **options):
    dataset = us.open(path, **options)
    return dataset, dataset.episode(0)


class Loud:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)

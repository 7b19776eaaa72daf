"""Saving and restoring a buffer of 1 GB, beside Stable-Baselines3, TorchRL and plain files.

Every file is synced. Files are restored from the system's cache. Each figure is the best of some
rounds, in which the libraries take turns.
"""

import argparse
import logging
import os
import shutil
import tempfile
import time
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer as Sb3Buffer
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl
from tables import table
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer

import unspool as us

BYTES, ENVS, ACTIONS = 10**9, 64, 6
SHAPES = {"17 floats": ((17,), np.float32), "84 x 84 frames": ((84, 84), np.uint8)}
rng = np.random.default_rng(0)


def noise(shape, dtype):
    return rng.integers(256, size=shape, dtype=np.uint8).astype(dtype, copy=False)


def sync(path):
    for file in [*path.rglob("*"), path, path.parent]:
        os.fsync(descriptor := os.open(file, os.O_RDONLY))
        os.close(descriptor)


class Unspool:
    """Filled by 64 environments, whose episodes last 200 steps on average."""

    def __init__(self, shape, dtype):
        self.shape, self.dtype = shape, dtype
        self.rows = BYTES // (np.empty(shape, dtype).nbytes + 4 * ACTIONS + 8)
        self.buffer = us.Buffer(self.rows)
        self.writer = self.buffer.writer(num_envs=ENVS, autoreset="disabled")
        self.obs = noise((ENVS, *shape), dtype)
        self.add(1.05)

    def add(self, share):
        action, never = np.zeros((ENVS, ACTIONS), np.float32), np.zeros(ENVS, bool)
        for _ in range(int(share * self.rows / ENVS)):
            after, ends = noise(self.obs.shape, self.dtype), rng.random(ENVS) < 1 / 200
            self.writer.add(self.obs, action, action[:, 0], after, ends, never)
            self.obs = after

    def save(self, path):
        us.save(path, buffer=self.buffer)

    def restore(self, path):
        us.restore(path, buffer=(buffer := us.Buffer(self.rows)))
        return buffer


class Sb3:
    """In the setting that stores each observation once, so that it holds as many steps."""

    def __init__(self, shape, dtype, rows):
        spaces = gym.spaces.Box(0, 255, shape, dtype), gym.spaces.Box(-1, 1, (ACTIONS,))
        options = {"optimize_memory_usage": True, "handle_timeout_termination": False}
        self.buffer = Sb3Buffer(rows, *spaces, device="cpu", **options)
        self.buffer.observations[:, 0] = noise((rows, *shape), dtype)

    def save(self, path):
        save_to_pkl(path / "buffer.pkl", self.buffer)
        sync(path)

    def restore(self, path):
        return load_from_pkl(path / "buffer.pkl")


class TorchRl:
    """With no next observations, so that it holds as many steps."""

    def __init__(self, shape, dtype, rows):
        fields = {
            "obs": torch.from_numpy(noise((rows, *shape), dtype)),
            "reward": torch.zeros(rows),
        }
        self.rows, fields = rows, fields | {"action": torch.zeros(rows, ACTIONS)}
        self.buffer = ReplayBuffer(storage=LazyTensorStorage(rows))
        self.buffer.extend(TensorDict(fields, batch_size=[rows]))
        self.first = self.buffer[:1]

    def save(self, path):
        self.buffer.dumps(path)
        sync(path)

    def restore(self, path):
        buffer = ReplayBuffer(storage=LazyTensorStorage(self.rows))
        buffer.extend(self.first)  # or it would only map the files
        buffer.loads(path)
        return buffer


class Plain:
    def __init__(self, *_):
        self.data = noise(BYTES, np.uint8)

    def save(self, path):
        self.data.tofile(path / "bytes")
        sync(path)

    def restore(self, path):
        return np.fromfile(path / "bytes", np.uint8)


def seconds(call, *arguments):
    start = time.perf_counter()
    kept = call(*arguments)  # so that freeing it is not timed
    return (time.perf_counter() - start, kept)[0]


def extra_megabytes(call, path):
    """The peak of allocated memory, beyond what stays."""
    tracemalloc.start()
    kept = call(path)
    stays, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return ((peak - stays) / 10**6, kept)[0]


LABELS = {Unspool: "unspool", Sb3: "SB3", TorchRl: "TorchRL", Plain: "one plain file"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary one")
    args = parser.parse_args()
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    for title, (shape, dtype) in SHAPES.items():
        ours = Unspool(shape, dtype)
        stores = [ours, *(kind(shape, dtype, ours.rows) for kind in (Sb3, TorchRl, Plain))]
        times = {store: [] for store in stores}
        later = []
        with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
            for _ in range(args.rounds):
                for store in stores:
                    (path := Path(scratch, "saved")).mkdir()
                    times[store].append((seconds(store.save, path), seconds(store.restore, path)))
                    if store is ours:
                        ours.add(0.01)
                        later.append(seconds(ours.save, path))
                    shutil.rmtree(path)
                    os.sync()
            extra = [extra_megabytes(call, path) for call in (ours.save, ours.restore)]
        rows = [[LABELS[type(store)], *np.min(found, 0)] for store, found in times.items()]
        rows += [["after 1% of new data", min(later), ""], ["extra memory, MB", *map(round, extra)]]
        table([f"Seconds for {title}", "Save", "Restore"], rows)


if __name__ == "__main__":
    main()

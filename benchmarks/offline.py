"""Windows from Minari and robomimic beside their usual readers, and opening 10,000 episodes.

It writes its datasets with the writers of the tests.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
from minari.serialization import serialize_space
from tables import ratio, table

import unspool as us

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import writers

BATCH, WINDOW = 256, 32


def record(root, episodes):
    """With a flush for each episode, which is the slowest to open."""
    with us.Recorder(root) as recorder:
        for episode in episodes:
            recorder.add_episode({key: episode[key] for key in ("obs", "action")}, end="cut")


FORMATS = {
    "LeRobot v2.1": writers.lerobot,
    "LeRobot v3.0": partial(writers.lerobot, version="v3.0", per_file=2_000),
    "Minari, HDF5": writers.minari,
    "Minari, Arrow": partial(writers.minari, storage="arrow"),
    "Minari, parquet": partial(writers.minari, storage="parquet"),
    "robomimic": writers.robomimic,
    "ALOHA": writers.aloha,
    "D4RL": writers.d4rl,
    "zarr": partial(writers.diffusion_policy, chunk=1_000),
    "RLDS": partial(writers.rlds, per_shard=100),
    "a recording": record,
}
OPENING = """
import sys, time, unspool as us
start = time.perf_counter()
dataset = us.open(sys.argv[1])
opened = time.perf_counter()
us.Windows(dataset, {"action": range(50)}).sample(256)
print(opened - start, time.perf_counter() - opened)
"""


def wide_episodes(count=200, length=400):
    rng = np.random.default_rng(0)
    episodes = writers.episodes_of([length] * count, camera=False)
    for episode in episodes:
        episode["obs"]["state"] = rng.standard_normal((length + 1, 39), np.float32)
        episode["action"] = rng.standard_normal((length, 28), np.float32)
    return episodes


def stacked(read, count, length):
    """A batch from `read(episode, part)`, which gives the states and actions of one window."""
    rng = np.random.default_rng(0)

    def batch():
        anchors = rng.integers([count, length - WINDOW], size=(BATCH, 2)).tolist()
        windows = [read(episode, slice(step, step + WINDOW)) for episode, step in anchors]
        return [np.stack(arrays) for arrays in zip(*windows, strict=True)]

    return batch


def minari_reader(root, episodes, storage):
    writers.minari(root, episodes, storage)
    boxes = [gym.spaces.Box(-9, 9, (width,)) for width in (39, 28)]
    spaces = map(serialize_space, (gym.spaces.Dict(state=boxes[0]), boxes[1]))
    described = dict(zip(("observation_space", "action_space"), spaces, strict=True))
    more = {"dataset_id": "toy-v0", "minari_version": minari.__version__, "total_steps": 0}
    writers.edit_json(root / "data/metadata.json", **described, **more)
    for number in range(len(episodes)) if storage != "hdf5" else ():
        (root / f"data/{number}/metadata.json").write_text(f'{{"id": {number}}}')
    dataset = minari.MinariDataset(root / "data")

    def read(number, part):
        episode = dataset[number]
        return episode.observations["state"][part], episode.actions[part]

    return read


def h5py_reader(root, episodes):
    """At its fastest: with the file and all its arrays kept open."""
    demos = h5py.File(writers.robomimic(root, episodes))["data"]
    arrays = [[demos[f"demo_{i}/{x}"] for x in ("obs/state", "actions")] for i in range(len(demos))]
    return lambda number, part: [array[part] for array in arrays[number]]


def best(calls, rounds):
    """Microseconds per call: the best of interleaved rounds."""
    times = [[] for call in calls if call()]  # which warms them up
    for _ in range(rounds):
        for call, found in zip(calls, times, strict=True):
            start, count = time.perf_counter(), 0
            while (spent := time.perf_counter() - start) < 0.1:
                call()
                count += 1
            found.append(1e6 * spent / count)
    return map(min, times)


def openings(work, count):
    episodes = writers.episodes_of([100] * count, camera=False)
    for name, write in FORMATS.items():
        if not (root := work / name).exists():
            write(root, episodes)
        command = [sys.executable, "-c", OPENING, root]
        subprocess.check_output(command)  # which brings the files into the system's cache
        yield name, *map(float, subprocess.check_output(command).split())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--work", type=Path, help="a folder that keeps the datasets to open")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        episodes = wide_episodes()
        peers = {
            "Minari, HDF5": partial(minari_reader, storage="hdf5"),
            "Minari, Arrow": partial(minari_reader, storage="arrow"),
            "robomimic": h5py_reader,
        }
        rows = []
        for name, reader in peers.items():
            theirs = stacked(reader(root := Path(scratch, "windows", name), episodes), 200, 400)
            offsets = dict.fromkeys(("obs", "action"), range(WINDOW))
            ours = partial(us.Windows(us.open(root), offsets, full=True).sample, BATCH)
            peer, own = best([theirs, ours], args.rounds)
            rows.append([name, own, peer, ratio(peer / own, 20)])
        table(["Windows from", "unspool, µs", "Peer, µs", "Ratio (target: 20)"], rows)
        header = [f"{args.episodes:,} episodes of", "Opening, s (target: 2)", "First batch, s"]
        table(header, openings(Path(args.work or scratch), args.episodes))


if __name__ == "__main__":
    main()

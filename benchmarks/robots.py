"""Samples per CPU-second from LeRobot datasets, beside the lerobot package.

It needs lerobot with torchcodec, whose environment the Makefile builds.

The folders hold real videos, which are repeated into datasets of two cameras under `work`. Every
sample has a state and 50 actions. Before any timing, both readers must give equal samples.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from tables import ratio, table

import unspool as us
from unspool.torch import Samples

CAMERAS = "observation.images.left", "observation.images.right"
ACTIONS, JOINTS = 50, 14
FRAMES = {1: 0, 33: range(0, 99, 3)}
EPISODES = {"lowdim": 200, "av1": 24, "h264": 25}
POOLS = {"av1": 2 * 10**9, "h264": 10**9}
CODECS = {"av1": "AV1", "h264": "H.264"}
TARGETS = {
    ("av1", 1): (2, 2.2),
    ("av1", 33): (1.1, 10),
    ("h264", 1): (1.1, 30),
    ("h264", 33): (1.5, 40),
}
MIXED = 32  # how many samples in a row are tested for distinct episodes


def build(root, videos, episodes):
    """Write version 2.1, and have lerobot's own converter make 3.0 of it."""
    from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset

    rng, fps, total = np.random.default_rng(0), 30, 0
    vectors, counters = ("observation.state", "action"), ("frame_index", "episode_index", "index")
    features = {name: {"dtype": "float32", "shape": [JOINTS]} for name in vectors}
    features |= {name: {"dtype": "int64", "shape": [1]} for name in (*counters, "task_index")}
    features["timestamp"] = {"dtype": "float32", "shape": [1]}
    lines = {"episodes": [], "episodes_stats": [], "tasks": [{"task_index": 0, "task": "task"}]}
    for folder in ("meta", "data/chunk-000", *(f"videos/chunk-000/{x}" for x in CAMERAS if videos)):
        (root / folder).mkdir(parents=True)
    for episode in range(episodes):
        length, name = 400, f"episode_{episode:06d}"
        for camera in CAMERAS if videos else ():
            copy = root / f"videos/chunk-000/{camera}/{name}.mp4"
            with av.open(shutil.copyfile(videos[episode % len(videos)], copy)) as container:
                stream = container.streams.video[0]
                length, fps, codec = stream.frames, int(stream.average_rate), stream.codec_context
                shape, info = [codec.height, codec.width, 3], {"video.fps": fps}
                features[camera] = {"dtype": "video", "shape": shape, "info": info}
        steps = np.arange(length)
        values = {key: rng.standard_normal((length, JOINTS), np.float32) for key in vectors}
        table = {k: pa.FixedSizeListArray.from_arrays(x.ravel(), JOINTS) for k, x in values.items()}
        table |= dict(zip(counters, (steps, steps * 0 + episode, steps + total), strict=True))
        table |= {"task_index": steps * 0, "timestamp": np.float32(steps / fps)}
        pq.write_table(pa.table(table), root / f"data/chunk-000/{name}.parquet")
        summary = {
            key: {kind: getattr(x, kind)(0).tolist() for kind in ("min", "max", "mean", "std")}
            | {"count": [length]}
            for key, x in values.items()
        }
        lines["episodes"].append({"episode_index": episode, "tasks": ["task"], "length": length})
        lines["episodes_stats"].append({"episode_index": episode, "stats": summary})
        total += length
    info = {
        "codebase_version": "v2.1",
        "robot_type": None,
        "fps": fps,
        "features": {name: feature | {"names": None} for name, feature in features.items()},
        "total_episodes": episodes,
        "total_frames": total,
        "total_tasks": 1,
        "total_videos": episodes * len(CAMERAS) * bool(videos),
        "total_chunks": 1,
        "chunks_size": 1000,
        "splits": {"train": f"0:{episodes}"},
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        if videos
        else None,
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    for name, listed in lines.items():
        (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in listed))
    convert_dataset(f"local/{root.name}", root=root, push_to_hub=False)
    shutil.rmtree(root.with_name(f"{root.name}_old"))


def readers(root, frames, threads=None):
    """lerobot in its fastest setting, and unspool, giving the same samples."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = us.open(root, threads=threads)
    offsets = {"observation.state": 0, "action": range(ACTIONS), "episode_index": 0}
    offsets |= dict.fromkeys(CAMERAS, FRAMES[frames]) if frames else {}
    fps = dataset.info["fps"]
    deltas = {name: [step / fps for step in steps] for name, steps in offsets.items() if steps}
    theirs = LeRobotDataset(
        f"local/{root.name}",
        root,
        delta_timestamps=deltas,
        video_backend="torchcodec",
        return_uint8=True,
    )
    windows = us.Windows(dataset, offsets, seed=0)
    ours = Samples(windows)
    for i in (0, len(ours) // 3, len(ours) - 20):
        expected, found = theirs[i], ours[i]
        assert np.array_equal(~expected["action_is_pad"], found["mask"]["action"])
        for name in offsets:
            other = expected[name].numpy()
            assert np.array_equal(
                np.moveaxis(other, -3, -1) if name in CAMERAS else other, found[name]
            )
    return theirs, windows


def rate(call, seconds):
    """Samples per CPU-second, over all threads. `call` returns how many it made."""
    wall, cpu, count = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - wall < seconds:
        count += call()
    return count / (time.process_time() - cpu)


def independent(theirs, windows, sizes, args):
    """Medians of interleaved rounds, after one that warms up: lerobot, then each batch size."""
    rng = np.random.default_rng(0)
    draws = iter(rng.integers(len(theirs), size=10**6).tolist())
    calls = [lambda: bool(theirs[next(draws)])]
    calls += [lambda size=size: len(windows.sample(size)["id"]) for size in sizes]
    rounds = [[rate(call, args.seconds) for call in calls] for _ in range(args.rounds + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def epoch(windows, size, memory):
    """The rate over a whole epoch, and the episodes among 32 samples in a row."""
    cpu = time.process_time()
    episodes = np.concatenate([x["episode_index"] for x in windows.epoch(size, memory=memory)])
    speed = len(episodes) / (time.process_time() - cpu)
    return speed, distinct(episodes), distinct(np.random.default_rng(0).permutation(episodes))


def distinct(episodes):
    groups = episodes[: len(episodes) // MIXED * MIXED].reshape(-1, MIXED)
    return statistics.mean(len(set(group)) for group in groups.tolist())


def rows(args):
    def row(title, peer, ours, target, mixing=""):
        return title, peer, ours, ratio(ours / peer, target), target, mixing

    for name in ["lowdim", *(name for name in POOLS if getattr(args, name))]:
        if not (root := args.work / name).exists():
            videos = sorted(getattr(args, name).rglob("*.mp4")) if name in POOLS else []
            with contextlib.redirect_stdout(sys.stderr):
                build(root, videos, EPISODES[name])
        if name == "lowdim":
            peer, single, batched = independent(*readers(root, 0), (1, 256), args)
            yield row("no cameras, one at a time", peer, single, 50)
            yield row("no cameras, 256 at a time", peer, batched, 2_000)
        for frames in FRAMES if name in POOLS else ():
            theirs, windows = readers(root, frames, args.threads)
            title, targets = f"{CODECS[name]}, {frames} frame(s)", TARGETS[name, frames]
            peer, single = independent(theirs, windows, [1], args)
            yield row(f"{title}, independent", peer, single, targets[0])
            if not args.no_epochs:
                speed, mixed, shuffled = epoch(windows, 32 if frames == 1 else 4, POOLS[name])
                yield row(
                    f"{title}, pooled epoch",
                    peer,
                    speed,
                    targets[1],
                    f"{mixed:.1f} of {shuffled:.1f}",
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=lambda path: Path(path).resolve())
    for name in POOLS:
        parser.add_argument(f"--{name}", type=Path, help="a folder of videos of this codec")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, help="unspool's; by default one per core")
    parser.add_argument("--no-epochs", action="store_true")
    args = parser.parse_args()
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(args.work / "cache")}
    torch.set_num_threads(1)  # as in a DataLoader's worker

    header = ["Samples per CPU-second", "lerobot", "unspool", "Ratio", "Target", "Episodes in 32"]
    table(header, rows(args))


if __name__ == "__main__":
    main()

"""Small datasets in each format, written as the formats' own tools lay them out."""

import io
import json
import struct
import zlib
from fractions import Fraction

import av
import google_crc32c
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from PIL import Image

CAMERA = "observation.images.top"
LOSSLESS = "libx264rgb", "rgb24", {"crf": "0", "g": "5"}
CODECS = {
    "h264": ("libx264", "yuv420p", {"g": "12", "bf": "3", "b_strategy": "0"}),
    "h264, open groups": ("libx264", "yuv420p", {"x264-params": "keyint=10:open-gop=1:b-adapt=0"}),
    "hevc": ("libx265", "yuv420p", {"x265-params": "keyint=10:log-level=0:pools=none"}),
    "av1": ("libsvtav1", "yuv420p", {"g": "2", "crf": "30"}),
}


def stamped(numbers, height=64, width=96):
    """Frames that show their numbers as 12 blocks of 8 x 8, which survive lossy coding."""
    bits = (np.asarray(numbers)[:, None] >> np.arange(12)) & 1
    frames = np.full((len(bits), height, width, 3), (200, 120, 40), np.uint8)
    frames[:, :8, :96] = (255 * bits).repeat(8, 1)[:, None, :, None]
    return frames


def stamps(frames):
    """The numbers [...] of frames [..., H, W, 3]."""
    blocks = np.asarray(frames)[..., 2:6, :96, :]
    blocks = blocks.reshape(*blocks.shape[:-2], 12, 8, 3)[..., 2:6, :]
    return ((blocks.mean((-4, -2, -1)) > 127) << np.arange(12)).sum(-1)


def episodes_of(lengths, ends=("terminated", "truncated"), camera=True):
    """Each has L + 1 observations. Frames are stamped with their step's number among all."""
    rng, found, start = np.random.default_rng(0), [], 0
    for number, length in enumerate(lengths):
        obs = {"state": rng.standard_normal((length + 1, 3), np.float32)}
        obs |= {"camera": stamped(start + np.arange(length + 1))} if camera else {}
        action = rng.standard_normal((length, 3), np.float32)
        reward = rng.standard_normal(length, np.float32)
        found.append(
            {"obs": obs, "action": action, "reward": reward, "end": ends[number % len(ends)]}
        )
        start += length
    return found


def encoded(frame, kind="PNG"):
    Image.fromarray(frame).save(file := io.BytesIO(), kind)
    return file.getvalue()


def video(path, frames, codec=LOSSLESS, fps=30, given="rgb24", **container):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=container) as file:
        stream = file.add_stream(codec[0], Fraction(fps), codec[2])
        coder = stream.codec_context
        coder.pix_fmt, (coder.height, coder.width) = codec[1], frames.shape[1:3]
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=given)))
        file.mux(stream.encode())


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def vectors(array):
    return pa.FixedSizeListArray.from_arrays(array.ravel(), array[0].size)


def parquet(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def edit_parquet(path, change=lambda table: table, **columns):
    table = change(pq.read_table(path))
    pq.write_table(
        pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns), path
    )


def lerobot(root, episodes, version="v2.1", codec=LOSSLESS, fps=30, per_file=2):
    """With `codec=None`, frames are PNGs in the tables. Version 3.0 has `per_file` episodes."""
    (root / "meta").mkdir(parents=True)
    has_video, tables, start = codec and "camera" in episodes[0]["obs"], [], 0
    for number, episode in enumerate(episodes):
        steps = np.arange(len(episode["action"]))
        table = {
            "observation.state": vectors(episode["obs"]["state"][:-1]),
            "action": vectors(episode["action"]),
            "next.reward": episode["reward"],
            "timestamp": np.float32(steps / fps),
            "frame_index": steps,
            "episode_index": steps * 0 + number,
            "index": steps + start,
            "task_index": steps * 0 + number % 2,
        }
        if not codec:
            table[CAMERA] = [
                {"bytes": encoded(x), "path": "x.png"} for x in episode["obs"]["camera"][:-1]
            ]
        tables.append(pa.table(table))
        start += len(steps)
    listed = [{"episode_index": i, "length": len(table)} for i, table in enumerate(tables)]
    tasks = [{"task_index": 0, "task": "reach"}, {"task_index": 1, "task": "lift\u2028é"}]
    if version == "v3.0":
        data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    else:
        data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        per_file = 1
    for file, first in enumerate(range(0, len(episodes), per_file)):
        some, frames = range(len(episodes))[first : first + per_file], 0
        names = {"chunk_index": 0, "file_index": file, "video_key": CAMERA}
        names |= {"episode_chunk": first // 1000, "episode_index": first}
        table = pa.concat_tables(tables[i] for i in some)
        parquet(root / data_path.format(**names), table, row_group_size=len(tables[first]))
        if has_video:
            shown = np.concatenate([episodes[i]["obs"]["camera"][:-1] for i in some])
            video(root / video_path.format(**names), shown, codec, fps)
        for i in some if version == "v3.0" else ():
            times = {
                "from_timestamp": frames / fps,
                "to_timestamp": (frames := frames + len(tables[i])) / fps,
            }
            place = {"chunk_index": 0, "file_index": file}
            listed[i] |= {f"data/{key}": value for key, value in place.items()}
            listed[i] |= {f"videos/{CAMERA}/{key}": value for key, value in (place | times).items()}
    if version == "v3.0":
        parquet(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
        parquet(root / "meta/tasks.parquet", pa.Table.from_pylist(tasks))
    else:
        lines(root / "meta/episodes.jsonl", listed)
        lines(root / "meta/tasks.jsonl", tasks)
    features = {CAMERA: {"dtype": "video", "shape": [64, 96, 3]}} if has_video else {}
    info = {"codebase_version": version, "fps": fps, "chunks_size": 1000, "features": features}
    info |= {
        "data_path": data_path,
        "video_path": video_path,
        "splits": {"train": "0:2", "test": "2:99"},
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def flags(episode):
    last = np.arange(len(episode["action"])) == len(episode["action"]) - 1
    return last & (episode["end"] == "terminated"), last & (episode["end"] == "truncated")


def write_tree(group, tree, **options):
    for name, value in tree.items():
        if isinstance(value, dict):
            write_tree(group.create_group(name), value, **options)
        else:
            group.create_dataset(name, data=value, **options)


def hdf5(path, tree, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        write_tree(file, tree, **options)
    return path


def minari(root, episodes, storage="hdf5", batch_rows=None):
    (data := root / "data").mkdir(parents=True)
    groups = {}
    for number, episode in enumerate(episodes):
        steps = {"actions": episode["action"], "rewards": episode["reward"].astype(float)}
        steps |= dict(zip(("terminations", "truncations"), flags(episode), strict=True))
        groups[f"episode_{number}"] = steps | {"observations": episode["obs"]}
        if storage != "hdf5":
            padded = {name: np.concatenate([x, np.zeros_like(x[:1])]) for name, x in steps.items()}
            table = {name: vectors(x) if x.ndim > 1 else x for name, x in padded.items()}
            parts = episode["obs"]
            table["observations"] = pa.StructArray.from_arrays(
                list(map(vectors, parts.values())), list(parts)
            )
            (file := data / str(number) / f"part-0.{storage}").parent.mkdir()
            table = pa.table(table)
            with (pq.ParquetWriter if storage == "parquet" else pa.ipc.new_file)(
                file, table.schema
            ) as out:
                out.write_table(table, batch_rows)
    if storage == "hdf5":
        hdf5(data / "main_data.hdf5", groups, chunks=True)
    boxes = {name: {"type": "Box", "shape": x.shape[1:]} for name, x in episodes[0]["obs"].items()}
    space = json.dumps({"type": "Dict", "subspaces": boxes})
    info = {"data_format": storage, "total_episodes": len(episodes), "observation_space": space}
    (data / "metadata.json").write_text(json.dumps(info))
    return root


def sliced(obs, part):
    return {name: values[part] for name, values in obs.items()}


def robomimic(root, episodes, has_next=True, **options):
    demos = {}
    for number, episode in enumerate(episodes):
        demo = {"actions": episode["action"], "rewards": episode["reward"]}
        demo["obs"] = sliced(episode["obs"], slice(-1))
        demo |= {"next_obs": sliced(episode["obs"], slice(1, None))} if has_next else {}
        demos[f"demo_{number}"] = demo
    return hdf5(root / "demos.hdf5", {"data": demos}, **options)


def aloha(root, episodes):
    for number, episode in enumerate(episodes):
        tree = {"action": episode["action"], "reward": episode["reward"]}
        hdf5(
            root / f"episode_{number}.hdf5",
            tree | {"observations": sliced(episode["obs"], slice(-1))},
        )
    return root


def joined(episodes, part):
    names = episodes[0]["obs"]
    return {name: np.concatenate([e["obs"][name][part] for e in episodes]) for name in names}


def d4rl(root, episodes, has_next=True):
    terminals, timeouts = np.concatenate([flags(episode) for episode in episodes], axis=1)
    tree = {
        "observations": joined(episodes, slice(-1)),
        "terminals": terminals,
        "timeouts": timeouts,
    }
    tree |= {"next_observations": joined(episodes, slice(1, None))} if has_next else {}
    tree |= {
        f"{name}s": np.concatenate([e[name] for e in episodes]) for name in ("action", "reward")
    }
    return hdf5(root / "flat.hdf5", tree, compression="gzip")


def zarr_arrays(path, arrays, ends, version=2, chunk=7, **options):
    store = zarr.storage.ZipStore(path, mode="w") if path.suffix == ".zip" else path
    group = zarr.open_group(store, mode="w", zarr_format=version)
    group.create_array("meta/episode_ends", data=np.array(ends, np.int64))
    for name, values in arrays.items():
        group.create_array(
            f"data/{name}", data=values, chunks=(chunk, *values.shape[1:]), **options
        )
    group.store.close()
    return path


def diffusion_policy(root, episodes, name="replay.zarr", **options):
    root.mkdir(exist_ok=True)
    arrays = {f"obs/{name}": values for name, values in joined(episodes, slice(-1)).items()}
    arrays |= {name: np.concatenate([e[name] for e in episodes]) for name in ("action", "reward")}
    return zarr_arrays(
        root / name, arrays, np.cumsum([len(e["action"]) for e in episodes]), **options
    )


def varint(number):
    number, found = number % 2**64, b""
    while number > 127:
        found, number = found + bytes([number & 127 | 128]), number >> 7
    return found + bytes([number])


def message(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def example(features):
    """A protobuf `Example` of lists of bytes, and of arrays of numbers."""
    entries = []
    for key, values in features.items():
        if isinstance(values, list):
            listed = message(1, b"".join(message(1, item) for item in values))
        elif values.dtype.kind == "f":
            listed = message(2, message(1, values.astype("<f4").tobytes()))
        else:
            listed = message(3, message(1, b"".join(varint(int(x)) for x in values.flat)))
        entries.append(message(1, message(1, key.encode()) + message(2, listed)))
    return message(1, b"".join(entries))


def record(payload):
    def checksum(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    length = struct.pack("<Q", len(payload))
    return length + checksum(length) + payload + checksum(payload)


def tensor(dtype, *shape, kind="tensor", **more):
    return {kind: {"dtype": dtype, "shape": {"dimensions": list(map(str, shape))}, **more}}


def nest(**features):
    return {"featuresDict": {"features": features}}


def tfds(root, steps, records, per_shard=2):
    """`steps` describes each step's features beside the flags."""
    root.mkdir(exist_ok=True)
    steps = steps | {name: tensor("bool") for name in ("is_first", "is_last", "is_terminal")}
    (root / "features.json").write_text(
        json.dumps(nest(steps={"sequence": {"feature": nest(**steps)}}))
    )
    shards = [records[i : i + per_shard] for i in range(0, len(records), per_shard)]
    for number, shard in enumerate(shards):
        payloads = (example({f"steps/{key}": x for key, x in one.items()}) for one in shard)
        name = f"toy-train.tfrecord-{number:05}-of-{len(shards):05}"
        (root / name).write_bytes(b"".join(map(record, payloads)))
    split = {"name": "train", "shardLengths": [str(len(shard)) for shard in shards]}
    (root / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]}))
    return root


def step_flags(rows, terminal=False):
    last = np.arange(rows) == rows - 1
    return {"is_first": np.arange(rows) == 0, "is_last": last, "is_terminal": last & terminal}


def rlds(root, episodes, has_final=True, per_shard=2):
    """Without `has_final`, the last step has a real action, as in many robot datasets."""
    observed, records = {"state": tensor("float32", 3, encoding="zlib")}, []
    for episode in episodes:
        rows = len(episode["action"]) + has_final
        one = step_flags(rows, episode["end"] == "terminated")
        for name in ("action", "reward"):
            one[name] = np.concatenate([episode[name], np.zeros_like(episode[name][:1])])[:rows]
        one["observation/state"] = [
            zlib.compress(x.tobytes()) for x in episode["obs"]["state"][:rows]
        ]
        if "camera" in episode["obs"]:
            one["observation/camera"] = list(map(encoded, episode["obs"]["camera"][:rows]))
            observed["camera"] = tensor("uint8", 64, 96, 3, kind="image")
        records.append(one)
    steps = {
        "observation": nest(**observed),
        "action": tensor("float32", 3),
        "reward": tensor("float32"),
    }
    return tfds(root, steps, records, per_shard)

"""Writing LeRobot v3.0."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from ..checks import TEXT, Array
from ..errors import InputError
from ..formats.cameras import USUAL_FPS
from ..formats.encoding import encoded
from ..formats.opening import open
from ..nested import is_under
from ..sample.stats import stats
from ..schema import Field
from ..store.source import Source
from .converting import Target, episodes_of, refuse_ragged

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_PER_CHUNK, FILE_MEGABYTES, FRAMES_FOR_STATS = 1000, 100, 200
_COUNTERS = "frame_index", "episode_index", "index", "task_index"
_PICTURE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def write(source: Source, target: Target) -> list[str]:
    refuse_ragged(source, "LeRobot")
    schema, fps, root = source.schema, target.fps or USUAL_FPS, target.path
    texts = [x for x in ("task", "language_instruction") if schema.get(x) == Field((), TEXT)]
    names = _names(source, left_out=(*_COUNTERS, "timestamp", "task"))
    filmed = {name for name in names if target.crf is not None and schema[name].is_rgb}
    features = {new: _feature(schema[old], old in filmed, fps) for old, new in names.items()}
    features["timestamp"] = _feature(Field(), False, fps)
    features |= dict.fromkeys(_COUNTERS, _feature(Field((), np.int64), False, fps))
    is_done = source.ends == "terminated"
    if adds_done := "next.done" not in features and is_done.any():
        features["next.done"] = _feature(Field((), bool), False, fps)

    tasks: dict[str, int] = {}
    lines, tables, total, files, held, lengths = [], [], 0, 0, 0, source.lengths.tolist()
    for number, fields in episodes_of(source):
        steps = np.arange(length := lengths[number])
        told = fields[texts[0]].tolist() if texts else [""] * length
        counted = (
            steps,
            steps * 0 + number,
            steps + total,
            [tasks.setdefault(x, len(tasks)) for x in told],
        )
        table = {
            new: _column(fields[old][:length], schema[old])
            for old, new in names.items()
            if old not in filmed
        }
        table |= {
            "timestamp": np.float32(steps / fps),
            **dict(zip(_COUNTERS, counted, strict=True)),
        }
        table |= {"next.done": (steps == length - 1) & is_done[number]} if adds_done else {}
        tables.append(pa.table(table))
        line = {"episode_index": number, "tasks": list(dict.fromkeys(told)), "length": length}
        line |= {"dataset_from_index": total, "dataset_to_index": (total := total + length)}
        line |= _prefixed("data", _place(files)) | _prefixed("meta/episodes", _place(0))
        for name in sorted(filmed):
            data = encoded(fields[name][:length], schema[name].shape, fps, target.crf or 0)
            _file(root, VIDEO_PATH.format(video_key=names[name], **_place(number))).write_bytes(
                data
            )
            times = {"from_timestamp": 0.0, "to_timestamp": length / fps}
            line |= _prefixed(f"videos/{names[name]}", _place(number) | times)
        lines.append(line)
        held += tables[-1].nbytes
        if held > FILE_MEGABYTES * 10**6 or number == len(lengths) - 1:
            with pq.ParquetWriter(
                _file(root, DATA_PATH.format(**_place(files))), tables[0].schema
            ) as file:
                for one in tables:
                    file.write_table(one)
            tables, files, held = [], files + 1, 0

    pq.write_table(
        pa.Table.from_pylist(lines), _file(root, "meta/episodes/chunk-000/file-000.parquet")
    )
    pq.write_table(_task_table(list(tasks)), root / "meta/tasks.parquet")
    info = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "fps": int(fps) if fps == int(fps) else fps,
        "total_episodes": len(lines),
        "total_frames": total,
        "total_tasks": len(tasks),
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": FILE_MEGABYTES,
        "video_files_size_in_mb": 2 * FILE_MEGABYTES,
        "splits": {"train": f"0:{len(lines)}"},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if filmed else None,
        "features": features,
    }
    (root / "meta/info.json").write_text(json.dumps(info, indent=4))
    allowed = [names[name] for name in target.allow_nan if name in names]
    (root / "meta/stats.json").write_text(json.dumps(_statistics(root, allowed), indent=4))
    return [
        *(f"{old} is now {new}" for old, new in names.items() if old != new),
        *["final observations are left out, as LeRobot has none"] * bool(source.final_obs.any()),
        *[f"the rate is not known, so it is {USUAL_FPS}; see --fps"] * (target.fps is None),
    ]


def _names(source: Source, left_out: tuple[str, ...]) -> dict[str, str]:
    """By LeRobot's conventions, which have no slashes."""
    names: dict[str, str] = {}
    for name, field in source.schema.items():
        new = {"obs": "obs/image" if field.is_rgb else "obs/state", "reward": "next.reward"}.get(
            name, name
        )
        if is_under(new, "obs"):
            rest = new[4:].removeprefix("images/" * field.is_rgb)
            new = f"observation.{'images.' * field.is_rgb}{rest}"
        new = new.replace("/", ".").replace("\\", ".")
        if new in names.values() or not new.strip(".") or "\0" in new:
            raise InputError(f"{name!r} cannot be named {new!r}; use --rename")
        names |= {} if name in left_out or not field.nbytes else {name: new}
    return names


def _feature(field: Field, is_filmed: bool, fps: float) -> dict[str, Any]:
    if not field.is_rgb:
        dtype = "string" if field.dtype == TEXT else field.dtype.name
        return {"dtype": dtype, "shape": field.shape or (1,), "names": None}
    found = {"dtype": "image", "shape": field.shape, "names": ["height", "width", "channels"]}
    details = dict(zip(("height", "width", "channels"), field.shape, strict=True)) | {
        "fps": fps,
        "codec": "h264",
    }
    video = {"dtype": "video", "info": {f"video.{key}": x for key, x in details.items()}}
    return found | video if is_filmed else found


def _column(values: Array, field: Field) -> Any:
    if field.is_rgb:
        return pa.array([{"bytes": _png(frame), "path": None} for frame in values], _PICTURE)
    column = (
        pa.array(values.ravel().tolist(), pa.string())
        if field.dtype == TEXT
        else pa.array(values.ravel())
    )
    for size in field.shape[::-1] if field.shape != (1,) else ():
        if len(field.shape) == 1:
            return pa.FixedSizeListArray.from_arrays(column, size)
        column = pa.ListArray.from_arrays(
            np.arange(0, len(column) + 1, size, dtype=np.int32), column
        )
    return column


def _png(frame: Array) -> bytes:
    Image.fromarray(frame).save(data := io.BytesIO(), "PNG", compress_level=1)
    return data.getvalue()


def _place(file: int) -> dict[str, Any]:
    return dict(zip(("chunk_index", "file_index"), divmod(file, FILES_PER_CHUNK), strict=True))


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{key}": value for key, value in values.items()}


def _file(root: Path, relative: str) -> Path:
    (root / relative).parent.mkdir(parents=True, exist_ok=True)
    return root / relative


def _task_table(tasks: list[str]) -> Any:
    """LeRobot reads it with pandas, and expects the text as its index."""
    kinds = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": held,
            "metadata": None,
        }
        for name, (kind, held) in kinds.items()
    ]
    described = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    return pa.table(
        {"task_index": range(len(tasks)), "task": tasks}, metadata={"pandas": json.dumps(described)}
    )


def _statistics(root: Path, allow_nan: list[str]) -> dict[str, Any]:
    """Of what was written. Those of cameras are [3, 1, 1], from a sample of frames."""
    dataset, found = open(root, allow_nan=allow_nan), {}
    for name, field in dataset.schema.items():
        if field.dtype != TEXT:
            every = len(dataset) // FRAMES_FOR_STATS + 1 if field.is_camera else 1
            summary = stats(dataset, name, every=every)[name]
            summary.pop("unit", None)
            found[name] = {
                key: np.reshape(
                    x, (-1, 1, 1) if field.is_camera and key != "count" else np.shape(x) or 1
                ).tolist()
                for key, x in summary.items()
            }
    dataset.close()
    return found

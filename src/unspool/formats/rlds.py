"""RLDS, as TensorFlow Datasets stores it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import nested
from ..dataset.layout import Column, Episode, Layout, Values
from ..dataset.reading import reading
from ..kernels.index import Ints
from ..schema import Field
from . import tfrecord
from .columns import as_reward
from .files import filled, inside, read_json
from .request import Request
from .rlds_features import Feature, leaves
from .rlds_records import Record, Records

_FLAGS = b"steps/is_first", b"steps/is_last", b"steps/is_terminal"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class _Found(NamedTuple):
    record: Record
    rows: int
    is_last: bool
    terminal: bool


def read(request: Request) -> Layout:
    info = read_json(request.path / "dataset_info.json")
    skipped: dict[str, str] = {}
    if (kind := info.get("fileFormat", "tfrecord")) != "tfrecord":
        raise ValueError(f"its files are {kind!r}, and only 'tfrecord' can be read")
    splits = {str(split["name"]): split for split in info.get("splits", ())}
    request.check_split(splits)
    with reading(described := request.path / "features.json"):
        features = list(leaves(read_json(described), skipped))
        if _FLAGS[0] not in [feature.key for feature in features]:
            raise ValueError("it has no `steps/is_first`, so it is not of episodes")
    chosen = splits.values() if request.split is None else [splits[request.split]]
    shards = [shard for split in chosen for shard in _shards(request.path, info, split)]
    missing = [file.name for file, _ in shards if not file.exists()]
    request.refuse_missing("shards", missing, len(missing))

    records = Records(request)
    found: list[_Found] = []
    request.survey(
        [shard for shard in shards if shard[0].exists()],
        partial(_scan, records, found),
        "its episodes, of",
    )
    has_final = request.final_obs
    if has_final is None:
        has_final = _follows_specification(records, found, features)
    has_obs = any(feature.path[:2] == ("steps", "observation") for feature in features)
    numbered = [
        (number, one) for number, one in enumerate(found) if one.rows > (has_final and one.is_last)
    ]
    found = [one for _, one in numbered]
    episodes = [
        Episode(
            number,
            one.record.file,
            one.rows - (has_final and one.is_last),
            "terminated" if one.terminal else "truncated" if one.is_last else "cut",
            has_final and one.is_last and has_obs,
        )
        for number, one in numbered
    ]

    def values(feature: Feature, number: int, steps: Ints) -> Values:
        return records.read(found[number].record, found[number].rows, feature, steps)

    columns: dict[nested.Path, Column] = {}
    for feature in features if found else ():
        if feature.key not in _FLAGS:
            path = feature.path[feature.path[0] == "steps" :]
            path = ("obs", *path[1:]) if feature.path[:2] == ("steps", "observation") else path
            column = Column(_field(feature, partial(values, feature)), partial(values, feature))
            columns[path] = as_reward(column) if path == ("reward",) else column
    return Layout("RLDS", episodes, columns, info, tuple(splits), skipped)


def _shards(root: Path, info: dict[str, Any], split: dict[str, Any]) -> Iterator[tuple[Path, int]]:
    """Each file of a split, and how many episodes it is to have."""
    lengths = split.get("shardLengths", ())
    for number, length in enumerate(lengths):
        values = {
            "DATASET": info["name"],
            "SPLIT": split["name"],
            "FILEFORMAT": "tfrecord",
            "SHARD_INDEX": f"{number:05}",
            "NUM_SHARDS": f"{len(lengths):05}",
            "SHARD_X_OF_Y": f"{number:05}-of-{len(lengths):05}",
        }
        yield inside(root, filled(split.get("filepathTemplate") or _TEMPLATE, values)), int(length)


def _scan(records: Records, found: list[_Found], file: Path, listed: int) -> None:
    """Add the episodes of a shard, up to any damage."""
    data, before = records.data(file), len(found)
    for start, stop in tfrecord.records(data):
        keys = records.keys(record := Record(file, start, stop))
        first, last, terminal = (
            tfrecord.numbers(data, *keys[key]) if key in keys or key == _FLAGS[0] else np.zeros(0)
            for key in _FLAGS
        )
        found.append(_Found(record, len(first), bool(last[-1:].any()), bool(terminal[-1:].any())))
    if len(found) - before < listed:
        raise ValueError(f"it has only {len(found) - before:,}")


def _follows_specification(records: Records, found: list[_Found], features: list[Feature]) -> bool:
    """Whether every `is_last` step is only a final observation, with no action and no reward."""
    outcomes = [f for f in features if f.path[0] == "steps" and f.path[1] in ("action", "reward")]
    for one in found:
        with reading(one.record.file):
            for feature in outcomes if one.is_last else ():
                last = records.values(one.record, one.rows, feature, np.array([one.rows - 1]))
                if any(np.count_nonzero(value) for value in last):
                    return False
    return True


def _field(feature: Feature, read: Callable[[int, Ints], Values]) -> Field:
    """Pictures have the size of the first, if that can be read."""
    if feature.encoding != "image":
        return Field(feature.shape, feature.dtype)
    with suppress(OSError, ValueError):
        return Field(next(iter(read(0, np.zeros(1, np.int64)))).shape, feature.dtype)
    return Field([size or 1 for size in feature.shape], feature.dtype)

"""The stored form of a store's fields and episodes: writing it, and reading it with every check.

Kernels trust an index, so nothing here passes on a table that a ring could not have made.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.index import CUT, OPEN, Ints
from ..kernels.items import COUNT_BITS, MOST_ITEMS
from ..nested import DEEPEST, name_of
from ..ragged import offsets_of
from ..schema import Field, Schema
from ..store.store import MOST_FRAMES, MOST_ROWS, Store
from . import manifest, matrices
from .folder import Folder
from .manifest import Json
from .matrices import Matrix, as_bytes, whole_number

EPISODE = np.dtype(
    [
        (name, "<i8")
        for name in (
            "serial",
            "origin",
            "first",
            "length",
            "stream",
            "end",
            "final_obs",
            "final_fields",
        )
    ]
)
RUN = np.dtype([(name, "<i8") for name in ("episode", "step", "row", "count")])


def episode_table(records: Array) -> Array:
    table = np.empty(len(records), EPISODE)
    for name in EPISODE.names or ():
        table[name] = records[name]
    return table


def run_table(episode: Any, step: Any, row: Any, count: Any) -> Array:
    return np.column_stack([episode, step, row, count]).astype("<i8").view(RUN)[:, 0]


def described(
    folder: Folder,
    store: Store,
    rows: int,
    tables: tuple[Array, Array],
    blocks: Sequence[tuple[Json, Mapping[str, int]]],
    texts: Mapping[int, str],
    more: Mapping[str, Json],
) -> Json:
    """`blocks` are matrices with the offsets of their fields. `more` adds to fields' entries."""
    places = {
        name: {"block": number, "offset": offset}
        for number, (_, offsets) in enumerate(blocks)
        for name, offset in offsets.items()
    }
    schema, fields = store.readable, []
    for name, field in schema.items():
        entry: Json = {"path": schema.paths[name], "shape": field.shape, "dtype": field.dtype_name}
        entry |= {"derived": True} if name not in store.schema else {}
        fields.append(entry | places.get(name, {}) | more.get(name, {}))
    listed = np.frombuffer(json.dumps(list(texts.items())).encode(), np.uint8)
    return {
        "fields": fields,
        "allow_nan": sorted(schema.allow_nan),
        "stacked": store.stacked,
        "finals": store.finals,
        "rows": rows,
        "blocks": [matrix for matrix, _ in blocks],
        "texts": matrices.write(folder, as_bytes(listed)),
        "episodes": matrices.write(folder, as_bytes(tables[0])),
        "runs": matrices.write(folder, as_bytes(tables[1])),
    }


class Place(NamedTuple):
    block: int
    offset: int


def require(condition: Any, what: str) -> None:
    # Counting is quicker than `all`, which tells over the many small parts of a recording.
    if not (
        np.count_nonzero(condition) == condition.size
        if isinstance(condition, np.ndarray)
        else condition
    ):
        raise ValueError(f"its {what} are not valid")


class Contents:
    """What `described` gave. It raises ValueError, KeyError or TypeError for anything else."""

    def __init__(self, folder: Path, described: Json) -> None:
        self.folder, self._described = folder, described
        stacked = described["stacked"]
        self.stacked = None if stacked is None else whole_number(stacked, 1, MOST_FRAMES)
        self._history = (self.stacked or 1) - 1
        self.rows = whole_number(described["rows"], 0, MOST_ROWS)
        self.blocks = [Matrix(folder, block) for block in described["blocks"]]
        require(all(block.rows == self.rows for block in self.blocks), "blocks")
        self._entries = {name_of(entry["path"]): entry for entry in described["fields"]}
        fields = [(x["path"], x["shape"], x["dtype"]) for x in described["fields"]]
        self.schema = _schema(json.dumps([fields, described["allow_nan"]]))
        self.derived = [name for name, entry in self._entries.items() if entry.get("derived")]
        self.finals = [tuple(map(str, names)) for names in described["finals"]]
        require(self.finals[:1] == [()], "final fields")
        self.episodes = self.table(described["episodes"], EPISODE)
        _check_episodes(self.episodes, self._history, len(self.finals))
        self.places: dict[str, Place] = {}
        self.videos: dict[str, list[Path]] = {}
        for name, entry in self._entries.items():
            field = self.schema[name]
            if "segments" in entry:
                self.videos[name] = [manifest.segment(folder, file) for file in entry["segments"]]
                require(field.is_frame and len(self.videos[name]) == len(self.episodes), "videos")
            else:
                block = whole_number(entry["block"], 0, len(self.blocks) - 1)
                offset = whole_number(entry["offset"], 0, self.blocks[block].width - field.nbytes)
                self.places[name] = Place(block, offset)

    def table(self, described: Json, dtype: Any) -> Array:
        """[N] of a matrix whose rows are each one value."""
        return Matrix(self.folder, described).whole(dtype, np.dtype(dtype).itemsize)[:, 0]

    @cached_property
    def texts(self) -> dict[int, str]:
        listed = json.loads(self.table(self._described["texts"], np.uint8).tobytes())
        require(all(isinstance(text, str) for _, text in listed), "texts")
        return {whole_number(code): text for code, text in listed} | {0: ""}

    def items(self, name: str) -> Matrix:
        """The items of a ragged field, a row each."""
        found, field = Matrix(self.folder, self._entries[name]["items"]), self.schema[name]
        require(found.width == Field(field.shape[1:], field.dtype).nbytes, "items")
        return found

    def values(self, name: str, rows: Array) -> Array:
        """A view of a field in some rows [N, width] of its block."""
        field, offset = self.schema[name], self.places[name].offset
        cut = rows[:, offset : offset + field.nbytes].view(field.stored_dtype)
        return cut.reshape(len(rows), *field.stored_shape)

    @cached_property
    def bounds(self) -> Ints:
        """[E + 1]: the runs before each episode."""
        return self.runs["episode"].searchsorted(np.arange(len(self.episodes) + 1))

    def rows_of(self, episodes: Any, steps: Ints) -> Ints:
        """The rows [N] of stored `steps` [N], of one episode or of one each."""
        runs, before, firsts = self.runs, self._rows_before, self.bounds[episodes]
        places = steps + (before[firsts] - runs["step"][firsts])
        found = before.searchsorted(places, "right") - 1
        return runs["row"][found] + places - before[found]  # type: ignore[no-any-return]

    @cached_property
    def _rows_before(self) -> Ints:
        return offsets_of(self.runs["count"])

    @cached_property
    def runs(self) -> Array:
        runs, episodes = self.table(self._described["runs"], RUN), self.episodes
        _check_magnitudes(runs)
        origin, first, length, end = (episodes[x] for x in ("origin", "first", "length", "end"))
        owner, step, row, count = (runs[name] for name in ("episode", "step", "row", "count"))
        require((_steps(owner) >= 0) & (owner < len(episodes)) & (count > 0), "runs")
        order = row.argsort()
        require((row >= 0) & (row + count <= self.rows), "runs")
        require(row[order[1:]] >= (row + count)[order[:-1]], "runs")
        require(((step + count)[:-1] == step[1:]) | (owner[1:] > owner[:-1]), "runs")
        bounds = owner.searchsorted(np.arange(len(episodes) + 1))
        has_rows = bounds[1:] > bounds[:-1]
        require(has_rows | ((end == OPEN) & (first >= length)), "runs")
        oldest, newest = step[bounds[:-1][has_rows]], (step + count)[bounds[1:][has_rows] - 1]
        require(newest == (length + episodes["final_obs"])[has_rows], "runs")
        origin, is_whole = origin[has_rows], first[has_rows] >= oldest + self._history
        require((oldest == origin) | ((oldest > origin) & is_whole), "runs")
        return runs


def _check_episodes(episodes: Array, history: int, finals: int) -> None:
    _check_magnitudes(episodes)
    serial, origin, first, length, _, end, final_obs, held = episodes.view("<i8").reshape(-1, 8).T
    require(_steps(serial) > 0, "serials")
    require((-history <= origin) & (origin <= 0) & (first >= 0) & (length > 0), "lengths")
    require((end >= OPEN) & (end <= CUT) & (final_obs >> 1 == 0), "ends")
    require((held == 0) | ((held > 0) & (held < finals * final_obs)), "final fields")


def _check_magnitudes(table: Array) -> None:
    """So that no sum of its numbers overflows."""
    numbers = table.view("<i8")
    require((numbers > -(2**60)) & (numbers < 2**60), "tables")


def _steps(values: Ints) -> Ints:
    """How far each is above the one before it, or above 0."""
    steps = values.copy()
    steps[1:] -= values[:-1]
    return steps


def check_handles(handles: Ints, items: int) -> None:
    require((handles >= 0) & ((handles >> COUNT_BITS) + (handles & MOST_ITEMS) <= items), "lists")


@lru_cache(8)
def _schema(text: str) -> Schema:
    """From text, so that the parts of a recording share one."""
    fields, allow_nan = json.loads(text)
    return Schema((_field(tuple(path), shape, dtype) for path, shape, dtype in fields), allow_nan)


def _field(path: tuple[Any, ...], shape: Any, dtype: Any) -> tuple[tuple[Any, ...], Field]:
    is_key = [type(key) is int or (type(key) is str and key) for key in path]
    require(0 < len(path) <= DEEPEST and type(path[0]) is str and all(is_key), "field names")
    require(type(dtype) is str and dtype[:1] in "<|s", "dtypes")
    return path, Field(shape, dtype)

"""Reading a saved ring in full, before a store takes it on."""

from functools import partial
from pathlib import Path

import numpy as np

from ..checks import Array
from ..dataset.threads import run_all
from ..errors import InputError
from ..kernels.index import NONE, OPEN, TERMINATED, Episode, Run
from ..kernels.ring import STALE_SHIFT
from ..limits import cores
from ..schema import Schema
from ..store.columns import LABEL, Columns
from ..store.store import MOST_ROWS, Store
from . import matrices, rings
from .contents import EPISODE, Contents, check_handles, require
from .folder import THREADS
from .manifest import Json
from .matrices import whole_number

LABELS_AT_ONCE = 2**18


class Loaded:
    """All that a store needs, in memory of its own. Nothing changes until `install`."""

    def __init__(self, folder: Path, described: Json, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._verbatim: rings.Segments = {}
        self._saved = saved = Contents(folder, described)
        ring = described["ring"]
        self._ring = {
            key: whole_number(ring[key], 0, 2**60)
            for key in ("base", "issued", "started", "streams", "clears")
        }
        self._was_written = bool(self._ring["base"] + self._ring["issued"])
        self.capacity = whole_number(ring["capacity"], 2, MOST_ROWS)
        self._slots = saved.table(ring["slots"], "<i8")
        self._check_ring()
        self._schema = written_schema(saved)
        require(not saved.videos and (store.index.grows or not saved.derived), "fields")

    def check_fit(self) -> None:
        """Refuse a store that was not built as the saved one was."""
        store, name = self._store, self._name
        if not store.index.grows and store.index.capacity != self.capacity:
            raise InputError(
                f"{name!r} was saved with capacity {self.capacity:,}, but has "
                f"{store.index.capacity:,}; build it the same way"
            )
        if self._schema:
            # What was never written to has no kind of stack yet.
            stacked = self._saved.stacked if self._was_written else store.stacked
            check_alike(store, self._schema, stacked, repr(name))
            self._schema = self._schema.allowing_nan(store.options.allow_nan)
        else:
            self._schema = store.schema

    def _check_ring(self) -> None:
        saved, ring, capacity = self._saved, self._ring, self.capacity
        limit = capacity if self._store.index.grows else 2**60
        require(saved.rows == min(ring["issued"], capacity) and ring["issued"] <= limit, "rows")
        require(bool(saved.schema) or not saved.rows, "fields")
        require(saved.episodes["serial"] <= ring["started"], "serials")
        require(len(self._slots) >= max(len(saved.episodes), 1), "slots")
        require(np.sort(self._slots) == np.arange(len(self._slots)), "slots")
        # Eviction takes an episode's runs in order, each from its start.
        runs = saved.runs
        age = (runs["row"] - ring["issued"]) % capacity
        require(age + runs["count"] <= capacity, "runs")
        require((np.diff(age) > 0) | (np.diff(runs["episode"]) > 0), "runs")

    def read(self) -> None:
        saved, self._columns = self._saved, None
        self._episodes, self._runs = _tables(saved, self._slots)
        if not self._schema:
            return
        for matrix in saved.blocks:
            matrix.check_sizes()
        columns = self._columns = Columns(self._schema, self.capacity, self._store.folder)
        for name in saved.derived:
            columns.add(name, saved.schema[name])
        own = {(frozenset(at.items()), x.shape[1]): x for x, at in columns.blocks(saved.schema)}
        jobs = []
        for number, matrix in enumerate(saved.blocks):
            at = frozenset((n, x.offset) for n, x in saved.places.items() if x.block == number)
            block = own.pop((at, matrix.width), None)  # if it is laid out as it would be now
            if block is not None and matrix.each == matrices.rows_per_segment(matrix.width):
                self._verbatim[at] = matrix.names
            jobs += [
                partial(self._read_piece, columns, number, k, block) for k in range(len(matrix))
            ]
        run_all(jobs, min(cores(), THREADS))
        _label(columns.arrays[LABEL], saved.runs, saved.rows)
        for name, items in columns.items.items() if saved.schema else ():
            matrix = saved.items(name)
            check_handles(columns.arrays[name][: saved.rows], matrix.rows)
            items.adopt(matrix.whole())
        columns.texts.adopt(saved.texts)

    def _read_piece(self, columns: Columns, number: int, k: int, block: Array | None) -> None:
        saved = self._saved
        matrix, rows = saved.blocks[number], saved.blocks[number].span(k)
        if block is not None:
            return matrix.read_into(k, block[rows])
        matrix.read_into(k, piece := np.empty((rows.stop - rows.start, matrix.width), np.uint8))
        for name, place in saved.places.items():
            if place.block == number:
                columns.arrays[name][rows] = saved.values(name, piece)
        return None

    def install(self) -> None:
        """This cannot fail. Open episodes stay so until `cut_open`."""
        store, saved, ring, index = self._store, self._saved, self._ring, self._store.index
        episodes = saved.episodes
        index.capacity, index.base, index.issued = self.capacity, ring["base"], ring["issued"]
        index.stale_before = (
            index.base if index.grows else index.issued - (self.capacity >> STALE_SHIFT)
        )
        index.history, index.started = (saved.stacked or 1) - 1, ring["started"]
        index.steps = int(np.maximum(episodes["length"] - episodes["first"], 0).sum())
        index.ended = int((episodes["end"] != OPEN).sum())
        index.terminated = int((episodes["end"] == TERMINATED).sum())
        store.tables.adopt(self._episodes, self._runs, self._slots[len(episodes) :])
        store.stacked, store.finals, store.written = (
            saved.stacked,
            saved.finals,
            self._was_written,
        )
        store.streams, store.clears = max(ring["streams"], store.streams), ring["clears"]
        store.restart(
            self._schema, self._columns, {name: saved.schema.paths[name] for name in saved.derived}
        )
        rings.remember(store, episodes, self._verbatim)


def written_schema(saved: Contents) -> Schema:
    """The fields that each step is written with."""
    fields = [
        (path, saved.schema[n]) for n, path in saved.schema.paths.items() if n not in saved.derived
    ]
    schema = Schema.of_store(fields, saved.schema.allow_nan) if fields else Schema()
    require(all(field == saved.schema[name] for name, field in schema.items()), "rewards")
    return schema


def check_alike(store: Store, saved: Schema, stacked: int | None, whose: str) -> None:
    """Refuse a store whose fields, if it has any yet, are not the saved ones."""
    if store.schema and (difference := saved.difference(store.schema)):
        name, there, here = difference
        raise InputError(
            f"the schema of {whose} differs: {name!r} is {there} on disk, but {here} here"
        )
    if store.written and store.stacked != stacked:
        raise InputError(f"{whose} has stacked={stacked} on disk, but stacked={store.stacked} here")


def _tables(saved: Contents, slots: Array) -> tuple[Array, Array]:
    """The index's tables. Episodes keep their slots, on which some draws depend."""
    episodes, runs = (
        np.zeros(len(slots), np.dtype(Episode)),
        np.zeros(len(saved.runs), np.dtype(Run)),
    )
    taken, bounds = slots[: len(saved.episodes)], saved.bounds
    for name in EPISODE.names or ():
        episodes[name][taken] = saved.episodes[name]
    has_rows = np.diff(bounds) > 0
    episodes["first_run"][taken] = np.where(has_rows, bounds[:-1], NONE)
    episodes["last_run"][taken] = np.where(has_rows, bounds[1:] - 1, NONE)
    own, owner = np.arange(len(runs)), saved.runs["episode"]
    for name in ("step", "row", "count"):
        runs[name] = saved.runs[name]
    runs["episode"], runs["depth"] = taken[owner], (depth := own - bounds[owner])
    runs["next"] = np.where(own + 1 < bounds[owner + 1], own + 1, NONE)
    runs["previous"] = np.where(depth, own - 1, NONE)
    runs["jump"] = np.where(depth, bounds[owner] + (depth & (depth - 1)), NONE)
    return episodes, runs


def _label(labels: Array, runs: Array, rows: int) -> None:
    """Overwrite every label, as those on disk mean nothing. Rows of no run get a neighbour's."""
    order = runs["row"].argsort().astype(np.int32) if len(runs) else np.zeros(1, np.int32)
    edges = np.concatenate([[0], runs["row"][order[1:]], [rows]])

    def fill(start: int) -> None:
        stop = min(start + LABELS_AT_ONCE, rows)
        low, high = edges.searchsorted(start, "right") - 1, edges.searchsorted(stop)
        labels[start:stop] = order[low:high].repeat(
            np.diff(edges[low : high + 1].clip(start, stop))
        )

    run_all([partial(fill, start) for start in range(0, rows, LABELS_AT_ONCE)], cores())

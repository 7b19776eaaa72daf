"""Saving a buffer's or a rollout's ring, with work only for the rows that have changed."""

import weakref
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.index import Ints
from ..kernels.listing import list_episodes
from ..store.store import Store
from . import contents, matrices
from .folder import Folder
from .manifest import Json
from .matrices import as_bytes

Segments = dict[frozenset[tuple[str, int]], list[str]]  # by the fields and offsets of a block


class Baseline(NamedTuple):
    """A store as it was last saved or restored."""

    arrangement: Hashable
    rows: int
    episodes: Array
    segments: Segments


_BASELINES: weakref.WeakKeyDictionary[Store, Baseline] = weakref.WeakKeyDictionary()


def _arrangement(store: Store) -> Hashable:
    """Changes when rows move, or their handles do."""
    return store.layout, store.index.base, store.columns.sweeps


def remember(store: Store, episodes: Array, segments: Segments) -> None:
    """Note that these segments stand for the store's blocks as they are now."""
    if store.schema:
        _BASELINES[store] = Baseline(_arrangement(store), store.used_rows, episodes, segments)
        store.overwritten = {}


def save(folder: Folder, store: Store) -> Json:
    """The caller holds the store's lock."""
    store.close_abandoned()
    index, (slots, episodes, runs) = store.index, _listed(store)
    blocks, more, texts = [], {}, {}
    if store.schema:
        columns, changes = store.columns, _Changes(store, episodes, runs)
        for block, offsets in columns.blocks(store.readable):
            known = changes.unchanged(block.shape[1], offsets)
            blocks.append((matrices.write(folder, block[: store.used_rows], None, known), offsets))
        for name in columns.items.keys() & store.readable.keys():
            more[name] = {"items": matrices.write(folder, columns.items[name].matrix)}
        texts = columns.texts.by_code
    found = contents.described(
        folder, store, store.used_rows, (episodes, runs), blocks, texts, more
    )
    remember(store, episodes, {frozenset(at.items()): x.get("segments", []) for x, at in blocks})
    ring = {
        "capacity": index.capacity,
        "base": index.base,
        "issued": index.issued,
        "started": index.started,
        "streams": store.streams,
        "clears": store.clears,
        "slots": matrices.write(folder, as_bytes(slots)),
    }
    return found | {"ring": ring}


def _listed(store: Store) -> tuple[Ints, Array, Array]:
    """Every slot of the episode table, the episodes in order, and their runs."""
    tables = store.tables
    serials = np.ascontiguousarray(tables.episodes["serial"])
    count = int(np.count_nonzero(serials))
    slots = np.roll(serials.argsort(), count)
    episodes = np.empty(count, contents.EPISODE)
    runs = np.empty(len(tables.runs) - store.index.spare_runs, contents.RUN)
    list_episodes(tables.address, slots, count, episodes.view(np.int64), runs.view(np.int64))
    return slots, episodes, runs


class _Changes:
    """Which rows may differ from the baseline: those of newer steps, and those overwritten."""

    def __init__(self, store: Store, episodes: Array, runs: Array) -> None:
        self._store, self._old = store, _BASELINES.get(store)
        if self._old is None or self._old.arrangement != _arrangement(store):
            self._old = None
            return
        old = self._old.episodes
        place = old["serial"].searchsorted(episodes["serial"])
        was_there = np.append(old["serial"], 0)[place] == episodes["serial"]
        length = np.append(old["length"], 0)[place] * was_there
        # An episode that lost all its rows stores its newest stack again.
        since = (length - store.index.history)[runs["episode"]]
        skipped = np.maximum(since - runs["step"], 0)
        grew = (episodes["length"] != length)[runs["episode"]] & (skipped < runs["count"])
        self._starts: Ints = (runs["row"] + skipped)[grew]
        self._stops: Ints = (runs["row"] + runs["count"])[grew]

    def unchanged(self, width: int, offsets: dict[str, int]) -> list[str | None]:
        """For each segment of a block, its old name if that still stands for it."""
        if self._old is None:
            return []
        names, each = (
            self._old.segments.get(frozenset(offsets.items()), []),
            matrices.rows_per_segment(width),
        )
        count, used = len(names), self._store.used_rows
        opened, closed = (
            np.bincount(np.minimum(edges, count), minlength=count + 1)
            for edges in (self._starts // each, (self._stops - 1) // each + 1)
        )
        changed = (opened - closed).cumsum()[:count] > 0
        changed[self._old.rows // each :] |= used != self._old.rows
        for name, marks in (self._store.overwritten or {}).items():
            if name in offsets and count:
                changed |= np.logical_or.reduceat(marks[: self._old.rows], np.arange(count) * each)
        return [
            None if is_changed else name for name, is_changed in zip(names, changed, strict=True)
        ]

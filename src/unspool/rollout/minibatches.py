"""Epochs of minibatches: of shuffled steps, of whole streams, or of sequences."""

from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np

from ..errors import InputError
from ..group import Group
from ..kernels.index import NONE, Ints
from ..kernels.minibatches import Pieces, deal, shuffle
from ..limits import require_memory
from ..ragged import offsets_of
from ..sample.builder import Batch
from ..store.source import Source
from .pieces import packing, split
from .plan import Plan
from .reader import Reader, reader_key
from .store import GrowingStore, Steps


class Minibatches:
    """An iterator of `epochs * count` minibatches. Get one from `Rollout.minibatches`."""

    def __init__(self, source: Source, store: GrowingStore, plan: Plan, group: Group) -> None:
        steps, key = store.steps(), reader_key(store, plan)
        self._reader = source._remember(key, partial(Reader, store, plan))
        self._store, self._plan, self._moves = store, plan, store.moves
        self._stamp = store.stamp, store.restores
        self._rows, bounds = _listing(store, steps, plan.by == "streams")
        parts = self._rows if plan.by == "steps" else split(bounds, plan.length)
        units = len(parts)
        if units < plan.parts:
            remedy = "lower `length`" if plan.by == "sequences" else "collect more"
            raise InputError(
                f"{plan.parts:,} minibatches cannot be filled from {units:,} {plan.by}; "
                f"ask for at most {units:,}, or {remedy}"
            )
        if plan.by != "steps":
            width, rows = plan.length or parts.item(0, 1), -(-units // plan.parts)
            remedy = 'use more minibatches, or by="sequences" with a lower `length`'
            require_memory(rows * width * self._reader.cell_bytes, "a padded minibatch", remedy)
        self._steps: float = len(self._rows)  # of a rank, on average
        if group.size > 1:
            group._require_same("minibatches", "count and epochs", [plan.parts, plan.epochs])
            self._steps = group._gather("minibatches", self._steps).mean()
        draws = range(store.clears << 31, (store.clears << 31) + plan.epochs)
        self._shares = (_deal_steps if plan.by == "steps" else _deal_pieces)(plan, parts, draws)

    def __len__(self) -> int:
        return self._plan.epochs * self._plan.parts

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        (share, steps), plan = next(self._shares), self._plan
        with self._store.lock:
            if (self._store.stamp, self._store.restores) != self._stamp:
                raise InputError(
                    "the rollout was cleared or written to while its minibatches were being "
                    "read; finish the loop first"
                )
            if self._store.moves != self._moves:
                plan = plan._replace(fields=self._reader.names)
                self._reader, self._moves = Reader(self._store, plan), self._store.moves
            if plan.by == "steps":
                batch = self._reader.steps(share)
            else:
                width = plan.length or share.item(0, 1)
                batch = self._reader.pieces(self._rows, share, steps, width, plan.time_major)
        if plan.packing:
            batch["packing"] = packing(batch["id"] != NONE, batch["first"], plan.time_major)
        batch["weight"] = np.array(steps * plan.parts / self._steps, np.float32)
        return batch


def _listing(store: GrowingStore, steps: Steps, by_stream: bool) -> tuple[Ints, Ints]:
    """The rows of the steps that teach, and the bounds of their episodes or of their streams."""
    if not (by_stream or steps.unfinished.any()):
        return steps.rows, steps.bounds
    streams = steps.episodes["stream"]
    order = streams.argsort(kind="stable") if by_stream else np.arange(len(streams))
    counts = (steps.bounds[1:] - steps.bounds[:-1] - steps.unfinished)[order]
    rows = store.tables.rows_of_ranges(steps.slots[order], steps.episodes["first"][order], counts)
    bounds = offsets_of(counts)
    if by_stream:
        streams, is_bound = streams[order], np.ones(len(bounds), bool)
        is_bound[1:-1] = streams[1:] != streams[:-1]
        bounds = bounds[is_bound]
    return rows, bounds


def _deal_steps(plan: Plan, rows: Ints, draws: range) -> Iterator[tuple[Ints, int]]:
    """The rows of each minibatch in turn, and their number."""
    size, larger = divmod(len(rows), plan.parts)
    for draw in draws:
        order, stop = rows.copy(), 0
        shuffle(order, plan.key, draw)
        for part in range(plan.parts):
            start, stop = stop, stop + size + (part < larger)
            yield order[start:stop], stop - start


def _deal_pieces(plan: Plan, pieces: Pieces, draws: range) -> Iterator[tuple[Pieces, int]]:
    """The pieces of each minibatch in turn, and their number of steps."""
    scratch = np.empty(2 * len(pieces) + plan.parts, np.int64)
    dealt = np.empty(pieces.shape, np.int64)
    for draw in draws:
        shares, stop = np.zeros((plan.parts, 2), np.int64), 0
        deal(pieces, plan.key, draw, plan.by == "sequences", scratch, dealt, shares)
        for count, steps in shares.tolist():
            stop += count
            yield dealt[stop - count : stop], steps

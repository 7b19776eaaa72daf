"""Epochs of minibatches: of shuffled steps, of whole streams, or of sequences."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from ..errors import InputError
from ..kernels.index import NONE, Ints
from ..kernels.minibatches import balance, shuffle
from ..ragged import offsets_of
from ..sample.sampler import Batch
from ..store.limits import require_memory
from ..store.source import Source
from .pieces import packing, split
from .plan import Plan
from .reader import Reader
from .store import GrowingStore, Steps


class Minibatches:
    """An iterator of `epochs * count` minibatches. Get one from `Rollout.minibatches`."""

    def __init__(self, source: Source, store: GrowingStore, plan: Plan) -> None:
        self._source, self._store, self._plan, self._stamp = source, store, plan, store.stamp
        self._make_reader()
        self._rows, bounds = _listing(store, store.steps(), plan.by == "streams")
        units, self._lengths = len(self._rows), self._rows[:0]
        if plan.by != "steps":
            self._starts, self._lengths = split(bounds, plan.length)
            units = len(self._starts)
        if units < plan.parts:
            remedy = "lower `length`" if plan.by == "sequences" else "collect more"
            raise InputError(
                f"{plan.parts:,} minibatches cannot be filled from {units:,} {plan.by}; "
                f"ask for at most {units:,}, or {remedy}"
            )
        if plan.by != "steps":
            width, rows = plan.length or int(self._lengths[0]), -(-units // plan.parts)
            what = f"a minibatch of {rows:,} rows of {width:,} steps"
            remedy = 'use more minibatches, or by="sequences" with a lower `length`'
            require_memory(rows * width * self._reader.cell_bytes, what, remedy)
        self._shares = _deal(plan, self._rows, self._lengths)

    def __len__(self) -> int:
        return self._plan.epochs * self._plan.parts

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        share, plan = next(self._shares), self._plan
        with self._store.lock:
            if self._store.stamp != self._stamp:
                raise InputError(
                    "the rollout was cleared or written to while its minibatches were being "
                    "read; finish the loop first"
                )
            if self._store.moves != self._moves:
                self._store.expand(plan.fields + plan.state, "minibatches")
                self._make_reader()
            if plan.by == "steps":
                batch, steps = self._reader.steps(share), len(share)
            else:
                starts, lengths = self._starts[share], self._lengths[share]
                steps, width = int(np.add.reduce(lengths)), plan.length or int(lengths[0])
                batch = self._reader.pieces(
                    self._rows, starts, lengths, steps, width, plan.time_major
                )
        if plan.packing:
            batch["packing"] = packing(batch["id"] != NONE, batch["first"], plan.time_major)
        batch["weight"] = np.array(steps * plan.parts / len(self._rows), np.float32)
        return batch

    def _make_reader(self) -> None:
        plan = self._plan
        pads = [(name, pad.shape, pad.tobytes()) for name, pad in plan.pads.items()]
        key = plan.by == "steps", plan.fields, plan.state, *pads
        self._reader = self._source._remember(key, partial(Reader, self._store, plan))
        self._moves = self._store.moves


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


def _deal(plan: Plan, rows: Ints, lengths: Ints) -> Iterator[Ints]:
    """The rows of each minibatch in turn, or its pieces, longest first."""
    for epoch in range(plan.epochs):
        order = rows.copy() if plan.by == "steps" else np.arange(len(lengths))
        if plan.by == "sequences":
            groups = np.empty_like(order)
            balance(lengths, plan.key, epoch, groups, order, np.arange(plan.parts))
            order = groups.argsort(kind="stable")
            bounds = offsets_of(np.bincount(groups)).tolist()
        else:
            shuffle(order, plan.key, epoch)
            size, larger = divmod(len(order), plan.parts)
            bounds = [i * size + min(i, larger) for i in range(plan.parts + 1)]
        for start, stop in pairwise(bounds):
            share = order[start:stop]
            if plan.by == "streams":
                share.sort()
            yield share

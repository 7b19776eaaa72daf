"""Gathering one minibatch."""

from typing import Literal

import numpy as np

from .. import nested
from ..checks import Array
from ..kernels.index import NONE, Ints
from ..kernels.minibatches import Marks, lay_out, mark_steps
from ..nested import Path, is_under
from ..sample.sampler import Batch
from ..schema import Field
from ..store.outputs import Outputs, Take
from ..store.pipeline import Pipeline, stacking
from .plan import Plan
from .store import GrowingStore

CELLS_AT, STACKS_AT = 1, 2  # a minibatch's lists of rows, after those of its steps


class Part:
    """Gathers some fields at a list of rows."""

    def __init__(
        self,
        store: GrowingStore,
        names: tuple[str, ...],
        pads: dict[str, Array],
        kind: Literal["steps", "sequences", "state"],
    ) -> None:
        schema, timed = store.readable, kind == "sequences"
        frames = store.stacked if any(is_under(name, "obs") for name in names) else None
        masks = [Field(frames, bool)] * bool(frames) + [Field((), bool)] * timed
        takes = {
            schema.paths[name]: Take(name, STACKS_AT, frames, 0)
            if frames and is_under(name, "obs")
            else Take(name, mask=len(masks) - 1 if timed else None)
            for name in names
        }
        computed: dict[Path, Field] = {} if kind == "state" else {("id",): Field((), np.int64)}
        padding = {schema.paths[name]: pads[name] for name in names if name in pads}
        if timed:
            computed["first",], padding["id",] = Field((), bool), np.array(NONE)
        outputs = Outputs(store, takes, computed, masks=masks, pads=padding)
        steps = [*stacking(store, frames, 0, STACKS_AT, outputs.mask_places[0])] if frames else []
        if computed:
            marks = Marks(store.tables.address, outputs.places["id",], NONE)
            if timed:
                marks.real_at, marks.first_at = outputs.mask_places[-1], outputs.places["first",]
            steps.append((mark_steps, marks))
        self._pipeline = Pipeline(steps, outputs, CELLS_AT if timed else NONE)
        self.outputs = outputs
        self.rows_per_step = STACKS_AT + frames if frames else 1 + timed

    def __call__(self, rows: Ints, count: int, lead: tuple[int, ...] = ()) -> list[Array]:
        if len(rows) < count * self.rows_per_step:
            rows = np.resize(rows, count * self.rows_per_step)
        return self._pipeline(rows, count, lead=lead)


class Reader:
    """Gathers a plan's fields at every step, and its `state` at the first of each piece."""

    def __init__(self, store: GrowingStore, plan: Plan) -> None:
        kind: Literal["steps", "sequences"] = "steps" if plan.by == "steps" else "sequences"
        self._fields = Part(store, plan.fields, plan.pads, kind)
        self._state = Part(store, plan.state, plan.pads, "state") if plan.state else None
        leaves, before = self._fields.outputs.leaves, self._fields.outputs.count
        if self._state:
            state = self._state.outputs.leaves
            leaves = {path: before + leaf for path, leaf in state.items()} | leaves
        self._template = nested.template(leaves)
        self.cell_bytes = sum(self._fields.outputs.sizes)

    def steps(self, rows: Ints) -> Batch:
        batch: Batch = nested.fill(self._template, self._fields(rows, len(rows)))
        return batch

    def pieces(
        self, listing: Ints, starts: Ints, lengths: Ints, steps: int, width: int, time_major: bool
    ) -> Batch:
        """A row of `width` cells for each range of `listing`. `lengths` fall and total `steps`."""
        rows = np.empty(steps * self._fields.rows_per_step, np.int64)
        lay_out(listing, starts, lengths, width, time_major, rows)
        arrays = self._fields(
            rows, steps, (width, len(starts)) if time_major else (len(starts), width)
        )
        if self._state:
            arrays += self._state(listing[starts], len(starts))
        batch: Batch = nested.fill(self._template, arrays)
        return batch

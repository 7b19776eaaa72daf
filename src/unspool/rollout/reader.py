"""Gathering one minibatch."""

from collections.abc import Hashable, Sequence
from typing import Literal

import numpy as np

from .. import checks, nested
from ..checks import Array
from ..kernels.index import NONE, Ints
from ..kernels.minibatches import Marks, Pieces, lay_out, mark_steps
from ..nested import Path, is_under
from ..sample.sampler import Batch
from ..schema import Field
from ..store.outputs import Outputs, Take, pad_values
from ..store.pipeline import Pipeline, stacking
from .plan import Plan
from .store import GrowingStore

CELLS_AT, STACKS_AT = 1, 3  # a minibatch's lists of rows, after those of its steps


class Part:
    """Gathers some fields at a list of rows."""

    def __init__(
        self,
        store: GrowingStore,
        names: Sequence[str],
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
        self._pipeline = Pipeline(steps, outputs, CELLS_AT if timed else NONE, scattered=False)
        self.outputs = outputs
        self.rows_per_step = STACKS_AT + frames if frames else (STACKS_AT if timed else 1)

    def __call__(self, rows: Ints, count: int, lead: tuple[int, ...] = ()) -> list[Array]:
        if len(rows) < count * self.rows_per_step:
            rows = np.resize(rows, count * self.rows_per_step)
        return self._pipeline(rows, count, lead=lead)


class Reader:
    """Gathers a plan's fields at every step, and its `state` at the first of each piece."""

    def __init__(self, store: GrowingStore, plan: Plan) -> None:
        schema, timed = store.readable, plan.by != "steps"
        state = store.expand(plan.state, "state")
        names = [name for name in store.expand(plan.fields, "fields") if name not in state]
        self.names = tuple(names + state)
        padded = names * timed + [name for name in self.names if schema[name].ragged]
        pads = pad_values(schema, plan.pad, padded)
        self._fields = Part(
            store, names if timed else self.names, pads, "sequences" if timed else "steps"
        )
        self._state = Part(store, state, pads, "state") if state and timed else None
        leaves, before = self._fields.outputs.leaves, self._fields.outputs.count
        if self._state:
            leaves = {path: before + i for path, i in self._state.outputs.leaves.items()} | leaves
        self._template = nested.template(leaves)
        self.cell_bytes = sum(self._fields.outputs.sizes)

    def steps(self, rows: Ints) -> Batch:
        batch: Batch = nested.fill(self._template, self._fields(rows, len(rows)))
        return batch

    def pieces(
        self, listing: Ints, pieces: Pieces, steps: int, width: int, time_major: bool
    ) -> Batch:
        """A row of `width` cells for each piece of `listing`. They have `steps` in all."""
        count, rows = (
            len(pieces),
            np.empty(steps * self._fields.rows_per_step + len(pieces), np.int64),
        )
        lay_out(listing, pieces, width, time_major, rows)
        arrays = self._fields(rows, steps, (width, count) if time_major else (count, width))
        if self._state:
            arrays += self._state(rows[-count:], count)
        batch: Batch = nested.fill(self._template, arrays)
        return batch


def reader_key(store: GrowingStore, plan: Plan) -> Hashable:
    """Plans with equal keys can share a reader."""
    pad = plan.pad
    if type(pad) not in (int, float, bool):
        leaves = nested.leaves({"pad": pad}, lambda *_: False)
        arrays = [
            (path, checks.as_array("pad", x)) for path, x in leaves if not isinstance(x, dict)
        ]
        pad = tuple([(path, x.shape, *x.ravel().tolist()) for path, x in arrays])
    return plan.by == "steps", plan.fields, plan.state, pad, store.layout, *store.outdated()

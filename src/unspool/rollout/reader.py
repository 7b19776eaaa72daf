"""Gathering one minibatch."""

from collections.abc import Hashable

from .. import checks, nested
from ..kernels.index import Ints
from ..kernels.minibatches import Pieces
from ..sample.builder import Batch
from ..store.outputs import pad_values
from ..store.source import Source
from .plan import Plan
from .store import GrowingStore


class Reader:
    """Gathers a plan's fields at every step, and its `state` at the first of each piece."""

    def __init__(self, store: GrowingStore, plan: Plan) -> None:
        schema, timed = store.readable, plan.by != "steps"
        state = store.expand(plan.state, "state")
        names = [name for name in store.expand(plan.fields, "fields") if name not in state]
        self.names = tuple(names + state)
        padded = names * timed + [name for name in self.names if schema[name].ragged]
        pads = pad_values(schema, plan.pad, padded)
        source, per_step = Source(store), names if timed else self.names
        self._fields = source._reader(per_step, pads, "rows" if timed else "steps")
        self._state = source._reader(state, pads, "fields") if state and timed else None
        leaves, before = self._fields.outputs.leaves, self._fields.outputs.count
        if self._state:
            leaves = {path: before + i for path, i in self._state.outputs.leaves.items()} | leaves
        self._template = nested.template(leaves)
        self.cell_bytes = sum(self._fields.outputs.sizes)

    def steps(self, rows: Ints) -> Batch:
        batch: Batch = nested.fill(self._template, self._fields.steps(rows))
        return batch

    def pieces(
        self, listing: Ints, pieces: Pieces, steps: int, width: int, time_major: bool
    ) -> Batch:
        """A row of `width` cells for each piece of `listing`. They have `steps` in all."""
        arrays, firsts = self._fields.rows(listing, pieces, steps, width, time_major)
        if self._state:
            arrays += self._state.steps(firsts)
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

"""Gathering fields at a list of steps, end to end or as padded rows."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from ..checks import Array
from ..kernels.index import NONE, Ints
from ..kernels.minibatches import Marks, Pieces, lay_out, mark_steps
from ..nested import Path, is_under
from ..schema import Field, Schema
from .outputs import Outputs, Take
from .pipeline import Pipeline, stacking
from .store import Store

Kind = Literal["fields", "steps", "rows"]
CELLS_AT, STACKS_AT = 1, 3  # lists of rows, after those of the steps


class StepReader:
    """Gives the leaves of `outputs`: fields, for "steps" with `id`, for "rows" also `first`."""

    def __init__(
        self,
        store: Store,
        fields: tuple[Schema, Mapping[str, str]],
        names: Sequence[str],
        pads: Mapping[str, Array],
        kind: Kind,
        frames: int | None,
    ) -> None:
        """`fields` are a source's: its schema, and the stored name of each field."""
        (schema, stored), timed = fields, kind == "rows"
        frames = frames if any(is_under(name, "obs") for name in names) else None
        masks = [Field(frames, bool)] * bool(frames) + [Field((), bool)] * timed
        takes = {
            schema.paths[name]: Take(stored[name], STACKS_AT, (frames,), 0)
            if frames and is_under(name, "obs")
            else Take(stored[name], mask=len(masks) - 1 if timed else None)
            for name in names
        }
        computed: dict[Path, Field] = {} if kind == "fields" else {("id",): Field((), np.int64)}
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
        self._rows_per_step = STACKS_AT + frames if frames else (STACKS_AT if timed else 1)

    def steps(self, rows: Ints) -> list[Array]:
        """[M, ...], at `rows` [M]."""
        count = len(rows)
        if self._rows_per_step > 1:
            rows = np.resize(rows, count * self._rows_per_step)
        return self._pipeline(rows, count)

    def rows(
        self, listing: Ints, pieces: Pieces, steps: int, width: int, time_major: bool
    ) -> tuple[list[Array], Ints]:
        """[B, width, ...], from pieces of `listing` with `steps` in all, and their first rows."""
        count, used = len(pieces), steps * self._rows_per_step
        rows = np.empty(used + count, np.int64)
        lay_out(listing, pieces, width, time_major, rows)
        lead = (width, count) if time_major else (count, width)
        return self._pipeline(rows, steps, lead=lead), rows[used:]

"""Putting stages together, and running them into fresh arrays."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels import pipeline as kernels
from ..kernels.gather import blank, gather, pad, refer
from ..kernels.index import NONE, Ints
from ..kernels.jit import Stage
from ..kernels.memory import Struct, share
from ..kernels.pipeline import run, run_together
from ..kernels.transitions import Stacks, stack_rows
from .helpers import invite_helpers
from .lending import Lender
from .outputs import Outputs
from .store import Store

CHUNK_SAMPLES, CHUNK_BYTES = 512, 200_000
SHARED_COST = 400_000  # in bytes of output; a batch gets a thread for each such share
CACHED_SHARED_COST = 1_500_000
SAMPLE_COST = 200  # finding a sample costs about as much as copying this many bytes
_BYTE = np.dtype(np.uint8)

Steps = Sequence[tuple[Stage, Struct]]


def stacking(
    store: Store,
    frames: int,
    rows_at: int,
    stacks_at: int,
    mask_at: int,
    width: int = 1,
    real_at: int = NONE,
) -> Steps:
    job = Stacks(store.tables.address, frames, rows_at, stacks_at, mask_at, width, real_at)
    return [(stack_rows, job)]


class Pipeline:
    """Runs `steps`, then the gather of `outputs`. Callers hold the store's lock.

    With `cells_at`, samples go to the cells listed there, and the other cells are padded.
    Samples that are not `scattered` over a large store are so quick that fewer threads pay.
    """

    def __init__(
        self, steps: Steps, outputs: Outputs, cells_at: int = NONE, scattered: bool = True
    ) -> None:
        self._steps = [*steps, (gather, outputs.moves)]
        if outputs.references:
            self._steps.append((refer, outputs.references))
        if cells_at != NONE:
            self._steps.append((pad, outputs.fills()))
        if outputs.blanks:
            self._steps.append((blank, outputs.blanks))
        table = [kernels.Step(stage.address, job.address) for stage, job in self._steps]
        self._small, self._large = outputs.sizes
        self._bytes = self._small + self._large
        self._chunk = min(max(CHUNK_BYTES // (self._bytes + SAMPLE_COST), 2), CHUNK_SAMPLES)
        self._struct = kernels.Pipeline(
            kernels.Work(cells_at=cells_at), share((kernels.Step * len(table))(*table)), self._chunk
        )
        self._address = self._struct.address
        self._sample_cost = SAMPLE_COST if scattered else 0
        self._shared_cost = SHARED_COST if scattered else CACHED_SHARED_COST
        self._layout = [
            (field.shape, field.dtype, large, offset)
            for field, large, offset in zip(
                outputs.fields, outputs.large, outputs.offsets, strict=True
            )
        ]
        self._decode = outputs.decode if outputs.coded else None
        self._lead: int | tuple[int, ...] = -1  # of the last batch, which the next two describe
        self._cells = 0
        self._views: list[tuple[tuple[int, ...], np.dtype[Any], bool, int]] = []
        self._lend = Lender(3).lend

    def __call__(
        self, rows: Ints, count: int, seed: int = 0, draw: int = 0, lead: tuple[int, ...] = ()
    ) -> list[Array]:
        """The outputs for `count` samples, or none at all if a stage failed.

        `lead` is the shape of the cells, if samples are spread over those.
        """
        if (lead or count) != self._lead:
            axes, self._lead = lead or (count,), lead or count
            cells = self._cells = math.prod(axes)
            self._views = [
                (axes + shape, kind, big, at * cells) for shape, kind, big, at in self._layout
            ]
        cells = self._cells
        small = np.empty(cells * self._small, _BYTE)
        if helpers := (cells * self._bytes + count * self._sample_cost) // self._shared_cost:
            large = self._lend(cells * self._large)
            run(self._address, count, cells, seed, draw, rows, small, large, False)
            job = partial(run_together, self._address, count, self._chunk, np.zeros(2, int))
            # Helpers must never be left at work alone, even by Ctrl-C during a first compile.
            run_together(self._address, 0, 1, np.zeros(2, int), True)
            try:
                invite_helpers(partial(job, False), helpers)
            finally:
                job(True)
            built = not self._struct.work.failed
        else:
            large = np.empty(cells * self._large, _BYTE)
            built = run(self._address, count, cells, seed, draw, rows, small, large, True)
        if not built:
            return []
        view = np.ndarray
        arrays: list[Array] = [
            view(shape, kind, large if big else small, at) for shape, kind, big, at in self._views
        ]
        if self._decode:
            self._decode(arrays)
        return arrays

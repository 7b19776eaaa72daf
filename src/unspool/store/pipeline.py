"""Putting stages together, and running them into fresh arrays."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..checks import TEXT, Array
from ..kernels import pipeline as kernels
from ..kernels.gather import Move, Moves, gather
from ..kernels.index import Ints
from ..kernels.jit import Stage
from ..kernels.memory import Struct, share
from ..kernels.pipeline import run, run_together
from ..kernels.transitions import Stacks, stack_rows
from ..schema import Field
from .helpers import invite_helpers
from .store import Store

CHUNK_SAMPLES, CHUNK_BYTES = 512, 200_000
SMALL = 16  # bytes per sample. Keeping so small an output must not keep observations alive.
SHARED_COST = 400_000  # in bytes of output; a batch gets a thread for each such share
SAMPLE_COST = 200  # finding a sample costs about as much as copying this many bytes
_BYTE = np.dtype(np.uint8)

Steps = Sequence[tuple[Stage, Struct]]


class Take(NamedTuple):
    """An output copied from a column: [B, *field shape], or [B, frames, *field shape].

    Its rows start at `rows_at * B` of the batch's rows.
    """

    field: str
    rows_at: int = 0
    frames: int | None = None


class Outputs:
    """The arrays of a batch, and their places in two blocks of memory.

    They are the `takes`, then the `computed` fields, which stages write. An overlay copies another
    take over an output, wherever its rows are not negative.
    """

    def __init__(
        self,
        store: Store,
        takes: Sequence[Take],
        computed: Sequence[Field] = (),
        overlays: Sequence[tuple[int, Take]] = (),
    ) -> None:
        self.fields = [_field(store, take) for take in takes] + list(computed)
        self.large = [i < len(takes) and f.nbytes > SMALL for i, f in enumerate(self.fields)]
        self.places, self.sizes = [0] * len(self.fields), [0, 0]
        # Widest items first, so that every output is aligned at any batch size.
        for i, field in sorted(enumerate(self.fields), key=lambda f: -f[1].stored_dtype.itemsize):
            self.places[i] = self.sizes[self.large[i]]
            self.sizes[self.large[i]] += field.nbytes
        columns = store.columns.structs
        moves = [
            Move(columns[take.field], take.frames or 1, take.rows_at, self.places[i], self.large[i])
            for i, take in (*enumerate(takes), *overlays)
        ]
        self.gather = gather, Moves(share((Move * len(moves))(*moves)))
        self.texts = store.columns.texts


def _field(store: Store, take: Take) -> Field:
    field = store.schema[take.field]
    return Field((take.frames, *field.shape), field.dtype) if take.frames else field


def stacking(store: Store, frames: int, rows_at: int, stacks_at: int, mask_at: int) -> Steps:
    return [(stack_rows, Stacks(store.tables.address, frames, rows_at, stacks_at, mask_at))]


class Pipeline:
    """Runs `steps`, then the gather of `outputs`. Callers hold the store's lock."""

    def __init__(self, steps: Steps, outputs: Outputs) -> None:
        self._steps = [*steps, outputs.gather]
        table = [kernels.Step(stage.address, job.address) for stage, job in self._steps]
        self._small, self._large = outputs.sizes
        self._cost = self._small + self._large + SAMPLE_COST
        chunk = min(max(CHUNK_BYTES // self._cost, 2), CHUNK_SAMPLES)
        self._struct = kernels.Pipeline(
            steps=share((kernels.Step * len(table))(*table)), chunk=chunk
        )
        self._address = self._struct.address
        self._layout = [
            (field.shape, field.stored_dtype, large, place)
            for field, large, place in zip(
                outputs.fields, outputs.large, outputs.places, strict=True
            )
        ]
        self._texts = outputs.texts
        self._text_outputs = [i for i, field in enumerate(outputs.fields) if field.dtype == TEXT]
        self._count = -1
        self._views: list[tuple[tuple[int, ...], np.dtype[Any], bool, int]] = []
        self._blocks: list[tuple[Array, weakref.ref[Array]]] = []

    def __call__(self, rows: Ints, count: int, seed: int = 0, draw: int = 0) -> list[Array]:
        """The outputs for `count` samples, or none at all if a stage failed."""
        if count != self._count:
            self._views = [
                ((count, *s), kind, big, at * count) for s, kind, big, at in self._layout
            ]
            self._count = count
        small, helpers = np.empty(count * self._small, _BYTE), count * self._cost // SHARED_COST
        if helpers:
            large = self._lend(count * self._large)
            run(self._address, count, seed, draw, rows, small, large, False)
            job = partial(run_together, self._address, count, self._struct.chunk, np.zeros(2, int))
            # Helpers must never be left at work alone, even by Ctrl-C during a first compile.
            run_together(self._address, 0, 1, np.zeros(2, int), True)
            try:
                invite_helpers(partial(job, False), helpers)
            finally:
                job(True)
            built = not self._struct.work.failed
        else:
            large = np.empty(count * self._large, _BYTE)
            built = run(self._address, count, seed, draw, rows, small, large, True)
        if not built:
            return []
        view = np.ndarray
        arrays: list[Array] = [
            view(shape, kind, large if big else small, at) for shape, kind, big, at in self._views
        ]
        for i in self._text_outputs:
            arrays[i] = self._texts.decode(arrays[i])
        return arrays

    def _lend(self, nbytes: int) -> Array:
        """A large block. One is used again once no array looks into it, to save page faults."""
        for place, (block, loan) in enumerate(self._blocks):
            if loan() is None and nbytes <= len(block) <= 2 * nbytes:
                del self._blocks[place]
                break
        else:
            block = np.empty(nbytes, _BYTE)
        # Through a memoryview, so that views of the loan keep it alive rather than the block.
        lent = np.frombuffer(block.data, _BYTE, nbytes)
        self._blocks = [(block, weakref.ref(lent)), *self._blocks[:2]]
        return lent

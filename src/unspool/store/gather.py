"""Copying rows of several fields into fresh arrays, with one kernel call."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..checks import TEXT, Array
from ..kernels.gather import Move, Moves, gather
from ..kernels.index import Ints
from ..kernels.memory import share
from .store import Store

CACHE_BYTES = 96_000  # of output per chunk of samples
LEAST_REUSED = 1 << 20  # bytes; smaller blocks come cheaply from the allocator
_BYTE = np.dtype(np.uint8)


class Take(NamedTuple):
    """One output, [B, *field shape] or with `frames` [B, frames, *field shape].

    Its rows start at `rows_offset * B` of the rows that the gather is given.
    """

    field: str
    rows_offset: int = 0
    frames: int | None = None


class Gather:
    """A fixed list of outputs. `overlays` copy another take over an output, where rows are >= 0."""

    def __init__(
        self, store: Store, takes: Sequence[Take], overlays: Sequence[tuple[int, Take]] = ()
    ) -> None:
        fields = [store.schema[take.field] for take in takes]
        offsets, self.sample_bytes = {}, 0
        # Widest items first, so that every output is aligned at any batch size.
        for i in sorted(range(len(takes)), key=lambda i: -fields[i].stored_dtype.itemsize):
            offsets[i] = self.sample_bytes
            self.sample_bytes += fields[i].nbytes * (takes[i].frames or 1)
        self._outputs = [
            (((take.frames,) if take.frames else ()) + field.shape, field.stored_dtype, offsets[i])
            for i, (take, field) in enumerate(zip(takes, fields, strict=True))
        ]
        moves = [
            Move(store.columns.structs[take.field], take.frames or 1, take.rows_offset, offsets[i])
            for i, take in (*enumerate(takes), *overlays)
        ]
        chunk = max(CACHE_BYTES // max(self.sample_bytes, 1), 1)
        self._table = Moves(share((Move * len(moves))(*moves)), chunk)
        self._address = self._table.address
        self._texts = store.columns.texts
        self._text_outputs = [i for i, field in enumerate(fields) if field.dtype == TEXT]
        self._count = -1
        self._views: list[tuple[tuple[int, ...], np.dtype[Any], int]] = []
        self._blocks: list[tuple[Array, weakref.ref[Array]]] = []

    def __call__(self, rows: Ints, count: int) -> list[Array]:
        """The outputs for `count` samples. The caller holds the store's lock."""
        if count != self._count:
            self._views = [((count, *shape), kind, at * count) for shape, kind, at in self._outputs]
            self._count = count
        nbytes = count * self.sample_bytes
        block = np.empty(nbytes, _BYTE) if nbytes < LEAST_REUSED else self._lend(nbytes)
        gather(self._address, count, rows, block)
        view = np.ndarray
        arrays: list[Array] = [view(shape, kind, block, at) for shape, kind, at in self._views]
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

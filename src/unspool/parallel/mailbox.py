"""The shared memory of one writer: how its cells are laid out, and how parcels lie among them."""

import mmap
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from ..checks import Array
from ..kernels import mailbox as kernels
from ..kernels.index import Ints
from ..kernels.mailbox import COUNTERS, HEADER, KIND_AT, PARCEL, Ring
from ..kernels.memory import share
from ..limits import require_memory
from ..schema import Schema
from ..store.staging import FLAGS

USUAL_BYTES, MOST_USUAL_CELLS = 2**23, 2**16
EPISODES_CELL = 128  # bytes, where there are only parcels


class Shape(NamedTuple):
    """What both sides lay out a mailbox by, with the schema."""

    streams: int  # 0 for whole episodes
    stacked: int | None
    cells: int = 0

    @property
    def most_per_call(self) -> int:
        """The cells of a step of each stream, with its stack before it and a stop after it."""
        return self.streams * ((self.stacked or 1) + 2)


def lay_out(schema: Schema, shape: Shape) -> tuple[dict[str, int], int]:
    """The offset of each field and flag in a cell, and the cell's size."""
    offsets = dict(zip(FLAGS, (kernels.TERMINATED_AT, kernels.TRUNCATED_AT), strict=True))
    size = HEADER
    for name in sorted(schema):
        offsets[name], size = size, size + schema[name].nbytes
    return offsets, size + -size % 8 if shape.streams else EPISODES_CELL


def fitted(schema: Schema, shape: Shape, parcel_bytes: int) -> Shape:
    """With a power of two of cells, enough for two calls or more."""
    size = lay_out(schema, shape)[1]
    needed = 2 * (shape.most_per_call + (HEADER + parcel_bytes) // size + 1)
    usual = min(USUAL_BYTES // size, MOST_USUAL_CELLS) // 2 + 1
    cells = 1 << (max(needed, usual) - 1).bit_length()
    require_memory(cells * size, "an actor's mailbox", "write less in one call")
    return shape._replace(cells=cells)


class Mailbox:
    """Maps a file for `ring`. `names` are those of a writer's inputs, in their order."""

    def __init__(
        self, file: BinaryIO, schema: Schema, shape: Shape, names: Sequence[str], ring: Ring
    ) -> None:
        self.shape, self._schema, self.ring = shape, schema, ring
        self._offsets, self._size = lay_out(schema, shape)
        file.truncate(8 * COUNTERS + shape.cells * self._size)
        self._mapped = mmap.mmap(file.fileno(), 0)
        self.counters: Ints = np.frombuffer(self._mapped, np.int64, COUNTERS)
        self._bytes: Array = np.frombuffer(self._mapped, np.uint8, offset=8 * COUNTERS)
        self._cells = self._bytes.reshape(shape.cells, self._size)
        self._inputs = np.array([self._offsets[name] for name in names], np.int64)

    def start(self) -> None:
        """Have the ring use this memory from now on."""
        ring = self.ring
        ring.counters, ring.cells = share(self.counters), share(self._bytes)
        ring.size, ring.mask, ring.offsets = self._size, self.shape.cells - 1, share(self._inputs)
        ring.position = ring.steps = ring.until = 0

    def free(self) -> None:
        """Give the cells back now, as processes that were forked meanwhile still map them."""
        if hasattr(mmap, "MADV_REMOVE") and len(self._mapped) > mmap.PAGESIZE:
            self._mapped.madvise(mmap.MADV_REMOVE, mmap.PAGESIZE)

    def cells_for(self, parcel_bytes: int) -> int:
        return -(-(HEADER + parcel_bytes) // self._size) if parcel_bytes else 0

    def put_parcel(self, pieces: Sequence[Array]) -> None:
        """Write some bytes, which run on from a header through as many cells as they need."""
        place, nbytes = (self.ring.position & self.ring.mask) * self._size, sum(map(len, pieces))
        header = np.zeros(HEADER, np.uint8)
        header[:8].view(np.int64)[0], header[KIND_AT] = nbytes, PARCEL
        for piece in (header, *pieces):
            first = min(len(piece), len(self._bytes) - place)
            self._bytes[place : place + first] = piece[:first]
            self._bytes[: len(piece) - first] = piece[first:]
            place = (place + len(piece)) % len(self._bytes)
        self.ring.position += self.cells_for(nbytes)

    def take_parcel(self) -> Array | None:
        """The bytes of the next cell's parcel, if it has one. They last until they are `TAKEN`."""
        cell = self.ring.position & self.ring.mask
        if self._cells[cell, KIND_AT] != PARCEL:
            return None
        start, nbytes = cell * self._size + HEADER, int(self._cells[cell, :8].view(np.int64)[0])
        self.ring.position += self.cells_for(nbytes)
        data = self._bytes[start : start + nbytes]
        wrapped = self._bytes[: nbytes - len(data)]
        return np.concatenate([data, wrapped]) if len(wrapped) else data

    def next_call(self, stop: int) -> Ints:
        """The cells from the position up to the next parcel, or `stop`."""
        position = self.ring.position
        cells = np.arange(position, min(stop, position + self.shape.most_per_call)) & self.ring.mask
        return cells[: np.append(self._cells[cells, KIND_AT] == PARCEL, True).argmax()]

    def codes(self, name: str) -> Ints:
        """[cells, codes in each]: a view of a coded field."""
        return self._cells[:, self._offsets[name] :][:, : self._schema[name].nbytes].view(np.int64)

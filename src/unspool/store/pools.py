"""Values of no fixed size: text, and the items of ragged fields. Rows hold integers for them.

A pool only grows during a write. Before a later one, a *sweep* drops what no row holds.
"""

import math
from itertools import count

import numpy as np

from ..checks import TEXT, Array
from ..errors import DataError, InputError
from ..kernels.index import NONE, Ints
from ..kernels.items import COUNT_BITS, MOST_ITEMS, copy_items, reuse_items
from ..limits import require_memory
from ..ragged import Ragged, offsets_of
from ..schema import Field


class Texts:
    """The strings behind the codes in text columns. Each distinct string is kept once."""

    def __init__(self) -> None:
        self.adopt({0: ""})  # padding, and rows that were never written

    def adopt(self, by_code: dict[int, str], slack: int = 0, fresh: int = 0) -> None:
        self.by_code, self._codes = by_code, {text: code for code, text in by_code.items()}
        self._fresh = count(max(fresh, max(by_code) + 1))
        self._limit = 2 * len(by_code) + 256 + slack

    def __len__(self) -> int:
        return len(self.by_code)

    @property
    def needs_sweep(self) -> bool:
        return len(self.by_code) > self._limit

    def encode(self, array: Array) -> Array:
        codes = [self._code(text) for text in array.ravel().tolist()]
        return np.array(codes, np.int64).reshape(array.shape)

    def _code(self, text: str) -> int:
        if (code := self._codes.get(text)) is None:
            self._codes[text] = code = next(self._fresh)
            self.by_code[code] = text
        return code

    def decode(self, codes: Array) -> Array:
        try:
            texts = [self.by_code[code] for code in codes.ravel().tolist()]
        except KeyError as error:
            raise DataError(f"the checkpoint that was restored lacks its text {error}") from None
        return np.array(texts, TEXT).reshape(codes.shape)

    def sweep(self, holders: list[Array]) -> None:
        """Keep only the strings whose codes are in `holders`. No code is given out twice."""
        held = {0, *(code for holder in holders for code in np.unique(holder).tolist())}
        kept = {code: text for code, text in self.by_code.items() if code in held}
        self.adopt(kept, sum(holder.size for holder in holders) // 16, next(self._fresh))


class Items:
    """The items behind the handles in one ragged column. The handle 0 has none."""

    def __init__(self, name: str, field: Field) -> None:
        self._name, self._shape, self._dtype = name, field.shape[1:], field.dtype
        self._size = math.prod(self._shape) * field.dtype.itemsize
        self._pool = np.empty(0, np.uint8)
        self._used = self._limit = 0  # items

    @property
    def nbytes(self) -> int:
        return self._used * self._size

    @property
    def needs_sweep(self) -> bool:
        return self._used >= self._limit

    @property
    def matrix(self) -> Array:
        """[items, bytes of each]"""
        return self._pool[: self.nbytes].reshape(self._used, self._size)

    def adopt(self, matrix: Array) -> None:
        self._pool, self._used = matrix.reshape(-1), len(matrix)
        self._limit = self._used + self._used // 2 + 1

    def encode(self, steps: Ragged, label: str, earlier: Array | None = None) -> Ints:
        """The handles [N] of N steps. Those that equal their `earlier` [N] ones are not new."""
        counts, start, stop = steps.counts, self._used, self._used + len(steps.values)
        if len(steps.values) > MOST_ITEMS and counts.max() > MOST_ITEMS:
            raise InputError(f"{label} has {counts.max():,} items in a step, over {MOST_ITEMS:,}")
        if stop * self._size > len(self._pool):
            pool = self._allocate(stop + stop // 4)
            pool[: self.nbytes] = self._pool[: self.nbytes]
            self._pool = pool
        self._pool[self.nbytes : stop * self._size] = _bytes(np.ascontiguousarray(steps.values))
        handles = handles_of(steps.offsets + start)
        if earlier is None or reuse_items(self._pool, self._size, handles, earlier) < len(handles):
            self._used = stop
        return handles

    def decode(self, handles: Ints) -> Ragged:
        """The items of `handles` [N], end to end."""
        offsets = offsets_of(handles & MOST_ITEMS)
        values = self._empty(int(offsets[-1]))
        copy_items(self._pool, self._size, handles, NONE, _bytes(values))
        return Ragged(values, offsets)

    def padded(self, handles: Ints, width: int, pad: Array) -> tuple[Array, Array]:
        """The items [..., width, *item shape] of `handles` [...], and their mask [..., width]."""
        values = self._empty(*handles.shape, width)
        values[...] = pad
        copy_items(self._pool, self._size, handles.ravel(), width, _bytes(values))
        return values, np.arange(width) < (handles & MOST_ITEMS)[..., None]

    def sweep(self, holders: list[Array]) -> None:
        """Keep only the items of the handles in `holders`, all [N], which are rewritten."""
        handles = np.concatenate(holders)
        offsets = offsets_of(handles & MOST_ITEMS)
        live = int(offsets[-1])
        # The slack pays for the next sweep, whose cost grows with both rows and items.
        limit = live + live // 2 + (len(handles) + 4096) // max(self._size, 1) + 1
        pool = self._allocate(limit + limit // 8)
        copy_items(self._pool, self._size, handles, NONE, pool)
        self._pool, self._used, self._limit = pool, live, limit
        handles = handles_of(offsets)
        for holder in holders:
            holder[:], handles = handles[: len(holder)], handles[len(holder) :]

    def _allocate(self, items: int) -> Array:
        what = f"room for {items:,} items of {self._name!r}"
        require_memory(items * self._size, what, "store fewer steps or items")
        return np.empty(items * self._size, np.uint8)

    def _empty(self, *lead: int) -> Array:
        return self._allocate(math.prod(lead)).view(self._dtype).reshape(*lead, *self._shape)


def handles_of(offsets: Ints) -> Ints:
    """[N], for the items between `offsets` [N + 1]."""
    return offsets[:-1] << COUNT_BITS | offsets[1:] - offsets[:-1]


def widest(handles: Ints) -> int:
    """The largest number of items that any handle has."""
    return int((handles & MOST_ITEMS).max(initial=0))


def _bytes(contiguous: Array) -> Array:
    return contiguous.reshape(-1).view(np.uint8)

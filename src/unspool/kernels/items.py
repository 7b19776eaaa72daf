"""Copying values that rows only refer to.

A row's *handle* holds the place of the first item of its ragged field, and their count.
"""

from .index import AHEAD, NONE, Ints
from .jit import kernel, threaded_kernel
from .memory import copy, equal, lesser, prefetch, span
from .pipeline import Block

COUNT_BITS = 24
MOST_ITEMS = (1 << COUNT_BITS) - 1


@kernel
def copy_items(pool: Block, size: int, handles: Ints, width: int, out: Block) -> None:
    """Copy the items of `handles` [N], `size` bytes each, to [N, width] or (NONE) end to end."""
    source, listed, to = span(pool), span(handles), 0
    for i in range(len(listed)):
        prefetch(source, (listed[lesser(i + AHEAD, len(listed) - 1)] >> COUNT_BITS) * size)
        count = listed[i] & MOST_ITEMS
        copy(span(out), to, source, (listed[i] >> COUNT_BITS) * size, count * size)
        to += (count if width == NONE else width) * size


@threaded_kernel
def copy_rows(source: Block, rows: Ints, out: Block, places: Ints, size: int) -> None:
    """Copy `rows` [N] of `size` bytes to `places` [N], while other threads run."""
    for i in range(len(rows)):
        copy(span(out), span(places)[i] * size, span(source), span(rows)[i] * size, size)


@kernel
def reuse_items(pool: Block, size: int, handles: Ints, earlier: Ints) -> int:
    """Replace each of `handles` [N] by its `earlier` [N] one if their items are the same.

    Returns how many were.
    """
    source, new, old, reused = span(pool), span(handles), span(earlier), 0
    for i in range(len(new)):
        count = new[i] & MOST_ITEMS
        first, second = (new[i] >> COUNT_BITS) * size, (old[i] >> COUNT_BITS) * size
        if count == old[i] & MOST_ITEMS and equal(source, first, source, second, count * size):
            new[i] = old[i]
            reused += 1
    return reused

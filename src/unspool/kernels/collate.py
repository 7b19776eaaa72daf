"""Copying arrays from anywhere in memory into one."""

from ..checks import Array
from .gather import repeat
from .index import NONE, Ints
from .jit import kernel
from .memory import Place, bytes_at, copy, records, span
from .pipeline import Block


@kernel
def stack_arrays(
    places: Ints, size: int, width: int, pattern: Block, out: Block, mask: Array
) -> None:
    """Copy the arrays at `places` [B, 2], whose rows are `size` bytes, to [B, width] rows.

    The rest repeats `pattern`, and `mask` [B, width] is filled. With a `width` of NONE, they go
    end to end instead.
    """
    arrays, real, to = records(Place, places), span(mask), 0
    for i in range(len(arrays)):
        length = arrays[i].length
        copy(span(out), to, bytes_at(arrays[i].address, length * size), 0, length * size)
        to += length * size
        if width != NONE:
            repeat(span(out), to, span(pattern), (width - length) * size)
            to += (width - length) * size
            for t in range(width):
                real[i * width + t] = t < length

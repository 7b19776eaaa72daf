"""The one kernel that copies stored fields into batches."""

import numpy as np
from numpy.typing import NDArray

from .index import AHEAD, Column, Ints
from .jit import kernel
from .memory import Span, Struct, at, copy, prefetch, span


class Move(Struct):
    """One output: for each sample, `width` rows of a column.

    Both offsets are per sample, so one table serves every batch size.
    """

    column: Column
    width: int
    rows_offset: int
    out_offset: int


class Moves(Struct):
    moves: Span[Move]
    chunk: int  # samples whose rows stay in cache from the first move to the last


@kernel
def gather(address: int, count: int, rows: Ints, block: NDArray[np.uint8]) -> None:
    """Copy `count` samples into `block`. A negative row leaves its place as it is.

    A move reads its [count, width] rows from `rows_offset * count` of `rows`, and writes
    [count, width, size] bytes from `out_offset * count` of `block`.
    """
    table, sources, out = at(Moves, address), span(rows), span(block)
    start = 0
    while start < count:
        stop = min(start + table.chunk, count)
        for m in range(len(table.moves)):
            move = table.moves[m]
            data, stride, size = move.column.data, move.column.stride, move.column.size
            first = move.rows_offset * count
            last, warm = first + count * move.width - 1, min(size, 512) - 1
            to = move.out_offset * count + start * move.width * size
            for i in range(first + start * move.width, first + stop * move.width):
                ahead = sources[min(i + AHEAD, last)] * stride
                line = 0
                while line < warm:
                    prefetch(data, ahead + line)
                    line += 64
                prefetch(data, ahead + warm)
                if sources[i] >= 0:
                    copy(out, to, data, sources[i] * stride, size)
                to += size
        start = stop

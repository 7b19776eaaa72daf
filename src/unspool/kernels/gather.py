"""The one stage that copies stored fields into batches."""

from .index import AHEAD, Column
from .jit import stage
from .memory import Span, Struct, at, copy, lesser, prefetch
from .pipeline import Work


class Move(Struct):
    """Copies [count, width] rows of a column. A negative row leaves its place as it is."""

    column: Column
    width: int
    rows_at: int
    out_at: int
    large: bool  # which block of outputs


class Moves(Struct):
    moves: Span[Move]


@stage
def gather(address: int, work_address: int, start: int, stop: int) -> int:
    """Make every move for samples `start` to `stop`, prefetching the rows to come."""
    moves, work = at(Moves, address).moves, at(Work, work_address)
    rows, count = work.rows, work.count
    for m in range(len(moves)):
        move = moves[m]
        data, stride, size = move.column.data, move.column.stride, move.column.size
        out, to = work.large if move.large else work.small, move.out_at * count
        to += start * move.width * size
        i = move.rows_at * count + start * move.width
        last, lead = i + (stop - start) * move.width - 1, lesser(AHEAD, 1 + 2048 // (size + 1))
        while i <= last:
            row, ahead = rows[i], rows[lesser(i + lead, last)] * stride
            prefetch(data, ahead + size - 1)
            if row < 0:
                pass
            elif 128 < size < 4096:  # longer rows are best left to the processor's prefetcher
                done = 0
                while done < size - 64:
                    prefetch(data, ahead + done)
                    copy(out, to + done, data, row * stride + done, 64)
                    done += 64
                prefetch(data, ahead + done)
                copy(out, to + size - 64, data, row * stride + size - 64, 64)
            else:
                prefetch(data, ahead)
                prefetch(data, ahead + (size >> 1))
                copy(out, to, data, row * stride, size)
            to += size
            i += 1
    return 0

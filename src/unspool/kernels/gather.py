"""The stages that copy stored fields into batches, and pad them."""

import numpy as np

from .index import AHEAD, NONE, Column
from .jit import stage
from .memory import Bytes, Span, Struct, at, clear, copy, lesser, load, prefetch, store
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
    rows, count, spread = work.rows, work.count, work.cells_at != NONE
    for m in range(len(moves)):
        move = moves[m]
        data, stride, size = move.column.data, move.column.stride, move.column.size
        out, origin = work.large if move.large else work.small, move.out_at * work.cells
        width = move.width
        to, cell = origin + start * width * size, work.cells_at * count + start
        i = next_cell = move.rows_at * count + start * width
        last, lead = i + (stop - start) * width - 1, lesser(AHEAD, 1 + 2048 // (size + 1))
        if size == 4 and width == 1:  # the commonest field, which needs none of the care below
            for k in range(stop - start):
                prefetch(data, rows[lesser(i + k + AHEAD, last)] * stride)
                place = rows[cell + k] if spread else start + k
                if rows[i + k] >= 0:
                    store(
                        out,
                        origin + 4 * place,
                        np.int32,
                        load(data, rows[i + k] * stride, np.int32),
                    )
            continue
        while i <= last:
            if spread and i == next_cell:
                to = origin + rows[cell] * width * size
                cell, next_cell = cell + 1, i + width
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


class Fill(Struct):
    """What an output holds in padding."""

    pattern: Bytes  # one cell's bytes, or none for zeros
    size: int
    out_at: int
    large: bool


class Fills(Struct):
    fills: Span[Fill]


@stage
def pad(address: int, work_address: int, start: int, stop: int) -> int:
    """Fill the cells between each sample's and the next one's. The first sample has cell 0."""
    fills, work = at(Fills, address).fills, at(Work, work_address)
    rows, count, cells_at = work.rows, work.count, work.cells_at * work.count
    for sample in range(start, stop):
        first = rows[cells_at + sample] + 1
        gap = (rows[cells_at + sample + 1] if sample + 1 < count else work.cells) - first
        for f in range(len(fills) if gap else 0):
            fill = fills[f]
            out, size = work.large if fill.large else work.small, fill.size
            to = fill.out_at * work.cells + first * size
            if len(fill.pattern) == 0:
                clear(out, to, gap * size)
                continue
            copy(out, to, fill.pattern, 0, size)
            done = size
            while done < gap * size:
                copy(out, to + done, out, to, lesser(done, gap * size - done))
                done *= 2
    return 0

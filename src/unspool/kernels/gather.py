"""The stages that copy stored fields into batches, and pad them."""

import numpy as np

from .index import AHEAD, Column
from .jit import inline, stage
from .memory import Bytes, Span, Struct, at, clear, copy, lesser, load, prefetch, store
from .pipeline import Work, cell_of, stretch_end

ROW_BITS = 32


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
    rows = work.rows
    for m in range(len(moves)):
        move = moves[m]
        data, stride, size = move.column.data, move.column.stride, move.column.size
        out, origin = work.large if move.large else work.small, move.out_at * work.cells
        width, listed, sample = move.width, move.rows_at * work.count, start
        last, lead = listed + stop * width - 1, lesser(AHEAD, 1 + 2048 // (size + 1))
        while sample < stop:
            i, to = listed + sample * width, origin + cell_of(work, sample) * width * size
            sample = lesser(stretch_end(work, sample), stop)
            end = listed + sample * width
            while size == 4 and i < end:  # the commonest size needs none of the care below
                prefetch(data, rows[lesser(i + AHEAD, last)] * stride)
                if rows[i] >= 0:
                    store(out, to, np.int32, load(data, rows[i] * stride, np.int32))
                to, i = to + 4, i + 1
            while i < end:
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
                to, i = to + size, i + 1
    return 0


@stage
def refer(address: int, work_address: int, start: int, stop: int) -> int:
    """In place of each row of a move, write its number, under the column's `kind` as a tag."""
    moves, work = at(Moves, address).moves, at(Work, work_address)
    for m in range(len(moves)):
        move = moves[m]
        out, tag = work.large if move.large else work.small, move.column.kind << ROW_BITS
        for sample in range(start, stop):
            to = move.out_at * work.cells + 8 * cell_of(work, sample) * move.width
            for k in range(move.width):
                row = work.rows[move.rows_at * work.count + sample * move.width + k]
                if row >= 0:
                    store(out, to + 8 * k, np.int64, tag | row)
    return 0


class Fill(Struct):
    """What an output holds in padding."""

    pattern: Bytes  # one cell's bytes, or none for zeros
    size: int
    out_at: int
    large: bool
    mask_at: int  # for `blank`: a [count, width] output
    width: int


class Fills(Struct):
    fills: Span[Fill]


@inline
def repeat(out: Bytes, to: int, pattern: Bytes, size: int) -> None:
    """Fill `size` bytes with copies of a pattern, or with zeros if that is empty."""
    done = len(pattern)
    if done == 0 or size == 0:
        clear(out, to, size)
        return
    copy(out, to, pattern, 0, done)
    while done < size:
        copy(out, to + done, out, to, lesser(done, size - done))
        done *= 2


@inline
def fill_cells(work: Work, fill: Fill, first: int, count: int) -> None:
    out, to = work.large if fill.large else work.small, fill.out_at * work.cells + first * fill.size
    repeat(out, to, fill.pattern, count * fill.size)


@stage
def pad(address: int, work_address: int, start: int, stop: int) -> int:
    """Fill the cells after each stretch that ends among these samples. The first has cell 0."""
    fills, work = at(Fills, address).fills, at(Work, work_address)
    sample = stretch_end(work, start)
    while sample <= stop:
        first, is_last = cell_of(work, sample - 1) + 1, sample == work.count
        gap = (work.cells if is_last else cell_of(work, sample)) - first
        sample = stop + 1 if is_last else stretch_end(work, sample)
        for f in range(len(fills) if gap else 0):
            fill_cells(work, fills[f], first, gap)
    return 0


@stage
def blank(address: int, work_address: int, start: int, stop: int) -> int:
    """Fill the cells of some samples that their masks say are not real."""
    fills, work = at(Fills, address).fills, at(Work, work_address)
    for f in range(len(fills)):
        fill = fills[f]
        mask_at, cell, end = fill.mask_at * work.cells, start * fill.width, stop * fill.width
        while cell < end:
            first = cell
            while cell < end and not work.small[mask_at + cell]:
                cell += 1
            if cell > first:
                fill_cells(work, fill, first, cell - first)
            cell += 1
    return 0

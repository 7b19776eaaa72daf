"""Dealing a rollout's steps out to minibatches."""

import numpy as np

from .draw import draw_key, uniform
from .index import NONE, Index, Ints, id_of, lap_of
from .jit import inline, kernel, stage
from .memory import Span, Struct, at, load, records, span, store
from .pipeline import Work

Pieces = Ints  # [P, 2]: a `Piece` in each row, longest first


class Piece(Struct):
    """A range of a list of steps, which becomes one row of a minibatch."""

    start: int
    length: int


class Share(Struct):
    """What one minibatch holds."""

    pieces: int
    steps: int


@inline
def shuffle_range(items: Span[int], start: int, stop: int, key: int) -> None:
    for i in range(stop - 1, start, -1):
        other = start + int(uniform(key, i) * (i + 1 - start))
        items[i], items[other] = items[other], items[i]


@kernel
def shuffle(items: Ints, seed: int, draw: int) -> None:
    shuffle_range(span(items), 0, len(items), draw_key(seed, draw))


@kernel
def deal(
    pieces: Pieces, seed: int, draw: int, by_steps: bool, scratch: Ints, dealt: Pieces, sizes: Ints
) -> None:
    """Deal `pieces` [P, 2] out to G groups: evenly in number, or else about evenly `by_steps`.

    `dealt` [P, 2] gets them group by group, and `sizes` [G, 2], which starts at 0, each group's
    `Share`. `scratch` is [2P + G].
    """
    given, out, totals = records(Piece, pieces), records(Piece, dealt), records(Share, sizes)
    work, key = span(scratch), draw_key(seed, draw)
    count, groups = len(pieces), len(sizes)
    group_of, heap, start = count, 2 * count, 0  # places in `work`, after the order of dealing
    for piece in range(count):
        # Long pieces go first, which leaves short ones to even things out, but those within a
        # factor of two are shuffled, so that each epoch mixes anew.
        work[piece] = piece
        if piece + 1 == count or (by_steps and 2 * given[piece + 1].length <= given[start].length):
            shuffle_range(work, start, piece + 1, key)
            start = piece + 1
    for group in range(groups):
        work[heap + group] = group  # each entry is `load * groups + group`
    shift = int(uniform(key, count) * groups) if by_steps else 0
    for turn in range(count):
        piece, place, child = work[turn], 0, 1
        entry = work[heap] + (given[piece].length if by_steps else 1) * groups
        group = work[group_of + piece] = (entry + shift) % groups
        totals[group].pieces += 1
        totals[group].steps += given[piece].length
        while child < groups:
            child += child + 1 < groups and work[heap + child + 1] < work[heap + child]
            if entry < work[heap + child]:
                break
            work[heap + place], place, child = work[heap + child], child, 2 * child + 1
        work[heap + place] = entry
    start = 0
    for group in range(groups):
        work[heap + group], start = start, start + totals[group].pieces
    for piece in range(count):
        place = work[heap + work[group_of + piece]]
        out[place].start, out[place].length = given[piece].start, given[piece].length
        work[heap + work[group_of + piece]] += 1


@kernel
def lay_out(listing: Ints, pieces: Pieces, width: int, time_major: bool, out: Ints) -> None:
    """List the M steps of B pieces in the order of their cells, in [B, width] or [width, B].

    `out[:M]` gets the steps' entries in `listing`, `out[M : 2M]` their cells, `out[2M : 3M]` the
    ends of their stretches, and `out[-B:]` each piece's first entry.
    """
    entries, given, listed, count = span(listing), records(Piece, pieces), span(out), len(pieces)
    total, place = 0, 0
    for piece in range(count):
        total += given[piece].length
        listed[len(listed) - count + piece] = entries[given[piece].start]
    if time_major:
        live = count
        for t in range(given[0].length):
            while given[live - 1].length <= t:
                live -= 1
            for piece in range(live):
                listed[place + piece] = entries[given[piece].start + t]
                listed[total + place + piece] = t * count + piece
                listed[2 * total + place + piece] = place + live
            place += live
    else:
        for piece in range(count):
            first, length = given[piece].start, given[piece].length
            for t in range(length):
                listed[place + t] = entries[first + t]
                listed[total + place + t] = piece * width + t
                listed[2 * total + place + t] = place + length
            place += length


class Marks(Struct):
    index: int
    id_at: int  # places of outputs
    real_at: int  # NONE if there is no time axis
    first_at: int


@stage
def mark_steps(address: int, work_address: int, start: int, stop: int) -> int:
    """Write each step's id and, along a time axis, that it is real and whether it is step 0."""
    job, work = at(Marks, address), at(Work, work_address)
    index, rows, out = at(Index, job.index), work.rows, work.small
    (lap_start, head), capacity, id_at = lap_of(index), index.capacity, job.id_at * work.cells
    if job.real_at == NONE:
        for i in range(start, stop):
            store(out, id_at + 8 * i, np.int64, id_of(rows[i], lap_start, head, capacity))
        return 0
    real_at, first_at = job.real_at * work.cells, job.first_at * work.cells
    labels, runs, cells_at = index.labels.data, index.runs, work.cells_at * work.count
    stride = index.labels.stride
    for i in range(start, stop):
        row, cell = rows[i], rows[cells_at + i]
        run = runs[load(labels, row * stride, np.int32)]
        store(out, id_at + 8 * cell, np.int64, id_of(row, lap_start, head, capacity))
        out[real_at + cell], out[first_at + cell] = True, run.step + row == run.row
    return 0

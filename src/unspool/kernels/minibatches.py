"""Dealing a rollout's steps out to minibatches."""

import numpy as np

from .draw import draw_key, uniform
from .index import NONE, Index, Ints, id_of, lap_of, live_run
from .jit import inline, kernel, stage
from .memory import Span, Struct, at, span, store
from .pipeline import Work, cell_of


@inline
def shuffle_range(items: Span[int], start: int, stop: int, key: int) -> None:
    for i in range(stop - 1, start, -1):
        other = start + int(uniform(key, i) * (i + 1 - start))
        items[i], items[other] = items[other], items[i]


@kernel
def shuffle(items: Ints, seed: int, draw: int) -> None:
    shuffle_range(span(items), 0, len(items), draw_key(seed, draw))


@kernel
def balance(lengths: Ints, seed: int, draw: int, groups: Ints, order: Ints, heap: Ints) -> None:
    """Put pieces, of falling `lengths` [P], in `groups` [P] that are about equal in steps.

    Each goes to the lightest group so far. Long ones go first, which leaves short ones to even
    things out, but those within a factor of two are shuffled, so that each epoch mixes anew.
    `order` [P] and `heap` [G] count up from 0, and are overwritten.
    """
    sizes, turns, loads, key = span(lengths), span(order), span(heap), draw_key(seed, draw)
    start, count = 0, len(loads)
    for stop in range(1, len(sizes) + 1):
        if stop == len(sizes) or 2 * sizes[stop] <= sizes[start]:
            shuffle_range(turns, start, stop, key)
            start = stop
    shift = int(uniform(key, len(sizes)) * count)
    for turn in range(len(turns)):
        # An entry of the heap is `steps * count + group`.
        entry, place, child = loads[0] + sizes[turns[turn]] * count, 0, 1
        span(groups)[turns[turn]] = (entry + shift) % count
        while child < count:
            child += child + 1 < count and loads[child + 1] < loads[child]
            if entry < loads[child]:
                break
            loads[place], place, child = loads[child], child, 2 * child + 1
        loads[place] = entry


@kernel
def lay_out(
    listing: Ints, starts: Ints, lengths: Ints, width: int, time_major: bool, out: Ints
) -> None:
    """List the M steps of B pieces in the order of their cells, in [B, width] or [width, B].

    The pieces are ranges of `listing`, of falling `lengths`. `out[:M]` gets the steps' entries
    in `listing`, and `out[M : 2M]` their cells.
    """
    entries, firsts, sizes, listed = span(listing), span(starts), span(lengths), span(out)
    total, place = 0, 0
    for piece in range(len(sizes)):
        total += sizes[piece]
    if time_major:
        live = len(sizes)
        for t in range(sizes[0]):
            while sizes[live - 1] <= t:
                live -= 1
            for piece in range(live):
                listed[place + piece] = entries[firsts[piece] + t]
                listed[total + place + piece] = t * len(sizes) + piece
            place += live
    else:
        for piece in range(len(sizes)):
            first = firsts[piece]
            for t in range(sizes[piece]):
                listed[place + t] = entries[first + t]
                listed[total + place + t] = piece * width + t
            place += sizes[piece]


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
    for i in range(start, stop):
        row, cell = rows[i], cell_of(work, i)
        run = live_run(index, row)
        store(out, id_at + 8 * cell, np.int64, id_of(row, lap_start, head, capacity))
        out[real_at + cell], out[first_at + cell] = True, run.step + row == run.row
    return 0

"""A ring of *cells* in shared memory, with one writer and one reader.

A cell holds one frame of one stream and, if it is a step, the fields that led to that frame. Cells
count only once `SENT` covers them, which it does for a whole call at once. So no lock is needed,
and a writer that dies at any moment leaves only whole steps.
"""

import numpy as np

from .append import copy_successor, end_episode, skips
from .index import CUT, NONE, Index, Ints
from .intake import NEXT_STEP, NO_ROOM, STORED, Stream, Writer
from .jit import inline, kernel, stage, threaded_kernel
from .memory import (
    Bytes,
    Span,
    Struct,
    at,
    call,
    copy,
    fetch_add,
    load,
    part,
    span,
    store,
    variable,
)

# Counters: cells sent, on the writer's cache line; cells taken, how many steps the writer may
# have sent, and the steps of all writers, on the reader's.
SENT, TAKEN, ALLOWED, TOTAL, COUNTERS = 0, 8, 9, 10, 16
# Kinds of cell. A start cuts any open episode, and is the oldest frame of the next one's stack.
STEP, FRAME, START, STOP, PARCEL = range(5)
# A cell's header: the stream's number or a parcel's bytes, the stream's slot, the kind, the flags.
NUMBER_AT, SLOT_AT, KIND_AT, TERMINATED_AT, TRUNCATED_AT, HEADER = 0, 8, 12, 13, 14, 16
NUMBERS = 2**32  # of streams, for each writer


class Ring(Struct):
    """One side's view."""

    counters: Span[int]
    cells: Bytes
    size: int  # of a cell
    mask: int  # their number, less one
    offsets: Span[int]  # in a cell, of each of the writer's inputs
    position: int  # cells written, or read
    steps: int  # among those
    # The writer's:
    until: int  # the position from which it asks Python
    cleared: bool  # Python has made room for one call
    resends: bool  # each step comes with its observation
    # The reader's:
    streams: Span[Stream]
    first_number: int


@kernel
def bump(address: int, counter: int, amount: int) -> int:
    """Add to a counter, in order with all that came before and comes after. Returns the sum."""
    return fetch_add(at(Ring, address).counters, counter, amount) + amount


@inline
def begin_cell(ring: Ring, kind: int, slot: int, number: int) -> int:
    """Write the next cell's header, and say where that is."""
    cell = (ring.position & ring.mask) * ring.size
    ring.position += 1
    store(ring.cells, cell + NUMBER_AT, np.int64, number)
    store(ring.cells, cell + SLOT_AT, np.int32, slot)
    ring.cells[cell + KIND_AT] = kind
    return cell


@inline
def publish(ring: Ring) -> None:
    fetch_add(ring.counters, SENT, ring.position - ring.counters[SENT])


@stage
def post(address: int, all_follow: int, _: int, __: int) -> int:
    """Send a step of each active stream, in place of `commit`. An open episode is its slot."""
    writer = at(Writer, address)
    ring, inputs, leaves = at(Ring, writer.index), writer.inputs, writer.leaves
    if not ring.cleared and (ring.position >= ring.until or ring.steps >= ring.counters[ALLOWED]):
        return NO_ROOM
    ring.cleared = False
    cells, offsets, flags = ring.cells, ring.offsets, len(inputs) - 2
    for turn in range(writer.count):
        env = writer.active[turn]
        stream = writer.streams[env]
        ends = inputs[flags].data[env] | inputs[flags + 1].data[env]
        follows = all_follow != 0 or stream.follows
        if skips(stream, follows, ends):
            continue
        starts = stream.episode == NONE or not follows
        for frame in range(writer.frames if starts or ring.resends else 0):
            cell = begin_cell(ring, START if starts and frame == 0 else FRAME, env, stream.number)
            for i in range(leaves):
                obs = inputs[i]
                size = obs.column.size
                copy(cells, cell + offsets[i], obs.data, env * obs.pitch + frame * size, size)
        cell = begin_cell(ring, variable(STEP), env, stream.number)
        for i in range(leaves, 2 * leaves):
            copy_successor(cells, cell + offsets[i], writer, inputs[i], env, ends)
        for i in range(2 * leaves, len(inputs)):
            entry = inputs[i]
            copy(cells, cell + offsets[i], entry.data, env * entry.pitch, entry.pitch)
        ring.steps += 1
        stream.episode = NONE if ends else env
        stream.resetting = ends != 0 and writer.mode == NEXT_STEP
    publish(ring)
    return STORED


@kernel
def post_stops(address: int, slots: Ints) -> None:
    """Cut the episodes of some streams, and publish whatever else was written."""
    ring = at(Ring, address)
    for i in range(len(slots)):
        begin_cell(ring, variable(STOP), span(slots)[i], variable(0))
    publish(ring)


@threaded_kernel
def deliver(ring_address: int, address: int, stop: int) -> None:
    """`commit` the steps up to cell `stop`, a parcel, or the first for which there is no room.

    The writer's staging holds each stream's latest observation, for an episode that is to start
    or has lost all its rows.
    """
    ring, writer = at(Ring, ring_address), at(Writer, address)
    index, inputs, leaves = at(Index, writer.index), writer.inputs, writer.leaves
    cells, offsets = ring.cells, ring.offsets
    writer.count = 1
    while ring.position < stop:
        cell = (ring.position & ring.mask) * ring.size
        kind, env = cells[cell + KIND_AT], variable(load(cells, cell + SLOT_AT, np.int32))
        if kind == PARCEL:
            return
        stream = ring.streams[env]
        if kind == STEP:
            writer.streams = part(ring.streams, env, 1)
            for i in range(leaves):
                inputs[i].data = part(inputs[i].staging, env * inputs[i].pitch, inputs[i].pitch)
            for i in range(leaves, len(inputs)):
                entry = inputs[i]
                if i < 2 * leaves:
                    entry.pitch = entry.column.size
                entry.data = part(cells, cell + offsets[i], entry.pitch)
            if call(writer.commit, address, 1, 0, 0) != STORED:
                return
            ring.steps += 1
        elif kind != FRAME:
            if stream.episode != NONE:
                end_episode(index, stream.episode, variable(CUT))
                stream.episode = NONE
                index.version += 1
            stream.number = ring.first_number + load(cells, cell + NUMBER_AT, np.int64) % NUMBERS
        for i in range(leaves if kind != STOP else 0):
            obs = inputs[i]
            size, oldest = obs.column.size, env * obs.pitch
            for frame in range(writer.frames - 1):
                to = oldest + frame * size
                copy(obs.staging, to, obs.staging, to + size, size)
            copy(obs.staging, oldest + obs.pitch - size, cells, cell + offsets[i], size)
        ring.position += 1

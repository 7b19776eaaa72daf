"""A writer's state, and the checks on one call of `add`."""

import numpy as np

from .index import FLOAT32, FLOAT64, INT64, NONE, Column
from .jit import helper
from .memory import (
    Bytes,
    Int32,
    Span,
    Struct,
    equal,
    load,
    store,
)

DISABLED, NEXT_STEP, SAME_STEP = range(3)

# What `append` returns. All but the first mean that nothing changed. Python looks into the
# matter and calls again with that bit set in `settled`.
STORED = 0
UNUSUAL = 1  # inputs must be converted into `staging`
SUSPECT = 2  # a value may be refused
CUTS = 4  # an observation does not follow on, maybe as the environment overwrote it
FINALS = 8  # an episode ended in same-step mode, so its final observation is needed
BROKEN_STACK = 16
NO_ROOM = 32  # the index must grow, or has grown


class Input(Struct):
    """One array of a call, with a row per environment."""

    data: Bytes
    given: int  # dtype codes
    wanted: int
    array: int  # the address of the caller's array, or 0
    shape: Span[int]
    pitch: int  # bytes per environment
    column: Column
    staging: Bytes  # holds a converted copy
    ordered: Bytes  # holds a number, or a strided array's items in order
    kept: Bytes  # for `obs`, the last call's `next_obs`; for `next_obs`, final observations
    # For floats, in each of their places in 64 bits: the sign bit, and a number that carries
    # into that bit when it is added to a refused value. Both are 0 if anything is admitted.
    signs: int
    carry: int


class Stream(Struct):
    """One environment's or agent's place in the ring: an *extent* of reserved rows."""

    number: int
    since: int  # the extent's first id
    size: Int32
    room: Int32
    row: Int32  # the next free one
    episode: Int32
    run: Int32
    follows: bool  # this call's `obs` is the last call's `next_obs`
    shifted: bool  # its next observation is `obs` with one more frame
    resetting: bool  # in next-step mode, the next call is a filler


class Writer(Struct):
    index: int  # or, for an actor, its mailbox
    capacity: int  # of the columns that the inputs point at
    append: int  # the addresses of those stages
    commit: int
    put_observation: int
    find_room: int
    mode: int
    frames: int  # per observation
    leaves: int  # arrays per observation
    inputs: Span[Input]  # obs..., next_obs..., step fields..., terminated, truncated
    streams: Span[Stream]
    active: Span[int]  # the streams that take a step
    count: int  # how many of those


@helper
def admit(entry: Input) -> bool:
    """Round an input to float32 if its field is that. Returns whether it can be stored as is."""
    data = entry.data
    if entry.given != entry.wanted:
        if entry.wanted != FLOAT32 or (entry.given != FLOAT64 and entry.given != INT64):
            return False
        i = 0
        while i < len(data) // 8:
            if entry.given == FLOAT64:
                value = load(data, i * 8, np.float64)
                small = abs(value) < 1e38
            else:
                value = np.float64(load(data, i * 8, np.int64))
                small = abs(value) <= 2.0**24
            if not small:
                return False
            store(entry.staging, i * 4, np.float32, value)
            i += 1
        entry.data, entry.given = entry.staging, FLOAT32
        return True
    if entry.signs == 0:
        return True
    magnitudes, carry, last, place = ~entry.signs, entry.carry, 0, len(data) & ~7
    while place < len(data):
        last |= data[place] << 8 * (place & 7)
        place += 1
    carried = (last & magnitudes) + carry
    for word in range(len(data) >> 3):
        carried |= (load(data, 8 * word, np.int64) & magnitudes) + carry
    return carried & entry.signs == 0


@helper
def inspect(writer: Writer, settled: int) -> int:
    """Compare each environment's observations with the last call's and with each other."""
    status, flags = STORED, len(writer.inputs) - 2
    terminated, truncated = writer.inputs[flags], writer.inputs[flags + 1]
    for env in range(len(writer.streams)):
        stream, ends = writer.streams[env], terminated.data[env] | truncated.data[env]
        final = writer.mode == SAME_STEP and ends != 0
        follows, shifted, aliased = True, True, False
        for leaf in range(writer.leaves):
            obs, after = writer.inputs[leaf], writer.inputs[writer.leaves + leaf]
            start, frame = env * obs.pitch, obs.column.size
            follows &= equal(obs.data, start, obs.kept, start, obs.pitch)
            aliased |= obs.array == after.array
            if writer.frames > 1:
                successor = after.kept if final else after.data
                shifted &= equal(obs.data, start + frame, successor, start, obs.pitch - frame)
        stream.follows = follows
        stream.shifted = shifted or (stream.resetting and follows and not ends)
        if final:
            status |= FINALS
        if aliased and not follows and stream.episode != NONE:
            status |= CUTS
        if not stream.shifted:
            status |= BROKEN_STACK
    return status & ~settled

"""A writer's state, and the checks on one call of `add`."""

import numpy as np

from .index import NONE, TERMINATED, TRUNCATED, Column
from .jit import helper, inline
from .memory import (
    Bytes,
    Int32,
    Span,
    Struct,
    dtype_code,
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
FULL_TABLES = 32

FLOAT32, FLOAT64, INT64 = dtype_code(np.float32), dtype_code(np.float64), dtype_code(np.int64)
INFINITY32, INFINITY64 = 0x7F80_0000, 0x7FF0_0000_0000_0000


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
    largest: int  # of a float's bits without the sign; 0 admits anything


class Stream(Struct):
    """One environment's place in the ring: an *extent* of reserved rows."""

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
    index: int
    append: int  # the addresses of those stages
    advance: int
    mode: int
    frames: int  # per observation
    leaves: int  # arrays per observation
    inputs: Span[Input]  # obs..., next_obs..., step fields..., terminated, truncated
    streams: Span[Stream]
    rows: Span[int]  # scratch: a row per stream, and one more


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
    return entry.largest == 0 or not exceeds(data, entry.wanted, entry.largest)


@helper
def exceeds(data: Bytes, code: int, largest: int) -> bool:
    """Whether any float, read as an integer without its sign, is above `largest`."""
    if code == FLOAT32:
        excess32, limit = np.int32(0), np.int32(largest)
        for i in range(len(data) // 4):
            excess32 = np.int32(excess32 | limit - (load(data, i * 4, np.int32) & 0x7FFF_FFFF))
        return bool(excess32 < 0)
    excess = 0
    for i in range(len(data) // 8):
        excess |= largest - (load(data, i * 8, np.int64) & 0x7FFF_FFFF_FFFF_FFFF)
    return excess < 0


@inline
def ending(writer: Writer, env: int) -> int:
    """TERMINATED, TRUNCATED, or 0 if the episode goes on."""
    flags = len(writer.inputs) - 2
    if writer.inputs[flags].data[env]:
        return TERMINATED
    return TRUNCATED if writer.inputs[flags + 1].data[env] else 0


@helper
def inspect(writer: Writer, settled: int) -> int:
    """Compare each environment's observations with the last call's and with each other."""
    status = STORED
    for env in range(len(writer.streams)):
        stream, end = writer.streams[env], ending(writer, env)
        final = writer.mode == SAME_STEP and end != 0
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
        stream.shifted = shifted or (stream.resetting and follows and end == 0)
        if final:
            status |= FINALS
        if aliased and not follows and stream.episode != NONE:
            status |= CUTS
        if not stream.shifted:
            status |= BROKEN_STACK
    return status & ~settled

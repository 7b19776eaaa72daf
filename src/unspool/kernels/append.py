"""One step of every environment of a writer: checked first, then stored."""

from typing import Any

import numpy as np

from .index import CUT, NONE, TERMINATED, TRUNCATED, Column, Index
from .jit import generic_kernel, helper, inline, kernel
from .memory import (
    Bytes,
    Int32,
    Span,
    Struct,
    at,
    copy,
    dtype_code,
    equal,
    load,
    point_at,
    prefetch,
    store,
)
from .ring import claim, close_episode, journal, open_episode, reserve, run_for

DISABLED, NEXT_STEP, SAME_STEP = range(3)

# What `append` returns. All but the first mean that nothing changed. Python looks into the
# matter and calls again with that bit set in `settled`.
STORED = 0
UNUSUAL = 1  # inputs must be converted into `staging`
SUSPECT = 2  # a value may be refused
CUTS = 4  # an observation does not follow on from the last call
FINALS = 8  # an episode ended in same-step mode, so its final observation is needed
BROKEN_STACK = 16
FULL_TABLES = 32

FLOAT32, FLOAT64, INT64 = dtype_code(np.float32), dtype_code(np.float64), dtype_code(np.int64)
INFINITY32, INFINITY64 = 0x7F80_0000, 0x7FF0_0000_0000_0000
LONGEST_EXTENT = 1024


class Input(Struct):
    """One array of a call, with a row per environment."""

    data: Bytes
    given: int  # dtype codes
    wanted: int
    scalar: int
    shape: Span[int]
    pitch: int  # bytes per environment
    column: Column
    staging: Bytes  # holds a converted copy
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
    mode: int
    frames: int  # per observation
    leaves: int  # arrays per observation
    inputs: Span[Input]  # obs..., next_obs..., step fields..., terminated, truncated
    streams: Span[Stream]


@generic_kernel
def offer(address: int, values: tuple[Any, ...]) -> bool:
    """Aim a writer's inputs at the caller's numbers and arrays, if their shapes are right."""
    fits: bool = point_at(at(Writer, address).inputs, values)
    return fits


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
        top = np.int32(0)
        for i in range(len(data) // 4):
            top = max(top, np.int32(load(data, i * 4, np.int32) & 0x7FFF_FFFF))
        return bool(top > largest)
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
        follows = shifted = True
        for leaf in range(writer.leaves):
            obs, after = writer.inputs[leaf], writer.inputs[writer.leaves + leaf]
            start, frame = env * obs.pitch, obs.column.size
            follows &= equal(obs.data, start, obs.kept, start, obs.pitch)
            if writer.frames > 1:
                successor = after.kept if final else after.data
                shifted &= equal(obs.data, start + frame, successor, start, obs.pitch - frame)
        stream.follows = follows
        stream.shifted = shifted or (stream.resetting and follows and end == 0)
        if final:
            status |= FINALS
        if not follows and stream.episode != NONE:
            status |= CUTS
        if not stream.shifted:
            status |= BROKEN_STACK
    return status & ~settled


@helper
def find_room(index: Index, address: int, stream: Stream, step: int) -> None:
    """Give a stream a free row, and a run that holds it as step `step`.

    An extent is sized so that the stream fills it while the ring turns by a 32nd. One that is
    older than an 8th of a turn is given up, so that fresh steps are not the next to go.
    """
    age = index.issued - stream.since
    if stream.room == 0 or age > index.capacity // 8:
        size = (stream.size - stream.room) * (index.capacity // 32) // max(age, 1)
        size = min(size, 2 * stream.size, LONGEST_EXTENT)
        stream.size = stream.room = max(
            min(size, index.capacity - index.issued % index.capacity), 1
        )
        stream.since = index.issued
        stream.row = reserve(address, stream.size)
    stream.run = run_for(index, stream.episode, stream.row, step)


@helper
def put_observation(writer: Writer, index: Index, env: int) -> None:
    """Store `obs`, which starts an episode or resumes one whose rows have all been evicted.

    Leading frames of a stack that repeat are left out, as sampling repeats an episode's first.
    """
    stream, newest, frame = writer.streams[env], writer.frames - 1, 0
    if stream.episode == NONE:
        repeats = True
        while repeats and frame < newest:
            for leaf in range(writer.leaves):
                obs = writer.inputs[leaf]
                size = obs.column.size
                start = env * obs.pitch + frame * size
                repeats &= equal(obs.data, start, obs.data, start + size, size)
            frame += repeats
        stream.episode = open_episode(index, frame - newest)
    episode = index.episodes[stream.episode]
    episode.first = episode.length
    step = episode.oldest = max(episode.length - newest, episode.origin)
    while step <= episode.length:
        find_room(index, writer.index, stream, step)
        for leaf in range(writer.leaves):
            obs = writer.inputs[leaf]
            column = obs.column
            start = env * obs.pitch + (newest + step - episode.length) * column.size
            copy(column.data, stream.row * column.stride, obs.data, start, column.size)
        claim(index, stream.run, stream.row)
        stream.row += 1
        stream.room -= 1
        step += 1


@kernel
def append(address: int, settled: int) -> int:
    """Store the step that a writer's inputs point at, or say what stands in the way."""
    writer = at(Writer, address)
    index, inputs, streams = at(Index, writer.index), writer.inputs, writer.streams
    leaves, envs = writer.leaves, len(streams)
    if index.spare_episodes < envs or index.spare_runs < envs * (writer.frames + 1):
        return FULL_TABLES
    all_follow = True
    for i in range(len(inputs)):
        entry = inputs[i]
        if settled & UNUSUAL:
            entry.data, entry.given = entry.staging, entry.wanted
        if i < leaves and entry.given == entry.wanted:
            if equal(entry.data, 0, entry.kept, 0, len(entry.kept)):
                continue  # checked by the last call
        all_follow &= i >= leaves
        if not settled & SUSPECT and not admit(entry):
            return SUSPECT if settled & UNUSUAL else UNUSUAL
    if not all_follow or writer.frames > 1 or writer.mode == SAME_STEP:
        status = inspect(writer, settled)
        if status != STORED:
            return status

    for env in range(envs):
        stream, end = streams[env], ending(writer, env)
        follows = all_follow or stream.follows
        if stream.resetting:
            stream.resetting = False
            if follows and end == 0:
                continue
        if not follows and stream.episode != NONE:
            close_episode(index, stream.episode, CUT)
            stream.episode = NONE
        if stream.episode == NONE or index.episodes[stream.episode].last_run == NONE:
            put_observation(writer, index, env)
        episode, row = index.episodes[stream.episode], stream.row - 1
        for i in range(2 * leaves, len(inputs) - 2):
            entry = inputs[i]
            column = entry.column
            copy(column.data, row * column.stride, entry.data, env * entry.pitch, entry.pitch)
        journal(index, row)

        if stream.room == 0 or index.issued - stream.since > index.capacity // 8:
            find_room(index, writer.index, stream, episode.length + 1)
        row = stream.row
        for i in range(leaves, 2 * leaves):
            entry = inputs[i]
            column = entry.column
            source = entry.kept if end != 0 and writer.mode == SAME_STEP else entry.data
            newest = (env + 1) * entry.pitch - column.size
            copy(column.data, row * column.stride, source, newest, column.size)
        ahead = (row + 2) * index.labels.stride
        prefetch(index.labels.data, ahead)
        prefetch(index.labels.data, ahead - 64)
        claim(index, stream.run, row)
        stream.row = row + 1
        stream.room -= 1
        index.steps += episode.length >= episode.first
        episode.length += 1
        if end != 0:
            close_episode(index, stream.episode, end)
            stream.episode = NONE
            stream.resetting = writer.mode == NEXT_STEP

    for leaf in range(leaves):
        kept = inputs[leaf].kept
        copy(kept, 0, inputs[leaves + leaf].data, 0, len(kept))
    index.version += 1
    return STORED


@kernel
def cut(address: int) -> None:
    """End a writer's open episodes where they stand."""
    writer = at(Writer, address)
    index = at(Index, writer.index)
    for env in range(len(writer.streams)):
        stream = writer.streams[env]
        if stream.episode != NONE:
            close_episode(index, stream.episode, CUT)
        stream.episode, stream.resetting = NONE, False
    index.version += 1

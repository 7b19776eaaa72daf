"""One step of every environment of a writer: checked first, then stored."""

from typing import Any

from .index import CUT, NONE, TERMINATED, TRUNCATED, Index, Ints, warm
from .intake import (
    BROKEN_STACK,
    CUTS,
    NEXT_STEP,
    NO_ROOM,
    SAME_STEP,
    STORED,
    SUSPECT,
    UNUSUAL,
    Input,
    Stream,
    Writer,
    admit,
    inspect,
)
from .jit import generic_kernel, helper, inline, kernel, stage
from .memory import (
    Bytes,
    at,
    bytes_at,
    call,
    copy,
    equal,
    greater,
    lesser,
    point_at,
    span,
    variable,
)
from .ring import claim, close_episode, journal, open_episode, reserve, run_for

FIRST_EXTENT, LONGEST_EXTENT = 16, 1024


@generic_kernel
def offer(address: int, values: tuple[Any, ...]) -> int:
    """`append` the caller's own numbers and arrays, if their shapes are right."""
    writer = at(Writer, address)
    return call(writer.append, address, 0, 0, 0) if point_at(writer.inputs, values) else UNUSUAL


@kernel
def retry(address: int, settled: int) -> int:
    """`append` again, with the inputs as they were left."""
    return call(at(Writer, address).append, address, settled, 0, 0)


@kernel
def append_block(address: int, blocks: Ints, start: int, stop: int) -> int:
    """`append` steps `start` to `stop` of checked arrays [T, ...], whose addresses are `blocks`.

    Returns the first step that was not stored.
    """
    writer = at(Writer, address)
    for step in range(start, stop):
        for i in range(len(writer.inputs)):
            entry = writer.inputs[i]
            size = len(entry.staging)
            entry.data, entry.given = bytes_at(span(blocks)[i] + step * size, size), entry.wanted
        if call(writer.append, address, SUSPECT | CUTS | BROKEN_STACK, 0, 0) != STORED:
            return step
    return stop


@kernel
def submit(address: int, count: int) -> int:
    """`commit` a step, checked by the caller, of the first `count` active streams."""
    writer = at(Writer, address)
    writer.count = count
    return call(writer.commit, address, 1, 0, 0)


@inline
def most_rows(writer: Writer) -> int:
    """How many rows, and so runs, one call can need."""
    return writer.count * (writer.frames + 1)


@inline
def skips(stream: Stream, follows: bool, ends: int) -> bool:
    """Whether this is the filler call that follows an end in next-step mode."""
    filler, stream.resetting = stream.resetting and follows and not ends, False
    return filler


@inline
def copy_successor(
    to: Bytes, to_at: int, writer: Writer, entry: Input, env: int, ends: int
) -> None:
    """Copy the newest frame of a leaf of `next_obs`, or of the final observation in its place."""
    source, size = (
        entry.kept if ends and writer.mode == SAME_STEP else entry.data,
        entry.column.size,
    )
    copy(to, to_at, source, (env + 1) * entry.pitch - size, size)


@helper
def end_episode(index: Index, slot: int, end: int) -> None:
    if index.episodes[slot].last_run != NONE:
        journal(index, ~slot)
    close_episode(index, slot, end)


@stage
def find_room(address: int, env: int, step: int, _: int) -> int:
    """Give a stream a free row, and a run that can hold it as its episode's step `step`.

    An extent is sized so that the stream fills it while the ring turns by a 32nd. One that is
    stale is given up, so that fresh steps are not the next to go. In a ring that grows, each
    extent is half as long again as the one before.
    """
    writer = at(Writer, address)
    index, stream = at(Index, writer.index), writer.streams[env]
    stale = stream.since < index.stale_before
    if stream.room == 0 or stale:
        if index.grows:
            size = greater(0 if stale else stream.size + (stream.size >> 1), FIRST_EXTENT)
            free = index.capacity - index.issued - most_rows(writer)
        else:
            age = greater(index.issued - stream.since, 1)
            size = (stream.size - stream.room) * (index.capacity >> 5) // age
            size = lesser(size, 2 * stream.size)
            free = index.capacity - index.issued % index.capacity
        stream.size = stream.room = greater(lesser(size, lesser(free, LONGEST_EXTENT)), 1)
        stream.since = index.base + index.issued
        stream.row = reserve(writer.index, stream.size)
    stream.run = run_for(index, stream.episode, stream.row, step)
    return 0


@stage
def put_observation(address: int, env: int, _: int, __: int) -> int:
    """Store `obs`, which starts an episode or resumes one whose rows have all been evicted.

    Leading frames of a stack that repeat are left out, as sampling repeats an episode's first.
    """
    writer = at(Writer, address)
    index = at(Index, writer.index)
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
        stream.episode = open_episode(index, frame - newest, stream.number)
    episode = index.episodes[stream.episode]
    if episode.length:  # a step is whole once it has all the frames that the buffer stacks
        episode.first = episode.length + index.history - newest
    step = greater(episode.length - newest, episode.origin)
    while step <= episode.length:
        call(writer.find_room, address, env, step, 0)
        row = stream.row
        stream.row, stream.room = row + 1, stream.room - 1
        claim(index, stream.run, row)
        for leaf in range(writer.leaves):
            obs = writer.inputs[leaf]
            column = obs.column
            start = env * obs.pitch + (newest + step - episode.length) * column.size
            copy(column.data, row * column.stride, obs.data, start, column.size)
        step += 1
    return 0


@stage
def append(address: int, settled: int, _: int, __: int) -> int:
    """Store the step that a writer's inputs point at, or say what stands in the way."""
    writer = at(Writer, address)
    inputs, leaves, all_follow = writer.inputs, writer.leaves, True
    for i in range(len(inputs)):
        entry = inputs[i]
        if settled & UNUSUAL:
            entry.data, entry.given, entry.array = entry.staging, entry.wanted, 0
        comparable = i < leaves and entry.given == entry.wanted
        if comparable and equal(entry.data, 0, entry.kept, 0, len(entry.kept)):
            continue  # checked by the last call
        all_follow &= i >= leaves
        if not settled & SUSPECT and not admit(entry):
            return SUSPECT if settled & UNUSUAL else UNUSUAL
    if not all_follow or writer.frames > 1 or writer.mode == SAME_STEP:
        status = inspect(writer, settled)
        if status != STORED:
            return status
    if call(writer.commit, address, all_follow, 0, 0) != STORED:
        return NO_ROOM
    for leaf in range(leaves):
        kept = inputs[leaf].kept
        copy(kept, 0, inputs[leaves + leaf].data, 0, len(kept))
    return STORED


@stage
def commit(address: int, all_follow: int, _: int, __: int) -> int:
    """Store a step of each active stream, unless there may be no room for them all."""
    writer = at(Writer, address)
    index, inputs, leaves = at(Index, writer.index), writer.inputs, writer.leaves
    if (
        index.spare_episodes < writer.count
        or index.spare_runs < most_rows(writer)
        or (index.grows and index.issued + most_rows(writer) > writer.capacity)
        or writer.capacity != index.capacity
    ):
        return NO_ROOM
    streams, episodes, packed, flags = writer.streams, index.episodes, index.packed, len(inputs) - 2
    terminated, truncated, active = inputs[flags].data, inputs[flags + 1].data, writer.active
    for turn in range(writer.count):
        env = active[turn]
        stream, ends = streams[env], terminated[env] | truncated[env]
        follows = all_follow != 0 or stream.follows
        if stream.episode == NONE or not follows or episodes[stream.episode].last_run == NONE:
            if skips(stream, follows, ends):
                continue
            if not follows and stream.episode != NONE:
                end_episode(index, stream.episode, variable(CUT))
                stream.episode = NONE
            call(writer.put_observation, address, env, 0, 0)

        # The step goes into the row of its observation, and the next observation starts a row.
        episode, row, stale = (
            episodes[stream.episode],
            stream.row - 1,
            stream.since < index.stale_before,
        )
        if stale:  # a restart may have moved the episode
            row = index.runs[episode.last_run].row + index.runs[episode.last_run].count - 1
        journal(index, row)
        for i in range(2 * leaves, flags):
            entry = inputs[i]
            column = entry.column
            copy(column.data, row * column.stride, entry.data, env * entry.pitch, entry.pitch)
        if stream.room == 0 or stale:
            call(writer.find_room, address, env, episode.length + 1, 0)
        row, run, length, first = stream.row, stream.run, episode.length, episode.first
        warm(packed, row + 1)
        stream.row, stream.room, episode.length = row + 1, stream.room - 1, length + 1
        index.steps += length >= first
        claim(index, run, row)
        for i in range(leaves, 2 * leaves):
            column = inputs[i].column
            copy_successor(column.data, row * column.stride, writer, inputs[i], env, ends)
        if ends:
            end_episode(index, stream.episode, TERMINATED if terminated[env] else TRUNCATED)
            stream.episode, stream.resetting = NONE, writer.mode == NEXT_STEP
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
            end_episode(index, stream.episode, CUT)
        stream.episode, stream.resetting = NONE, False
    index.version += 1

"""One step of every environment of a writer: checked first, then stored."""

from typing import Any

import numpy as np

from .index import CUT, NONE, Index
from .intake import (
    FULL_TABLES,
    NEXT_STEP,
    SAME_STEP,
    STORED,
    SUSPECT,
    UNUSUAL,
    Stream,
    Writer,
    admit,
    ending,
    inspect,
)
from .jit import generic_kernel, helper, kernel, stage
from .memory import (
    at,
    call,
    copy,
    equal,
    greater,
    lesser,
    point_at,
    prefetch,
    store,
    variable,
)
from .ring import claim, close_episode, journal, open_episode, reserve, run_for

LONGEST_EXTENT = 1024


@generic_kernel
def offer(address: int, values: tuple[Any, ...]) -> int:
    """`append` the caller's own numbers and arrays, if their shapes are right."""
    writer = at(Writer, address)
    return call(writer.append, address, 0, 0, 0) if point_at(writer.inputs, values) else UNUSUAL


@kernel
def retry(address: int, settled: int) -> int:
    """`append` again, with the inputs as they were left."""
    return call(at(Writer, address).append, address, settled, 0, 0)


@helper
def take_row(index: Index, address: int, stream: Stream, step: int) -> int:
    """Give a stream's episode its next row, as step `step`.

    An extent is sized so that the stream fills it while the ring turns by a 32nd. One that is
    older than an 8th of a turn is given up, so that fresh steps are not the next to go.
    """
    age = index.issued - stream.since
    if stream.room == 0 or age > index.capacity // 8:
        size = (stream.size - stream.room) * (index.capacity // 32) // greater(age, 1)
        size = lesser(size, lesser(2 * stream.size, LONGEST_EXTENT))
        before_wrap = index.capacity - index.issued % index.capacity
        stream.size = stream.room = greater(lesser(size, before_wrap), 1)
        stream.since = index.issued
        stream.row = reserve(address, stream.size)
    stream.run = run_for(index, stream.episode, stream.row, step)
    claim(index, stream.run, stream.row)
    stream.row += 1
    stream.room -= 1
    return stream.row - 1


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
    step = greater(episode.length - newest, episode.origin)
    while step <= episode.length:
        row = take_row(index, writer.index, stream, step)
        for leaf in range(writer.leaves):
            obs = writer.inputs[leaf]
            column = obs.column
            start = env * obs.pitch + (newest + step - episode.length) * column.size
            copy(column.data, row * column.stride, obs.data, start, column.size)
        step += 1


@helper
def scatter(
    writer: Writer, start: int, stop: int, inputs: int, inputs_stop: int, shift: int
) -> None:
    """Copy some inputs of environments `start` to `stop` to `writer.rows + shift`, unless NONE."""
    rows = writer.rows
    for i in range(inputs, inputs_stop):
        entry = writer.inputs[i]
        to, stride, size = entry.column.data, entry.column.stride, entry.column.size
        source, pitch, env = entry.data, entry.pitch, start
        if i < 2 * writer.leaves and writer.mode == SAME_STEP and stop == start + 1:
            source = entry.kept if ending(writer, start) else source
        following = rows[start]
        warm = lesser(size, 512) if shift and size > 32 else 0  # bytes of the next call's row
        while env < stop:
            # Reading a row one turn early lets the processor start each copy's stores sooner.
            row, following = following, rows[env + 1]
            env += 1
            if row != NONE:
                copy(to, (row + shift) * stride, source, env * pitch - size, size)
                line = 0
                while line < warm:
                    prefetch(to, (row + shift + 1) * stride + line)
                    line += 64


@helper
def advance_steady(writer: Writer, index: Index, all_follow: bool) -> int:
    """Count a step for each stream that just goes on in its extent, and note the step's row.

    Returns how many did. The others get NONE.
    """
    streams, rows, runs, episodes = writer.streams, writer.rows, index.runs, index.episodes
    terminated = writer.inputs[len(writer.inputs) - 2].data
    truncated = writer.inputs[len(writer.inputs) - 1].data
    labels, stride = index.labels.data, index.labels.stride
    recent, steady, whole = index.issued - index.capacity // 8, 0, 0
    for env in range(len(streams)):
        stream = streams[env]
        row, slot = stream.row, stream.run
        rows[env] = NONE
        if terminated[env] | truncated[env] or not (all_follow or stream.follows):
            continue
        if stream.episode == NONE or stream.room == 0 or stream.since < recent:
            continue
        run, episode = runs[slot], episodes[stream.episode]
        count, length, room = run.count, episode.length, stream.room
        whole += length >= episode.first
        steady += 1
        rows[env], stream.row, stream.room = row - 1, row + 1, room - 1
        run.count, episode.length = count + 1, length + 1
        store(labels, row * stride, np.int32, slot)
        prefetch(labels, (row + 1) * stride)
    index.steps += whole
    env = 0
    while len(index.journal) and env < len(streams):
        if rows[env] != NONE:
            journal(index, rows[env])
        env += 1
    return steady


@stage
def advance(address: int, env: int, follows: int, _: int) -> int:
    """Store one environment's step where it starts or ends an episode, or needs new rows."""
    writer = at(Writer, address)
    index = at(Index, writer.index)
    stream, end, leaves = writer.streams[env], ending(writer, env), writer.leaves
    if stream.resetting:
        stream.resetting = False
        if follows and end == 0:
            return 0
    if not follows and stream.episode != NONE:
        close_episode(index, stream.episode, variable(CUT))
        stream.episode = NONE
    if stream.episode == NONE or index.episodes[stream.episode].last_run == NONE:
        put_observation(writer, index, env)
    episode = index.episodes[stream.episode]
    writer.rows[env] = stream.row - 1
    scatter(writer, env, env + 1, 2 * leaves, len(writer.inputs) - 2, variable(0))
    journal(index, stream.row - 1)
    writer.rows[env] = take_row(index, writer.index, stream, episode.length + 1)
    scatter(writer, env, env + 1, leaves, 2 * leaves, variable(0))
    index.steps += episode.length >= episode.first
    episode.length += 1
    if end != 0:
        close_episode(index, stream.episode, end)
        stream.episode = NONE
        stream.resetting = writer.mode == NEXT_STEP
    return 0


@stage
def append(address: int, settled: int, _: int, __: int) -> int:
    """Store the step that a writer's inputs point at, or say what stands in the way."""
    writer = at(Writer, address)
    index, inputs = at(Index, writer.index), writer.inputs
    leaves, envs = writer.leaves, len(writer.streams)
    if index.spare_episodes < envs or index.spare_runs < envs * (writer.frames + 1):
        return FULL_TABLES
    all_follow = writer.leaves > 0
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

    # The steady streams go first, as the others may evict rows.
    steady = advance_steady(writer, index, all_follow)
    if steady:
        scatter(writer, variable(0), envs, leaves, 2 * leaves, variable(1))
        scatter(writer, variable(0), envs, 2 * leaves, len(inputs) - 2, variable(0))
    env = variable(0)
    while steady < envs:
        if writer.rows[env] == NONE:
            call(writer.advance, address, env, all_follow or writer.streams[env].follows, 0)
            steady += 1
        env += 1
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

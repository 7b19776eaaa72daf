"""Changes to the index: reserving rows, evicting the oldest, and growing episodes."""

import numpy as np

from .index import NONE, OPEN, TERMINATED, Index, Ints, run_of
from .jit import helper, inline, kernel
from .memory import at, greater, lesser, prefetch, span, store

STALE_SHIFT = 3  # an extent is stale after an 8th of a turn


@helper
def release_if_gone(index: Index, slot: int) -> None:
    """Free an episode that has ended and has no rows."""
    episode = index.episodes[slot]
    if episode.last_run == NONE and episode.end != OPEN:
        index.ended -= 1
        index.terminated -= episode.end == TERMINATED
        episode.serial = 0
        episode.first_run = index.free_episode
        index.free_episode = slot
        index.spare_episodes += 1


@kernel
def reserve(address: int, count: int) -> int:
    """Evict the next `count` rows, which must not pass the ring's end. Returns the first."""
    index = at(Index, address)
    start = row = index.issued % index.capacity
    stop = start + count if index.issued >= index.capacity else start
    while row < stop:
        slot = run_of(index, row)
        if slot == NONE:
            row += 1
            continue
        run = index.runs[slot]
        episode = index.episodes[run.episode]
        gone = lesser(run.count, stop - row)
        row += gone
        run.row += gone
        run.step += gone
        run.count -= gone
        index.steps += lesser(episode.first, episode.length)
        episode.first = run.step + index.history
        index.steps -= lesser(episode.first, episode.length)
        if run.count == 0:
            episode.first_run = run.next
            if run.next == NONE:
                episode.last_run = NONE
            run.next = index.free_run
            index.free_run = slot
            index.spare_runs += 1
            release_if_gone(index, run.episode)
    prefetch(index.labels.data, stop * index.labels.stride)  # where the next eviction starts
    index.issued += count
    if not index.grows:
        index.stale_before = index.issued - (index.capacity >> STALE_SHIFT)
    index.version += 1
    return start


@helper
def open_episode(index: Index, origin: int, stream: int) -> int:
    """Start an episode whose first row is step `origin`. Returns its slot."""
    slot = index.free_episode
    episode = index.episodes[slot]
    index.free_episode = episode.first_run
    index.spare_episodes -= 1
    index.started += 1
    episode.serial = index.started
    episode.origin, episode.stream = origin, stream
    episode.first = episode.length = episode.final_fields = 0
    episode.first_run = episode.last_run = NONE
    episode.end = OPEN
    episode.final_obs = True
    return slot


@helper
def close_episode(index: Index, slot: int, end: int) -> None:
    index.episodes[slot].end = end
    index.ended += 1
    index.terminated += end == TERMINATED
    release_if_gone(index, slot)


@helper
def run_for(index: Index, owner: int, row: int, step: int) -> int:
    """The slot of the run in which an episode goes on at `row`, with its step `step`."""
    runs, episode = index.runs, index.episodes[owner]
    last = episode.last_run
    if last != NONE and runs[last].row + runs[last].count == row:
        return last
    slot = index.free_run
    run = runs[slot]
    index.free_run = run.next
    index.spare_runs -= 1
    run.step, run.row, run.episode = step, row, owner
    run.next, run.previous, run.jump, run.depth = NONE, last, last, 0
    episode.last_run = slot
    if last == NONE:
        episode.first_run = slot
        return slot
    runs[last].next = slot
    run.depth = runs[last].depth + 1
    target = run.depth & (run.depth - 1)
    if target >= runs[episode.first_run].depth:
        while runs[run.jump].depth > target:
            run.jump = runs[run.jump].jump
    return slot


@inline
def claim(index: Index, slot: int, row: int) -> None:
    """Add the row that follows a run to it."""
    store(index.labels.data, row * index.labels.stride, np.int32, slot)
    index.runs[slot].count += 1


@inline
def journal(index: Index, entry: int) -> None:
    """Tell samplers that a row has become a step, or that the episode in slot `~entry` ended."""
    if len(index.journal):
        index.journal[index.journalled & (len(index.journal) - 1)] = entry
        index.journalled += 1


@helper
def attach(index: Index, slot: int, count: int) -> None:
    """Make the last `count` reserved rows the newest of an episode that has none."""
    episode = index.episodes[slot]
    stop = episode.length + episode.final_obs
    row, run = (index.issued - count) % index.capacity, NONE
    for step in range(stop - count, stop):
        if run == NONE or row == 0:
            run = run_for(index, slot, row, step)
        claim(index, run, row)
        journal(index, row)
        row = row + 1 if row + 1 < index.capacity else 0
    index.steps += greater(episode.length - episode.first, 0)


@kernel
def link_episode(
    address: int,
    count: int,
    stream: int,
    origin: int,
    length: int,
    end: int,
    final_obs: bool,
    final: int,
) -> None:
    """Make the last `count` reserved rows an episode, or its tail if it has more rows."""
    index = at(Index, address)
    slot = open_episode(index, origin, stream)
    episode = index.episodes[slot]
    episode.length, episode.final_obs, episode.final_fields = length, final_obs, final
    oldest = length + final_obs - count
    if oldest != origin:
        episode.first = oldest + index.history
    attach(index, slot, count)
    index.version += 1
    close_episode(index, slot, end)


@kernel
def restart(address: int, slots: Ints, counts: Ints) -> None:
    """Evict every row and go back to row 0, where the episodes in `slots` [E] lie in turn.

    `counts` [E] are their numbers of rows. Other episodes are kept, with no rows, if open.
    """
    index = at(Index, address)
    index.base += index.issued
    index.stale_before, index.issued, index.steps = index.base, 0, 0
    index.free_run, index.spare_runs = NONE, len(index.runs)
    for slot in range(len(index.runs) - 1, -1, -1):
        run = index.runs[slot]
        run.count, run.next, index.free_run = 0, index.free_run, slot
    for slot in range(len(index.episodes)):
        episode = index.episodes[slot]
        if episode.serial:
            episode.first_run = episode.last_run = NONE
    for i in range(len(slots)):
        index.issued += span(counts)[i]
        attach(index, span(slots)[i], span(counts)[i])
    for slot in range(len(index.episodes)):
        episode = index.episodes[slot]
        if episode.serial and episode.last_run == NONE:
            episode.first = episode.length + 1 + index.history
            release_if_gone(index, slot)
    index.version += 1

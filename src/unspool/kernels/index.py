"""The index, and the questions that samplers ask of it.

Rows form a ring. A row holds one observation and the step taken from it. An episode is a chain
of *runs* of adjoining rows, and each row is labelled with its run. An id counts rows since the
ring was made, so it is never reused, and `(id - base) % capacity` is its row.
"""

import numpy as np
from numpy.typing import NDArray

from .jit import helper, inline, kernel
from .memory import Bytes, Int32, Span, Struct, at, greater, lesser, load, prefetch, span, variable

Ints = NDArray[np.int64]

OPEN, TERMINATED, TRUNCATED, CUT = range(4)
NONE = -1  # no run, episode or row
AHEAD = 24  # how many samples before its use a row is prefetched


class Column(Struct):
    """Row r of a field is `size` bytes at `r * stride`."""

    data: Bytes
    stride: int
    size: int


class Run(Struct):
    step: int  # the episode step of its first row
    depth: int  # how many runs its episode had before it
    row: Int32
    count: Int32  # 0 marks a free slot
    episode: Int32
    next: Int32  # or the next free slot
    previous: Int32
    jump: Int32  # the run at `depth & (depth - 1)`, for seeking in long episodes


class Episode(Struct):
    """Steps count from the episode's start. Negative steps are the early frames of a stack."""

    serial: int  # its place in the order of starting, from 1; 0 marks a free slot
    origin: int  # the step of the first row that it ever had
    first: int  # the first step that eviction has left whole, with its earlier frames
    length: int
    stream: int  # the number of the environment or agent that played it
    first_run: Int32  # or the next free slot
    last_run: Int32
    end: Int32
    final_obs: bool
    final_fields: Int32  # which other fields the final row holds


class Index(Struct):
    capacity: int
    grows: bool  # it is made larger before it would wrap
    base: int  # ids handed out before the last restart
    issued: int  # and since
    stale_before: int  # extents that begin before this id are given up
    history: int  # earlier frames that every step needs
    steps: int
    started: int  # episodes so far
    ended: int  # stored episodes that are not open
    terminated: int  # stored episodes that terminated
    version: int  # changes whenever episodes do
    labels: Column  # int32 run slots; stale ones are never cleared
    packed: Column  # the block that holds the labels, and how much of a row to prefetch
    runs: Span[Run]
    free_run: int
    spare_runs: int
    episodes: Span[Episode]
    free_episode: int
    spare_episodes: int
    journal: Span[Int32]  # a ring of the rows that became steps; empty until a sampler asks
    journalled: int


@inline
def warm(packed: Column, row: int) -> None:
    """Prefetch a row's label and small fields, all at once, which memory serves fastest."""
    line = 0
    while line < packed.size:
        prefetch(packed.data, row * packed.stride + line)
        line += 64
    prefetch(packed.data, row * packed.stride + packed.size)


@inline
def label_of(labels: Column, row: int) -> int:
    """A row's run slot, which is stale unless that run covers the row."""
    return variable(load(labels.data, row * labels.stride, np.int32))


@inline
def run_of(index: Index, row: int) -> int:
    """The slot of the run that holds a row, or NONE."""
    slot = label_of(index.labels, row)
    run = index.runs[slot]
    return slot if 0 <= row - run.row < run.count else NONE


@inline
def live_run(index: Index, row: int) -> Run:
    """The run of a row that is known to have one."""
    return index.runs[label_of(index.labels, row)]


@inline
def lap_of(index: Index) -> tuple[int, int]:
    """The id that row 0 has in the ring's present turn, and the next id to be handed out."""
    head = index.base + index.issued
    return head - index.issued % index.capacity, head


@inline
def id_of(row: int, lap_start: int, head: int, capacity: int) -> int:
    """The id of a live row."""
    return lap_start + row - (capacity if lap_start + row >= head else 0)


@inline
def anchors_start(index: Index, episode: Episode, history: int) -> int:
    """The first step whose `history` earlier frames are stored, or never were."""
    return episode.first + greater(history - index.history, 0) if episode.first else 0


@inline
def anchors_stop(episode: Episode) -> int:
    """One past the last step that is a transition."""
    return episode.length - (0 if episode.final_obs or episode.end == TERMINATED else 1)


@inline
def is_anchor(index: Index, row: int, history: int) -> bool:
    run = index.runs[label_of(index.labels, row)]
    offset = row - run.row
    if greater(history, index.history) <= offset < run.count - 1:
        return True  # all that it needs is in its run, so the episode can stay out of the cache
    if not 0 <= offset < run.count:
        return False
    episode = index.episodes[run.episode]
    return anchors_start(index, episode, history) <= run.step + offset < anchors_stop(episode)


@kernel
def anchor_ranges(address: int, history: int, slots: Ints, starts: Ints, counts: Ints) -> None:
    """The first anchor step and the number of anchors of each episode in `slots`. All are [E]."""
    index = at(Index, address)
    for i in range(len(slots)):
        episode = index.episodes[span(slots)[i]]
        start = span(starts)[i] = anchors_start(index, episode, history)
        span(counts)[i] = greater(anchors_stop(episode) - start, 0)


@helper
def seek(index: Index, slot: int, step: int) -> int:
    """The row of a stored step, searching back from the run in `slot`, in O(log^2) hops."""
    runs = index.runs
    run = runs[slot]
    while run.step > step:
        shallowest = runs[index.episodes[run.episode].first_run].depth
        far = run.depth & (run.depth - 1) >= shallowest and runs[run.jump].step > step
        run = runs[run.jump if far else run.previous]
    return run.row + step - run.step


@kernel
def rows_of_steps(address: int, slots: Ints, steps: Ints) -> None:
    """Replace each of `steps` [N] by its row in the episode of the same place in `slots` [N]."""
    index, episodes, out = at(Index, address), span(slots), span(steps)
    for i in range(len(out)):
        out[i] = seek(index, index.episodes[episodes[i]].last_run, out[i])


@kernel
def rows_of_ranges(address: int, slots: Ints, starts: Ints, counts: Ints, rows: Ints) -> None:
    """List in `rows` those of `counts` steps from `starts` of the episodes in `slots`, all [E]."""
    index, out, place = at(Index, address), span(rows), 0
    for i in range(len(slots)):
        step, slot = span(starts)[i], index.episodes[span(slots)[i]].first_run
        stop = step + span(counts)[i]
        while step < stop:
            run = index.runs[slot]
            row, count = run.row + step - run.step, lesser(stop, run.step + run.count) - step
            for k in range(count):
                out[place + k] = row + k
            place, step, slot = place + greater(count, 0), step + greater(count, 0), run.next


@kernel
def ids_of_rows(address: int, rows: Ints) -> None:
    """Replace each of `rows` [N] by its id."""
    index, out = at(Index, address), span(rows)
    lap_start, head = lap_of(index)
    for i in range(len(out)):
        out[i] = id_of(out[i], lap_start, head, index.capacity)


@kernel
def rows_of_ids(address: int, ids: Ints, history: int) -> int:
    """Replace each of `ids` [N] by its row, or by NONE if it is -1 or evicted.

    With `history` at 0 or more, steps that are not anchors become NONE too. Returns the place
    of the first id that no step can have had, or NONE.
    """
    index, out = at(Index, address), span(ids)
    lap_start, head = lap_of(index)
    for i in range(len(out)):
        if not -1 <= out[i] < head:
            return i
        row = NONE
        if out[i] >= greater(head - index.capacity, index.base):
            row = out[i] - lap_start + (index.capacity if out[i] < lap_start else 0)
            if not is_anchor(index, row, greater(history, 0)):
                if run_of(index, row) == NONE:
                    return i
                run = live_run(index, row)
                if not 0 <= run.step + row - run.row < index.episodes[run.episode].length:
                    return i
                row = row if history == NONE else NONE
        out[i] = row
    return NONE

"""The index, and the questions that samplers ask of it.

Rows form a ring. A row holds one observation and the step taken from it. An episode is a chain
of *runs* of adjoining rows, and each row is labelled with its run. An id counts rows since the
ring was made, so it is never reused, and `(id - base) % capacity` is its row.
"""

import numpy as np
from numpy.typing import NDArray

from .jit import helper, inline, kernel
from .memory import (
    Bytes,
    Int32,
    Span,
    Struct,
    at,
    dtype_code,
    greater,
    lesser,
    load,
    prefetch,
    span,
    variable,
)

Ints = NDArray[np.int64]

OPEN, TERMINATED, TRUNCATED, CUT = range(4)
NONE = -1  # no run, episode or row
FLOAT32, FLOAT64, INT64 = dtype_code(np.float32), dtype_code(np.float64), dtype_code(np.int64)
AHEAD = 24  # how many samples before its use a row is prefetched


class Column(Struct):
    """Row r of a field is `size` bytes at `r * stride`."""

    data: Bytes
    stride: int
    size: int
    kind: int  # a dtype code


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
    journal: Span[Int32]  # a ring of what samplers must catch up on; empty until one asks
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
def number_at(column: Column, row: int) -> float:
    """A row of a column of single numbers, other than float16."""
    data, place, kind = column.data, row * column.stride, column.kind
    if kind == FLOAT32:
        return load(data, place, np.float32)
    if kind == FLOAT64:
        return load(data, place, np.float64)
    if column.size == 8:
        return load(data, place, np.int64)
    whole = 0
    for byte in range(column.size):
        whole |= data[place + byte] << 8 * byte
    is_negative = kind == INT64 - 8 + column.size and whole >> (8 * column.size - 1)
    return whole - (1 << 8 * column.size) if is_negative else whole


@helper
def run_at(index: Index, slot: int, step: int) -> int:
    """The slot of the run that has a stored step, from any of its episode's, in O(log^2) hops."""
    runs = index.runs
    episode = index.episodes[runs[slot].episode]
    if step >= runs[slot].step + runs[slot].count:
        slot = runs[slot].next
        slot = episode.last_run if step >= runs[slot].step + runs[slot].count else slot
    while runs[slot].step > step:
        run = runs[slot]
        far = run.depth & (run.depth - 1) >= runs[episode.first_run].depth
        slot = run.jump if far and runs[run.jump].step > step else run.previous
    return slot


@inline
def seek(index: Index, slot: int, step: int) -> int:
    """The row of a stored step of the episode that has the run in `slot`."""
    run = index.runs[slot]
    if not 0 <= step - run.step < run.count:
        run = index.runs[run_at(index, slot, step)]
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

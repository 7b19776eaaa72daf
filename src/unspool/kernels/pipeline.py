"""Building a batch as a list of stages, run over one chunk of samples after another.

A chunk's rows stay in cache from the first stage to the last, threads can share out the chunks,
and stages combine at run time, so none is compiled twice.
"""

import numpy as np
from numpy.typing import NDArray

from .index import NONE, Ints
from .jit import helper, inline, kernel, threaded_kernel
from .memory import Bytes, Span, Struct, at, call, fetch_add, lesser, span

Block = NDArray[np.uint8]


class Work(Struct):
    """The batch being built.

    Stages give places in `rows` per sample, to be multiplied by `count`, and places in the
    outputs per cell, to be multiplied by `cells`. Cells that no sample fills are padding.
    """

    count: int
    cells: int
    cells_at: int  # the lists for `cell_of` and `stretch_end`; NONE if sample i has cell i
    seed: int
    draw: int
    rows: Span[int]  # lists of row numbers, the anchors first
    small: Bytes  # outputs
    large: Bytes
    failed: bool


class Step(Struct):
    function: int  # a stage: (job address, work address, start, stop) -> 0, or 1 if it failed
    job: int


class Pipeline(Struct):
    work: Work
    steps: Span[Step]
    chunk: int


@inline
def cell_of(work: Work, sample: int) -> int:
    return sample if work.cells_at == NONE else work.rows[work.cells_at * work.count + sample]


@inline
def stretch_end(work: Work, sample: int) -> int:
    """The first later sample whose cell may not follow on from the one before."""
    return (
        work.count
        if work.cells_at == NONE
        else work.rows[(work.cells_at + 1) * work.count + sample]
    )


@helper
def run_chunk(address: int, start: int) -> int:
    """Take one chunk through every stage. Returns its size."""
    pipeline = at(Pipeline, address)
    stop = lesser(start + pipeline.chunk, pipeline.work.count)
    for i in range(len(pipeline.steps)):
        step = pipeline.steps[i]
        if call(step.function, step.job, address, start, stop):
            pipeline.work.failed = True
            break
    return stop - start


@kernel
def run(
    address: int,
    count: int,
    cells: int,
    seed: int,
    draw: int,
    rows: Ints,
    small: Block,
    large: Block,
    now: bool,
) -> bool:
    """Set up a batch and, if `now`, build it. Returns False if a stage failed."""
    work = at(Pipeline, address).work
    work.count, work.cells, work.seed, work.draw, work.failed = count, cells, seed, draw, False
    work.rows, work.small, work.large = span(rows), span(small), span(large)
    start = 0 if now else count
    while start < count and not work.failed:
        start += run_chunk(address, start)
    return not work.failed


@threaded_kernel
def run_together(address: int, count: int, chunk: int, progress: Ints, wait: bool) -> None:
    """Join in a batch that `run` has set up. `progress` [2] counts samples claimed and built.

    A thread that comes too late touches nothing but `progress`. One that will `wait` returns
    only when every sample is built.
    """
    counters = span(progress)
    start = fetch_add(counters, 0, chunk)
    while start < count:
        fetch_add(counters, 1, run_chunk(address, start))
        start = fetch_add(counters, 0, chunk)
    while wait and fetch_add(counters, 1, 0) < count:
        pass

"""Stages that go from anchors to the rows around them."""

import numpy as np

from .index import (
    NONE,
    TERMINATED,
    Column,
    Index,
    Ints,
    id_of,
    lap_of,
    live_run,
    number_at,
    run_at,
    run_of,
)
from .jit import kernel, stage
from .memory import Float32, Span, Struct, at, greater, lesser, prefetch, span, store
from .pipeline import Work


class Track(Struct):
    """Some offsets from the anchor, which any number of fields share."""

    index: int
    offsets: Span[int]
    observed: bool  # the final observation is real
    rows_at: int  # [count, offsets] rows to fill; padding gets the nearest real step's
    mask_at: int  # places of [count, offsets] outputs, of which all but this may be NONE
    id_at: int
    first_at: int
    terminated_at: int
    step_at: int
    return_to_go_at: int
    returns: Span[Float32]  # by row
    chunks_at: int  # the lists that `choose_chunks` fills, or NONE
    per_chunk: int
    closing: int  # offsets that are read after those of the last chunk


@stage
def expand(address: int, work_address: int, start: int, stop: int) -> int:
    """Find the rows of one track, which of them are real, and what the index knows of them."""
    job, work = at(Track, address), at(Work, work_address)
    index, rows, out, count = at(Index, job.index), work.rows, work.small, work.count
    offsets, (lap_start, head) = job.offsets, lap_of(index)
    rows_at, mask_at, id_at = job.rows_at * count, job.mask_at * count, job.id_at * count
    first_at, terminated_at = job.first_at * count, job.terminated_at * count
    step_at, return_at = job.step_at * count, job.return_to_go_at * count
    for i in range(start, stop):
        prefetch(index.episodes, live_run(index, rows[i]).episode)
    for i in range(start, stop):
        slot = run_of(index, rows[i])
        run = index.runs[slot]
        episode, anchor = index.episodes[run.episode], run.step + rows[i] - run.row
        last = episode.length - 1 + (job.observed and episode.final_obs)
        terminal = episode.length - 1 if episode.end == TERMINATED else NONE
        low, high, shift = run.step, run.step + run.count, run.row - run.step
        used = len(offsets)
        if job.chunks_at != NONE:
            anchor += rows[job.chunks_at * count + i]
            used = rows[(job.chunks_at + 1) * count + i] * job.per_chunk + job.closing
        for k in range(len(offsets)):
            wanted = anchor + offsets[lesser(k, used - 1)]
            step, cell = lesser(greater(wanted, 0), last), i * len(offsets) + k
            if not low <= step < high:
                slot = run_at(index, slot, step)
                run = index.runs[slot]
                low, high, shift = run.step, run.step + run.count, run.row - run.step
            row, real = step + shift, (step == wanted) & (k < used)
            rows[rows_at + cell], out[mask_at + cell] = row, real
            if id_at >= 0:
                own = id_of(row, lap_start, head, index.capacity)
                store(out, id_at + 8 * cell, np.int64, own if real else NONE)
            if first_at >= 0:
                out[first_at + cell] = real & (step == 0)
            if terminated_at >= 0:
                out[terminated_at + cell] = real & (step == terminal)
            if step_at >= 0:
                store(out, step_at + 8 * cell, np.int64, step)
            if return_at >= 0:
                store(out, return_at + 4 * cell, np.float32, job.returns[row] if real else 0.0)
    return 0


class Sums(Struct):
    index: int
    reward: Column
    gamma: float
    returns: Span[Float32]  # by row
    serials: Span[int]  # by slot: the episode whose returns are in place


@kernel
def sum_returns(address: int, anchors: Ints) -> None:
    """Work out the returns-to-go of the episodes of some rows, unless that was done before."""
    job = at(Sums, address)
    index = at(Index, job.index)
    for i in range(len(anchors)):
        owner = live_run(index, span(anchors)[i]).episode
        episode, total = index.episodes[owner], 0.0
        if job.serials[owner] != episode.serial:
            job.serials[owner], run = episode.serial, index.runs[episode.last_run]
            for step in range(episode.length - 1, episode.first - 1, -1):
                if step < run.step:
                    run = index.runs[run.previous]
                row = run.row + step - run.step
                total = number_at(job.reward, row) + job.gamma * total
                job.returns[row] = total

"""Choosing hindsight goals."""

import numpy as np
from numpy.typing import NDArray

from .draw import draw_key, uniform
from .index import NONE, Index, Ints, live_run, seek
from .jit import kernel
from .memory import Span, Struct, at, lesser, span
from .transitions import Relabelled

FUTURE, FINAL, EPISODE = range(3)


class Goals(Struct):
    index: int
    strategy: int
    ratio: float
    n_step: int
    goals_at: int  # the place of [B, frames] goal rows, or NONE, among a batch's rows
    frames: int
    steps: Span[int]  # [3, M]: the row of each relabelled step, of the row after it, of its goal


@kernel
def choose_goals(
    address: int, seed: int, draw: int, rows: Ints, relabelled: NDArray[np.bool_], step_bounds: Ints
) -> int:
    """Pick goals for the anchors in `rows[:B]`, and list the steps whose rewards must change.

    `step_bounds` [B + 1] say where each sample's steps lie among all M, which is returned.
    `steps` is filled only if it is long enough.
    """
    job = at(Goals, address)
    index, table, chosen = at(Index, job.index), span(rows), span(relabelled)
    bounds, steps, count = span(step_bounds), job.steps, len(relabelled)
    target, frames, key, total = job.goals_at * count, job.frames, draw_key(~seed, draw), 0
    for i in range(count):
        run = live_run(index, table[i])
        step, newest = run.step + table[i] - run.row, run.step + run.count - 1
        if run.next != NONE:
            last = index.runs[index.episodes[run.episode].last_run]
            newest = last.step + last.count - 1
        earliest = newest if job.strategy == FINAL else step + 1
        if job.strategy == EPISODE:
            earliest = index.episodes[run.episode].first + 1
        wanted = earliest + int(uniform(key, 2 * i + 1) * (newest + 1 - earliest))
        goal = run.row + wanted - run.step
        relabel = (step < newest) & (uniform(key, 2 * i) < job.ratio)
        if not run.row <= goal < run.row + run.count and relabel:
            goal = seek(index, index.episodes[run.episode].last_run, wanted)
        chosen[i], bounds[i] = relabel, total
        total += relabel * lesser(job.n_step, newest - step)
        place = target + i * frames
        while place < target + (i + 1) * frames:
            table[place] = goal if relabel else NONE
            place += 1
    bounds[count] = total
    if 3 * total > len(steps):
        return total
    for i in range(count):
        row, place = table[i], bounds[i]
        run = live_run(index, row)
        while place < bounds[i + 1]:
            steps[place] = row
            row += 1
            if row == run.row + run.count:
                run = index.runs[run.next]
                row = run.row
            steps[total + place], steps[2 * total + place] = row, table[target + i * frames]
            place += 1
    return total


@kernel
def relabel(
    address: int, bounds: Ints, rewards: NDArray[np.float32], endings: NDArray[np.bool_]
) -> bool:
    """Aim a `Relabelled` at arrays that the caller keeps alive. Returns whether all are finite."""
    changes = at(Relabelled, address)
    changes.bounds, changes.rewards, changes.endings = span(bounds), span(rewards), span(endings)
    finite = True
    for i in range(len(rewards)):
        finite &= abs(changes.rewards[i]) < np.inf
    return finite

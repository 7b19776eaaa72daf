"""Choosing hindsight goals."""

from .draw import draw_key, uniform
from .index import NONE, Index, Ints, run_of, seek
from .jit import kernel
from .memory import Struct, at, span
from .transitions import Flags

FUTURE, FINAL, EPISODE = range(3)


class Goals(Struct):
    index: int
    strategy: int
    ratio: float
    n_step: int


@kernel
def choose_goals(
    address: int,
    seed: int,
    draw: int,
    rows: Ints,
    target: int,
    frames: int,
    relabelled: Flags,
    step_bounds: Ints,
    step_rows: Ints,
) -> int:
    """Pick goals for the anchors in `rows[:B]`, and list the steps whose rewards must change.

    The [B, frames] goal rows, or NONE, go to `rows[target]`. `step_bounds` [B + 1] say where each
    sample's steps lie among all M, which is returned. If it is long enough, `step_rows` gets
    [3, M]: the row of each step, of the observation after it, and of its goal.
    """
    job = at(Goals, address)
    index, table, chosen = at(Index, job.index), span(rows), span(relabelled)
    bounds, steps = span(step_bounds), span(step_rows)
    key, total = draw_key(~seed, draw), 0
    for i in range(len(chosen)):
        run = index.runs[run_of(index, table[i])]
        episode = index.episodes[run.episode]
        step, goal = run.step + table[i] - run.row, NONE
        newest = episode.length - (not episode.final_obs)
        bounds[i] = total
        chosen[i] = step < newest and uniform(key, 2 * i) < job.ratio
        if chosen[i]:
            earliest = step + 1
            if job.strategy != FUTURE:
                earliest = newest if job.strategy == FINAL else episode.first + 1
            offset = int(uniform(key, 2 * i + 1) * (newest + 1 - earliest))
            goal = seek(index, episode.last_run, earliest + offset)
            total += min(job.n_step, newest - step)
        place = target + i * frames
        while place < target + (i + 1) * frames:
            table[place] = goal
            place += 1
    bounds[len(chosen)] = total
    if 3 * total > len(steps):
        return total
    for i in range(len(chosen)):
        row = table[i]
        run = index.runs[run_of(index, row)]
        for place in range(bounds[i], bounds[i + 1]):
            steps[place] = row
            row += 1
            if row == run.row + run.count:
                run = index.runs[run.next]
                row = run.row
            steps[total + place] = row
            steps[2 * total + place] = table[target + i * frames]
    return total

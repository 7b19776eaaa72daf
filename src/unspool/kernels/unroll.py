"""MuZero's targets (Schrittwieser et al., 2020)."""

import numpy as np

from .draw import draw_key, uniform
from .index import TERMINATED, Column, Index, Run, live_run, number_at
from .jit import inline, stage
from .memory import Span, Struct, at, lesser, prefetch, store
from .pipeline import Work

LEAD, MOST_PREFETCHED = 4, 24  # samples, and rows of each


class Targets(Struct):
    index: int
    steps: int
    n_step: int
    gamma: float
    num_actions: int
    action: Column
    reward: Column
    value: Column
    player: Column  # of size 0 if there is none
    valued: Span[bool]  # for each set of final fields, whether it gives a value and its viewpoint
    action_at: int  # places of outputs: [count, steps] for actions, [count, steps + 1] for the rest
    value_at: int
    reward_at: int
    action_mask_at: int
    value_mask_at: int
    reward_mask_at: int


@inline
def onward(index: Index, run: Run, row: int) -> tuple[Run, int]:
    """The run and row of the next step. Past the last row, the row is not to be read."""
    if row + 1 == run.row + run.count and run.next >= 0:
        return index.runs[run.next], index.runs[run.next].row
    return run, row + 1


@inline
def n_step_value(job: Targets, run: Run, row: int, steps: int, bootstrap: bool) -> float:
    """The discounted rewards of `steps` moves and the value after them, as the first mover sees."""
    index, reward, player, gamma = at(Index, job.index), job.reward, job.player, job.gamma
    mover = number_at(player, row) if player.size and steps + bootstrap else 0.0
    total, discount = 0.0, 1.0
    for move in range(steps + bootstrap):
        term = discount * number_at(reward if move < steps else job.value, row)
        total += term if player.size == 0 or number_at(player, row) == mover else -term
        discount *= gamma
        run, row = onward(index, run, row)
    return total


@stage
def unroll(address: int, work_address: int, start: int, stop: int) -> int:
    """Write the actions and the value and reward targets. Fails on an action out of range."""
    job, work = at(Targets, address), at(Work, work_address)
    index, rows, out, count = at(Index, job.index), work.rows, work.small, work.count
    steps, key = job.steps, draw_key(~work.seed, work.draw)
    for i in range(start - LEAD, stop):
        for k in range(lesser(steps + job.n_step + 1, MOST_PREFETCHED) if i + LEAD < stop else 0):
            prefetch(job.reward.data, (rows[i + LEAD] + k) * job.reward.stride)
            prefetch(job.value.data, (rows[i + LEAD] + k) * job.value.stride)
        if i < start:
            continue
        run, row, reward = live_run(index, rows[i]), rows[i], 0.0
        episode = index.episodes[run.episode]
        left, over = episode.length - (run.step + row - run.row), episode.end == TERMINATED
        # Moves until the last position that has a value.
        valued = left if over or job.valued[episode.final_fields] else left - 1
        for k in range(steps + 1):
            cell, moves, value = i * (steps + 1) + k, lesser(job.n_step, valued - k), 0.0
            if moves >= 0:
                value = n_step_value(job, run, row, moves, not over or k + moves < left)
            store(out, job.value_at * count + 4 * cell, np.float32, value)
            store(out, job.reward_at * count + 4 * cell, np.float32, reward)
            out[job.value_mask_at * count + cell] = over or k <= valued
            out[job.reward_mask_at * count + cell] = k > 0 and (over or k <= left)
            if k == steps:
                break
            if k < left:
                action, reward = number_at(job.action, row), number_at(job.reward, row)
                if not 0 <= action < job.num_actions or action != int(action):
                    return 1
                run, row = onward(index, run, row)
            else:
                action, reward = uniform(key, cell) * job.num_actions, 0.0
            store(out, job.action_at * count + 8 * (cell - i), np.int64, int(action))
            out[job.action_mask_at * count + cell - i] = over or k < left
    return 0

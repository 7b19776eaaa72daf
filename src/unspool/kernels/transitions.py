"""Stages that go from anchors to the rows and targets of transitions."""

import numpy as np

from .anchors import Rule, anchors_stop
from .index import (
    AHEAD,
    FLOAT32,
    NONE,
    TERMINATED,
    Column,
    Index,
    id_of,
    lap_of,
    number_at,
    run_of,
    seek,
)
from .jit import stage
from .memory import Float32, Span, Struct, at, greater, lesser, load, prefetch, store
from .pipeline import Work, cell_of


class Relabelled(Struct):
    """What hindsight changes. An empty span, or an empty range, means "as stored"."""

    bounds: Span[int]  # sample i's steps are `bounds[i]` to `bounds[i + 1]` of the spans below
    rewards: Span[Float32]
    endings: Span[bool]


class Returns(Struct):
    index: int
    rule: Rule
    reward: Column
    n_step: int
    gamma: float
    scaling: Span[float]  # none, or a factor on each reward and a limit on its size
    id_at: int  # places of outputs
    reward_at: int
    discount_at: int
    terminated_at: int
    relabelled: Relabelled


@stage
def follow(address: int, work_address: int, start: int, stop: int) -> int:
    """Walk up to n steps from each anchor. The second list of rows gets the rows reached.

    With k steps taken: reward = sum of gamma^j r_j for j < k, and discount = gamma^k, or 0 if
    the last of them terminated.
    """
    job, work = at(Returns, address), at(Work, work_address)
    index, rows, out, count = at(Index, job.index), work.rows, work.small, work.count
    labels, label_stride, runs = index.labels.data, index.labels.stride, index.runs
    data, stride, usual = job.reward.data, job.reward.stride, job.reward.kind == FLOAT32
    (lap_start, head), capacity, n_step, gamma = (
        lap_of(index),
        index.capacity,
        job.n_step,
        job.gamma,
    )
    id_at, reward_at = job.id_at * count, job.reward_at * count
    discount_at, terminated_at = job.discount_at * count, job.terminated_at * count
    changes, bounds, scaling = job.relabelled, job.relabelled.bounds, job.scaling
    for i in range(start, stop):
        ahead = rows[lesser(i + AHEAD, stop - 1)] * stride
        prefetch(data, ahead)
        prefetch(data, ahead + lesser(n_step - 1, 1) * stride)
        prefetch(data, ahead + lesser(n_step - 1, 2) * stride)
        row = rows[i]
        store(out, id_at + 8 * i, np.int64, id_of(row, lap_start, head, capacity))
        run = runs[load(labels, row * label_stride, np.int32)]
        steps, new, left = n_step, NONE, run.row + run.count - 1 - row
        if len(bounds) and bounds[i] < bounds[i + 1]:
            steps, new = bounds[i + 1] - bounds[i], bounds[i]
        terminal = NONE  # how many steps lead to a stored termination
        if steps >= left:
            episode = index.episodes[run.episode]
            step = run.step + row - run.row
            steps = lesser(steps, anchors_stop(episode, job.rule) - step)
            if episode.end == TERMINATED:
                terminal = episode.length - step
        total, discount, ended, k = 0.0, 1.0, False, 0
        while k < steps and not ended:
            ended = k + 1 == terminal
            if new != NONE:
                reward = np.float64(changes.rewards[new + k])
                ended = changes.endings[new + k] if len(changes.endings) else ended
            elif usual:
                reward = np.float64(load(data, row * stride, np.float32))
            else:
                reward = np.float64(number_at(job.reward, row))
            if len(scaling):
                reward *= scaling[0]
                reward = scaling[1] if reward > scaling[1] else reward
                reward = -scaling[1] if reward < -scaling[1] else reward
            total += discount * reward
            discount *= gamma
            k += 1
            if left > 0:
                row, left = row + 1, left - 1
            elif run.next != NONE:  # or else the final observation was not recorded
                run = runs[run.next]
                row, left = run.row, run.count - 1
        rows[count + i] = row
        store(out, reward_at + 4 * i, np.float32, total)
        store(out, discount_at + 4 * i, np.float32, 0.0 if ended else discount)
        out[terminated_at + i] = ended
    return 0


class Stacks(Struct):
    index: int
    frames: int
    rows_at: int  # [count, width] newest frames
    stacks_at: int  # [count, width, frames] rows to fill
    mask_at: int  # [cells, width, frames] output: the frames of step 0 and later
    width: int
    real_at: int  # [cells, width] output that marks stacks that are not padding, or NONE


@stage
def stack_rows(address: int, work_address: int, start: int, stop: int) -> int:
    """Expand rows to those of their stacks. An episode's first row stands in for earlier ones."""
    job, work = at(Stacks, address), at(Work, work_address)
    index, rows, frames, width = at(Index, job.index), work.rows, job.frames, job.width
    for i in range(start * width, stop * width):
        row, cell = (
            rows[job.rows_at * work.count + i],
            cell_of(work, i // width) * width + i % width,
        )
        slot = run_of(index, row)
        run = index.runs[slot]
        origin, step = index.episodes[run.episode].origin, run.step + row - run.row - frames
        real = job.real_at == NONE or work.small[job.real_at * work.cells + cell] != 0
        mask_at, stack_at = (
            job.mask_at * work.cells + cell * frames,
            job.stacks_at * work.count + i * frames,
        )
        for frame in range(frames):
            step += 1
            work.small[mask_at + frame] = real and step >= 0
            rows[stack_at + frame] = seek(index, slot, greater(step, origin))
    return 0

"""From anchors to the rows and targets of transitions."""

import numpy as np
from numpy.typing import NDArray

from .index import AHEAD, NONE, TERMINATED, Column, Index, Ints, anchors_stop, id_of, run_of, seek
from .jit import kernel
from .memory import Struct, at, load, prefetch, span

Flags = NDArray[np.bool_]
Floats = NDArray[np.float32]


class Returns(Struct):
    index: int
    reward: Column  # float32 or float64
    n_step: int
    gamma: float


@kernel
def follow(
    address: int,
    rows: Ints,
    step_bounds: Ints,
    new_rewards: Floats,
    new_endings: Flags,
    ids: Ints,
    rewards: Floats,
    discounts: Floats,
    terminated: Flags,
) -> None:
    """Walk up to n steps from each anchor in `rows[:B]`; `rows[B:2B]` get the rows reached.

    With k steps taken: reward = sum of gamma^j r_j for j < k, and discount = gamma^k, or 0 if
    the last of them terminated. The four outputs are [B].

    With hindsight, sample i's steps are `step_bounds[i]` to `step_bounds[i + 1]` of `new_rewards`
    and `new_endings`. An empty range, or an empty array, means "as stored".
    """
    job = at(Returns, address)
    index, anchors, count = at(Index, job.index), span(rows), len(span(ids))
    bounds = span(step_bounds)
    data, stride, wide = job.reward.data, job.reward.stride, job.reward.size == 8
    lap_start, n_step, gamma = index.issued - index.issued % index.capacity, job.n_step, job.gamma
    for i in range(count):
        ahead, k = anchors[min(i + AHEAD, count - 1)], 0
        while k < min(n_step, 8):
            prefetch(data, (ahead + k) * stride)
            k += 1
        row = anchors[i]
        span(ids)[i] = id_of(index, lap_start, row)
        run = index.runs[run_of(index, row)]
        episode = index.episodes[run.episode]
        step = run.step + row - run.row
        stop, new = min(step + n_step, anchors_stop(episode)), NONE
        if len(bounds) and bounds[i] < bounds[i + 1]:
            new = bounds[i]
            stop = step + bounds[i + 1] - new
        total, discount, ended = 0.0, 1.0, False
        while step < stop and not ended:
            step += 1
            ended = step == episode.length and episode.end == TERMINATED
            if new != NONE:
                total += discount * span(new_rewards)[new]
                ended = span(new_endings)[new] if len(new_endings) else ended
                new += 1
            elif wide:
                total += discount * load(data, row * stride, np.float64)
            else:
                total += discount * load(data, row * stride, np.float32)
            discount *= gamma
            if row + 1 < run.row + run.count:
                row += 1
            elif run.next != NONE:  # or else the final observation was not recorded
                run = index.runs[run.next]
                row = run.row
        anchors[count + i] = row
        span(rewards)[i] = total
        span(discounts)[i] = 0.0 if ended else discount
        span(terminated)[i] = ended


@kernel
def stack_rows(address: int, rows: Ints, source: int, target: int, real: Flags) -> None:
    """Expand B rows, from `rows[source]`, to the [B, S] rows of their stacks, at `rows[target]`.

    Frames from before the episode's first row repeat that row. `real` [B, S] marks the frames
    of step 0 and later.
    """
    index, table, mask = at(Index, address), span(rows), span(real)
    count, frames = real.shape
    for i in range(count):
        row = table[source + i]
        slot = run_of(index, row)
        run = index.runs[slot]
        origin = index.episodes[run.episode].origin
        step = run.step + row - run.row - frames
        for place in range(i * frames, (i + 1) * frames):
            step += 1
            mask[place] = step >= 0
            table[target + place] = seek(index, slot, max(step, origin))

"""Generalised advantage estimation, over time-major arrays of N columns."""

import numpy as np

from ..checks import Array
from .jit import arithmetic_kernel, inline, kernel
from .memory import greater, lesser, span

MISSHAPEN, NOT_FINITE = 1, 2
BLOCK = 2048  # items that go through every pass while they are in the nearest cache
WIDE = 64  # items that vector code takes at a time


@inline
def recur(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: float,
    decay: float,
    zero: float,
    advantage: Array,
    returns: Array,
) -> int:
    """Fill `advantage` and `returns`. Every array is [T, N]. Returns 0, or what is wrong.

    A_t = d_t + c_t A_(t+1), where d_t = r_t + gamma V'_t - V_t, V' is 0 on termination, and
    c_t is `decay`, or 0 at an end. Few columns would leave vector code idle, so the recurrence is
    substituted into itself until it reaches `WIDE` items ahead.
    """
    shape = reward.shape
    if not shape == value.shape == next_value.shape == terminated.shape == truncated.shape:
        return MISSHAPEN
    rewards, values, after = span(reward), span(value), span(next_value)
    stopped, cut, sums, carry = span(terminated), span(truncated), span(advantage), span(returns)
    width, stop = shape[1], len(rewards)
    while stop > 0:
        start = greater(stop - greater(BLOCK // width, 1) * width, 0)
        for i in range(start, stop):
            future = after[i]
            sums[i] = rewards[i] + gamma * (zero if stopped[i] else future) - values[i]
            carry[i] = zero if stopped[i] | cut[i] else decay
        for i in range(stop - width, lesser(stop, len(rewards) - width)):
            sums[i] += carry[i] * sums[i + width]
        reach = width
        while reach < WIDE:
            for i in range(start, stop - reach):
                sums[i] += carry[i] * sums[i + reach]
            for i in range(start, stop - 2 * reach):
                carry[i] *= carry[i + reach]
            reach *= 2
        top = stop - reach
        while top > start:
            for i in range(greater(top - reach, start), top):
                sums[i] += carry[i] * sums[i + reach]
            top -= reach
        for i in range(start, stop):
            carry[i] = sums[i] + values[i]
        stop = start
    finite = True
    for i in range(lesser(width, len(rewards))):  # even a carry of 0 hands NaN on to the first row
        finite &= sums[i] - sums[i] == 0
    return 0 if finite else NOT_FINITE


@arithmetic_kernel
def estimate32(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: float,
    lam: float,
    advantage: Array,
    returns: Array,
) -> int:
    rates = np.float32(gamma), np.float32(gamma * lam), np.float32(0)
    return recur(reward, value, next_value, terminated, truncated, *rates, advantage, returns)  # type: ignore[arg-type]


@arithmetic_kernel
def estimate64(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: float,
    lam: float,
    advantage: Array,
    returns: Array,
) -> int:
    rates = gamma, gamma * lam, 0.0
    return recur(reward, value, next_value, terminated, truncated, *rates, advantage, returns)


@kernel
def cut_at_horizon(terminated: Array, truncated: Array, horizon: int, ages: Array) -> None:
    """Set `truncated` [T, N] on every `horizon`-th step after an end. `ages` [N] start at 0."""
    stopped, cut, age = span(terminated), span(truncated), span(ages)
    for start in range(0, len(cut), len(age)):
        for column in range(len(age)):
            i = start + column
            cut[i] |= age[column] + 1 == horizon
            age[column] = 0 if stopped[i] | cut[i] else age[column] + 1

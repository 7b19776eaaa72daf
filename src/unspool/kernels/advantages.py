"""Generalised advantage estimation, over time-major arrays of N columns."""

from typing import Any

import numpy as np

from ..checks import Array
from .jit import inline, kernel
from .memory import (
    Lanes,
    Span,
    greater,
    lesser,
    load_lanes,
    span,
    spread,
    store_lanes,
    unless,
)

MISSHAPEN, NOT_FINITE = 1, 2
BLOCK = 512  # items whose columns are finished while they are in the nearest cache

Floats = Span[float]
Table = tuple[Floats, Floats, Floats, Span[bool], Span[bool], Floats]  # in the order of `estimate`


@inline
def recur(table: Table, gamma: Lanes, decay: Lanes, lanes: int, width: int, stop: int) -> int:
    """Work back from row `stop`, `lanes` columns at a time. Returns how many rows are left.

    A_t = d_t + c_t A_(t+1), where d_t = r_t + gamma V'_t - V_t, V' is 0 on termination, and
    c_t is `decay`, or 0 at an end. Spare lanes fall on earlier rows, which are rewritten later,
    so the first few rows are left to fewer lanes.
    """
    reward, value, next_value, terminated, truncated, out = table
    size, rows, left = len(reward), greater(BLOCK // width, 1), (lanes - 1) // width
    while stop > left:
        start, column = greater(stop - rows, left), width
        while column > 0:
            column = greater(column - lanes, lesser(width - lanes, 0))
            i = stop * width + column
            later = load_lanes(out, i, decay) if stop * width < size else decay - decay
            for _ in range(stop - start):
                i -= width
                now, after = load_lanes(value, i, decay), load_lanes(next_value, i, decay)
                error = load_lanes(reward, i, decay) + gamma * unless(terminated, i, after) - now
                later = error + unless(truncated, i, unless(terminated, i, decay)) * later
                store_lanes(out, i, later)
                store_lanes(out, size + i, later + now)
        stop = start
    return stop


def _estimator(real: Any) -> Any:
    """A kernel for one float type, as a cached one must have a single signature."""

    def estimate(
        reward: Array,
        value: Array,
        next_value: Array,
        terminated: Array,
        truncated: Array,
        gamma: float,
        lam: float,
        out: Array,
    ) -> int:
        """Fill `out` [2, T, N] with advantages and returns. Returns 0, or what is wrong."""
        shape, sums = reward.shape, span(out)
        if not shape == value.shape == next_value.shape == terminated.shape == truncated.shape:
            return MISSHAPEN
        if len(sums) == 0:
            return 0
        table = span(reward), span(value), span(next_value), span(terminated), span(truncated), sums
        (stop, width), discount, decay, finite = shape, real(gamma), real(gamma * lam), True
        if width > 8:
            stop = recur(table, spread(discount, 16), spread(decay, 16), 16, width, stop)
        elif width > 1:
            stop = recur(table, spread(discount, 8), spread(decay, 8), 8, width, stop)
        recur(table, spread(discount, 1), spread(decay, 1), 1, width, stop)
        for column in range(width):  # even a carry of 0 hands NaN on to the first row
            finite &= sums[column] - sums[column] == 0
        return 0 if finite else NOT_FINITE

    estimate.__qualname__ = f"estimate_{real.__name__}"
    return kernel(estimate)


estimate32, estimate64 = _estimator(np.float32), _estimator(np.float64)


@kernel
def cut_at_horizon(terminated: Array, truncated: Array, horizon: int, ages: Array) -> None:
    """Set `truncated` [T, N] on every `horizon`-th step after an end. `ages` [N] start at 0."""
    stopped, cut, age = span(terminated), span(truncated), span(ages)
    for start in range(0, len(cut), len(age)):
        for column in range(len(age)):
            i = start + column
            cut[i] |= age[column] + 1 == horizon
            age[column] = 0 if stopped[i] | cut[i] else age[column] + 1

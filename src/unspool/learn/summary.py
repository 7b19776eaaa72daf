"""Statistics of values that may not all fit in memory."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..checks import Array
from ..group import ALONE, Group, moments
from ..limits import memory_bytes, require_memory

Summary = dict[str, Any]
WHITE = 255


def quantile_key(share: float) -> str:
    """Such as "q01" for 0.01, and "q99.9" for 0.999."""
    return f"q{round(100 * share, 9):02g}"


def summarise(
    pieces: Callable[[], Iterable[Array]],
    most: int,
    shape: tuple[int, ...],
    shares: Sequence[float],
    group: Group = ALONE,
) -> Summary:
    """Of up to `most` rows that come as pieces [n, *shape]. NaN is left out.

    Quantiles need all values of a dimension at once, so dimensions take turns if they must.
    """
    require_memory(24 * most, f"exact quantiles of {most:,} values", "take `every=` so many steps")
    width = math.prod(shape)
    together, count = max(memory_bytes() // 8 // (8 * most + 1), 1), 0
    together = int(group._gather("stats", together).min())
    table = np.empty((4 + len(shares), width))
    for low in range(0, max(width, 1), together):
        values, count = np.empty((min(together, width - low), most)), 0
        for piece in pieces():
            flat = piece.reshape(len(piece), width)[:, low : low + together]
            values[:, count : count + len(piece)] = flat.T
            count += len(piece)
        values[:, :count].sort()  # NaN goes last
        dimensions = [x[: x.searchsorted(np.inf, "right")] for x in values[:, :count]]
        if dimensions:
            with warnings.catch_warnings(action="ignore"):  # infinities give NaN
                table[:, low : low + together] = _described(dimensions, shares, group)
    return _named(table.reshape(len(table), *shape), total(count, group), shares)


def total(count: int, group: Group) -> int:
    return int(group._gather("stats", count, np.int64).sum())


def _described(dimensions: list[Array], shares: Sequence[float], group: Group) -> Array:
    """[4 + Q, D], of the sorted values of D dimensions."""
    counts, means, variances = group._pool("stats", np.transpose([*map(moments, dimensions)]))
    ranked = partial(_ranked, dimensions, group)
    quantiles = _quantiles(ranked, np.maximum(counts, 1)[:, None], [0, 1, *shares])
    return np.where(counts > 0, [means, np.sqrt(variances), *quantiles.T], np.nan)


def _ranked(dimensions: list[Array], group: Group, places: Array) -> Array:
    """The values at `places` [D, K] in the order of all ranks' values.

    Floats of one sign are in the order of their bits, so halving those finds any in 64 turns.
    """
    if group.size == 1:
        pairs = zip(dimensions, places, strict=True)
        return np.array([x[own] if len(x) else np.zeros(len(own)) for x, own in pairs])

    def floats(keys: Array) -> Array:
        return np.copysign(np.abs(keys).view(np.float64), keys)

    high = np.full(places.shape, np.inf).view(np.int64)
    low = -high
    while (low < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        up_to = [
            x.searchsorted(y, "right") for x, y in zip(dimensions, floats(middle), strict=True)
        ]
        is_enough = (group._gather("stats", up_to, np.int64).sum(0) > places) | (low == high)
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    return floats(low)


def summarise_frames(
    pieces: Iterable[Array],
    channels: tuple[int, ...],
    shares: Sequence[float],
    group: Group = ALONE,
) -> Summary:
    """Of uint8 frames [n, H, W, *channels], by channel, on a scale from 0 to 1."""
    counts, frames = np.zeros((math.prod(channels), WHITE + 1), np.int64), 0
    for piece in pieces:
        frames += len(piece)
        for channel, values in zip(counts, piece.reshape(-1, len(counts)).T, strict=True):
            channel += np.bincount(values, minlength=WHITE + 1)
    counts, frames = group._gather("stats", counts, np.int64).sum(0), total(frames, group)
    rows = [_of_histogram(channel, shares) for channel in counts]
    return _named(np.array(rows).T.reshape(-1, *channels), frames, shares) | {"unit": WHITE}


def _of_histogram(counts: Array, shares: Sequence[float]) -> list[float]:
    levels, totals = np.arange(WHITE + 1) / WHITE, counts.cumsum()
    mean = np.average(levels, weights=counts)
    std = math.sqrt(np.average((levels - mean) ** 2, weights=counts))
    ranked = _quantiles(
        lambda k: levels[totals.searchsorted(k, "right")], totals[-1], [0, 1, *shares]
    )
    return [mean, std, *ranked]


def _quantiles(ranked: Callable[[Array], Array], count: Any, shares: Sequence[float]) -> Array:
    """Linear between neighbouring ranks, as in `numpy.quantile`."""
    places = np.array(shares, float) * (count - 1)
    low, high = (ranked(rounded(places).astype(np.int64)) for rounded in (np.floor, np.ceil))
    return np.where(low == high, low, low + (high - low) * (places % 1))


def _named(table: Array, count: int, shares: Sequence[float]) -> Summary:
    keys = "mean", "std", "min", "max", *map(quantile_key, shares)
    return {key: np.array(row) for key, row in zip(keys, table, strict=True)} | {"count": count}

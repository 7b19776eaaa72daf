"""Random numbers from a counter, and uniform anchors."""

import numpy as np

from .index import AHEAD, Index, Ints, is_anchor, seek
from .jit import inline, kernel
from .memory import at, prefetch, span


@inline
def uniform(key: int, counter: int) -> float:
    """Number `counter` of the sequence `key`, in [0, 1). This is SplitMix64."""
    z = np.uint64(key) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ z >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@inline
def draw_key(seed: int, draw: int) -> int:
    """The key of the sequence that one draw of a sampler uses."""
    return np.int64(uniform(seed, draw) * 2.0**53) * 2053 + draw  # type: ignore[return-value]


@kernel
def pick_uniform(address: int, history: int, seed: int, draw: int, rows: Ints) -> bool:
    """Fill `rows` [B] with uniform anchors, by drawing rows and rejecting the rest.

    Returns False if anchors are too rare for that.
    """
    index, out, key = at(Index, address), span(rows), draw_key(seed, draw)
    labels, reserved = index.labels, min(index.issued, index.capacity)
    found = tries = 0
    while found < len(out):
        if tries > 16 * len(out) + 64:
            return False
        start = found
        for i in range(start, len(out) + AHEAD):
            if i < len(out):
                out[i] = int(uniform(key, tries) * reserved)
                prefetch(labels.data, out[i] * labels.stride)
                tries += 1
            if i - AHEAD >= start:
                row = out[found] = out[i - AHEAD]
                found += is_anchor(index, row, history)
    return True


@kernel
def pick_ranked(
    address: int, slots: Ints, starts: Ints, totals: Ints, seed: int, draw: int, rows: Ints
) -> None:
    """Fill `rows` [B] with uniform anchors of some episodes, by drawing their ranks.

    `starts` [E] are first anchor steps, and `totals` [E + 1] count the anchors before each.
    """
    index, out, before, key = at(Index, address), span(rows), span(totals), draw_key(seed, draw)
    for i in range(len(out)):
        rank = int(uniform(key, i) * before[len(slots)])
        low, size = 0, len(slots)
        while size > 1:
            half = size >> 1
            low += half * (before[low + half] <= rank)
            size -= half
        last_run = index.episodes[span(slots)[low]].last_run
        out[i] = seek(index, last_run, span(starts)[low] + rank - before[low])

"""Random numbers from a counter, and uniform anchors."""

import numpy as np

from ..checks import Array
from .anchors import Rule, anchors_start, anchors_stop, is_anchor
from .index import NONE, Index, Ints, label_of, seek, warm
from .jit import inline, kernel, stage
from .memory import Struct, at, lesser, prefetch, span
from .pipeline import Work

LAG = 64  # samples between prefetching a random row and reading it
MOST_ATTEMPTS = 128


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


class Uniform(Struct):
    index: int
    rule: Rule


@stage
def pick_uniform(address: int, work_address: int, start: int, stop: int) -> int:
    """Draw uniform anchors, by drawing rows until each is one. Fails if anchors are too rare."""
    job, work = at(Uniform, address), at(Work, work_address)
    index, rows, key = at(Index, job.index), work.rows, draw_key(work.seed, work.draw)
    rule = job.rule
    reserved = float(lesser(index.issued, index.capacity))
    for attempt in range(MOST_ATTEMPTS):
        # A row is drawn and prefetched, and tested a few turns later. NONE awaits another draw.
        rejected = False
        for i in range(start, stop + LAG):
            if i < stop and (attempt == 0 or rows[i] == NONE):
                row = int(uniform(key, attempt << 40 | i) * reserved)
                rows[i] = NONE - 1 - row
                warm(index.packed, row)
            if start <= i - LAG // 2 < stop and rows[i - LAG // 2] < NONE:
                prefetch(index.runs, label_of(index.labels, NONE - 1 - rows[i - LAG // 2]))
            if i - LAG >= start and rows[i - LAG] < NONE:
                row = rows[i - LAG] = NONE - 1 - rows[i - LAG]
                if not is_anchor(index, row, rule):
                    rows[i - LAG], rejected = NONE, True
        if not rejected:
            return 0
    return 1


@stage
def pick_by_episode(address: int, work_address: int, start: int, stop: int) -> int:
    """Draw slots until each has anchors, and then one of those. Fails if such slots are rare."""
    job, work = at(Uniform, address), at(Work, work_address)
    index, key = at(Index, job.index), draw_key(work.seed, work.draw)
    for i in range(start, stop):
        low = high = attempt = 0
        episode = index.episodes[0]
        while high <= low or not episode.serial:
            attempt += 1
            if attempt > MOST_ATTEMPTS:
                return 1
            episode = index.episodes[int(uniform(key, attempt << 40 | i) * len(index.episodes))]
            low, high = anchors_start(index, episode, job.rule), anchors_stop(episode, job.rule)
        work.rows[i] = seek(index, episode.first_run, low + int(uniform(key, i) * (high - low)))
    return 0


@kernel
def pick_ranked(
    address: int,
    slots: Ints,
    starts: Ints,
    totals: Ints,
    groups: Ints,
    seed: int,
    draw: int,
    rows: Ints,
) -> None:
    """Fill `rows` [B] with anchors from ranges of steps, by drawing their ranks.

    `slots` and `starts` [R] say where the ranges begin, and `totals` [R + 1] count the anchors
    before each. `groups` [G + 1] divide them into groups that are equally likely.
    """
    index, out, before, key = at(Index, address), span(rows), span(totals), draw_key(seed, draw)
    for i in range(len(out)):
        group = int(uniform(key, 1 << 40 | i) * (len(groups) - 1))
        low, high = span(groups)[group], span(groups)[group + 1]
        rank, size = before[low] + int(uniform(key, i) * (before[high] - before[low])), high - low
        while size > 1:
            half = size >> 1
            low += half * (before[low + half] <= rank)
            size -= half
        last_run = index.episodes[span(slots)[low]].last_run
        out[i] = seek(index, last_run, span(starts)[low] + rank - before[low])


@kernel
def share_out(totals: Array, rows: int, exact: bool, seed: int, draw: int, counts: Ints) -> None:
    """Deal `rows` out to `counts` [P], which start at 0, by shares whose running `totals` end at 1.

    If `exact`, points are evenly spaced from a random one, so shares are right on average.
    """
    bounds, key = span(totals), draw_key(seed, draw)
    for i in range(rows):
        point = (i + uniform(key, 0)) / rows if exact else uniform(key, i)
        part = 0
        while bounds[part] <= point and bounds[part] < 1:
            part += 1
        span(counts)[part] += 1

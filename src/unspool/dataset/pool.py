"""An epoch that decodes each frame about once.

Episodes are cut into *spans* of anchors, which are shuffled and dealt to *lanes*. Each lane keeps
one span decoded, and gives its anchors in random order before it goes on to its next. All lanes
run side by side, so a batch draws on all of them. The pool only saves work: a row that it does
not hold is read from the files.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..kernels.index import NONE, Ints
from ..limits import format_bytes
from ..ragged import offsets_of
from .filed import Filed
from .threads import Job

SHORTEST_SPAN = 16
SPAN_PER_REACH = 3  # frames that neighbouring spans both need then add a third to the decoding
FEWEST_LANES = 8  # for so many, spans are made shorter

SERVING: ContextVar["Pool | None"] = ContextVar("pool", default=None)


class Spans(NamedTuple):
    """[S] each, in the order of rows."""

    firsts: Ints  # the row of the first anchor
    episodes: Ints
    lows: Ints  # the rows that its anchors reach
    highs: Ints
    lanes: Ints


class Lanes:
    """The decoded spans of one field. `held` [K] is the span in each lane, or NONE."""

    def __init__(self, filed: Filed, spans: Spans, count: int) -> None:
        self._filed, self._spans = filed, spans
        self._highs = np.minimum(spans.highs, (filed.starts[:-1] + filed.counts)[spans.episodes])
        self._room = int((spans.highs - spans.lows).max())
        self.frames = np.empty((count * self._room, *filed.field.shape), filed.field.dtype)
        self.held = np.full(count, NONE)

    def slots(self, held: Ints, rows: Ints) -> Ints:
        """Where `rows` [N] are in `frames` when these spans are held, or NONE."""
        if not len(present := np.sort(held[held != NONE])):
            return np.full(len(rows), NONE)
        lows = self._spans.lows
        spans = present[lows[present].searchsorted(rows, "right") - 1]
        slots = self._spans.lanes[spans] * self._room + rows - lows[spans]
        return np.where((lows[spans] <= rows) & (rows < self._highs[spans]), slots, NONE)

    def refills(self, due: Ints) -> list[Job]:
        return [partial(self._refill, span) for span in due[due != self.held].tolist()]

    def _refill(self, span: int) -> None:
        spans = self._spans
        lane, episode, start = spans.lanes[span], int(spans.episodes[span]), spans.lows[span]
        steps = np.arange(start, self._highs[span]) - self._filed.starts[episode]
        self.held[lane] = NONE
        place = slice(lane * self._room, lane * self._room + len(steps))
        if len(steps):  # or it reaches only a final observation, which this field lacks
            self._filed.read_into(episode, steps, self.frames, place)
        self.held[lane] = span


class Pool:
    def __init__(self, spans: Spans, fields: Collection[Filed]) -> None:
        self._spans, count = spans, int(spans.lanes.max()) + 1
        self.lanes = {filed: Lanes(filed, spans, count) for filed in fields}
        self.due = np.full(count, NONE)  # the span that each lane is to hold after this batch

    @contextmanager
    def serving(self, anchors: Ints) -> Iterator[None]:
        """Serve the batch of some anchors' rows, which are in the epoch's order."""
        spans = self._spans.firsts.searchsorted(anchors, "right") - 1
        self.due[self._spans.lanes[spans]] = spans
        token = SERVING.set(self)
        try:
            yield
        finally:
            SERVING.reset(token)


def spread(
    anchors: Ints,
    fields: Collection[Filed],
    reach: tuple[int, int],
    memory: int,
    workers: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.float64], Pool]:
    """Keys [N] that order the rows `anchors` [N], from w to w + 1 for worker w, and their pool."""
    starts, order = next(iter(fields)).starts, anchors.argsort()
    length, lanes = _span_and_lanes(fields, reach, memory, int(np.diff(starts).max()))
    rows, lanes = anchors[order], min(lanes, len(anchors))
    episodes = starts.searchsorted(rows, "right") - 1
    # Cutting at multiples of the span's length from each episode's start keeps to keyframes.
    firsts = np.flatnonzero(np.diff(rows - (rows - starts[episodes]) % length, prepend=NONE))
    counts, episodes = np.diff(firsts, append=len(rows)), episodes[firsts]
    low, high = starts[episodes], starts[episodes + 1]
    lows = np.clip(rows[firsts] + reach[0], low, high - 1)
    highs = np.clip(rows[firsts + counts - 1] + reach[1], low, high - 1) + 1

    dealt = rng.permutation(len(firsts))
    lane, opens, closes = np.empty_like(dealt), np.empty(len(dealt)), np.empty(len(dealt))
    lane[dealt], opens[dealt], closes[dealt] = _schedule(counts[dealt], lanes * workers, rng)
    keys = np.empty(len(rows))
    times = opens.repeat(counts) + rng.random(len(rows)) * (closes - opens).repeat(counts)
    keys[order] = (lane // lanes).repeat(counts) + times
    used = np.unique(lane % lanes, return_inverse=True)[1]
    return keys, Pool(Spans(rows[firsts], episodes, lows, highs, used), fields)


def _span_and_lanes(
    fields: Collection[Filed], reach: tuple[int, int], memory: int, longest: int
) -> tuple[int, int]:
    """How many steps a span has, and how many lanes fit."""
    row_bytes, extra = sum(filed.field.nbytes for filed in fields), reach[1] - reach[0]
    rows, stride = memory // row_bytes, max(filed.column.stride for filed in fields)
    if rows < (least := min(extra + 1, longest)):
        raise InputError(
            f"one sample spans {format_bytes(least * row_bytes)} of frames, but its pool's share "
            f"of `memory` is {format_bytes(memory)}; raise it, or open the dataset with `resize=`"
        )
    ideal = -(-max(SHORTEST_SPAN, SPAN_PER_REACH * extra) // stride) * stride
    length = min(ideal, max(rows // FEWEST_LANES - extra, min(extra, rows - extra), 1))
    if min(ideal + extra, longest) * FEWEST_LANES <= rows:
        length = ideal
    return length, rows // min(length + extra, longest)


def _schedule(
    counts: Ints, lanes: int, rng: np.random.Generator
) -> tuple[Ints, NDArray[np.float64], NDArray[np.float64]]:
    """For spans of `counts` [S] anchors, in turn: the lane, and its times from 0 to 1 there."""
    before = offsets_of(counts)
    lane = ((before[:-1] + counts / 2) * (lanes / before[-1])).astype(np.int64)
    is_first = np.diff(lane, prepend=NONE) != 0
    own, bounds = is_first.cumsum() - 1, before[[*np.flatnonzero(is_first), len(counts)]]
    # Each lane changes spans at its own phase, so that decoding is spread over the epoch.
    slack = np.minimum(counts, np.roll(counts, 1)) * ~is_first
    phase = rng.random(len(bounds))[own] - 0.5
    opens = (before[:-1] - bounds[own] + phase * slack) / np.diff(bounds)[own]
    return lane, opens, np.where(np.roll(is_first, -1), 1.0, np.roll(opens, -1))

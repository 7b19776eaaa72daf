"""How ranks and workers take turns at an epoch's batches."""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kernels.index import Ints


class Turns(NamedTuple):
    rank: int = 0
    ranks: int = 1
    workers: int = 1  # of each rank
    # For each earlier stretch of this epoch: how many ranks it had, and the batches that each used.
    earlier: Sequence[Sequence[int]] = ()

    def place(self, position: Any, count: int, pooled: bool) -> Any:
        """Where a rank's batch lies among all, if each rank has `count`.

        With pools each worker takes a stretch of the order, so that it alone decodes those spans.
        """
        if not pooled:
            return position * self.ranks + self.rank
        (turn, worker), (turns, longer) = (
            divmod(position, self.workers),
            divmod(count, self.workers),
        )
        return self.rank * count + worker * turns + np.minimum(worker, longer) + turn


def evened(bounds: Ints, ranks: int) -> Ints:
    """The bounds of batches, with the last few split so that each rank gets as many.

    They stay as they are if there are too few anchors for that, as with batches of one.
    """
    count = len(bounds) - 1
    missing = -count % ranks
    if not missing or bounds[-1] < count + missing:
        return bounds
    first = count - count % ranks
    while bounds[-1] - bounds[first] < count - first + missing:
        first -= ranks
    sizes = np.diff(bounds[first:]).tolist()
    pieces, largest = [1] * len(sizes), sorted((-size, i) for i, size in enumerate(sizes))
    for _ in range(missing):
        i = largest[0][1]
        pieces[i] += 1
        heapq.heapreplace(largest, (-sizes[i] / pieces[i], i))
    parts = zip(bounds[first:-1], sizes, pieces, strict=True)
    starts = [start + size * np.arange(number) // number for start, size, number in parts]
    return np.concatenate([bounds[:first], *starts, bounds[-1:]])

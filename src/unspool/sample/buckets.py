"""Grouping episodes under a budget of steps."""

import numpy as np

from ..kernels.index import Ints
from ..ragged import offsets_of


def bucket(lengths: Ints, budget: int, packed: bool) -> list[Ints]:
    """Split the places in `lengths` [N], none of which is over the budget, into groups that fit.

    Packed groups are filled in the order given. Others are of similar lengths, to pad little.
    """
    order = np.arange(len(lengths)) if packed else (-lengths).argsort(kind="stable")
    totals, groups, start = offsets_of(lengths), [], 0
    while start < len(order):
        if packed:
            stop = int(totals.searchsorted(totals[start] + budget, "right")) - 1
        else:
            stop = start + budget // int(lengths[order[start]])
        groups.append(order[start:stop])
        start = stop
    return groups

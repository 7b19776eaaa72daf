"""A binary sum tree with a leaf per row, walked level by level across a whole batch.

Node 1 is the root and node k has children 2k and 2k + 1. Parents are always recomputed from
their children, so nothing drifts. Eviction leaves the tree alone: a draw that lands on a row
that is no longer an anchor clears that leaf and draws again.
"""

import numpy as np
from numpy.typing import NDArray

from .draw import draw_key, uniform
from .index import AHEAD, NONE, Index, Ints, is_anchor, run_of
from .jit import helper, inline, kernel
from .memory import Span, Struct, at, prefetch, span
from .transitions import Floats

LEAST_MASS = 1e-300  # keeps a priority of 0 apart from an empty leaf, and weights finite


class Tree(Struct):
    index: int
    history: int
    chosen: Span[int]  # for a view, the serial of each chosen episode by slot; else empty
    sums: Span[float]
    alpha: float
    eps: float
    ceiling: float  # the highest priority allowed
    largest: float  # priority so far
    seen: int  # journal entries; NONE before the first look
    nodes: Span[int]  # scratch
    offsets: Span[float]  # scratch


@inline
def mass(tree: Tree, priority: float) -> float:
    return max((priority + tree.eps) ** tree.alpha, LEAST_MASS)  # type: ignore[no-any-return]


@helper
def repair(tree: Tree, count: int) -> None:
    """Recompute the ancestors of the first `count` leaves in `tree.nodes`."""
    sums, nodes = tree.sums, tree.nodes
    width = len(sums) // 4  # of the level to recompute
    while width > count:
        for i in range(count):
            node = nodes[i] = nodes[i] >> 1
            sums[node] = sums[2 * node] + sums[2 * node + 1]
        width >>= 1
    node = 2 * width - 1
    while node > 0:
        sums[node] = sums[2 * node] + sums[2 * node + 1]
        node -= 1


@kernel
def catch_up(address: int) -> None:
    """Give the largest priority so far to the steps written since the last call."""
    tree = at(Tree, address)
    index, leaves = at(Index, tree.index), len(tree.sums) // 2
    # A step is evicted before the journal, of twice the capacity, comes round to it.
    start, stop = max(tree.seen, index.journalled - len(index.journal)), index.journalled
    if tree.seen == NONE:
        start, stop = 0, min(index.issued, index.capacity)
    fresh, count = mass(tree, tree.largest), 0
    for entry in range(start, stop):
        row = entry if tree.seen == NONE else index.journal[entry & (len(index.journal) - 1)]
        wanted = is_anchor(index, row, tree.history)
        if wanted and len(tree.chosen):
            slot = index.runs[run_of(index, row)].episode
            wanted = slot < len(tree.chosen) and tree.chosen[slot] == index.episodes[slot].serial
        tree.sums[leaves + row] = fresh if wanted else 0.0
        tree.nodes[count] = leaves + row
        count += 1
        if count == len(tree.nodes) or entry == stop - 1:
            repair(tree, count)
            count = 0
    tree.seen = index.journalled


@kernel
def pick_prioritized(address: int, seed: int, draw: int, rows: Ints) -> bool:
    """Fill `rows` [B] with anchors in proportion to their mass. False if there are none."""
    tree = at(Tree, address)
    index, out, key = at(Index, tree.index), span(rows), draw_key(seed, draw)
    sums, nodes, offsets, leaves = tree.sums, tree.nodes, tree.offsets, len(tree.sums) // 2
    found = tries = 0
    while found < len(out):
        if sums[1] == 0:
            return False
        count = min(len(out) - found, len(nodes))
        for i in range(count):
            nodes[i], offsets[i] = 1, uniform(key, tries + i) * sums[1]
        tries += count
        width = 1
        while width < leaves:
            for i in range(count):
                node, offset = 2 * nodes[i], offsets[i]
                left = sums[node]
                right = (offset >= left) & (sums[node + 1] > 0)
                offsets[i] = offset - left * right
                nodes[i] = node + right
                prefetch(sums, 2 * (node + right))
            width *= 2
        stale = 0
        for i in range(-AHEAD, count):
            ahead = nodes[min(i + AHEAD, count - 1)] - leaves
            prefetch(index.labels.data, ahead * index.labels.stride)
            if i < 0:
                continue
            if is_anchor(index, nodes[i] - leaves, tree.history):
                out[found] = nodes[i] - leaves
                found += 1
            else:
                sums[nodes[i]] = 0.0
                nodes[stale] = nodes[i]
                stale += 1
        if stale:
            repair(tree, stale)
    return True


@kernel
def weigh(address: int, rows: Ints, beta: float, weights: Floats) -> None:
    """Importance weights [B] of `rows[:B]`: (least mass in the batch / mass) ** beta."""
    tree, anchors, out = at(Tree, address), span(rows), span(weights)
    sums, leaves, least = tree.sums, len(tree.sums) // 2, np.inf
    for i in range(len(out)):
        least = min(least, sums[leaves + anchors[i]])
    for i in range(len(out)):
        out[i] = (least / sums[leaves + anchors[i]]) ** beta


@kernel
def set_priorities(address: int, rows: Ints, priorities: NDArray[np.float64]) -> int:
    """Set the priorities [N] of `rows` [N], skipping NONE and rows that the tree leaves out.

    Returns the place of the first bad priority, before any change, or NONE.
    """
    tree, targets, values = at(Tree, address), span(rows), span(priorities)
    sums, leaves, count = tree.sums, len(tree.sums) // 2, 0
    for i in range(len(values)):
        if not 0 <= values[i] <= tree.ceiling:
            return i
    for i in range(len(values)):
        if targets[i] != NONE and sums[leaves + targets[i]] > 0:
            sums[leaves + targets[i]] = mass(tree, values[i])
            tree.largest = max(tree.largest, values[i])
            tree.nodes[count] = leaves + targets[i]
            count += 1
        if count == len(tree.nodes) or i == len(values) - 1:
            repair(tree, count)
            count = 0
    return NONE

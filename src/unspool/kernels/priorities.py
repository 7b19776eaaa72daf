"""A sum tree with a leaf per row, walked level by level across a whole batch.

Nodes 0 to 7 are the top level, and node k's eight children start at 8k + 8, on one cache line.
Parents are always recomputed from their children, so nothing drifts. Eviction leaves the tree
alone: a draw that lands on a row that is no longer an anchor clears that leaf and draws again.
"""

import numpy as np
from numpy.typing import NDArray

from .anchors import NEVER, Rule, anchors_start, anchors_stop, is_anchor
from .draw import LAG, draw_key, uniform
from .index import NONE, Index, Ints, live_run, run_of, seek, warm
from .jit import helper, inline, kernel
from .memory import Span, Struct, at, greater, lesser, prefetch, span, variable

LEAST_MASS = 1e-300  # keeps a priority of 0 apart from an empty leaf, and weights finite


class Tree(Struct):
    index: int
    rule: Rule
    chosen: Span[int]  # for a view, the serial of each chosen episode by slot; else empty
    sums: Span[float]
    leaves: int  # the node of row 0
    alpha: float
    eps: float
    ceiling: float  # the highest priority allowed
    largest: float  # priority so far
    least: float  # mass in the last batch
    seen: int  # journal entries; NONE before the first look
    nodes: Span[int]  # scratch
    offsets: Span[float]  # scratch
    before: Span[float]  # scratch: the mass before each of eight children


@inline
def mass(tree: Tree, priority: float) -> float:
    return float((priority + tree.eps) ** tree.alpha) + LEAST_MASS


@inline
def sum_of_eight(sums: Span[float], first: int) -> float:
    low = (sums[first] + sums[first + 1]) + (sums[first + 2] + sums[first + 3])
    return low + ((sums[first + 4] + sums[first + 5]) + (sums[first + 6] + sums[first + 7]))


@helper
def repair(tree: Tree, count: int) -> None:
    """Recompute the ancestors of the first `count` leaves in `tree.nodes`."""
    sums, nodes, above = tree.sums, tree.nodes, tree.leaves
    while above > count:  # nodes above the level just done
        for i in range(count):
            first = nodes[i] & ~7
            nodes[i] = (first >> 3) - 1
            sums[(first >> 3) - 1] = sum_of_eight(sums, first)
        above = (above >> 3) - 1
    node = lesser(above, (len(sums) >> 3) - 1) - 1
    while node >= 0:
        sums[node] = sum_of_eight(sums, 8 * node + 8)
        node -= 1


@kernel
def repair_all(address: int) -> None:
    tree = at(Tree, address)
    repair(tree, tree.leaves)


@helper
def renew(tree: Tree, row: int, fresh: float, count: int) -> int:
    """Give a row the mass `fresh` if it is an anchor. `count` leaves await repair; returns that."""
    index = at(Index, tree.index)
    wanted = is_anchor(index, row, tree.rule)
    if wanted and len(tree.chosen):
        slot = live_run(index, row).episode
        wanted = slot < len(tree.chosen) and tree.chosen[slot] == index.episodes[slot].serial
    tree.sums[tree.leaves + row] = fresh if wanted else 0.0
    tree.nodes[count] = tree.leaves + row
    if count + 1 < len(tree.nodes):
        return count + 1
    repair(tree, count + 1)
    return 0


@kernel
def catch_up(address: int) -> None:
    """Give the largest priority so far to the steps that became anchors since the last call.

    A step can become one later than it is written: when others follow, or its episode ends.
    """
    tree = at(Tree, address)
    index, rule = at(Index, tree.index), tree.rule
    # A step is evicted before the journal, of twice the capacity, comes round to it.
    start, stop = greater(tree.seen, index.journalled - len(index.journal)), index.journalled
    if tree.seen == NONE:
        start, stop = 0, lesser(index.issued, index.capacity)
    fresh, count, lag = (
        mass(tree, tree.largest),
        variable(0),
        greater(rule.ahead, rule.obs_ahead - 1),
    )
    for place in range(start, stop):
        entry = place if tree.seen == NONE else index.journal[place & (len(index.journal) - 1)]
        if entry >= 0:
            count = renew(tree, entry, fresh, count)
        if entry >= 0 and lag and not rule.ended and run_of(index, entry) != NONE:
            run = live_run(index, entry)
            episode, low = index.episodes[run.episode], run.step + entry - run.row - lag
            high = low + 1
        elif entry < 0 and rule.ended and index.episodes[~entry].serial:
            episode, low, high = index.episodes[~entry], 0, NEVER
        else:
            continue
        low = greater(low, anchors_start(index, episode, rule))
        for step in range(low, lesser(high, anchors_stop(episode, rule))):
            count = renew(tree, seek(index, episode.last_run, step), fresh, count)
    if count:
        repair(tree, count)
    tree.seen = index.journalled


@kernel
def live_mass(address: int, since: int) -> float:
    """The mass of all anchors, after clearing the leaves that ids from `since` on have evicted."""
    tree = at(Tree, address)
    index, rule, count = at(Index, tree.index), tree.rule, variable(0)
    head = index.base + index.issued
    start = greater(since, head - index.capacity) if since >= index.base else head - index.capacity
    for place in range(start - index.base, index.issued):
        row = place % index.capacity
        if tree.sums[tree.leaves + row] > 0 and not is_anchor(index, row, rule):
            count = renew(tree, row, 0.0, count)
    for slot in range(len(index.episodes) if rule.history or index.history else 0):
        episode = index.episodes[slot]  # its oldest steps may have lost their earlier frames
        if episode.serial and episode.first and episode.last_run != NONE:
            stop = lesser(anchors_start(index, episode, rule), episode.length)
            for step in range(index.runs[episode.first_run].step, stop):
                count = renew(tree, seek(index, episode.first_run, step), 0.0, count)
    if count:
        repair(tree, count)
    return sum_of_eight(tree.sums, variable(0))


@helper
def descend(tree: Tree, count: int) -> None:
    """Turn `count` offsets into the total mass into the leaves where they lie."""
    sums, nodes, offsets, above = tree.sums, tree.nodes, tree.offsets, 0
    before = tree.before
    while above <= tree.leaves:
        for i in range(count):
            # Rounding can lead into the empty end of the tree, which is not stored.
            first, offset = lesser(8 * nodes[i] + 8, len(sums) - 8), offsets[i]
            child, total = 0, 0.0
            for k in range(7):  # counting, as a branch here could not be predicted
                total += sums[first + k]
                before[k + 1] = total
                child += offset >= total
            node = nodes[i] = first + child
            offsets[i] = offset - before[child]
            prefetch(sums, 8 * node + 8 if above < tree.leaves else node)
        above = 8 * above + 8


@kernel
def pick_prioritized(address: int, seed: int, draw: int, rows: Ints) -> bool:
    """Fill `rows` [B] with anchors in proportion to their mass. False if there are none."""
    tree = at(Tree, address)
    index, out, key = at(Index, tree.index), span(rows), draw_key(seed, draw)
    sums, nodes, leaves = tree.sums, tree.nodes, tree.leaves
    found = tries = 0
    while found < len(out):
        total, count = sum_of_eight(sums, variable(0)), lesser(len(out) - found, len(nodes))
        if total == 0:
            return False
        for i in range(count):
            nodes[i], tree.offsets[i] = -1, uniform(key, tries + i) * total
        tries += count
        descend(tree, count)
        stale = variable(0)
        for i in range(-LAG, count):
            warm(index.packed, nodes[lesser(i + LAG, count - 1)] - leaves)
            if i < 0 or sums[nodes[i]] == 0:
                continue
            if is_anchor(index, nodes[i] - leaves, tree.rule):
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
def weigh(address: int, rows: Ints, beta: float, weights: NDArray[np.float32]) -> None:
    """Importance weights [B] of `rows[:B]`: (least mass in the batch / mass) ** beta."""
    tree, anchors, out = at(Tree, address), span(rows), span(weights)
    sums, leaves, least = tree.sums, tree.leaves, np.inf
    for i in range(len(out)):
        least = sums[leaves + anchors[i]] if sums[leaves + anchors[i]] < least else least
    tree.least = least
    for i in range(len(out)):
        ratio = least / sums[leaves + anchors[i]]
        out[i] = np.float32(ratio) ** np.float32(beta) if ratio > 1e-30 else ratio**beta


@kernel
def set_priorities(address: int, rows: Ints, priorities: NDArray[np.float64]) -> int:
    """Set the priorities [N] of `rows` [N], skipping NONE and rows that the tree leaves out.

    Returns the place of the first bad priority, before any change, or NONE.
    """
    tree, targets, values = at(Tree, address), span(rows), span(priorities)
    sums, leaves, count = tree.sums, tree.leaves, variable(0)
    for i in range(len(values)):
        if not 0 <= values[i] <= tree.ceiling:
            return i
    for i in range(len(values)):
        if targets[i] != NONE and sums[leaves + targets[i]] > 0:
            sums[leaves + targets[i]] = mass(tree, values[i])
            tree.largest = values[i] if values[i] > tree.largest else tree.largest
            tree.nodes[count] = leaves + targets[i]
            count += 1
        if count == len(tree.nodes) or i == len(values) - 1:
            repair(tree, count)
            count = variable(0)
    return NONE

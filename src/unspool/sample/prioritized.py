"""Prioritized replay (Schaul et al., 2016)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..checks import Array
from ..errors import InputError, InputTypeError
from ..kernels import priorities as kernels
from ..kernels.index import NONE, Ints
from ..kernels.memory import share
from ..limits import require_memory
from .anchors import Anchors

HIGHEST = float(np.finfo(np.float32).max)  # with alpha at most 4, sums stay far from overflow
_WALKED_TOGETHER = 512


class Prioritized:
    """Draw steps in proportion to `(priority + eps) ** alpha`.

    New steps get the largest priority so far, which starts at 1. Batches gain `weight`: the
    importance weights `probability ** -beta`, divided by the batch's largest. Assign to `beta` at
    any time to anneal it. Each sampler keeps its own priorities.
    """

    def __init__(self, alpha: float = 0.6, beta: float = 0.4, eps: float = 1e-6) -> None:
        self._alpha = checks.real("alpha", alpha, 0, 4)
        self._eps = checks.real("eps", eps, 0, 1e6)
        self.beta = beta

    @property
    def alpha(self) -> float:
        return self._alpha

    @property
    def eps(self) -> float:
        return self._eps

    @property
    def beta(self) -> float:
        return self._beta

    @beta.setter
    def beta(self, beta: float) -> None:
        self._beta = checks.real("beta", beta, 0, 4)

    def __repr__(self) -> str:
        return f"Prioritized(alpha={self.alpha}, beta={self.beta}, eps={self.eps})"


class Masses(NamedTuple):
    """A tree's priorities, for another tree to start from."""

    by_row: Array
    largest: float
    rule: tuple[int, ...]  # what made a row an anchor
    seen: int = NONE  # journal entries


class PriorityTree:
    """One sampler's priorities, which start as those of `earlier`. Callers hold the lock."""

    def __init__(self, options: Prioritized, anchors: Anchors, earlier: Masses | None) -> None:
        self._options, self._anchors = options, anchors
        store = anchors.source._store
        self._tables, self._index = store.tables, store.index
        capacity = self._index.capacity
        leaves = 0  # nodes above the leaves' level
        while 7 * leaves + 8 < capacity:
            leaves = 8 * leaves + 8
        nodes = leaves + capacity + -capacity % 8
        needed = capacity * (store.columns.memory_row_bytes + 16) + 8 * nodes
        require_memory(needed, f"capacity {capacity:,} with priorities", "lower it")
        memory = np.zeros(nodes + 8)
        self.sums: Array = memory[-memory.ctypes.data // 8 % 8 :][:nodes]  # starts on a cache line
        self._tree: kernels.Tree = kernels.Tree(
            index=self._tables.address,
            rule=anchors.rule,
            sums=share(self.sums),
            leaves=leaves,
            alpha=options.alpha,
            eps=options.eps,
            ceiling=HIGHEST,
            largest=1.0,
            seen=NONE,
            nodes=share(np.zeros(_WALKED_TOGETHER, np.int64)),
            before=share(np.zeros(8)),
            offsets=share(np.zeros(_WALKED_TOGETHER)),
        )
        self._address, self._swept = self._tree.address, NONE
        if anchors.source._chosen is not None:
            slots, serials = anchors.source._chosen
            chosen = np.zeros(len(self._tables.episodes), np.int64)
            alive = self._tables.survive(slots, serials)
            chosen[slots[alive]] = serials[alive]
            self._tree.chosen = share(chosen)
        self._tables.start_journal()
        if earlier:
            self._start_from(earlier)

    def _start_from(self, earlier: Masses) -> None:
        tree, masses = self._tree, earlier.by_row[: self._index.capacity]
        own, tree.largest = self.sums[tree.leaves :][: len(masses)], earlier.largest
        if earlier.rule == self._rule():
            own[:], tree.seen = masses, earlier.seen
        else:  # rows that were no anchors then are as new ones
            kernels.catch_up(self._address)
            np.copyto(own, masses, where=(own > 0) & (masses > 0))
            tree.seen = earlier.seen
        kernels.repair_all(self._address)

    def _rule(self) -> tuple[int, ...]:
        rule = self._anchors.rule
        needs = rule.history, rule.lowest, rule.highest, max(rule.ahead, 0), max(rule.obs_ahead, 0)
        return (*needs, int(rule.termination_will_do), int(rule.ended), int(rule.filter != 0))

    def masses(self, caught_up: bool = False) -> Masses:
        if caught_up:
            self._catch_up()
        # A cleared rollout has stale leaves beyond its rows, on which draws depend.
        index, tree = self._index, self._tree
        rows = index.capacity if index.grows else min(index.issued, index.capacity)
        return Masses(self.sums[tree.leaves :][:rows], tree.largest, self._rule(), tree.seen)

    def total(self) -> float:
        """The mass of all anchors. `least` starts anew."""
        self._catch_up()
        since, self._swept = self._swept, self._index.base + self._index.issued
        self._tree.least = np.inf
        return kernels.live_mass(self._address, since)

    @property
    def least(self) -> float:
        """The mass that the last batch's weights were scaled by."""
        return self._tree.least

    @property
    def largest(self) -> float:
        """The priority that new steps get."""
        return self._tree.largest

    @largest.setter
    def largest(self, priority: float) -> None:
        self._tree.largest = priority

    def _catch_up(self) -> None:
        if self._tree.seen != self._index.journalled:
            kernels.catch_up(self._address)

    def pick(self, seed: int, draw: int, rows: Ints) -> NDArray[np.float32]:
        """Fill `rows` [B] in proportion to priority, with replacement. Returns their weights."""
        self._catch_up()
        if not kernels.pick_prioritized(self._address, seed, draw, rows):
            self._anchors.refuse_empty()
        return self.weights(rows)

    def weights(self, rows: Ints) -> NDArray[np.float32]:
        """The importance weights [B] of anchors."""
        self._catch_up()
        weights = np.empty(len(rows), np.float32)
        kernels.weigh(self._address, rows, self._options.beta, weights)
        return weights

    def update(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        targets, values = checks.integers("ids", ids), checks.as_array("priorities", priorities)
        if values.dtype.kind not in "iuf":
            raise InputTypeError(f"priorities must be numbers, got {values.dtype}")
        if values.shape != targets.shape:
            raise InputError(
                f"priorities must have the shape of ids, {targets.shape}, got {values.shape}"
            )
        rows = self._tables.rows_of_ids(targets.ravel(), self._anchors.rule)
        flat = values.astype(np.float64, order="C").ravel()
        self._catch_up()
        bad = kernels.set_priorities(self._address, rows, flat)
        if bad != NONE:
            raise InputError(
                f"priorities must be finite float32 values of 0 or more, got {flat[bad]} (at index "
                f"{bad}); pass absolute errors, and check that the loss has not diverged"
            )

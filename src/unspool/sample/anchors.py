"""The steps of a source that a sampler can start from, and uniform draws among them."""

from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..checks import Array
from ..errors import EmptyError, RangeError
from ..kernels.anchors import NEVER, Rule, anchor_ranges, count_anchors
from ..kernels.chunks import Filter, passes
from ..kernels.draw import Uniform, pick_by_episode, pick_ranked, pick_uniform
from ..kernels.index import NONE, Ints
from ..kernels.memory import share
from ..ragged import offsets_of
from ..schema import Field
from ..store.columns import LABEL
from ..store.outputs import Outputs
from ..store.pipeline import Pipeline, Steps
from ..store.source import Source


class Ranges(NamedTuple):
    """Stretches of anchors: one per episode, unless a filter breaks them up."""

    slots: Ints  # [R]
    starts: Ints  # [R]: the first step of each
    totals: Ints  # [R + 1]: the anchors before each
    groups: Ints  # [G + 1]: the bounds of groups of ranges that are equally likely


class Anchors:
    """The steps of `source` that meet a rule. Callers hold the lock.

    Draws are uniform over them or, `by_episode`, over the episodes that have any. Steps that
    the store excludes are no anchors, unless they stand for `whole` episodes. With `steady`, a
    stored field must keep its value for so many steps.
    """

    def __init__(
        self,
        source: Source,
        rule: Rule,
        by_episode: bool = False,
        steady: tuple[str, int] | None = None,
        whole: bool = False,
    ) -> None:
        self.source, self.rule, self._by_episode = source, rule, by_episode
        self._tables = source._store.tables
        self._cached: tuple[tuple[int, int], Ranges] | None = None
        self._alone: Pipeline | None = None
        rule.before = max(rule.history, self._tables.state.history, rule.lowest)
        store, (self._label, self._steady) = source._store, steady or (LABEL, 0)
        self._excludes = len(store.excluded) > 0 and not whole
        if steady or self._excludes:
            label = store.columns.structs[self._label]
            self._filter = Filter(self._tables.address, share(store.excluded), label, self._steady)
            rule.filter, rule.filter_job = passes.address, self._filter.address
        is_local = rule.highest == NEVER and not rule.ended and not rule.filter
        rule.after = max(rule.ahead + 1, rule.obs_ahead) if is_local else NEVER

    def picker(self) -> Steps:
        """A stage that draws anchors as a batch is built. It may fail, and views have none."""
        if self.source._chosen is not None or (self._by_episode and self.rule.filter):
            return []
        stage = pick_by_episode if self._by_episode else pick_uniform
        return [(stage, Uniform(self._tables.address, self.rule))]

    def pick(self, seed: int, draw: int, rows: Ints) -> None:
        """Fill `rows` [B] at random: by the picker if that works, or else from a list."""
        if self._alone is None and (picker := self.picker()):
            self._alone = Pipeline(picker, Outputs(self.source._store, {}, masks=[Field((), bool)]))
        if not (self._alone and self._alone(rows, len(rows), seed, draw)):
            self.pick_from_list(seed, draw, rows)

    def pick_from_list(self, seed: int, draw: int, rows: Ints) -> None:
        pick_ranked(self._tables.address, *self.ranges(), seed, draw, rows)

    def count(self) -> int:
        """How many equally likely things a draw chooses among: anchors, or episodes."""
        if self.source._chosen is None and not self.rule.filter:
            return count_anchors(self._tables.address, self.rule.address, self._by_episode)
        ranges = self.ranges()
        return len(ranges.groups) - 1 if self._by_episode else int(ranges.totals[-1])

    def rows(self) -> Ints:
        """The row of every anchor, in episode order."""
        slots, starts, totals, _ = self.ranges()
        return self._tables.rows_of_ranges(slots, starts, totals[1:] - totals[:-1])

    def at(self, episode: ArrayLike, step: ArrayLike) -> Ints:
        """The rows [B] of chosen anchors. Steps count from an episode's first stored one."""
        numbers, steps = checks.paired(episode, step)
        slots = self.source._numbered(numbers)
        starts, counts = self._ranges_of(slots)
        first = self._tables.episodes["first"][slots]
        low = starts - first
        if (outside := (steps < low) | (steps >= low + counts)).any():
            i = outside.argmax()
            offer = f"steps {low[i]} to {low[i] + counts[i] - 1}" if counts[i] else "no steps"
            raise RangeError(f"episode {numbers[i]} can serve {offer}, not step {steps[i]}")
        rows = self._tables.rows_of_steps(slots, steps + first)
        if self.rule.filter and not (passed := self._passed(rows)).all():
            i, needs = passed.argmin(), " and ".join(self._filter_needs())
            raise RangeError(f"step {steps[i]} of episode {numbers[i]} needs {needs}")
        return rows

    def _passed(self, rows: Ints) -> Array:
        return np.not_equal(
            self._tables.rows_of_ids(self._tables.ids_of_rows(rows), self.rule), NONE
        )

    def _filter_needs(self) -> list[str]:
        return ["to be outside the dataset's step filter"] * self._excludes + [
            f"one {self._label!r} for {self._steady} steps"
        ] * bool(self._steady)

    def refuse_empty(self) -> NoReturn:
        if not len(self.source):
            raise EmptyError("the source is empty; add steps before sampling")
        rule = self.rule
        needs = {
            "an episode that has ended": rule.ended,
            "an episode whose start was not evicted": rule.highest != NEVER,
            f"{rule.history} frames before it that were not evicted": rule.history,
            f"{rule.lowest} steps before it": rule.lowest,
            f"{rule.ahead} steps after it": rule.ahead,
            f"{rule.obs_ahead} observation(s) after it": rule.obs_ahead,
        }
        raise EmptyError(
            f"none of the source's {len(self.source):,} steps can be sampled: each needs "
            + ", and ".join(
                [need for need, applies in needs.items() if applies] + self._filter_needs()
            )
        )

    def _ranges_of(self, slots: Ints) -> tuple[Ints, Ints]:
        starts, counts = np.empty_like(slots), np.empty_like(slots)
        anchor_ranges(self._tables.address, self.rule.address, slots, starts, counts)
        return starts, counts

    def _filtered(self, slots: Ints, starts: Ints, counts: Ints) -> tuple[Ints, Ints, Ints]:
        """The stretches of some ranges that pass the filter."""
        kept = np.flatnonzero(self._passed(self._tables.rows_of_ranges(slots, starts, counts)))
        totals = offsets_of(counts)
        owners = totals.searchsorted(kept, "right") - 1
        firsts = np.flatnonzero(np.diff(kept + owners, prepend=-2) != 1)
        owners = owners[firsts]
        steps = starts[owners] + kept[firsts] - totals[owners]
        return slots[owners], steps, np.diff(firsts, append=len(kept))

    def ranges(self) -> Ranges:
        """The anchors of the episodes that have any, of which there must be one."""
        state = self._tables.state.version, self.source._store.edits[self._label]
        if self._cached is None or self._cached[0] != state:
            slots = self.source._slots()
            starts, counts = self._ranges_of(slots)
            if self.rule.filter:
                slots, starts, counts = self._filtered(slots, starts, counts)
            some = np.flatnonzero(counts)
            slots = slots[some]
            firsts = np.flatnonzero(np.diff(slots, prepend=NONE)) if self._by_episode else [0]
            groups = np.append(firsts, len(slots))
            self._cached = state, Ranges(slots, starts[some], offsets_of(counts[some]), groups)
        if not self._cached[1].totals[-1]:
            self.refuse_empty()
        return self._cached[1]

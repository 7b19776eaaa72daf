"""The steps of a source that a sampler can start from, and uniform draws among them."""

from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..errors import EmptyError, InputError, RangeError
from ..kernels.draw import Uniform, pick_ranked, pick_uniform
from ..kernels.index import Ints, anchor_ranges
from ..ragged import offsets_of
from ..store.pipeline import Steps
from ..store.source import Source


class Ranges(NamedTuple):
    slots: Ints  # [E]
    starts: Ints  # [E]: each episode's first anchor step
    totals: Ints  # [E + 1]: the anchors before each episode


class Anchors:
    """The transitions of `source` that have `history` earlier frames. Callers hold the lock."""

    def __init__(self, source: Source, history: int) -> None:
        self.source, self.history = source, history
        self._tables = source._store.tables
        self._cached: tuple[int, Ranges] | None = None

    def picker(self) -> Steps:
        """A stage that draws anchors as a batch is built. It may fail, and views have none."""
        if self.source._chosen is not None:
            return []
        return [(pick_uniform, Uniform(self._tables.address, self.history))]

    def pick(self, seed: int, draw: int, rows: Ints) -> None:
        """Fill `rows` [B] uniformly, from a list of the episodes."""
        pick_ranked(self._tables.address, *self.ranges(), seed, draw, rows)

    def rows(self) -> Ints:
        """The row of every anchor, in episode order."""
        slots, starts, totals = self.ranges()
        return self._tables.rows_of_ranges(slots, starts, totals[1:] - totals[:-1])

    def at(self, episode: ArrayLike, step: ArrayLike) -> Ints:
        """The rows [B] of chosen anchors. Steps count from an episode's first stored one."""
        numbers = np.atleast_1d(checks.integers("episode", episode))
        steps = np.atleast_1d(checks.integers("step", step))
        if numbers.ndim != 1 or numbers.shape != steps.shape:
            raise InputError(
                f"episode and step must be 1-D and of one length, got {numbers.shape} "
                f"and {steps.shape}"
            )
        slots = self.source._numbered(numbers)
        starts, counts = self._ranges_of(slots)
        first = self._tables.episodes["first"][slots]
        low = starts - first
        if (outside := (steps < low) | (steps >= low + counts)).any():
            i = outside.argmax()
            offer = f"steps {low[i]} to {low[i] + counts[i] - 1}" if counts[i] else "no steps"
            raise RangeError(f"episode {numbers[i]} can serve {offer}, not step {steps[i]}")
        return self._tables.rows_of_steps(slots, steps + first)

    def refuse_empty(self) -> NoReturn:
        if not len(self.source):
            raise EmptyError("the source is empty; add steps before sampling")
        raise EmptyError(
            f"none of the source's {len(self.source):,} steps can be sampled: each needs the "
            f"observation after it, and {self.history} frames before it that were not evicted"
        )

    def _ranges_of(self, slots: Ints) -> tuple[Ints, Ints]:
        starts, counts = np.empty_like(slots), np.empty_like(slots)
        anchor_ranges(self._tables.address, self.history, slots, starts, counts)
        return starts, counts

    def ranges(self) -> Ranges:
        """The anchors of every episode, of which there must be at least one."""
        if self._cached is None or self._cached[0] != self._tables.state.version:
            slots = self.source._slots()
            starts, counts = self._ranges_of(slots)
            ranges = Ranges(slots, starts, offsets_of(counts))
            self._cached = self._tables.state.version, ranges
        if not self._cached[1].totals[-1]:
            self.refuse_empty()
        return self._cached[1]

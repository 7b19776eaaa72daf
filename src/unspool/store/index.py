"""The Python side of the index: its tables, and lists of its episodes."""

from typing import Any

import numpy as np

from ..checks import Array
from ..errors import RangeError
from ..kernels import index as kernels
from ..kernels.index import NONE, Episode, Index, Ints, Run
from ..kernels.memory import share

ENDS = ("open", "terminated", "truncated", "cut")  # by the kernels' codes


class Tables:
    """Owns an `Index`. Its tables start small and double as episodes and runs need them."""

    def __init__(self, capacity: int) -> None:
        self.state = Index(capacity=capacity, free_run=NONE, free_episode=NONE)
        self.address = self.state.address
        self.runs: Array = np.zeros(0, np.dtype(Run))
        self.episodes: Array = np.zeros(0, np.dtype(Episode))
        self.ensure_spare(episodes=16, runs=16)

    @property
    def nbytes(self) -> int:
        return int(self.runs.nbytes + self.episodes.nbytes + 4 * self.state.journal.count)

    def ensure_spare(self, episodes: int, runs: int) -> None:
        state = self.state
        if state.spare_runs < runs:
            old, new = len(self.runs), _grown(self.runs, runs, "next", state.free_run)
            self.runs, state.runs = new, share(new)
            state.free_run, state.spare_runs = old, state.spare_runs + len(new) - old
        if state.spare_episodes < episodes:
            old = len(self.episodes)
            new = _grown(self.episodes, episodes, "first_run", state.free_episode)
            self.episodes, state.episodes = new, share(new)
            state.free_episode, state.spare_episodes = old, state.spare_episodes + len(new) - old

    def start_journal(self) -> None:
        """From now on, record which rows become steps."""
        if not self.state.journal.count:
            size = 1 << (2 * self.state.capacity - 1).bit_length()
            self.state.journal = share(np.zeros(size, np.int32))

    def stored(self, slots: Ints | None = None, serials: Ints | None = None) -> Ints:
        """The slots of episodes that have steps: all, oldest first, or those given that survive."""
        table = self.episodes
        if slots is None:
            slots = np.flatnonzero(table["serial"])
            slots = slots[np.argsort(table["serial"][slots], kind="stable")]
        else:
            slots = slots[table["serial"][slots] == serials]
        return slots[table["length"][slots] > table["first"][slots]]

    def rows_of_steps(self, slots: Any, steps: Any) -> Ints:
        """The rows [N] of stored `steps` [N], of one episode or of one each."""
        rows = np.array(steps, np.int64)
        kernels.rows_of_steps(self.address, np.full(rows.shape, slots, np.int64), rows)
        return rows

    def ids_of_rows(self, rows: Ints) -> Ints:
        ids = rows.copy()
        kernels.ids_of_rows(self.address, ids)
        return ids

    def rows_of_ids(self, ids: Ints, history: int = NONE) -> Ints:
        """Overwrite `ids` [N] with their rows; NONE stands for -1 and for evicted steps.

        With a `history`, so it does for steps that are not anchors.
        """
        bad = kernels.rows_of_ids(self.address, ids, history)
        if bad != NONE:
            raise RangeError(
                f"id {ids[bad]} (at index {bad}) was never a step of this buffer; "
                'ids come from `batch["id"]`, and -1 stands for none'
            )
        return ids


def _grown(table: Array, extra: int, link: str, free: int) -> Array:
    """A longer copy of a table. Its new slots are chained through `link`, ahead of `free`."""
    grown = np.zeros(len(table) + max(len(table), extra), table.dtype)
    grown[: len(table)] = table
    grown[link][len(table) :] = np.append(np.arange(len(table) + 1, len(grown)), free)
    return grown

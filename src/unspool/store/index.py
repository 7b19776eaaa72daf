"""The Python side of the index: its tables, and lists of its episodes."""

from typing import Any

import numpy as np

from ..checks import Array
from ..errors import RangeError
from ..kernels import anchors
from ..kernels import index as kernels
from ..kernels.index import CUT, NONE, OPEN, Episode, Index, Ints, Run
from ..kernels.memory import share

ENDS = ("open", "terminated", "truncated", "cut")  # by the kernels' codes


class Tables:
    """Owns an `Index`. Its tables start small and double as episodes and runs need them."""

    def __init__(self, capacity: int, grows: bool) -> None:
        self.state = Index(capacity=capacity, grows=grows, free_run=NONE, free_episode=NONE)
        self.address = self.state.address
        self.runs: Array = np.zeros(0, np.dtype(Run))
        self.episodes: Array = np.zeros(0, np.dtype(Episode))
        self._journal: Array = np.zeros(0, np.int32)
        self.ensure_spare(episodes=16, runs=16)

    @property
    def nbytes(self) -> int:
        return int(self.runs.nbytes + self.episodes.nbytes + self._journal.nbytes)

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

    def adopt(self, episodes: Array, runs: Array, free_slots: Ints) -> None:
        """Take on other tables, whose runs are all in use."""
        state, chain = self.state, np.append(free_slots, NONE)
        episodes["first_run"][free_slots] = chain[1:]
        self.episodes, state.episodes = episodes, share(episodes)
        state.free_episode, state.spare_episodes = int(chain[0]), len(free_slots)
        self.runs, state.free_run, state.spare_runs = runs, NONE, 0
        self.ensure_spare(episodes=0, runs=1)
        self.resize(state.capacity)
        state.version += 1

    def start_journal(self) -> None:
        """From now on, record which rows become steps."""
        size = 1 << (2 * self.state.capacity - 1).bit_length()
        if size > len(self._journal):  # by repeating it, each entry stays where it is looked for
            old = self._journal
            self._journal = np.resize(old, size) if len(old) else np.zeros(size, np.int32)
            self.state.journal = share(self._journal)

    def resize(self, capacity: int) -> None:
        """Make room for more rows, in a ring that has not wrapped."""
        self.state.capacity = capacity
        if len(self._journal):
            self.start_journal()

    def of_ended(self, capacity: int) -> "Tables":
        """A copy of the episodes, with the open ones cut, that `restart` must give rows to."""
        other, state = Tables(capacity, grows=True), self.state
        other.ensure_spare(episodes=0, runs=len(self.episodes))
        other.episodes = episodes = self.episodes.copy()
        other.state.episodes = share(episodes)
        episodes["end"][episodes["end"] == OPEN] = CUT
        other.state.ended = int(np.count_nonzero(episodes["serial"]))
        other.state.base = state.base + state.issued
        for name in ("history", "started", "terminated", "free_episode", "spare_episodes"):
            setattr(other.state, name, getattr(state, name))
        return other

    def stored(self, slots: Ints | None = None, serials: Ints | None = None) -> Ints:
        """The slots of episodes that have steps: all, oldest first, or those given that survive."""
        table = self.episodes
        if slots is None:
            slots = np.flatnonzero(table["serial"])
            slots = slots[np.argsort(table["serial"][slots], kind="stable")]
        else:
            slots = slots[self.survive(slots, serials)]
        return slots[table["length"][slots] > table["first"][slots]]

    def survive(self, slots: Ints, serials: Any) -> Array:
        """[E]: which slots still hold these episodes. A restored table may be shorter."""
        held = self.episodes["serial"][np.minimum(slots, len(self.episodes) - 1)]
        return np.asarray((slots < len(self.episodes)) & (held == serials))

    def rows_of_steps(self, slots: Any, steps: Any) -> Ints:
        """The rows [N] of stored `steps` [N], of one episode or of one each."""
        rows = np.array(steps, np.int64)
        kernels.rows_of_steps(self.address, np.full(rows.shape, slots, np.int64), rows)
        return rows

    def rows_of_ranges(self, slots: Ints, starts: Ints, counts: Ints) -> Ints:
        """The rows of `counts` stored steps from `starts` of the episodes in `slots`, all [E]."""
        rows = np.empty(counts.sum(), np.int64)
        kernels.rows_of_ranges(self.address, slots, starts, counts, rows)
        return rows

    def all_rows(self, slots: Ints) -> tuple[Ints, Ints]:
        """The rows of episodes, with early frames and final observations, and their counts [E]."""
        episodes = self.episodes[slots]
        starts = self.runs["step"][episodes["first_run"]]
        counts = episodes["length"] + episodes["final_obs"] - starts
        return self.rows_of_ranges(slots, starts, counts), counts

    def ids_of_rows(self, rows: Ints) -> Ints:
        ids = rows.copy()
        kernels.ids_of_rows(self.address, ids)
        return ids

    def rows_of_ids(self, ids: Ints, rule: anchors.Rule | None = None) -> Ints:
        """Overwrite `ids` [N] with their rows; NONE stands for -1 and for evicted steps.

        With a `rule`, so it does for steps that are not anchors.
        """
        bad = anchors.rows_of_ids(self.address, ids, rule.address if rule else 0)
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

"""The ways to write steps and episodes, to a store or to an actor's handle on one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from .. import checks
from ..errors import InputError
from .agents import AgentWriter
from .environments import read_environment
from .episodes import Given, checking, place
from .index import ENDS
from .store import MOST_FRAMES, Store
from .writer import Writer

Names = str | Iterable[str]


class Writing:
    """Gives writers, and takes whole episodes."""

    _target: Store  # what is written to

    def writer(
        self,
        env: Any = None,
        *,
        num_envs: int | None = None,
        autoreset: str | None = None,
        stacked: int | None = None,
        keep_info: Names = (),
    ) -> Writer:
        """A writer for one environment, or for a vector of them.

        Give a Gymnasium `env`, or `num_envs` with the `autoreset` mode ("next_step", "same_step"
        or "disabled"), or nothing for one environment with no batch axis. `stacked=S` says that
        observations are stacks of S frames, oldest first. The keys of `info` that are named in
        `keep_info` are stored as "info/<key>".
        """
        num_envs, mode = read_environment(env, num_envs, autoreset)
        stacked = self._checked_stack(stacked, num_envs or 1)
        kept = checks.names("keep_info", keep_info)
        return Writer(self._writable(), num_envs, mode, stacked, kept, self._after_writes())

    def agent_writer(self, *, stacked: int | None = None) -> AgentWriter:
        """A writer for agents that appear, act and end at their own times."""
        return AgentWriter(self._writable(), self._checked_stack(stacked, 1), self._after_writes())

    def add_episode(
        self,
        fields: Mapping[str, Any],
        *,
        end: Literal["terminated", "truncated", "cut"],
        final_obs: bool = True,
        final: Mapping[str, Any] | None = None,
        stacked: int | None = None,
    ) -> None:
        """Store a whole episode of L steps.

        `obs` has L + 1 rows, or L with `final_obs=False`, and other fields have L. `final` gives
        other fields' values at the last observation. With `stacked=S`, `obs` is [L + 1, S, ...].
        """
        how = checks.choice("end", end, ENDS[1:])
        stacked = self._checked_stack(stacked, 1)
        has_final = checks.flag("final_obs", final_obs)
        self._add_episode(Given(fields, how, has_final, final, stacked))

    def _add_episode(self, episode: Given) -> None:
        store = self._writable()
        where = f"new episode {store.index.started}"
        with checking(store, where, episode) as checked:
            place(store, checked)
        if after := self._after_writes():
            after()

    def _writable(self) -> Store:
        return self._target

    def _after_writes(self) -> Callable[[], None] | None:
        """What to call whenever an episode may have ended."""
        return None

    def _checked_stack(self, stacked: int | None, streams: int) -> int | None:
        if stacked is not None:
            stacked = checks.integer("stacked", stacked, 1, MOST_FRAMES)
        index, needed = self._target.index, streams * ((stacked or 1) + 1)
        if index.capacity < needed and not index.grows:
            raise InputError(
                f"one step of {streams:,} environment(s) takes {needed:,} observations, "
                f"but the capacity is {index.capacity:,}; raise it"
            )
        return stacked

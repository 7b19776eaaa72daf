"""PettingZoo wrappers that write whatever is played through them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import checks, nested
from .errors import FieldError, InputTypeError
from .store.agents import AgentWriter, End
from .store.writing import Writing
from .transposing import Transposed

with checks.needing_extra("pettingzoo"):
    from pettingzoo import AECEnv, ParallelEnv
    from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

__all__ = ["RecordParallel", "RecordTurns"]

Stores = Writing | Callable[[Any], Writing | None]
ByAgent = Mapping[Any, Any]


class RecordParallel(BaseParallelWrapper):
    """Writes each agent of a parallel environment to `store`.

    `store` may be a function from an agent to its store, or to None if it is not to be recorded.
    """

    def __init__(self, env: Any, store: Stores, *, stacked: int | None = None) -> None:
        if not isinstance(env, ParallelEnv):
            raise InputTypeError(f"env must be a ParallelEnv, got {env!r}; turns need RecordTurns")
        super().__init__(env)
        self._cast = _Cast(store, stacked)
        self._observations: dict[Hashable, Any] = {}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._cut()
        observations, infos = self.env.reset(seed=seed, options=options)
        self._observations = dict(observations)
        return observations, infos

    def step(self, actions: ByAgent, **fields: ByAgent) -> Any:
        """Step the environment. Further keywords are stored as fields; each is a dict by agent."""
        live = set(self.env.agents)
        acting = [agent for agent in _by_agent("actions", actions) if agent in live]
        self._cast.act(acting, {"obs": self._observations, "action": actions}, fields)
        with self._cast.awaiting_outcome():
            result = observations, rewards, terminations, truncations, _ = self.env.step(actions)
            seen, self._observations = self._observations | observations, dict(observations)
            ends = _ends(terminations, truncations)
            ends |= dict.fromkeys(live.difference(self.env.agents, ends), "cut")
            # Only a step that terminated can do without its next observation.
            self._cast.cut([a for a in ends if a not in observations and ends[a] != "terminated"])
            self._cast.settle(rewards, ends, seen.__getitem__)
        return result

    def close(self) -> None:
        self._cut()
        self.env.close()

    def _cut(self) -> None:
        self._cast.finish(dict.fromkeys(self._observations, "cut"), self._observations.__getitem__)


class RecordTurns(BaseWrapper):
    """Writes each player of a turn-based (AEC) environment to `store`, as `RecordParallel` does.

    A step runs from a player's turn to its next, and has all the reward that it got in between.
    """

    def __init__(self, env: Any, store: Stores, *, stacked: int | None = None) -> None:
        if not isinstance(env, AECEnv):
            raise InputTypeError(f"env must be an AECEnv, got {env!r}; others need RecordParallel")
        super().__init__(env)
        self._cast = _Cast(store, stacked)
        self._shown: dict[Hashable, Any] = {}  # in this turn; to observe again may add new noise
        self._ends: dict[Hashable, End] = {}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._cut()
        self.env.reset(seed=seed, options=options)

    def observe(self, agent: Hashable) -> Any:
        self._shown[agent] = self.env.observe(agent)
        return self._shown[agent]

    def step(self, action: Any, **fields: Any) -> None:
        """Take the selected player's turn. Further keywords are stored as fields."""
        env, agent = self.env, self.env.agent_selection
        if agent in self._ends:
            self._cast.settle({}, {agent: self._ends[agent]}, self._seen)
        elif agent in env.agents and action is not None:
            turn = {"obs": {agent: self._seen(agent)}, "action": {agent: action}}
            self._cast.act([agent], turn, {name: {agent: v} for name, v in fields.items()})
        with self._cast.awaiting_outcome():
            env.step(action)
            self._shown, self._ends = {}, _ends(env.terminations, env.truncations)
            # A player that is out can get reward until its last turn, or until all are out.
            is_over = all(player in self._ends for player in env.agents)
            self._cast.settle(env.rewards, self._ends if is_over else {}, self._seen)

    def close(self) -> None:
        self._cut()
        self.env.close()

    def _seen(self, agent: Hashable) -> Any:
        return self._shown[agent] if agent in self._shown else self.observe(agent)

    def _cut(self) -> None:
        self._cast.finish(self._ends, self._seen)
        self._shown, self._ends = {}, {}


class _Cast:
    """The agents of one environment, with a writer for each of their stores."""

    def __init__(self, stores: Stores, stacked: int | None) -> None:
        self._stacked, self._writers = stacked, dict[Writing, AgentWriter]()
        self._store_of = stores if callable(stores) else lambda agent: stores
        if not callable(stores):
            self._writer(stores)

    def _writer(self, store: Writing) -> AgentWriter:
        if not isinstance(store, Writing):
            raise InputTypeError(
                f"store must be a Buffer, Rollout or Handle, or a function to one, got {store!r}"
            )
        if store not in self._writers:
            self._writers[store] = store.agent_writer(stacked=self._stacked)
        return self._writers[store]

    def act(
        self, agents: list[Hashable], usual: Mapping[str, ByAgent], fields: Mapping[str, ByAgent]
    ) -> None:
        if taken := usual.keys() & fields:
            raise FieldError(f"step: {min(taken)!r} is stored already; choose another name")
        groups: dict[Writing, list[Hashable]] = {}
        for agent in agents:
            if (store := self._store_of(agent)) is not None:
                self._writer(store)
                groups.setdefault(store, []).append(agent)
        begun = []
        try:
            for store, ids in groups.items():
                rows = {
                    name: _rows(store, name, ids, _by_agent(name, values, ids).__getitem__)
                    for name, values in (*usual.items(), *fields.items())
                }
                self._writers[store].act(ids, **rows)
                begun.append(self._writers[store])
        except BaseException:
            for writer in begun:  # their steps will not be taken
                writer.cut()
            raise

    def settle(
        self, rewards: ByAgent, ends: Mapping[Hashable, End], observe: Callable[[Any], Any]
    ) -> None:
        """Hand out rewards and end episodes. Agents that have yet to act are passed over."""
        for store, writer in self._writers.items():
            ids = [agent for agent in rewards if agent in writer]
            writer.reward(ids, [rewards[agent] for agent in ids])
            if ids := [agent for agent in ends if agent in writer]:
                finals = _rows(store, "obs", ids, observe)
                writer.end(ids, finals, end=[ends[agent] for agent in ids])

    def finish(self, ends: Mapping[Hashable, End], observe: Callable[[Any], Any]) -> None:
        """End some episodes, and cut the rest."""
        try:
            self.settle({}, ends, observe)
        finally:
            self.cut()

    def cut(self, agents: list[Hashable] | None = None) -> None:
        for writer in self._writers.values():
            writer.cut(None if agents is None else [agent for agent in agents if agent in writer])

    @contextmanager
    def awaiting_outcome(self) -> Iterator[None]:
        """On an error, drop the pending steps, as their outcomes are unknown."""
        try:
            yield
        except BaseException:
            self.cut()
            raise


def _ends(terminations: ByAgent, truncations: ByAgent) -> dict[Hashable, End]:
    ends: dict[Hashable, End] = {
        agent: "truncated" for agent, is_over in truncations.items() if is_over
    }
    return ends | {agent: "terminated" for agent, is_over in terminations.items() if is_over}


def _by_agent(name: str, values: Any, agents: Iterable[Hashable] = ()) -> ByAgent:
    if not isinstance(values, Mapping):
        raise InputTypeError(f"step: {name!r} must be a dict by agent, got {type(values).__name__}")
    if missing := [agent for agent in agents if agent not in values]:
        raise FieldError(f"step: {name!r} has nothing for agent {missing[0]!r}")
    return values


def _rows(store: Writing, name: str, ids: list[Hashable], value_of: Callable[[Any], Any]) -> Any:
    """One value per agent, as one nest of lists."""
    values, is_ragged = list(map(value_of, ids)), store._target.is_ragged
    rows = Transposed(values, name, lambda i: f"agent {ids[i]!r}", is_ragged)
    return nested.map_leaves(rows.columns.__getitem__, rows.shape)

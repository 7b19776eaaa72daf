"""Writing the steps of agents that appear, act and end at their own times."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from itertools import repeat
from typing import Any, Literal

import numpy as np

from .. import checks
from ..checks import Array
from ..errors import FieldError, InputError, RangeError
from ..kernels.append import submit
from ..kernels.index import NONE, Ints
from ..schema import conform, infer
from .agent_ids import listed, refuse_rows, refuse_unmatchable
from .closing import Closing
from .index import ENDS
from .staging import Staging
from .store import Store, forget_rows

End = Literal["terminated", "truncated", "cut"]
FIRST_SLOTS = 16


class AgentWriter(Closing):
    """Appends steps of agents, under ids of any hashable kind. Get one from `agent_writer`.

    A step is *pending* from `act` until its agent next acts or ends, and collects reward
    meanwhile. Every value has a leading axis with a row per id. `id in writer` says whether an
    agent has a pending step, and `len(writer)` counts those. A writer belongs to one thread at a
    time. Closing it, or dropping it, is like `cut`.
    """

    def __init__(self, store: Store, stacked: int | None, after: Callable[[], None] | None) -> None:
        self._store, self._stacked = store, stacked
        self._after = after or _nothing  # called whenever an episode may have ended
        self._slots: dict[Hashable, int] = {}  # of live agents, in `_streams` and `_staging`
        self._streams = store.take_streams(FIRST_SLOTS)
        self._free = list(range(FIRST_SLOTS))[::-1]
        self._release = weakref.finalize(self, store.abandon, self._streams)
        self._staging: Staging | None = None  # holds the pending steps
        self._numbers: dict[Hashable, int] = {}  # in a rollout, the streams of agents that ended
        self._numbers_base = 0
        store.dependents.add(self)

    def act(self, ids: Iterable[Hashable], obs: Any, action: Any, **fields: Any) -> None:
        """Start a step for each agent. `obs` also completes the step that it had pending.

        An id that has none starts an episode. Further keywords are stored as fields.
        """
        agents = self._agents("act", ids)
        if "reward" in fields:
            raise FieldError("act: a reward comes after its action; give it to `writer.reward`")
        if not agents:
            return refuse_rows("act", obs=obs, action=action, **fields)
        store, zeros = self._store, np.zeros(len(agents), np.float32)
        step = {"obs": obs, "action": action, "reward": zeros, **fields}
        if self._staging is not None:
            with store.lock:
                return self._act(self._staging, agents, step)
        with store.writing(partial(infer, step, 1, bool(self._stacked), "act"), self._stacked):
            store.schema.match(step, "act", store.schema)
            try:
                self._act(self._stage(), agents, step)
            except BaseException:
                self._staging = None
                raise

    def reward(self, ids: Iterable[Hashable], reward: Any, **signals: Any) -> None:
        """Add to the reward of each agent's pending step, and to further float fields by name."""
        agents = self._agents("reward", ids)
        if not agents:
            return refuse_rows("reward", reward=reward, **signals)
        staging, slots = self._pending("reward", agents)
        for array, total in self._totals("reward", staging, slots, reward=reward, **signals):
            array[slots] = total

    def end(
        self, ids: Iterable[Hashable], obs: Any, *, end: End | Iterable[End], **rewards: Any
    ) -> None:
        """Complete each agent's pending step with its final `obs`, and forget the agent.

        `end` is one kind for all, or one each. Keywords such as `reward=` are added as `reward`
        adds them.
        """
        agents, ends = self._agents("end", ids), checks.names("end", end)
        kinds = {checks.choice("end", kind, ENDS[1:]) for kind in set(ends)}
        if not isinstance(end, str) and len(ends) != len(agents):
            raise InputError(f"end: there are {len(agents)} ids, but {len(ends)} kinds of end")
        if not agents:
            return refuse_rows("end", obs=obs, **rewards)
        with self._store.lock:
            staging, slots = self._pending("end", agents)
            self._store.sweep()
            leaves = self._checked("end", staging, len(agents), staging.observation(obs, "end"))
            totals = self._totals("end", staging, slots, **rewards)
            named = np.array(ends)
            self._prepare(
                "end", staging, slots, leaves, named == "terminated", named == "truncated"
            )
            for array, total in totals:
                array[slots] = total
            self._complete(staging, slots)
            if "cut" in kinds:
                self._cut(slots)
            self._forget(agents)
        return self._after()

    def cut(self, ids: Iterable[Hashable] | None = None) -> None:
        """End some agents' episodes, or all, at their newest observations.

        Their pending steps have no outcome, and are dropped.
        """
        self._give_up(None if ids is None else self._agents("cut", ids))
        self._after()

    def _restart(self) -> None:
        self._staging, self._slots, self._numbers = None, {}, {}
        self._free = list(range(len(self._streams)))[::-1]
        forget_rows(self._streams)

    def _give_up(self, some: list[Hashable] | None = None) -> None:
        if agents := list(self._slots) if some is None else some:
            with self._store.lock:
                self._cut(self._pending("cut", agents)[1])
                self._forget(agents)

    def close(self) -> None:
        """Cut the open episodes, and take no more steps."""
        self._give_up()
        self._staging = None
        self._release()
        self._after()

    def __contains__(self, agent: Hashable) -> bool:
        return agent in self._slots

    def __len__(self) -> int:
        return len(self._slots)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"AgentWriter({len(self):,} agents, stacked={self._stacked})"

    def _agents(self, where: str, ids: Any) -> list[Hashable]:
        if not self._release.alive:
            raise InputError(f"{where}: this writer is closed; get another from `agent_writer()`")
        return listed(where, ids)

    def _find(self, agents: list[Hashable]) -> Ints:
        """[N]: each agent's slot, or NONE."""
        return np.fromiter(map(self._slots.get, agents, repeat(NONE)), np.int64, len(agents))

    def _pending(self, where: str, agents: list[Hashable]) -> tuple[Staging, Ints]:
        slots = self._find(agents)
        if slots[unknown := slots.argmin()] == NONE or self._staging is None:
            raise RangeError(
                f"{where}: agent {agents[unknown]!r} has no pending step, as it has not acted, "
                "or has ended; `id in writer` tells"
            )
        return self._staging, slots

    def _checked(
        self, where: str, staging: Staging, count: int, values: Iterable[Any]
    ) -> list[Array]:
        """The leaves of `obs`, and then of any step fields, as they are stored."""
        return [
            self._store.checked(name, value, (count, *staging.frames(name)), f"{where}: {name!r}")
            for name, value in zip(staging.observed + staging.stepped, values, strict=False)
        ]

    def _totals(
        self, where: str, staging: Staging, slots: Ints, /, **rewards: Any
    ) -> list[tuple[Array, Array]]:
        """For each signal, its pending values, and what `slots` of them come to."""
        schema, totals = self._store.schema, []
        flat: Mapping[str, Any] = rewards
        if not rewards.keys() <= schema.paths.keys():
            flat = schema.match(rewards, where, ())
        for name, value in flat.items():
            field, label = schema[name], f"{where}: {name!r}"
            if name not in staging.stepped or field.stored_dtype.kind != "f":
                raise FieldError(f"{label} cannot collect reward, as it is not a step's floats")
            pending = staging.arrays[staging.names.index(name)]
            with np.errstate(over="ignore", invalid="ignore"):
                total = pending[slots] + conform(
                    label, value, (len(slots), *field.shape), field.dtype
                )
            schema.check_values(name, total, label)
            totals.append((pending, total))
        return totals

    def _act(self, staging: Staging, agents: list[Hashable], step: dict[str, Any]) -> None:
        self._store.sweep()
        values = self._checked("act", staging, len(agents), staging.step(step, "act"))
        leaves, slots = len(staging.observed), self._find(agents)
        if slots[slots.argmin()] != NONE:
            self._prepare("act", staging, slots, values[:leaves], False, False)
            self._complete(staging, slots)
        else:
            known, new = np.flatnonzero(slots != NONE), np.flatnonzero(slots == NONE)
            newcomers = [agents[i] for i in new.tolist()]
            refuse_unmatchable(newcomers)
            successors = [leaf[known] for leaf in values[:leaves]]
            if len(new) > len(self._free):
                staging = self._grow(len(new))
            self._prepare("act", staging, slots[known], successors, False, False)
            self._complete(staging, slots[known])
            slots[new] = self._admit(newcomers)
        for pending, value in zip(
            staging.arrays[:leaves] + staging.arrays[2 * leaves : -2], values, strict=True
        ):
            pending[slots] = value

    def _prepare(
        self, where: str, staging: Staging, slots: Ints, successors: list[Array], *flags: Any
    ) -> None:
        """Stage the next observations and ends of pending steps, and do all that can fail."""
        for pending, successor in zip(
            staging.arrays, successors if self._stacked else (), strict=False
        ):
            if not checks.same_bytes(pending[slots, 1:], successor[:, :-1]):
                raise InputError(
                    f"{where}: an agent's `obs` is not its last one without the oldest frame and "
                    f"with one new frame last; stacked={self._stacked} needs frames on the first "
                    "axis of an observation"
                )
        leaves = len(successors)
        for array, value in zip(
            staging.arrays[leaves : 2 * leaves] + staging.arrays[-2:],
            (*successors, *flags),
            strict=True,
        ):
            array[slots] = value
        staging.active[: len(slots)] = slots
        staging.make_room(len(slots))

    def _complete(self, staging: Staging, slots: Ints) -> None:
        """Store the pending steps that were prepared."""
        status = submit(staging.address, len(slots))
        assert status == 0, "room was made"

    def _cut(self, slots: Ints) -> None:
        self._store.cut(self._streams[slots])
        self._streams["episode"][slots] = NONE

    def _admit(self, agents: list[Hashable]) -> list[int]:
        """Give new agents slots. In a rollout, an id that comes back goes on with its stream."""
        slots, self._free[-len(agents) :] = self._free[: -len(agents) - 1 : -1], []
        self._slots.update(zip(agents, slots, strict=True))
        first = self._store.number_streams(len(agents))
        numbers = map(self._ended().pop, agents, range(first, first + len(agents)))
        self._streams["number"][slots] = list(numbers)
        return slots

    def _forget(self, agents: list[Hashable]) -> None:
        slots = list(map(self._slots.pop, agents))
        self._free += slots
        if self._store.index.grows:
            self._ended().update(zip(agents, self._streams["number"][slots].tolist(), strict=True))

    def _ended(self) -> dict[Hashable, int]:
        """The streams of the agents that have ended since the rollout was last cleared."""
        if self._numbers_base != self._store.index.base:
            self._numbers, self._numbers_base = {}, self._store.index.base
        return self._numbers

    def _stage(self, streams: Array | None = None) -> Staging:
        streams = self._streams if streams is None else streams
        staging = self._staging = Staging(self._store, streams, True, "disabled", self._stacked)
        leaves = len(staging.observed)
        for leaf, name in enumerate(staging.names):
            if staging.coded[leaf] and not leaves <= leaf < 2 * leaves:
                self._store.columns.pin(name, staging.arrays[leaf])
        return staging

    def _grow(self, wanted: int) -> Staging:
        """At least double the slots."""
        assert self._staging is not None
        store, old, smaller = self._store, len(self._streams), self._staging
        streams = np.concatenate([self._streams, store.take_streams(max(old, wanted))])
        staging = self._stage(streams)
        staging.take_over(smaller)
        self._release.detach()
        self._release = weakref.finalize(self, store.abandon, streams)
        self._streams, self._free = streams, [*range(len(streams) - 1, old - 1, -1), *self._free]
        return staging


def _nothing() -> None:
    pass

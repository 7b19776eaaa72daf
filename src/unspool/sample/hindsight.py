"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import checks, nested
from ..checks import Array
from ..errors import InputError, InputTypeError
from ..kernels.goals import Goals, choose_goals, relabel
from ..kernels.index import Ints
from ..kernels.memory import share
from ..kernels.transitions import Returns
from ..limits import require_memory
from ..schema import conform
from ..store.outputs import Outputs, Take
from ..store.pipeline import Pipeline
from ..store.source import Source
from .needs import require_fields

GoalFunction = Callable[[Any, Any, dict[str, Any]], ArrayLike]

ACHIEVED, DESIRED = "obs/achieved_goal", "obs/desired_goal"
STRATEGIES = ("future", "final", "episode")  # by the kernels' codes
FLOAT32, BOOL = np.dtype(np.float32), np.dtype(np.bool_)
_NO_REWARDS, _NO_ENDINGS = np.empty(0, FLOAT32), np.empty(0, BOOL)
_REWARD = "the result of Hindsight's reward function, one value per goal,"
_ENDING = "the result of Hindsight's terminated function, one value per goal,"


@dataclass(frozen=True)
class Hindsight:
    """With probability `ratio`, replace a transition's goal by one that its episode achieved.

    `reward(achieved_goal, desired_goal, info)` gets [M, ...] arrays, a row for each relabelled
    step, and returns [M] rewards. `info` holds those steps' extra fields and kept `info` keys.
    `terminated` is a function like it that says which steps end under the new goal, or "stored"
    if endings do not depend on the goal. From step t of L, the goal is achieved goal j: uniform
    on t+1..L for "future", L for "final", and uniform on 1..L for "episode".
    """

    reward: GoalFunction
    _: KW_ONLY
    terminated: GoalFunction | Literal["stored"] | None = None
    strategy: Literal["future", "final", "episode"] = "future"
    ratio: float = 0.8

    def __post_init__(self) -> None:
        if not callable(self.reward):
            raise InputTypeError(
                f"reward must be a function of (achieved_goal, desired_goal, info), "
                f"got {self.reward!r}"
            )
        if self.terminated is not None and not callable(self.terminated):
            checks.choice("terminated, if it is not a function,", self.terminated, ["stored"])
        checks.choice("strategy", self.strategy, STRATEGIES)
        checks.real("ratio", self.ratio, 0, 1)


class Relabeller:
    """One sampler's use of `Hindsight`. Callers hold the lock."""

    def __init__(
        self, options: Hindsight, source: Source, returns: Returns, goals_at: int, frames: int
    ) -> None:
        self._options, self._source = options, source
        schema, stored = source._fields()
        achieved, desired = schema.under(ACHIEVED), schema.under(DESIRED)
        require_fields(schema, "hindsight needs", ACHIEVED, DESIRED)
        # For each part of the desired goal, the stored field that replaces it.
        self.replacements = {DESIRED + name[len(ACHIEVED) :]: stored[name] for name in achieved}
        kinds = [{name: schema[name] for name in names} for names in (achieved, desired)]
        if dict(zip(self.replacements, kinds[0].values(), strict=True)) != kinds[1]:
            described = [f"{name!r} is {field}" for kind in kinds for name, field in kind.items()]
            raise InputError(
                f"an achieved goal must be able to stand in for the desired one, but "
                f"{' and '.join(described)}; give both the same shape and dtype"
            )
        if any(field.ragged for field in kinds[0].values()):
            raise InputError(f"hindsight needs goals of one shape, but {ACHIEVED!r} is ragged")
        # The callbacks' arguments: rows are those of `Goals.steps`.
        takes: dict[nested.Path, Take] = {}
        for argument in (0, 1):
            for name in achieved:
                takes[argument, *nested.below(schema.paths[name], ACHIEVED)] = Take(
                    stored[name], argument + 1
                )
        extras = [n for n in schema if schema.paths[n][0] not in ("obs", "action", "reward")]
        nests = {schema.paths[n][1] for n in extras if n.startswith("info/")}
        for name in extras:
            path = schema.paths[name]
            if name.startswith("info/") or path[0] not in nests:
                takes[2, *path[name.startswith("info/") :]] = Take(stored[name])
        outputs = Outputs(source._store, takes)
        self._gather, self._step_bytes = Pipeline([], outputs), 32 + outputs.sample_bytes
        self._arguments = outputs.template
        if len(self._arguments) == 2:
            self._arguments = (*self._arguments, {})
        self._job = Goals(
            index=source._store.tables.address,
            strategy=STRATEGIES.index(options.strategy),
            ratio=options.ratio,
            n_step=returns.n_step,
            goals_at=goals_at,
            frames=frames,
        )
        self._address = self._job.address
        self._changes = returns.relabelled.address
        self._index = source._store.index
        self._steps = np.empty(0, np.int64)
        self._held: tuple[Array, ...] = ()

    def __call__(self, rows: Ints, count: int, seed: int, draw: int) -> dict[str, Array]:
        """Choose goals for the anchors `rows[:count]`, and have `returns` use their rewards.

        Returns the batch's `relabelled` [B].
        """
        options = self._options
        if options.terminated is None and self._source._has_terminated():
            raise InputError(
                "the source has terminated episodes, and a new goal may change where they end. "
                "Give the option `terminated=` a function of (achieved_goal, desired_goal, info) "
                'if success ends an episode, or `terminated="stored"` if endings do not depend '
                "on the goal"
            )
        relabelled, bounds = np.empty(count, BOOL), np.empty(count + 1, np.int64)
        while True:
            total = choose_goals(self._address, seed, draw, rows, relabelled, bounds)
            if 3 * total <= len(self._steps):
                break
            what = f"relabelling {total:,} steps"
            require_memory(total * self._step_bytes, what, "lower n_step or the batch size")
            self._steps = np.empty(4 * total, np.int64)
            self._job.steps = share(self._steps)
        rewards, endings, version = _NO_REWARDS, _NO_ENDINGS, self._index.version
        if total:
            arguments = nested.fill(self._arguments, self._gather(self._steps, total))
            rewards = conform(_REWARD, options.reward(*arguments), (total,), FLOAT32).copy()
            if callable(options.terminated):
                endings = conform(_ENDING, options.terminated(*arguments), (total,), BOOL).copy()
        if self._index.version != version:
            raise InputError("Hindsight's functions must not write to the buffer being sampled")
        self._held = bounds, rewards, endings
        if not relabel(self._changes, *self._held):
            checks.finite(_REWARD, rewards)
        return {"relabelled": relabelled}

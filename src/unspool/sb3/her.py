"""Hindsight replay for SB3's off-policy algorithms."""

from typing import Any

import numpy as np
import stable_baselines3.her
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import CloudpickleWrapper

from .. import checks
from ..errors import FieldError, InputError
from ..sample.hindsight import Hindsight
from ..schema import Field
from ..store.writing import Names
from .replay import ReplayBuffer

_ONLY_AT_ENDS = ("TimeLimit.truncated", "terminal_observation", "episode")  # SB3 adds these


class HerReplayBuffer(ReplayBuffer, stable_baselines3.her.HerReplayBuffer):
    """Relabels goals, with rewards from the environment's `compute_reward`.

    `strategy`, `ratio` and `terminated` are those of `Hindsight`; the first two also go by SB3's
    `goal_selection_strategy` and `n_sampled_goal`. The reward function gets the keys of `info` in
    `keep_info` or, with `copy_info_dict`, all that the first step has. Other options are those of
    `ReplayBuffer`.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        env: VecEnv,
        *args: Any,
        n_sampled_goal: int = 4,
        goal_selection_strategy: Any = "future",
        copy_info_dict: bool = False,
        strategy: str | None = None,
        ratio: float | None = None,
        terminated: Any = None,
        keep_info: Names = (),
        **options: Any,
    ) -> None:
        if options.get("stacked"):
            raise InputError("a stack of goals cannot be stored by frame; leave out `stacked`")
        goals = checks.integer("n_sampled_goal", n_sampled_goal, 0)
        named = str(getattr(goal_selection_strategy, "name", goal_selection_strategy)).lower()
        self._relabelling: dict[str, Any] = {
            "strategy": named if strategy is None else strategy,
            "ratio": goals / (goals + 1) if ratio is None else ratio,
            "terminated": terminated,
        }
        self.env, self.copy_info_dict = env, checks.flag("copy_info_dict", copy_info_dict)
        self._keep = checks.names("keep_info", keep_info)
        self._info: dict[str, Field] = {}  # known from the first step
        super().__init__(buffer_size, observation_space, action_space, *args, **options)
        if not {"achieved_goal", "desired_goal"} <= self._frames.keys():
            raise FieldError(
                "hindsight needs a Dict observation with 'achieved_goal' and 'desired_goal', "
                f"got {observation_space}"
            )

    def _more_fields(self) -> dict[str, Any]:
        return {"kept": self._info} if self._info else {}

    def _hindsight(self) -> Hindsight:
        return Hindsight(self._reward, **self._relabelling)

    def _reward(self, achieved: Any, desired: Any, info: dict[str, Any]) -> Any:
        if self.env is None:
            raise InputError("this buffer was loaded without an environment; call `set_env`")
        if info := info.get("kept", {}):
            rows = zip(*info.values(), strict=True)
            infos = [dict(zip(info, row, strict=True)) for row in rows]
        else:
            infos = [{} for _ in range(len(achieved))]
        return self.env.env_method("compute_reward", achieved, desired, infos, indices=[0])[0]

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        if not self._added and (self._keep or self.copy_info_dict):
            keys = self._keep or [key for key in infos[0] if key not in _ONLY_AT_ENDS]
            self._info = {key: _declared(_column(infos, key)) for key in keys}
            self.reset()
        kept = {"kept": {key: _column(infos, key) for key in self._info}} if self._info else {}
        self._add(obs, next_obs, action, reward, done, infos, **kept)

    def __getstate__(self) -> dict[str, Any]:
        info = {key: (x.shape, x.dtype_name) for key, x in self._info.items()}
        options = self._relabelling | {
            "keep_info": self._keep,
            "copy_info_dict": self.copy_info_dict,
        }
        return super().__getstate__() | {"hindsight": CloudpickleWrapper(options), "info": info}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = state["settings"] | state["hindsight"].var
        HerReplayBuffer.__init__(self, **options, env=None, seed=0)  # type: ignore[arg-type]
        self._info = {key: Field(*field) for key, field in state["info"].items()}
        self.reset()
        self._restore(state)


def _column(infos: Any, key: str) -> Any:
    """[N, ...]: one key of each environment's `info`."""
    if lacking := [env for env, info in enumerate(infos) if key not in info]:
        raise FieldError(
            f"environment {lacking[0]}'s info lacks {key!r}; "
            "name the keys that the reward needs, and that every step has, in `keep_info`"
        )
    return checks.as_array(f"info[{key!r}], if it is to be kept,", [info[key] for info in infos])


def _declared(column: Any) -> Field:
    """Numbers are kept as floats, as a cost that starts at the integer 0 need not stay whole."""
    return Field(column.shape[1:], np.float64 if column.dtype.kind in "iuf" else column.dtype)

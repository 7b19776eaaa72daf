"""Gymnasium's conventions: autoreset modes, and what `info` holds. Gymnasium is not imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..errors import FieldError, InputError, InputTypeError

MODES = ("disabled", "next_step", "same_step")  # by the kernels' codes
_GYMNASIUM_MODES = {"Disabled": "disabled", "NextStep": "next_step", "SameStep": "same_step"}


def read_environment(env: Any, num_envs: Any, autoreset: Any) -> tuple[int | None, str]:
    """The number of environments (None for one with no batch axis) and the autoreset mode."""
    mode = None if autoreset is None else _mode(autoreset)
    if num_envs is not None:
        num_envs = checks.integer("num_envs", num_envs, 1)
    if env is not None:
        if not hasattr(env, "step"):
            raise InputTypeError(
                f"env must be a Gymnasium environment, got {env!r}; give a count as `num_envs=`"
            )
        count, own = _describe(env)
        for option, given, actual in (("num_envs", num_envs, count), ("autoreset", mode, own)):
            if given is not None and given != actual and (actual or option == "num_envs"):
                raise InputError(f"{option}={given!r}, but the environment has {actual!r}")
        num_envs, mode = count, own or mode
    if mode is None and num_envs is not None:
        raise InputError(
            "a vector writer must know how its environments reset, or it would store wrong "
            f"steps: pass `autoreset=` as one of {', '.join(map(repr, MODES))}"
        )
    return num_envs, mode or "disabled"


def _mode(autoreset: Any) -> str:
    name = str(getattr(autoreset, "value", autoreset))
    return checks.choice("autoreset", _GYMNASIUM_MODES.get(name, name), MODES)


def _describe(env: Any) -> tuple[int | None, str | None]:
    if hasattr(env, "num_envs"):
        # The attribute comes first: some Gymnasium releases share one `metadata` between envs.
        mode = getattr(getattr(env, "unwrapped", env), "autoreset_mode", None)
        mode = mode or getattr(env, "metadata", {}).get("autoreset_mode")
        return checks.integer("num_envs", env.num_envs, 1), None if mode is None else _mode(mode)
    while env is not None:
        if type(env).__name__ == "Autoreset":
            return None, "next_step"
        env = vars(env).get("env")
    return None, None


def final_observation(info: Any, env: int | None) -> Any:
    """The true last observation of an environment that has just reset in same-step mode."""
    final = info.get("final_obs") if isinstance(info, Mapping) else None
    if env is not None:
        final = _member(final, env)
    if final is None:
        raise InputError(
            f"{'the environment' if env is None else f'environment {env}'} ended an episode in "
            'same-step mode, so `next_obs` is already reset, but `info["final_obs"]` does not '
            "hold its final observation; pass the `info` that `step` returned"
        )
    return final


def _member(batch: Any, env: int) -> Any:
    """One environment's entry in an array, a list, or a dict of those; None if it has none."""
    if isinstance(batch, Mapping):
        return {key: _member(value, env) for key, value in batch.items()}
    try:
        return batch[env]
    except (TypeError, IndexError):
        return None


class InfoKeeper:
    """Picks the keys to store out of each step's `info`."""

    def __init__(self, keys: tuple[str, ...], batched: bool, same_step: bool) -> None:
        self._keys, self._batched, self._same_step = keys, batched, same_step
        self._samples: dict[str, Any] = {}  # stand in on filler calls, which store nothing

    def __call__(self, info: Any, resetting: Array) -> dict[str, Any]:
        """The kept values. `resetting` [N] marks environments whose call may be a filler."""
        if not isinstance(info, Mapping):
            raise InputTypeError(f"keep_info needs the `info` dict of each step, got {info!r}")
        return {key: self._pick(key, info, resetting) for key in self._keys}

    def _pick(self, key: str, info: Mapping[str, Any], resetting: Array) -> Any:
        column, given = info.get(key, ()), info.get(f"_{key}", True)
        whole = self._batched and type(column) is np.ndarray and column.dtype.kind in "biuf"
        if whole and column.ndim and "final_info" not in info and (resetting | given).all():
            self._samples[key] = column[0]
            return column
        values = []
        for env, filler in enumerate(resetting.tolist()):
            # After a same-step reset, `info` describes the reset and `final_info` the step.
            ended = self._same_step and self._has(info, "final_info", env)
            source = info["final_info"] if ended else info
            if self._has(source, key, env):
                self._samples[key] = _member(source[key], env) if self._batched else source[key]
            elif not filler:
                raise FieldError(f"keep_info names {key!r}, but environment {env}'s info lacks it")
            values.append(self._samples[key])
        return values if self._batched else values[0]

    def _has(self, info: Mapping[str, Any], key: str, env: int) -> bool:
        """Vector environments mark who gave a key in "_<key>"."""
        return key in info and (f"_{key}" not in info or not self._batched or info[f"_{key}"][env])

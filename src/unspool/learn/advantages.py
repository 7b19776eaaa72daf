"""Generalised advantage estimation (Schulman et al., 2016) on the user's own arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..checks import Array
from ..errors import InputError
from ..group import ALONE, Group, checked_group, moments
from ..kernels.advantages import cut_at_horizon, estimate32, estimate64
from ..schema import conform

FLOAT32, FLOAT64, BOOL = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.bool_)
EPSILON = 1e-8
_NAMES = ("reward", "value", "next_value")


def gae(
    reward: ArrayLike,
    value: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: float,
    lam: float,
    horizon: int | None = None,
    through_termination: bool = False,
    mask: ArrayLike | None = None,
    normalize: bool = False,
    ranks: Group | None = None,
) -> tuple[Array, Array]:
    """The advantages and returns of time-major arrays of one shape, [T] or [T, N, ...].

        d_t = reward_t + gamma next_value_t - value_t     (no next_value on termination)
        A_t = d_t + gamma lam A_(t+1)                     (no A_(t+1) at an end, or in the last row)
        return_t = A_t + value_t

    `next_value` is that of the true successor: at a truncation, of the final observation.
    `horizon` also ends the trace every so many steps. `through_termination` bootstraps there too.
    Rows where `mask` is false, such as autoreset fillers, are ends that give 0. `normalize` scales
    the advantages of the other rows to mean 0 and deviation 1, over all `ranks` if those are given.
    Results are float32, unless `value` is float64.
    """
    if horizon is mask is None and ranks is None and through_termination is normalize is False:
        arrays: Any = reward, value, next_value, terminated, truncated
        usual = type(gamma) is type(lam) is float and 0 <= gamma <= 1 and 0 <= lam <= 1
        if usual and _ready(*arrays):
            out = np.empty((2, *arrays[0].shape), FLOAT32)
            if not estimate32(reward, value, next_value, terminated, truncated, gamma, lam, out):
                return out[0], out[1]

    group = normalizing_group(ranks, normalize)
    with group._together("gae"):
        signals, flags = (reward, value, next_value), (terminated, truncated, mask)
        advantage, returns, real = _estimate(
            signals, flags, gamma, lam, horizon, through_termination
        )
        if normalize:
            _normalize(advantage, real, group)
        return advantage, returns


def normalizing_group(ranks: Any, normalize: Any) -> Group:
    """Ranks hear of each other only to normalise."""
    group = checked_group(ranks)
    return group if checks.flag("normalize", normalize) else ALONE


def _estimate(
    signals: Any, flags: Any, gamma: Any, lam: Any, horizon: Any, through_termination: Any
) -> tuple[Array, Array, Array | None]:
    """Advantages, returns and the mask, from input of any kind."""
    (reward, value, next_value), (terminated, truncated, mask) = signals, flags
    rates = checks.real("gamma", gamma, 0, 1), checks.real("lam", lam, 0, 1)
    values = checks.as_array("value", value)
    if (shape := values.shape) == ():
        raise InputError("value must be [T] or [T, N, ...], got a single number")
    dtype, table = FLOAT64 if values.dtype == FLOAT64 else FLOAT32, (shape[0], math.prod(shape[1:]))

    def conformed(name: str, array: ArrayLike, kind: np.dtype[Any]) -> Array:
        array = conform(f"{name}, like value,", array, shape, kind).reshape(table)
        return array if array.flags.carray else array.copy()

    floats = [
        conformed(*given, dtype) for given in zip(_NAMES, (reward, values, next_value), strict=True)
    ]
    stopped, cut = (
        conformed("terminated", terminated, BOOL),
        conformed("truncated", truncated, BOOL),
    )
    if checks.flag("through_termination", through_termination):
        stopped, cut = np.zeros(table, BOOL), stopped | cut
    real = None if mask is None else conformed("mask", mask, BOOL)
    if real is not None:
        floats, cut = [np.where(real, array, 0) for array in floats], cut | ~real
    if horizon is not None:
        horizon, cut = checks.integer("horizon", horizon, 1, 2**62), cut.copy()
        if cut.size:
            cut_at_horizon(stopped, cut, horizon, np.zeros(table[1], np.int64))
    advantage, returns = out = np.empty((2, *table), dtype)
    estimate = estimate32 if dtype is FLOAT32 else estimate64
    if estimate(*floats, stopped, cut, *rates, out):
        floats[2] = np.where(stopped, 0, floats[2])
        for name, array in zip(_NAMES, floats, strict=True):
            checks.finite(name, array.reshape(shape))
        raise InputError(f"the advantages overflow {dtype}; scale the rewards and values down")
    return advantage.reshape(shape), returns.reshape(shape), real


def _ready(reward: Any, value: Any, next_value: Any, terminated: Any, truncated: Any) -> bool:
    """Whether these are what the float32 kernel takes. It compares their shapes itself."""
    return (
        type(reward) is type(value) is type(next_value) is np.ndarray
        and type(terminated) is type(truncated) is np.ndarray
        and reward.dtype is value.dtype is next_value.dtype is FLOAT32
        and terminated.dtype is truncated.dtype is BOOL
        and reward.ndim == value.ndim == next_value.ndim == terminated.ndim == truncated.ndim == 2
        and reward.flags.carray
        and value.flags.carray
        and next_value.flags.carray
        and terminated.flags.carray
        and truncated.flags.carray
    )


def _normalize(advantage: Array, real: Array | None, group: Group) -> None:
    """In place, scale the real entries to mean 0 and standard deviation 1."""
    flat, where = advantage.ravel(), slice(None) if real is None else real.ravel()
    values = flat[where].astype(FLOAT64)
    own = moments(values)
    _, mean, variance = group._pool("gae", own) if group.size > 1 else own
    values -= mean
    values /= math.sqrt(variance) + EPSILON
    flat[where] = values

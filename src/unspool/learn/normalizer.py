"""Scaling fields by their statistics, and back."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .. import checks, nested
from ..checks import Array
from ..errors import FieldError, InputError, InputTypeError
from .libraries import as_floats, together

MODES = {"quantile": ("q01", "q99"), "min_max": ("min", "max"), "mean_std": ("mean", "std")}
VERSION = 1


class _Scaling(NamedTuple):
    """y = (x - centre) / spread"""

    centre: Array
    spread: Array
    clips: bool


class Normalizer:
    """Scales the fields that `stats` describes, in batches of NumPy, torch or JAX arrays.

    `mode` is one for all fields, or a map by field or nest, which leaves the others as they are:
    "quantile" maps q01 and q99 to -1 and 1, and clips; "min_max" maps the extremes to -1 and 1;
    "mean_std" standardises. A constant dimension maps to 0. Results are float32.
    """

    def __init__(
        self, stats: Mapping[str, Mapping[str, Any]], mode: str | Mapping[str, str] = "quantile"
    ) -> None:
        if not isinstance(stats, Mapping) or not all(
            isinstance(s, Mapping) for s in stats.values()
        ):
            raise InputTypeError("stats must be what `stats` gives: a dict of dicts, by field")
        checks.names("stats", list(stats))
        modes = dict.fromkeys(stats, mode)
        if isinstance(mode, Mapping):
            checks.names("mode", list(mode))
            modes = nested.most_specific(mode, nested.expander(stats, "mode"))
        self._modes = {name: checks.choice("mode", how, MODES) for name, how in modes.items()}
        self._stats = {name: _plain(stats[name]) for name in modes}
        self._scalings = {
            name: _scaling(name, self._stats[name], how) for name, how in self._modes.items()
        }
        for name in list(self._scalings):
            if nested.is_under(name, "obs"):
                self._scalings.setdefault(f"next_{name}", self._scalings[name])

    def __repr__(self) -> str:
        return f"Normalizer({self._modes})"

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A new batch, in which those of its fields that are present are scaled, and `next_obs`."""
        return self._applied(batch, _forward)

    def invert(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The same, from scaled values to raw ones. What was clipped stays so."""
        return self._applied(batch, lambda xp, y, centre, spread, clips: y * spread + centre)

    def _applied(self, batch: Mapping[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
        arrays, changes = nested.by_name(batch), {}
        for name in arrays.keys() & self._scalings.keys():
            centre, spread, clips = self._scalings[name]
            xp, values = together(**{name: arrays[name]})
            if tuple(values.shape)[max(values.ndim - centre.ndim, 0) :] != centre.shape:
                raise InputError(
                    f"{name!r} has shape {tuple(values.shape)}, but its statistics are of shape "
                    f"{centre.shape}; normalise before padding or concatenating, and invert after"
                )
            values = as_floats(xp, values)
            wide = np.float64 if values.dtype == xp.float64 else np.float32
            terms = together(x=values, a=centre.astype(wide), b=spread.astype(wide))
            changes[name] = xp.astype(function(*terms, clips)[...], xp.float32, copy=False)
        if not changes:
            raise FieldError(f"the batch has none of the normalised fields, {list(self._modes)}")
        return nested.rebuilt(batch, changes)  # type: ignore[no-any-return]

    def _check_relative(self, relative: Mapping[str, str]) -> None:
        """Refuse a sampler's `relative` option if the statistics were not taken under it."""
        for name, summary in self._stats.items():
            if (has := summary.get("relative_to")) != (needs := relative.get(name)):
                kinds = [f"relative to {x!r}" if x else "absolute" for x in (needs, has)]
                raise InputError(
                    f"the sampler's {name!r} is {kinds[0]}, but its statistics are {kinds[1]}; "
                    "take them from the sampler, with `stats(sampler)`"
                )

    def to_json(self) -> str:
        """Its modes and statistics as text, to keep with a model."""
        return json.dumps({"version": VERSION, "mode": self._modes, "stats": self._stats})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The inverse of `to_json`."""
        try:
            saved = json.loads(text)
            version, stats, mode = saved["version"], saved["stats"], saved["mode"]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"this is not the text that `to_json` gives: {error!r}") from None
        if version != VERSION:
            raise InputError(f"this normalizer is of version {version!r}; upgrade unspool")
        return cls(stats, mode)


def _forward(xp: Any, x: Any, centre: Any, spread: Any, clips: bool) -> Any:
    scaled = (x - centre) / spread
    return xp.clip(scaled, -1.0, 1.0) if clips else scaled


def _plain(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {key: checks.as_array(key, value).tolist() for key, value in summary.items()}


def _scaling(name: str, summary: Mapping[str, Any], mode: str) -> _Scaling:
    def statistic(key: str) -> Array:
        if key not in summary:
            raise FieldError(f"mode {mode!r} needs {key!r} among the statistics of {name!r}")
        label = f"{key!r} of {name!r}"
        return checks.finite(label, checks.as_numbers(label, summary[key]).astype(np.float64))

    first, second = map(statistic, MODES[mode])
    if first.shape != second.shape:
        raise InputError(f"the statistics of {name!r} differ in shape")
    centre, spread = (
        (first, second) if mode == "mean_std" else ((first + second) / 2, (second - first) / 2)
    )
    if (spread < 0).any():
        raise InputError(f"the statistics of {name!r} give a negative range")
    negligible = 1e-12 * np.abs(centre) + 1e-30
    if mode == "quantile" and {"min", "max"} <= summary.keys():
        # A dimension that seldom moves, such as a gripper, keeps its rare values apart.
        widest = np.maximum(statistic("max") - centre, centre - statistic("min"))
        spread = np.where(spread > negligible, spread, widest)
    unit = checks.real(f"the unit of {name!r}", summary.get("unit", 1), 1, 2**32)
    spread = np.where(spread > negligible, spread, 1.0)
    return _Scaling(np.array(centre * unit), np.array(spread * unit), mode == "quantile")

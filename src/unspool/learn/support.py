"""Numbers as distributions over bins, as MuZero learns values and rewards."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .. import checks
from ..errors import InputError
from .libraries import as_floats, constant, device_of, together

SLOPE = 0.001
WIDEST, MOST_BINS = 1e15, 2**20


@dataclass(frozen=True)
class Support:
    """`bins` evenly spaced points from `low` to `high`, for NumPy, torch or JAX.

    With `scale`, the points are values of h(x) = sign(x)(sqrt(|x| + 1) - 1) + 0.001x. A position
    that holds NaN gives NaN and no gradient, so `masked_mean` can leave it out. Results are
    float32, unless the input is float64.
    """

    low: float
    high: float
    bins: int
    _: KW_ONLY
    scale: bool = True

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            object.__setattr__(self, name, checks.real(name, getattr(self, name), -WIDEST, WIDEST))
        object.__setattr__(self, "bins", checks.integer("bins", self.bins, 2, MOST_BINS))
        checks.flag("scale", self.scale)
        if self.low >= self.high:
            raise InputError(f"low must be under high, got {self.low} and {self.high}")

    def encode(self, x: Any) -> Any:
        """[...] to [..., bins]: h(x), clipped, and split between the two nearest bins."""
        xp, x = together(x=x)
        x, places = as_floats(xp, x), xp.arange(self.bins, device=device_of(x))
        lower, share = (part[..., None] for part in self._split(xp, x))
        share = xp.where(xp.isnan(x)[..., None], math.nan, share)
        return xp.where(places == lower, 1 - share, xp.where(places == lower + 1, share, 0 * share))

    def decode(self, probabilities: Any) -> Any:
        """[..., bins] to [...]: the number whose h is the mean of each distribution."""
        xp, masses = together(probabilities=probabilities)
        if tuple(masses.shape[-1:]) != (self.bins,):
            raise InputError(f"probabilities must be [..., {self.bins}], got {tuple(masses.shape)}")
        masses = as_floats(xp, masses)
        points = np.linspace(self.low, self.high, self.bins)
        mean = xp.sum(
            masses * xp.asarray(points, dtype=masses.dtype, device=device_of(masses)), axis=-1
        )
        is_number = xp.isfinite(mean)
        return xp.where(is_number, self._unscaled(xp, xp.where(is_number, mean, 0.0)), math.nan)

    def cross_entropy(self, logits: Any, x: Any) -> Any:
        """[..., bins] and [...] to [...]: the loss of `logits` against `encode(x)`."""
        xp, logits, x = together(logits=logits, x=x)
        self._check_logits(tuple(logits.shape), tuple(x.shape))
        logits, x = as_floats(xp, logits), as_floats(xp, x)
        largest = xp.max(constant(logits), axis=-1, keepdims=True)
        is_number = xp.isfinite(largest) & ~xp.isnan(x)[..., None]
        logits = xp.where(is_number, logits, 0.0) - xp.where(is_number, largest, 0.0)
        lower, share = self._split(xp, x)
        masses = xp.astype(xp.stack([1 - share, share], axis=-1), logits.dtype)
        chosen = xp.take_along_axis(logits, xp.stack([lower, lower + 1], axis=-1), axis=-1)
        chosen = xp.where((masses > 0) | xp.isfinite(chosen), chosen, 0.0)
        loss = xp.log(xp.sum(xp.exp(logits), axis=-1)) - xp.sum(masses * chosen, axis=-1)
        return xp.where(is_number[..., 0], loss, math.nan)

    def _split(self, xp: Any, x: Any) -> tuple[Any, Any]:
        """The bin at or below each number, and the share of its mass that the next one gets."""
        low, high = (float(self._unscaled(np, np.float64(end))) for end in (self.low, self.high))
        x = xp.where(x < low, low, xp.where(x > high, high, xp.where(xp.isnan(x), low, x)))
        scaled = x / (xp.sqrt(xp.abs(x) + 1) + 1) + SLOPE * x if self.scale else x
        gap = (self.high - self.low) / (self.bins - 1)
        # Counting bins from 0 rather than from `low` keeps small numbers precise.
        origin, phase = divmod(-self.low / gap, 1)
        place = scaled / gap + phase
        lower = xp.clip(xp.floor(place), -origin, self.bins - 2 - origin)
        share = place - lower
        share = xp.where(share < 0, 0.0, xp.where(share > 1, 1.0, share))
        number = xp.asarray(constant(lower) + origin)  # NumPy 2.0 casts no scalars
        return xp.astype(number, xp.asarray(0).dtype), share

    def _unscaled(self, xp: Any, y: Any) -> Any:
        """The inverse of h, in a form that subtracts no two numbers that are nearly equal."""
        if not self.scale:
            return y
        slope = 1 + 2 * SLOPE
        root = 2 * y / (xp.sqrt(slope**2 + 4 * SLOPE * xp.abs(y)) + slope)  # +-(sqrt(|x| + 1) - 1)
        return root * (xp.abs(root) + 2)

    def _check_logits(self, shape: tuple[int, ...], lead: tuple[int, ...]) -> None:
        if shape != (*lead, self.bins):
            message = (
                f"logits must have shape {(*lead, self.bins)} for values of shape {lead}, "
                f"got {shape}"
            )
            if shape[: len(lead)] == lead and (extra := shape[len(lead) : -1]):
                message += (
                    f"; the extra axes {extra} often mean that a dense layer met an observation "
                    "with several axes, so flatten it first"
                )
            raise InputError(message)

"""Means that leave padding out."""

import math
from typing import Any, Literal

from .. import checks
from ..errors import InputError, InputTypeError
from ..group import Group, checked_group
from .libraries import as_floats, together


def masked_mean(
    values: Any, mask: Any, *, over: Literal["samples", "steps"], ranks: Group | None = None
) -> Any:
    """The mean of `values` [B, ...] where `mask` is true, for NumPy, torch or JAX.

    The mask's shape must be a prefix of the values'. `over="samples"` gives the mean of each
    sample's own mean, as batches of one would; `over="steps"` pools all entries. Padding, even
    NaN, reaches neither the result nor the gradient. Samples with nothing real are left out, and
    if all are, the result is 0. It is float32, unless the values are float64.

    With `ranks`, it is scaled so that the mean of their results, or gradients, is that of one batch
    with all their rows.
    """
    if ranks is None:
        return _mean(values, mask, over, None)
    with checked_group(ranks)._together("masked_mean"):
        return _mean(values, mask, over, ranks)


def _mean(values: Any, mask: Any, over: str, ranks: Group | None) -> Any:
    by_sample = checks.choice("over", over, ("samples", "steps")) == "samples"
    xp, values, mask = together(values=values, mask=mask)
    shape, prefix = tuple(values.shape), tuple(mask.shape)
    if mask.dtype != xp.bool:
        raise InputTypeError(f"mask must hold booleans, got {mask.dtype}; pass `mask > 0`")
    if not prefix or shape[: len(prefix)] != prefix:
        raise InputError(
            f"the mask's shape {prefix} must be how that of the values, {shape}, starts; "
            "nothing is broadcast, so fix their axes first"
        )
    groups = shape[0] if by_sample else 1
    cells, width = math.prod(prefix[by_sample:]), math.prod(shape[len(prefix) :])
    values, mask = as_floats(xp, values), xp.reshape(mask, (groups, cells, 1))
    sums = xp.sum(xp.where(mask, xp.reshape(values, (groups, cells, width)), 0.0), axis=(1, 2))
    counts = xp.astype(xp.sum(mask, axis=(1, 2)), values.dtype) * width
    means = sums / xp.where(counts > 0, counts, 1.0)
    if ranks is not None:
        own = int(xp.sum(counts > 0)) if by_sample else int(xp.sum(mask)) * width
        share = float(ranks._gather("masked_mean", own).mean()) or 1.0
        return xp.sum(means if by_sample else sums) / share
    present = xp.sum(xp.astype(counts > 0, values.dtype))
    return xp.sum(means) / xp.where(present > 0, present, 1.0)

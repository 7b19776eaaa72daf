"""Padding batches to fixed shapes, for compilers that specialise on those."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import checks, nested
from ..checks import Array
from ..errors import InputError, InputTypeError
from ..limits import require_memory

Shape = int | Sequence[int | None]
_LIKE_ID = ("id", "first")  # have no masks, and the batch's own axes


def pad_to(
    batch: Mapping[str, Any], shape: Shape, by_field: Mapping[str, Shape] = {}, *, pad: Any = 0
) -> dict[str, Any]:
    """A batch with its padded axes as long as `shape` says: rows, then any of time or of items.

    A field's padded axes are those of its mask. Fields without one get one, over their rows. An
    axis that `shape` leaves out or gives as None stays as it is. `by_field` has the shapes of some
    fields or nests that differ. Padding is `pad`, one value or a map by field; `id` gets -1.
    """
    if not isinstance(batch, Mapping) or "packing" in batch:
        raise InputTypeError("pad_to takes a batch of NumPy arrays that is not packed")
    masks = dict(batch.get("mask", {}))
    leaves = nested.by_name({key: x for key, x in batch.items() if key != "mask"})
    leaves = {name: x for name, x in leaves.items() if getattr(x, "ndim", 0)}
    shapes = nested.most_specific(by_field, nested.expander([*leaves, *masks], "by_field"))
    pads = dict.fromkeys(leaves, 0 if isinstance(pad, Mapping) else pad)
    if isinstance(pad, Mapping):
        pads |= nested.most_specific(nested.by_name(pad), nested.expander(leaves, "pad"))
    pads |= {"id": -1, "first": 0, "weight": 0, "lengths": 0, "discount": 0}
    rows = leaves["id"].shape[:1] if "id" in leaves else ()
    for name, leaf in leaves.items():
        if name not in shapes and rows and leaf.shape[:1] != rows:
            raise InputError(f"{name!r} has other rows than `id`; give its shape in `by_field`")
        if name not in masks:
            real = np.asarray(batch["id"]) >= 0 if name in _LIKE_ID else np.ones(len(leaf), bool)
            masks[name] = real
    padded = {
        name: _padded(name, leaf, masks[name].ndim, shapes.get(name, shape), pads[name])
        for name, leaf in leaves.items()
    }
    masks = {
        name: _padded(name, x, x.ndim, shapes.get(name, shape), 0) for name, x in masks.items()
    }
    return {**nested.rebuilt(batch, padded), "mask": masks}


def _padded(name: str, leaf: Any, axes: int, shape: Shape, pad: Any) -> Array:
    array = checks.as_array(name, leaf)
    wanted, sizes = list(array.shape), shape if isinstance(shape, tuple | list) else [shape]
    for axis, size in enumerate(sizes[:axes]):
        if size is not None:
            wanted[axis] = checks.integer(f"axis {axis} of {name!r}", size, wanted[axis])
    if tuple(wanted) == array.shape:
        return array
    require_memory(array.itemsize * math.prod(wanted), repr(name), "pad it less")
    result = np.zeros(wanted, array.dtype)
    if not (type(pad) is int and pad == 0) and array.dtype != checks.TEXT:
        label = f"the pad value of {name!r}"
        value = checks.finite(label, checks.cast(label, checks.as_array(label, pad), array.dtype))
        if value.shape not in ((), array.shape[axes:]):
            raise InputError(f"{label} must be a number or have shape {array.shape[axes:]}")
        result[...] = value
    result[tuple(map(slice, array.shape))] = array
    return result

"""Joining the batches of several samplers, whose fields may differ in shape."""

from typing import Any

import numpy as np

from .. import nested
from ..checks import TEXT, Array
from ..errors import FieldError, InputError
from ..kernels.index import NONE
from ..nested import Path, name_of
from .builder import Batch
from .episodes import layout_of

_NEUTRAL = {"weight": np.float32(1), "relabelled": np.False_}  # for samplers that have none
_PADDED_FREELY: dict[Path, int] = {("id",): NONE, ("first",): False}  # these need no mask


def join(batches: dict[int, Batch], fill_missing: bool) -> Batch:
    """The rows of batches by source, end to end. The batches are used up."""
    parts = list(batches.values())
    kinds = {("lengths" in part, part.pop("packing", None) is not None) for part in parts}
    if len(kinds) > 1:
        raise InputError("whole episodes mix only with whole episodes, all padded or all packed")
    ((whole, packed),) = kinds
    counts = [len(part["lengths" if whole else "id"]) for part in parts]
    for key, neutral in _NEUTRAL.items():
        if any(key in part for part in parts):
            for part, count in zip(parts, counts, strict=True):
                if key not in part:
                    part[key] = np.full(count, neutral)
    for part in parts:
        part.pop("padding", None)
        part.pop("source", None)
    try:
        batch: Batch = _alike(parts)
    except (KeyError, TypeError, ValueError):
        batch = _unlike(batches, counts, packed, fill_missing)
    batch["source"] = np.array(list(batches)).repeat(counts)
    return batch | layout_of(batch["lengths"], packed) if whole else batch


def _alike(nests: list[Any]) -> Any:
    """Nests of one form, end to end."""
    first = nests[0]
    if len(set(map(type, nests))) > 1:
        raise TypeError
    if type(first) is np.ndarray:
        return np.concatenate(nests)
    if len(set(map(len, nests))) > 1:
        raise KeyError
    if type(first) is tuple:
        return tuple(_alike(list(members)) for members in zip(*nests, strict=True))
    return {key: _alike([nest[key] for nest in nests]) for key in first}


def _unlike(
    batches: dict[int, Batch], counts: list[int], packed: bool, fill_missing: bool
) -> Batch:
    parts, sources = list(batches.values()), list(batches)
    masks: list[dict[str, Array]] = [part.pop("mask", {}) for part in parts]
    tables = [dict(nested.leaves(part, lambda *_: False)) for part in parts]

    joined: dict[Path, Array] = {}
    for path in dict.fromkeys(path for table in tables for path in table):
        name, arrays = name_of(path), [table.get(path) for table in tables]
        if lacking := [source for source, x in zip(sources, arrays, strict=True) if x is None]:
            if not fill_missing:
                raise FieldError(
                    f"sampler {lacking[0]} of the mixture has no {name!r}; "
                    "`rename` it, leave it out of the others, or pass `fill_missing=True`"
                )
            is_per_step = packed and path[0] != "next_obs"
            rows = [len(part["id"]) for part in parts] if is_per_step else counts
            arrays = _filled(name, arrays, masks, rows)
        present = [x for x in arrays if x is not None]
        if len({(x.ndim, x.dtype == TEXT) for x in present}) > 1:
            found = ", ".join(f"{x.dtype} {x.shape[1:]}" for x in present)
            raise InputError(f"the samplers' {name!r} cannot be joined: its rows are {found}")
        joined[path] = _concatenated(present, _PADDED_FREELY.get(path, 0))
        depth = _last_differing(present) if path not in _PADDED_FREELY else 0
        if depth or any(name in table for table in masks):
            depth = max(depth, *(table[name].ndim for table in masks if name in table), 1)
            for table, array in zip(masks, present, strict=True):
                table[name] = _extended(table.get(name), array.shape[:depth])
    for name in masks[0]:
        if len({table[name].ndim if name in table else 0 for table in masks}) == 1:
            joined["mask", name] = _concatenated([table[name] for table in masks], False)

    batch: Batch = nested.fill(nested.template(list(joined)), list(joined.values()))
    return batch


def _filled(
    name: str, arrays: list[Array | None], masks: list[dict[str, Array]], rows: list[int]
) -> list[Array | None]:
    """Zeros, under a false mask, for the parts that lack a field."""
    model = next(x for x in arrays if x is not None)
    for place, array in enumerate(arrays):
        if array is None:
            arrays[place] = np.zeros((rows[place], *model.shape[1:]), model.dtype)
            masks[place][name] = np.zeros(rows[place], bool)
    return arrays


def _last_differing(arrays: list[Array]) -> int:
    """How many leading axes cover all those after the first in which shapes differ; 0 if none."""
    shapes = {array.shape[1:] for array in arrays}
    sizes = zip(*shapes, strict=True) if len(shapes) > 1 else ()
    return max((axis + 2 for axis, found in enumerate(sizes) if len(set(found)) > 1), default=0)


def _extended(mask: Array | None, shape: tuple[int, ...]) -> Array:
    if mask is None:
        return np.ones(shape, bool)
    if mask.shape == shape:
        return mask
    return np.broadcast_to(mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)


def _concatenated(arrays: list[Array], pad: Any) -> Array:
    """Arrays end to end, padded on the right in their other axes."""
    if len(shapes := {array.shape[1:] for array in arrays}) == 1:
        return np.ascontiguousarray(np.concatenate(arrays))
    shape = sum(map(len, arrays)), *map(max, zip(*shapes, strict=True))
    out, start = np.zeros(shape, np.result_type(*arrays)), 0
    if pad:
        out.fill(pad)
    for array in arrays:
        out[start : start + len(array), *map(slice, array.shape[1:])] = array
        start += len(array)
    return out

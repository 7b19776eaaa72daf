"""Samples of different lengths as one batch, and back."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .. import checks, nested
from ..errors import FieldError, InputError, InputTypeError
from ..transposing import BARE, Transposed
from .leaves import Shaping, join, restored

_PLAIN = Shaping()
_PYTHON = (bool, int, float, list, range)


def collate(
    samples: Iterable[Any],
    *,
    ragged: str | Iterable[str] | Mapping[str, int | Sequence[int]] | None = None,
    pad: Any = 0,
    packed: bool = False,
    multiple: int | Mapping[str, Any] | None = None,
    size: int | Mapping[str, Any] | None = None,
    key: str | None = None,
) -> Any:
    """Stack samples: nested dicts and tuples of NumPy arrays, CPU tensors, numbers and strings.

    Axis 0 of any array may vary. `ragged` maps fields to other axes that may, or lists fields in
    which all may. Arrays are padded on the right with `pad`, to the longest, to a `multiple` or to
    a `size`; each of these is one value or a map by field. `batch["mask"][field]` is true for real
    entries, and reaches to the last axis that may vary.

    With `packed`, arrays are joined along axis 0 instead, and `batch["offsets"][field]` is [B + 1].
    `key` renames "mask" or "offsets". If samples are tuples, that dict is the batch's last item; if
    they are arrays, the batch is a pair of the array and its mask or offsets.
    """
    listed = [] if isinstance(samples, Mapping | str) or not np.iterable(samples) else list(samples)
    if not listed:
        raise InputTypeError(f"samples must be a list of one or more, got {type(samples).__name__}")
    if checks.flag("packed", packed) and any(x is not None for x in (ragged, multiple, size)):
        raise InputError("packed arrays have no padding, so they take no ragged, multiple or size")
    first, key = listed[0], _checked_key(key) or ("offsets" if packed else "mask")
    transposed = Transposed(listed)
    columns, shape = transposed.columns, transposed.shape
    if isinstance(shape, dict) and key in shape:
        raise FieldError(f"the samples have the key {key!r}, which the batch needs; pass `key=`")
    shapings = _shapings(columns, ragged, pad, multiple, size)

    has_tensors = any(checks.is_tensor(values[0]) for values in columns.values())
    joined: dict[str, Any] = {}
    extras = {}
    for name, values in columns.items():
        if isinstance(values[0], str) and all(isinstance(value, str) for value in values):
            joined[name] = values
            continue
        array, extra = join(name, values, shapings.get(name, _PLAIN), packed)
        follows = has_tensors and type(values[0]) in _PYTHON and array.dtype != checks.TEXT
        if follows or checks.is_tensor(values[0]):
            array = restored(array, values)
            extra = None if extra is None else sys.modules["torch"].from_numpy(extra)
        joined[name] = array
        if extra is not None:
            extras[name] = extra
    batch = nested.map_leaves(joined.__getitem__, shape)
    if isinstance(shape, dict):
        batch[key] = extras
        return batch
    return (*batch, extras) if isinstance(first, tuple) else (batch, extras.get(BARE))


def uncollate(batch: Any, *, key: str | None = None) -> list[Any]:
    """The samples of a batch from `collate`, as views of it, with the padding cut away."""
    if isinstance(batch, Mapping):
        keys = [_checked_key(key)] if key is not None else ["mask", "offsets"]
        key = next((name for name in keys if isinstance(batch.get(name), Mapping)), None)
        if key is None:
            raise FieldError(
                f"the batch has no dict {' or '.join(map(repr, keys))}; pass its `key=`"
            )
        extras, nest = batch[key], {name: x for name, x in batch.items() if name != key}
    elif not isinstance(batch, tuple | list) or len(batch) < 2:
        raise InputTypeError(f"batch must be what collate returned, got {type(batch).__name__}")
    elif isinstance(batch[-1], Mapping):
        extras, nest = batch[-1], tuple(batch[:-1])  # type: ignore[assignment]
    else:
        extras, nest = {BARE: batch[1]}, batch[0]
    transposed = Transposed([nest])
    columns, shape = transposed.columns, transposed.shape
    rows = {name: _cut(name, array, extras.get(name)) for name, (array,) in columns.items()}
    if len(counts := set(map(len, rows.values()))) != 1:
        found = {name: len(values) for name, values in rows.items()}
        raise InputError(f"the batch's fields must have one number of samples, got {found}")
    return [nested.map_leaves(lambda name, i=i: rows[name][i], shape) for i in range(counts.pop())]  # type: ignore[misc]


def _cut(name: str, array: Any, extra: Any) -> list[Any]:
    """Each sample's part of an array, given its mask or its offsets."""
    if not isinstance(array, list) and not getattr(array, "ndim", 0):
        raise InputError(f"{name!r} must have a row per sample, got {array!r}")
    if extra is None:
        return list(array)
    extra, shape = checks.as_numbers(f"the mask or offsets of {name!r}", extra), np.shape(array)
    if extra.dtype.kind == "i" and extra.ndim == 1 and extra[-1:].tolist() == [shape[0]]:
        return [array[start:stop] for start, stop in pairwise(extra.tolist())]
    if extra.dtype != bool or extra.ndim < 2 or tuple(shape[: extra.ndim]) != extra.shape:
        raise InputError(f"{name!r}, of shape {tuple(shape)}, does not fit its mask or offsets")
    axes = range(1, extra.ndim)
    lengths = [extra.any(tuple(set(axes) - {axis})).sum(1).tolist() for axis in axes]
    return [array[i, *map(slice, own)] for i, own in enumerate(zip(*lengths, strict=True))]


def _checked_key(key: Any) -> str | None:
    if not isinstance(key, str | None):
        raise InputTypeError(f"key must be a string, got {key!r}")
    return key


def _shapings(
    columns: dict[str, list[Any]], ragged: Any, pad: Any, multiple: Any, size: Any
) -> dict[str, Shaping]:
    """The options of each field that has any. The most specific name counts."""
    if ragged is not None and not isinstance(ragged, Mapping):
        ragged = dict.fromkeys(checks.names("ragged", ragged), ...)
    options = ragged, None if type(pad) is int and pad == 0 else pad, multiple, size
    found: dict[str, Shaping] = {}
    for option, given in zip(Shaping._fields, options, strict=True):
        if given is None:
            continue
        if isinstance(given, Mapping):
            checks.names(option, list(given))
            by_name = nested.most_specific(given, nested.expander(columns, option))
        else:  # booleans are often masks, which one value for all fields must not make true
            by_name = {
                name: given for name, x in columns.items() if option != "pad" or _is_number(x)
            }
        for name, value in by_name.items():
            found[name] = found.get(name, _PLAIN)._replace(**{option: value})
    return found


def _is_number(values: list[Any]) -> bool:
    """Whether a field holds numbers, rather than booleans or text."""
    first: Any = next((value for value in values if not isinstance(value, list) or value), [])
    if checks.is_tensor(first):
        return bool(first.dtype != sys.modules["torch"].bool)
    return checks.as_array("a field", first).dtype.kind in "iuf"

"""One field of many samples, as one padded or packed array."""

import contextlib
import math
import sys
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..checks import TEXT, Array
from ..errors import InputError, InputTypeError
from ..kernels.collate import stack_arrays
from ..kernels.index import NONE, Ints
from ..kernels.memory import FINDER, find_arrays
from ..limits import require_memory
from ..ragged import offsets_of
from ..transposing import MOST_LISTED

LARGEST_JOINED = 2**15  # items; larger tensors are quicker to convert than to copy twice
_FINDER, _BYTE = FINDER.address, np.dtype(np.uint8)
_ZEROS, _NO_MASK = np.zeros(0, _BYTE), np.zeros((0, 0), bool)
_DTYPE = attrgetter("dtype")


class Shaping(NamedTuple):
    """A field's options, each None if it was not given."""

    ragged: Any = None  # axes, or `...` for all
    pad: Any = None
    multiple: Any = None
    size: Any = None


class Found(NamedTuple):
    """Contiguous arrays that differ only in length."""

    places: Ints  # [B, 2]: addresses and lengths
    longest: int
    model: Array  # has their dtype and other axes, and keeps a copy of them alive


def join(
    name: str, values: list[Any], shaping: Shaping, packed: bool
) -> tuple[Array, Array | None]:
    """The values as one array, with its mask or its offsets unless they are scalars."""
    kinds = set(map(type, values))
    if shaping.ragged is None and (found := _find(values, kinds)):
        return _copied(name, found, shaping, packed)
    if shaping.ragged is None and kinds == {np.ndarray} and values[0].ndim:  # perhaps strided
        ordered = [value.copy() for value in values]
        if found := _find(ordered, kinds):
            return _copied(name, found, shaping, packed)
    if len(kinds) == 1 and (scalars := _scalars(name, values)) is not None:
        return scalars, None
    arrays = _as_arrays(name, values)
    if not arrays[0].ndim:
        return np.array(arrays), None
    if shaping.ragged is None and (found := _find(arrays, {np.ndarray})):
        return _copied(name, found, shaping, packed)
    named = _axes(name, shaping.ragged, arrays[0].ndim)
    shapes = np.array([array.shape for array in arrays])
    for axis in np.flatnonzero(shapes.min(0) != shapes.max(0)).tolist():
        if axis and axis not in named:
            remedy = "" if packed else f"; if it may, pass `ragged={{{name!r}: {axis}}}`"
            raise InputError(f"axis {axis} of {name!r} varies: {_listing(arrays)}{remedy}")
    if packed:
        return np.concatenate(arrays), offsets_of(shapes[:, 0])
    shape, depth = _padded_shape(name, shapes.max(0).tolist(), named, shaping), max(named) + 1
    _require(name, (len(arrays), *shape), arrays[0].dtype)
    out = np.full((len(arrays), *shape), _pad(name, shaping, arrays[0].dtype))
    mask = np.zeros(out.shape[: 1 + depth], bool)
    for i, array in enumerate(arrays):
        region: Any = i, *map(slice, array.shape[:depth])
        out[region], mask[region] = array, True
    return out, mask


def _find(values: list[Any], kinds: set[type]) -> Found | None:
    """Where the values lie, if they are NumPy arrays or tensors that can be copied as bytes."""
    first = values[0]
    if kinds == {np.ndarray} and first.dtype.kind in "biuf":
        places = np.empty((len(values), 2), np.int64)
        longest = find_arrays(_FINDER, id(values), places)
        return Found(places, longest, first) if longest != NONE else None
    torch = sys.modules.get("torch")
    if torch is None or kinds != {torch.Tensor} or set(map(_DTYPE, values)) != {first.dtype}:
        return None
    if not first.ndim or first.numel() > LARGEST_JOINED:
        return None
    try:  # one conversion of all, as each takes longer than its copy
        joined = np.ascontiguousarray(checks.from_tensor(torch.cat(values)))
    except (RuntimeError, TypeError, ValueError):
        return None
    if not joined.size or joined.dtype.kind not in "biuf":
        return None
    places, row = np.empty((len(values), 2), np.int64), joined[0]
    places[:, 1] = lengths = np.fromiter(map(torch.Tensor.numel, values), np.int64) // row.size
    places[:, 0] = (lengths.cumsum() - lengths) * row.nbytes + joined.ctypes.data
    return Found(places, int(lengths.max()), joined)


def _scalars(name: str, values: list[Any]) -> Array | None:
    """[B], if the values, all of one type, are numbers or tensors of one dtype with no axes."""
    if isinstance(values[0], int | float | np.number | np.bool_):
        array = checks.as_array(repr(name), values)  # NumPy turns huge integers into floats
        return None if type(values[0]) is int and array.dtype.kind == "f" else array
    if checks.is_tensor(values[0]) and not values[0].ndim and len(set(map(_DTYPE, values))) == 1:
        with contextlib.suppress(RuntimeError, TypeError):
            return checks.as_array(repr(name), sys.modules["torch"].stack(values))
    return None


def _copied(name: str, found: Found, shaping: Shaping, packed: bool) -> tuple[Array, Array]:
    places, width, model = found
    rest, dtype, pattern = model.shape[1:], model.dtype, _ZEROS
    if packed:
        extra, mask, width = offsets_of(places[:, 1]), _NO_MASK, NONE
        out = np.empty((extra[-1], *rest), dtype)
    else:
        if shaping.multiple is not None or shaping.size is not None:
            (width,) = _padded_shape(name, [width], [0], shaping)
        if shaping.pad is not None:
            pattern = _pad(name, shaping, dtype).reshape(1).view(_BYTE)
        _require(name, (len(places), width, *rest), dtype)
        extra = mask = np.empty((len(places), width), bool)
        out = np.empty(mask.shape + rest, dtype)
    size = math.prod(rest) * dtype.itemsize
    stack_arrays(places, size, width, pattern, np.ndarray(out.nbytes, _BYTE, out), mask)
    return out, extra


def _as_arrays(name: str, values: list[Any]) -> list[Array]:
    """Arrays of one dtype and number of axes. An empty list fits any."""
    arrays = [
        checks.as_array(f"sample {i}: {name!r}", x.float() if _is_bfloat16(x) else x)
        for i, x in enumerate(values)
    ]
    typical = [array for array in arrays if array.shape != (0,)] or arrays
    if len({array.ndim for array in typical}) > 1 or (
        len(typical) < len(arrays) and not typical[0].ndim
    ):
        raise InputError(f"{name!r} differs in its number of axes: {_listing(arrays)}")
    dtypes = {array.dtype for array in typical}
    if TEXT in dtypes and len(dtypes) > 1:
        raise InputTypeError(f"{name!r} is text in some samples and numbers in others")
    dtype, label = np.result_type(*dtypes), f"{name!r}, whose samples differ in dtype,"
    empty = np.empty((0, *typical[0].shape[1:]), dtype)
    return [empty if x.shape == (0,) else checks.cast(label, x, dtype) for x in arrays]


def _is_bfloat16(value: Any) -> bool:
    return checks.is_tensor(value) and value.dtype == sys.modules["torch"].bfloat16


def restored(array: Array, values: list[Any]) -> Any:
    """A tensor of the values' kind. NumPy has no bfloat16, so those went by way of float32."""
    tensor = sys.modules["torch"].from_numpy(array)
    return (
        tensor.bfloat16()
        if array.dtype == np.float32 and all(map(_is_bfloat16, values))
        else tensor
    )


def _axes(name: str, ragged: Any, rank: int) -> list[int]:
    """The axes that `ragged` names, or else axis 0."""
    if ragged is ...:
        return list(range(rank))
    label = f"a ragged axis of {name!r}"
    named = checks.integers(label, 0 if ragged is None else ragged).ravel().tolist()
    return [checks.integer(label, axis, -rank, rank - 1) % rank for axis in named] or [0]


def _padded_shape(name: str, shape: list[int], axes: list[int], shaping: Shaping) -> list[int]:
    for option, given in (("multiple", shaping.multiple), ("size", shaping.size)):
        if given is None:
            continue
        label = f"the {option} of {name!r}"
        numbers = given if isinstance(given, list | tuple) else [given] * len(axes)
        if len(numbers) != len(axes):
            raise InputError(f"{label} must be a number, or one for each of the axes {axes}")
        for axis, number in zip(axes, numbers, strict=True):
            wanted = checks.integer(label, number, option == "multiple", 2**40)
            if option == "size" and shape[axis] > wanted:
                raise InputError(f"{label} is {wanted}, but axis {axis} needs {shape[axis]}")
            shape[axis] = wanted if option == "size" else -(-shape[axis] // wanted) * wanted
    return shape


def _pad(name: str, shaping: Shaping, dtype: np.dtype[Any]) -> Array:
    if shaping.pad is None:
        return np.zeros((), dtype)
    label = f"the pad value of {name!r}"
    if type(shaping.pad) in (bool, int, float):
        return _known_pad(label, shaping.pad, dtype)
    return _checked_pad(label, shaping.pad, dtype)


def _checked_pad(label: str, pad: Any, dtype: np.dtype[Any]) -> Array:
    if (value := checks.as_array(label, pad)).ndim:
        raise InputError(f"{label} must be one value, got shape {value.shape}")
    return checks.cast(label, value, dtype).copy()


_known_pad = lru_cache(typed=True)(_checked_pad)


def _require(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if (nbytes := math.prod(shape) * dtype.itemsize) > 1 << 28:
        require_memory(nbytes, f"{name!r}, padded to {shape},", "use fewer samples, or pack them")


def _listing(arrays: list[Array]) -> str:
    """Each sample's shape; of very many, the first with each shape."""
    shapes = list(enumerate(array.shape for array in arrays))
    if len(shapes) > MOST_LISTED:
        shapes = sorted({shape[1:]: (i, shape) for i, shape in shapes[::-1]}.values())[:MOST_LISTED]
    return ", ".join(f"sample {i} has {shape}" for i, shape in shapes)

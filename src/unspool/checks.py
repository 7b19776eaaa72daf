"""Turning what users pass into numbers and arrays, without changing a value."""

import math
import numbers
import operator
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError, InputTypeError

Array = NDArray[Any]

TEXT = np.dtypes.StringDType()
_STRICT_TEXT = np.dtypes.StringDType(coerce=False)


def integer(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """An option that is a whole number. Floats such as 1e6 count."""
    if type(value) is int and least <= value <= most:
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputTypeError(f"{name} must be an integer, got {value!r}")
    _within(name, value, least, most)
    return operator.index(value)


def real(name: str, value: Any, least: float, most: float) -> float:
    """An option that is a number."""
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise InputTypeError(f"{name} must be a number, got {value!r}")
    _within(name, value, least, most)
    return float(value)


def timeout(seconds: Any) -> float:
    return real("timeout", seconds, 0.001, 10**7)


def _within(name: str, value: Any, least: float, most: float) -> None:
    if not least <= value <= most:
        limits = f"at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise InputError(f"{name} must be {limits}, got {value!r}")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """An option that is one of a few strings."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return str(value)


def names(option: str, value: Any) -> tuple[str, ...]:
    """An option that is one name or several."""
    listed = (value,) if isinstance(value, str) or not np.iterable(value) else tuple(value)
    for name in listed:
        if not isinstance(name, str):
            raise InputTypeError(f"{option} must be a name or a list of names, got {value!r}")
    return listed


def path(value: Any) -> Path:
    """An absolute one, which a later change of directory leaves as it is."""
    if not isinstance(value, str | os.PathLike) or not isinstance(text := os.fspath(value), str):
        raise InputTypeError(f"path must be a string or a Path, got {value!r}")
    if not text or "\0" in text:
        raise InputError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text)).absolute()


def is_tensor(value: Any) -> bool:
    """Whether this is a torch tensor, or its class. torch is not imported."""
    return hasattr(value, "requires_grad")


def from_tensor(value: Any) -> Any:
    """A torch tensor as an array that shares its memory. Anything else is returned as it is."""
    tracked = getattr(value, "requires_grad", None)
    return value if tracked is None else (value.detach() if tracked else value).numpy()


def as_array(label: str, value: Any) -> Array:
    """`value` as an array of numbers or of text, with no copy where possible."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    try:
        array = np.asarray(value := from_tensor(value))
        if array.dtype.kind == "O":
            array = np.asarray(value := array.tolist())
        if array.dtype.kind in "UT":
            return np.asarray(np.asarray(value, object), _STRICT_TEXT).astype(TEXT)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputTypeError(f"{label} is not one array of numbers or of text: {error}") from None
    if array.dtype.kind not in "biuf":
        kind = array.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise InputTypeError(f"{label} must hold booleans, integers, floats or text, got {kind}")
    if np.ma.is_masked(value):
        raise InputError(f"{label} has masked entries; give them values with `.filled()`")
    return array


def as_numbers(label: str, value: Any) -> Array:
    if (array := as_array(label, value)).dtype == TEXT:
        raise InputTypeError(f"{label} must hold numbers, got text")
    return array


def cast(label: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """`array` as `dtype`, if that changes no value. Rounding float64 to float32 is fine."""
    if array.dtype == dtype:
        return array
    if array.size == 0:
        return np.empty(array.shape, dtype)
    if TEXT in (dtype, array.dtype):
        wanted, given = ("text", array.dtype) if dtype == TEXT else (dtype, "text")
        raise InputTypeError(f"{label} must hold {wanted}, got {given}")
    if np.can_cast(array.dtype, dtype) and (array.dtype.kind == "f" or array.itemsize < 8):
        return array.astype(dtype)
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if dtype == np.float32 and array.dtype.kind == "f":
            changed = np.isinf(result) & np.isfinite(array)
        else:
            changed = (result.astype(array.dtype) != array) | (result != array)
            if dtype.kind == "f":
                changed &= array == array
    if changed.any():
        raise InputError(
            f"{label} is stored as {dtype}, which cannot hold {first_of(array, changed)}; "
            "convert it yourself, or declare a wider dtype with `schema=`"
        )
    return result


def finite(label: str, array: Array) -> Array:
    if not (good := np.isfinite(array)).all():
        raise InputError(f"{label} must be finite, got {first_of(array, ~good)}")
    return array


def first_of(array: Array, where: Array) -> str:
    """The first marked value and its place, for a message."""
    place = tuple(int(axis) for axis in np.argwhere(where)[0])
    return f"{array[place]}" + (f" (at index {list(place)})" if place else "")


def integers(label: str, value: Any) -> NDArray[np.int64]:
    """A fresh, contiguous int64 copy of ids or positions."""
    array = as_array(label, value)
    if array.dtype.kind not in "iu" and array.size:
        raise InputTypeError(f"{label} must be integers, got {array.dtype}")
    if array.dtype == np.uint64 and array.size and array.max() >= 2**63:
        raise InputError(f"{label} must fit int64, got {array.max()}")
    return array.astype(np.int64, order="C")


def paired(episode: Any, step: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The arguments of `at`, both [B]."""
    episodes, steps = np.atleast_1d(integers("episode", episode), integers("step", step))
    if episodes.ndim != 1 or episodes.shape != steps.shape:
        raise InputError(
            f"episode and step must be 1-D and of one length, got {episodes.shape} "
            f"and {steps.shape}"
        )
    return episodes, steps


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Name the extra that brings a module whose import fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f'{error}; install the extra "unspool[{name}]"') from error


def same_bytes(left: Array, right: Array) -> bool:
    """Whether two arrays of one dtype and shape hold the same bits, NaN included."""
    bits = f"u{left.itemsize}"
    return bool((left.view(bits) == right.view(bits)).all())

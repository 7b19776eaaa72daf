"""Treating the arrays of NumPy, torch and JAX alike, through the array API standard."""

import sys
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..errors import InputTypeError


def together(**values: Any) -> tuple[Any, ...]:
    """The library of some values, and each as its array. NumPy's arrays and lists follow others."""
    foreign = [value for value in values.values() if _is_foreign(value)]
    arrays = [v if _is_foreign(v) else checks.as_numbers(name, v) for name, v in values.items()]
    if not foreign:
        return np, *arrays
    library, device = _library_of(foreign[0]), device_of(foreign[0])
    if any(_library_of(array) is not library for array in foreign):
        raise InputTypeError(f"{' and '.join(values)} must be arrays of one library, or of NumPy")
    return library, *(
        x if _is_foreign(x) else library.asarray(_native(x), device=device) for x in arrays
    )


def device_of(array: Any) -> Any:
    """None for an array that JAX is tracing."""
    return getattr(array, "device", None)


def constant(array: Any) -> Any:
    """The same values, with no gradient."""
    if checks.is_tensor(array):
        return array.detach()
    return sys.modules["jax"].lax.stop_gradient(array) if _is_jax(array) else array


def _is_jax(array: Any) -> bool:
    return "jax" in sys.modules and isinstance(array, sys.modules["jax"].Array)


def as_floats(library: Any, array: Any) -> Any:
    """An array as float32, unless it is float64."""
    return (
        array
        if array.dtype in (library.float32, library.float64)
        else library.astype(array, library.float32)
    )


def _native(array: Array) -> Array:
    """A writable copy that any library takes."""
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _is_foreign(value: Any) -> bool:
    is_array = checks.is_tensor(value) or hasattr(value, "__array_namespace__")
    return is_array and not isinstance(value, np.ndarray | np.generic)


def _library_of(array: Any) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    with checks.needing_extra("torch"):
        from array_api_compat import array_namespace
    return array_namespace(array)

"""Steps that each hold any number of items."""

import contextlib
import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import checks
from .checks import Array
from .errors import InputError, InputTypeError


class Ragged:
    """A list of N arrays that differ in length, end to end.

    `values` is [M, ...] and `offsets` is [N + 1]: array i is `values[offsets[i] : offsets[i + 1]]`.
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        self.values = checks.as_array("values", values)
        self.offsets = checks.integers("offsets", offsets)
        if self.values.ndim == 0 or self.offsets.ndim != 1 or not len(self.offsets):
            raise InputError(
                f"values must be [M, ...] and offsets [N + 1], got {self.values.shape} "
                f"and {self.offsets.shape}"
            )
        if self.offsets[0] or self.offsets[-1] != len(self.values) or (self.counts < 0).any():
            raise InputError(f"offsets must rise from 0 to {len(self.values)}, got {self.offsets}")

    @property
    def counts(self) -> Array:
        """[N]: the length of each array."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, i: int) -> Array:
        i = range(len(self))[operator.index(i)]
        return self.values[self.offsets[i] : self.offsets[i + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __repr__(self) -> str:
        return f"Ragged(values={self.values.dtype} {self.values.shape}, offsets={self.offsets})"


def offsets_of(counts: Any) -> Array:
    """[N + 1]: how much lies before each of N counts, and their total."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=offsets[1:], dtype=np.int64)
    return offsets


def stretches(values: Array) -> Iterator[tuple[int, int]]:
    """The start and stop of each stretch of equal `values` [N]."""
    starts = ((values[1:] != values[:-1]).nonzero()[0] + 1).tolist()
    return pairwise([0, *starts, len(values)] if len(values) else [])


def as_ragged(
    label: str,
    value: Any,
    lead: tuple[int | None, ...],
    item: tuple[tuple[int, ...], np.dtype[Any]] | None = None,
) -> Ragged:
    """The arrays that lie under the `lead` axes of nested lists. `None` is an axis of any length.

    Their items must have the shape and dtype in `item`, or else agree among themselves.
    """
    if isinstance(value, Ragged) and lead in ((None,), (len(value),)):
        arrays, offsets = [value.values], value.offsets
    else:
        steps = _steps(label, value, lead)
        if item and set(map(type, steps)) == {np.ndarray}:
            with contextlib.suppress(TypeError, ValueError):  # the route below converts or explains
                values = np.concatenate(steps, dtype=item[1], casting="no")
                if values.shape[1:] == item[0]:
                    return Ragged(values, offsets_of(list(map(len, steps))))
        # Gymnasium's graphs have None for no edges.
        arrays = [checks.as_array(label, () if step is None else step) for step in steps]
        if not all(array.ndim for array in arrays):
            raise InputError(f"{label} is ragged, so each step needs a list of items, not a number")
        offsets = offsets_of(list(map(len, arrays)))
    arrays = [array for array in arrays if array.shape != (0,)]  # `[]` fits items of any kind
    if item is None and not arrays:
        raise InputError(
            f"{label} has no items to take a shape and dtype from; "
            "pass an empty array of the right shape, or declare the field with `schema=`"
        )
    shapes, dtypes = {array.shape[1:] for array in arrays}, {array.dtype for array in arrays}
    if item is None and checks.TEXT in dtypes:
        raise InputTypeError(f"{label} is ragged, so it must hold numbers, not text")
    shape, dtype = item or (arrays[0].shape[1:], np.result_type(*dtypes))
    if wrong := shapes - {shape}:
        raise InputError(
            f"{label} must hold items of shape {shape}, got {min(wrong)}; "
            "only its first axis may vary"
        )
    if len(dtypes) > 1:
        arrays = [checks.cast(label, array, dtype) for array in arrays]
    values = np.concatenate(arrays) if arrays else np.empty((0, *shape), dtype)
    return Ragged(checks.cast(label, values, dtype), offsets)


def _steps(label: str, value: Any, lead: tuple[int | None, ...]) -> list[Any]:
    steps = [value]
    for length in lead:
        for step in steps:
            if not isinstance(step, list | tuple | Ragged) and not getattr(step, "ndim", 0):
                raise InputTypeError(f"{label} is ragged, so it must be a list of arrays")
            if length not in (None, len(step)):
                raise InputError(f"{label} must be a list of {length} arrays, got {len(step)}")
        steps = [inner for step in steps for inner in step]
    return steps

"""Fields that are given as differences from another field, such as actions from the state."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .. import checks, nested
from ..errors import InputError, InputTypeError
from ..schema import Schema
from .builder import Batch
from .offsets import Chunked, Offsets
from .tracks import Tracks

_ORIGINS = "source"  # a reserved key, under which origins are gathered and then removed


def checked_relative(relative: Any) -> dict[str, str]:
    if not isinstance(relative, Mapping | None):
        raise InputTypeError(f"relative must map fields to their origins, got {relative!r}")
    checks.names("relative", [*(relative or {}), *(relative or {}).values()])
    return dict(relative or {})


class Subtraction:
    """Has `tracks` read each origin where a window or chunk starts, and then subtracts it."""

    def __init__(
        self,
        relative: Mapping[str, str],
        schema: Schema,
        offsets: Mapping[str, Offsets],
        tracks: Tracks,
    ) -> None:
        self._names = list(relative)
        for number, (name, origin) in enumerate(relative.items()):
            field, other = schema[name], schema[origin]
            if name not in offsets:
                raise InputError(f"relative names {name!r}, which `offsets` does not read")
            is_numeric = field.dtype.kind == "f" and other.dtype.kind in "iuf"
            if field.shape != other.shape or field.ragged or not is_numeric:
                raise InputError(
                    f"{name!r} is {field} and {origin!r} is {other}, but a relative field must "
                    "hold floats, in the fixed shape of its origin; name the matching parts of each"
                )
            if tracks.is_stacked(name) or tracks.is_stacked(origin):
                raise InputError(f"{name!r} cannot be relative to {origin!r}, as one is a stack")
            tracks.take_beside((_ORIGINS, number), origin, _starts(offsets[name]), name)

    def __call__(self, batch: Batch) -> None:
        origins, arrays = batch.pop(_ORIGINS), nested.by_name(batch)
        for name, origin in zip(self._names, origins, strict=True):
            arrays[name] -= origin


def _starts(offsets: Offsets) -> Offsets:
    """For each offset, the start of its window or chunk."""
    if isinstance(offsets, Chunked):
        return replace(offsets, each=(0,) * len(offsets.each))
    return 0 if isinstance(offsets, int) else (0,) * len(offsets)

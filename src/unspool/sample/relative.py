"""Fields that are given as differences from another field, such as actions from the state."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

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
        self._fields: list[tuple[str, int, bool]] = []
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
            given = offsets[name]
            starts = replace(given, each=(0,)) if isinstance(given, Chunked) else (0,)
            tracks.take_aside((_ORIGINS, number), origin, starts)
            self._fields.append((name, len(field.shape), tracks.is_blanked(name)))

    def __call__(self, batch: Batch) -> None:
        origins, arrays = batch.pop(_ORIGINS), nested.by_name(batch)
        for (name, axes, blanked), origin in zip(self._fields, origins, strict=True):
            mask = batch["mask"][name]
            lead = (*origin.shape[:2], -1 if mask.size else 0)  # samples, starts and offsets
            values = arrays[name].reshape(*lead, *origin.shape[2:])
            real = mask.reshape(*lead, *[1] * axes) if blanked else True
            np.subtract(values, origin[:, :, None], out=values, where=real)

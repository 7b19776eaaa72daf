"""Where fields are read, counted in steps from an anchor."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np

from .. import checks
from ..errors import InputError, InputTypeError
from ..kernels.index import Ints

MOST_OFFSETS, FARTHEST = 2**20, 2**40

Plain = int | tuple[int, ...]  # a bare int gives no time axis


@dataclass(frozen=True)
class Chunked:
    """Offsets from each of up to `most` starts that are `size` steps apart."""

    each: tuple[int, ...]
    size: int
    most: int
    closing: bool  # the first offset of the chunk after the last is read too


Offsets = Plain | Chunked


def listed(offsets: Offsets, chunks: int | None = None) -> Ints:
    """[T]: all of them; if chunked, from the first start, for so many chunks or for the most."""
    if not isinstance(offsets, Chunked):
        return np.array(offsets, np.int64, ndmin=1)
    chunks = chunks or offsets.most
    steps = np.add.outer(np.arange(chunks + 1) * offsets.size, offsets.each).ravel()
    return steps[: chunks * len(offsets.each) + offsets.closing]


def axes_of(offsets: Offsets) -> tuple[int, ...]:
    return () if isinstance(offsets, int) else (len(listed(offsets)),)


def reach_of(offsets: Offsets) -> tuple[int, int]:
    """The earliest and the latest step that can be read, from the anchor."""
    steps = listed(offsets)
    earlier = (offsets.most - 1) * offsets.size if isinstance(offsets, Chunked) else 0
    return int(steps.min()) - earlier, int(steps.max())


def checked_offsets(offsets: Any) -> dict[Any, Plain]:
    """What a user gave, by the name of a field or nest, or `...` for all others."""
    by_field = offsets if isinstance(offsets, Mapping) else {...: offsets}
    checks.names("offsets", [name for name in by_field if name is not ...])
    return {name: _checked(name, given) for name, given in by_field.items()}


def _checked(name: Any, given: Any) -> Plain:
    label = "offsets" if name is ... else f"the offsets of {name!r}"
    if length_hint(given[: MOST_OFFSETS + 1] if isinstance(given, range) else given) > MOST_OFFSETS:
        raise InputError(f"{label} may number at most {MOST_OFFSETS:,}")
    offsets = checks.integers(label, given)
    if offsets.ndim > 1 or not offsets.size:
        raise InputTypeError(f"{label} must be an integer or a list of some, got {given!r}")
    for extreme in (offsets.min(), offsets.max()):
        checks.integer(label, extreme, -FARTHEST, FARTHEST)
    return tuple(offsets.tolist()) if offsets.ndim else int(offsets)

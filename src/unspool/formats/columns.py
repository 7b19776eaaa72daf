"""Columns made of other columns, or of blocks of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ..checks import TEXT, Array
from ..dataset.layout import Column, Episode, Values
from ..errors import InputError
from ..kernels.index import Ints
from ..ragged import stretches
from ..schema import Field

BLOCK_BYTES = 500_000  # small rows are read in blocks of about this size
USUAL_NAMES = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
}  # of files, and ours
LARGE_ROW = 16_384  # bytes; larger rows are passed on one by one


def block_rows(field: Field, chunk: int) -> int:
    """How many rows to read at once from an array that is stored in chunks of so many."""
    return (
        chunk
        if field.nbytes > LARGE_ROW
        else chunk * (BLOCK_BYTES // (chunk * field.nbytes + 1) + 1)
    )


def from_blocks(rows: Ints, size: int, block: Callable[[int], Array], lazily: bool) -> Values:
    """`rows` [N] of an array whose block k starts at row `k * size`."""
    blocks = rows // size
    runs = ((block(int(blocks[low])), rows[low:high] % size) for low, high in stretches(blocks))
    if lazily:
        return (values[row] for values, some in runs for row in some)
    parts = [values[some] for values, some in runs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def converted(column: Column, field: Field, convert: Callable[[Any], Array]) -> Column:
    """`convert` gets one row or several, so it counts axes from the last."""

    def read(episode: int, steps: Ints) -> Values:
        values = column.read(episode, steps)
        return map(convert, values) if isinstance(values, Iterator) else convert(values)

    return replace(column, field=field, read=read, read_many=None, resized=None)


def as_reward(column: Column) -> Column:
    """One float32 per step, if it is one number."""
    field = column.field
    if field.shape not in ((), (1,)) or field.dtype == TEXT:
        return column
    return converted(column, Field(), lambda rows: rows[..., 0] if field.shape else rows)


def sliced(column: Column, origin: str, part: slice) -> Column:
    """Some entries along the last axis. A single number counts as a vector of one."""
    field = column.field
    if field.ragged or field.dtype == TEXT:
        raise InputError(f"{origin!r} is {field}, so it has no parts")
    *outer, width = field.shape or (1,)
    start, stop = part.start or 0, width if part.stop is None else part.stop
    if not (-width <= start < width and stop <= width and (count := len(range(width)[part]))):
        raise InputError(f"{origin!r} is {width} wide, so it has no part from {start} to {stop}")
    return converted(
        column,
        Field((*outer, count), field.dtype),
        lambda rows: (rows if field.shape else rows[..., None])[..., part],
    )


def with_final(column: Column, successors: Column, episodes: Sequence[Episode]) -> Column:
    """Observations, of which each episode's final one is the last row of `successors`."""

    def read(episode: int, steps: Ints) -> Values:
        if steps[-1] < episodes[episode].length:
            return column.read(episode, steps)
        parts: list[Any] = [column.read(episode, steps[:-1])] if len(steps) > 1 else []
        parts.append(successors.read(episode, steps[-1:] - 1))
        if all(isinstance(part, np.ndarray) for part in parts):
            return np.concatenate(parts)
        return list(chain(*parts)) if column.field.ragged else chain(*parts)

    return replace(column, read=read)

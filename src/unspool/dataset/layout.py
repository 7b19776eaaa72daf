"""What a format's reader says of a dataset."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import nested
from ..checks import Array
from ..kernels.index import Ints
from ..ragged import Ragged
from ..schema import Field

Values = Array | Ragged | list[Array] | Iterator[Array]  # a row per step, at once or one by one
Size = tuple[int, int]  # height and width


def at_once(values: Values) -> Array:
    """[N, ...] of a field that is not ragged."""
    return np.asarray(list(values) if isinstance(values, Iterator) else values)


@dataclass(frozen=True, eq=False)
class Column:
    """One field. `read(episode, steps)` gets steps [N] that rise, and may be called by threads.

    Under `obs`, step L is the final observation. Values are checked against `field` afterwards.
    """

    field: Field
    read: Callable[[int, Ints], Values]
    file: Callable[[int], Path] | None = None  # if that is not the episode's own
    stride: int = 1  # reading is cheapest from multiples of this step
    is_video: bool = False
    is_serial: bool = False  # its library takes one thread at a time, so more only slow it
    surplus: Callable[[int], int] | None = None  # an episode's frames beyond one per row
    # As `read`, with an episode [N] for each step, if that is quicker for many short episodes.
    read_many: Callable[[Ints, Ints], Array] | None = None
    resized: Callable[[Size], "Column"] | None = None  # if it can do that itself


class Episode(NamedTuple):
    id: int  # its number in the files
    file: Path
    length: int
    end: str | None = None  # None if the format does not record why it ended
    final_obs: bool = False
    final: tuple[str, ...] = ()  # other fields that have a value at the final observation
    listed_length: Any = None  # what the metadata says


@dataclass
class Layout:
    format: str
    episodes: list[Episode]
    columns: dict[nested.Path, Column]
    info: dict[str, Any] = field(default_factory=dict)  # the dataset's own metadata
    splits: tuple[str, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)  # columns that are left out, and why
    excluded: dict[int, Ints] = field(default_factory=dict)  # by episode: steps that are no anchors
    allow_nan: tuple[str, ...] = ()
    omitted: list[str] = field(default_factory=list)  # why some episodes are left out

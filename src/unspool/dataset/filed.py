"""A field in files, whose values are checked as they are read."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from ..checks import Array
from ..kernels.index import Ints
from ..nested import is_under
from ..ragged import offsets_of, stretches
from ..schema import Schema, conform
from .layout import Column, Layout
from .reading import unreadable
from .threads import Job


class Filed:
    def __init__(
        self,
        name: str,
        layout: Layout,
        column: Column,
        schema: Schema,
        starts: Ints,
        lengths: Ints,
        has_finals: bool,
    ) -> None:
        self.name, self.column, self.field = name, column, column.field
        self._episodes, self._schema, self.starts = layout.episodes, schema, starts
        self.counts = np.diff(starts) if is_under(name, "obs") else lengths  # rows by episode
        if has_finals:
            self.counts = self.counts + [name in episode.final for episode in layout.episodes]

    def fault(self, number: int, error: Exception) -> Exception:
        """The error to raise in place of one that reading an episode met."""
        if isinstance(error, ImportError):  # which is no fault of the file
            return error
        episode = self._episodes[number]
        file = episode.file
        with suppress(Exception):  # where its file is may be the very fault
            file = self.column.file(number) if self.column.file else file
        return unreadable(file, f"{self.name!r} of episode {episode.id}", error)

    def read_into(self, number: int, steps: Ints, out: Array, places: Ints | slice) -> None:
        """Put `steps` [N] of an episode at `places` [N] of `out`."""
        try:
            values = self.column.read(number, steps)
            if isinstance(values, Iterator):
                listed = range(len(out))[places] if isinstance(places, slice) else places.tolist()
                for place, value in zip(listed, values, strict=True):
                    out[place] = self._checked(value, ())
            else:
                out[places] = self._checked(values, (len(steps),))
        except Exception as error:
            raise self.fault(number, error) from error

    def read_all_into(self, numbers: Ints, out: Array) -> bool:
        """Put whole episodes at their rows of `out`, if the column can read them at once.

        It says whether it did. If not, reading them one by one tells which is at fault.
        """
        if self.column.read_many is None:
            return False
        counts = self.counts[numbers]
        episodes = numbers.repeat(counts)
        steps = np.arange(len(episodes)) - offsets_of(counts)[:-1].repeat(counts)
        with suppress(Exception):
            values = self._checked(self.column.read_many(episodes, steps), steps.shape)
            out[self.starts[episodes] + steps] = values
            return True
        return False

    def _checked(self, values: object, lead: tuple[int, ...]) -> Array:
        array = conform("it", values, lead + self.field.shape, self.field.dtype)
        self._schema.check_values(self.name, array, "it")
        return array

    def jobs(self, rows: Ints, out: Array, places: Ints) -> list[Job]:
        """The reads, one per episode, that put rising `rows` [N] at `places` [N] of `out`."""
        numbers = self.starts.searchsorted(rows, "right") - 1
        steps = rows - self.starts[numbers]
        return [
            partial(self.read_into, int(numbers[low]), steps[low:high], out, places[low:high])
            for low, high in stretches(numbers)
        ]

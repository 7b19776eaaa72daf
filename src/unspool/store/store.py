"""What a buffer, its views, its writers and its samplers share."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from ..checks import Array
from ..errors import InputError, InputTypeError
from ..kernels import append, intake
from ..kernels.index import NONE, Column
from ..kernels.memory import share
from ..schema import Schema, conform
from .columns import Columns
from .index import Tables

MOST_FRAMES = 4096  # in one stack
_STREAM = np.dtype(intake.Stream)


class Store:
    """An index and columns, behind one lock that every reader and writer holds."""

    columns: Columns  # exists once there is a schema

    def __init__(self, capacity: int, allow_nan: tuple[str, ...]) -> None:
        self.lock = threading.RLock()
        self.tables = Tables(capacity)
        self.index = self.tables.state
        self.allow_nan = allow_nan
        self.schema = Schema()
        self.stacked: int | None = None
        self.finals: list[tuple[str, ...]] = [()]  # the sets of fields that final rows hold
        self.abandoned: deque[Array] = deque()  # streams of writers that are gone
        self._idle_streams = np.zeros(0, _STREAM)

    def __reduce__(self) -> NoReturn:
        raise InputTypeError(
            "a buffer and its writers and samplers cannot be pickled or deep-copied; "
            "copy episodes with `episode` and `add_episode`"
        )

    def adopt(self, schema: Schema) -> None:
        self.columns = Columns(schema, self.index.capacity)
        self.index.labels, self.index.packed = self.columns.labels, self.columns.packed
        self.schema = schema

    @contextmanager
    def writing(
        self, infer: Callable[[tuple[str, ...]], Schema], stacked: int | None
    ) -> Iterator[None]:
        """Hold the lock for a write that may be the first. If that fails, it sets nothing."""
        with self.lock:
            first, declared = self.index.issued == 0, bool(self.schema)
            if not first and stacked not in (None, self.stacked):
                raise InputError(
                    f"this write has stacked={stacked}, but the buffer's first had "
                    f"stacked={self.stacked}; a buffer holds one kind of stack"
                )
            try:
                if not declared:
                    self.adopt(infer(self.allow_nan))
                if first:
                    self.stacked, self.index.history = stacked, (stacked or 1) - 1
                self.columns.texts.sweep()
                yield
            finally:
                if self.index.issued == 0:
                    self.stacked, self.index.history = None, 0
                    if not declared:
                        self.schema = Schema()
                        self.index.labels = self.index.packed = Column()
                        vars(self).pop("columns", None)

    def checked(self, name: str, value: Any, lead: tuple[int, ...], label: str) -> Array:
        """`value`, of shape `lead + field.shape`, as the field's column holds it."""
        field = self.schema[name]
        array = conform(label, value, lead + field.shape, field.dtype)
        self.schema.check_values(name, array, label)
        return self.columns.texts.encode(array)

    def take_streams(self, count: int) -> Array:
        """Streams for a new writer. Those of closed writers bring their unused rows along."""
        with self.lock:
            self.close_abandoned()
            streams, reused = np.zeros(count, _STREAM), self._idle_streams[:count]
            streams["episode"] = NONE
            streams[: len(reused)] = reused
            self._idle_streams = self._idle_streams[count:]
            return streams

    def cut(self, streams: Array) -> None:
        """End the open episodes of some streams."""
        with self.lock:
            writer = intake.Writer(index=self.tables.address, streams=share(streams))
            append.cut(writer.address)

    def close_abandoned(self) -> None:
        """Cut the episodes of writers that are gone.

        The garbage collector may run in the middle of any operation, so it only lists them.
        """
        while self.abandoned:
            streams = self.abandoned.popleft()
            self.cut(streams)
            self._idle_streams = np.concatenate([streams[streams["room"] > 0], self._idle_streams])

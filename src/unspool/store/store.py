"""What a buffer, its views, its writers and its samplers share."""

import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .. import nested
from ..checks import TEXT, Array
from ..errors import CapacityError, InputError, InputTypeError
from ..kernels import append, intake
from ..kernels.index import NONE, OPEN, Column, Ints
from ..kernels.jit import Stage
from ..kernels.memory import share
from ..limits import memory_bytes
from ..nested import is_under
from ..ragged import as_ragged
from ..schema import Options, Schema, conform
from .columns import LABEL, Columns
from .index import Tables

if TYPE_CHECKING:
    from .staging import Staging

T = TypeVar("T")
# A field, references [...] to its rows, in which 0 is padding, and what to pad with.
Request = tuple[str, Ints, Any]

MOST_ROWS = 2**31 - 1
MOST_FRAMES = 4096  # in one stack
_STREAM = np.dtype(intake.Stream)


class Store:
    """An index and columns, behind one lock that every reader and writer holds."""

    columns: Columns  # exists once there is a schema
    fetched: Collection[str] = ()  # fields that stay in files, and that batches `fetch`
    excluded: Array = np.zeros(0, bool)  # by row, if there are any: steps that are no anchors
    folder: Path | None = None  # where its rows lie, if not in memory
    is_snapshot = False  # a recorder's, which a later one replaces

    def __init__(self, capacity: int, options: Options, grows: bool = False) -> None:
        self.lock = threading.RLock()
        self.tables = Tables(capacity, grows)
        self.index = self.tables.state
        self.options = options
        self.schema = Schema()  # what a step is written with
        self.written = False
        self.moves = 0  # how often columns have moved
        self.edits: Counter[str] = Counter()  # how often each field was overwritten
        self.overwritten: dict[str, Array] | None = None  # by field, the rows since the last save
        # Writers and samplers, which keep addresses of rows until they are told to `_restart`.
        self.dependents: weakref.WeakSet[Any] = weakref.WeakSet()
        self.check_schema: Callable[[Schema], object] = lambda _: None  # may refuse a first write's
        self.streams = self.clears = self.restores = 0  # so far
        self.stacked: int | None = None
        self.finals: list[tuple[str, ...]] = [()]  # the sets of fields that final rows hold
        self.abandoned: deque[Array] = deque()  # streams of writers that are gone
        self._idle_streams = np.zeros(0, _STREAM)

    def __reduce__(self) -> tuple[Any, ...]:
        raise InputTypeError(
            "a buffer and its writers and samplers cannot be pickled or deep-copied; "
            "use `save` and `restore`"
        )

    @property
    def readable(self) -> Schema:
        """The fields that every step has."""
        return self.schema

    @property
    def layout(self) -> Hashable:
        """Changes when a sampler must be set up anew, which only a store that grows needs."""
        return self.moves

    @property
    def used_rows(self) -> int:
        return min(self.index.issued, self.index.capacity)

    def load(self, names: Iterable[str], slots: Callable[[], Ints]) -> None:
        """Bring fields of some episodes into their columns, if they are not there yet."""

    def fetch(self, requests: list[Request]) -> list[Array]:
        """The values [..., *field shape] of fields that are `fetched`."""
        raise NotImplementedError

    def progress(self, items: Collection[T], doing: str) -> Iterable[T]:
        """The items, under a progress bar if the work on them can be long."""
        return items

    def is_ragged(self, name: str) -> bool:
        """Whether a field is ragged, or is to be."""
        if self.schema:
            return name in self.schema and self.schema[name].ragged
        return any(is_under(name, parent) for parent in self.options.ragged)

    def adopt(self, schema: Schema) -> None:
        self.check_schema(schema)
        self.columns = Columns(schema, self.index.capacity, self.folder)
        self.schema = schema
        self._columns_moved()

    def restart(
        self, schema: Schema, columns: Columns | None, derived: Mapping[str, nested.Path]
    ) -> None:
        """Go on with other columns, once the index is theirs. Writers start new episodes."""
        self.schema, self.overwritten, self._idle_streams = schema, None, self._idle_streams[:0]
        self.restores += 1
        if columns:
            self.columns = columns
            self._columns_moved()
        for dependent in list(self.dependents):
            dependent._restart()
        self.abandoned.clear()

    def cut_open(self) -> None:
        """End the open episodes, which must have no writer."""
        episodes = self.tables.episodes
        slots = np.flatnonzero((episodes["serial"] != 0) & (episodes["end"] == OPEN))
        streams = np.zeros(len(slots), _STREAM)
        streams["episode"] = slots
        self.cut(streams)

    def _columns_moved(self) -> None:
        self.index.labels, self.index.packed = self.columns.labels, self.columns.packed
        self.moves += 1

    def make_room(self, episodes: int, runs: int, rows: int) -> None:
        """Grow the tables for a write and, in a store that grows, the columns."""
        self.tables.ensure_spare(episodes, runs)
        index = self.index
        if index.grows and (needed := index.issued + rows) > index.capacity:
            if needed > MOST_ROWS:
                raise CapacityError(f"a rollout holds at most {MOST_ROWS:,} observations")
            # The old columns and their copy exist together, so use at most half of what is left.
            fitting = (memory_bytes() // self.columns.row_bytes + index.capacity) // 2
            capacity = max(needed, min(2 * index.capacity, fitting, MOST_ROWS))
            self.columns.resize(capacity, slice(index.issued))
            self.tables.resize(capacity)
            self._columns_moved()

    @contextmanager
    def writing(self, infer: Callable[[Options], Schema], stacked: int | None) -> Iterator[None]:
        """Hold the lock for a write that may be the first. If that fails, it sets nothing."""
        with self.lock:
            declared = bool(self.schema)
            single_frames = stacked is None and not self.index.grows
            if self.written and stacked != self.stacked and not single_frames:
                raise InputError(
                    f"this write has stacked={stacked}, but the first had "
                    f"stacked={self.stacked}; a store holds one kind of stack"
                )
            try:
                if not declared:
                    self.adopt(infer(self.options))
                if stacked and any(self.schema[name].ragged for name in self.schema.under("obs")):
                    raise InputError(
                        "ragged observations cannot arrive as stacks; write single frames, "
                        "and ask the sampler for `stack=`"
                    )
                if not self.written:
                    self.stacked, self.index.history = stacked, (stacked or 1) - 1
                self.sweep()
                yield
                self.written = True
            finally:
                self.written |= self.index.issued > 0
                if not self.written:
                    self.stacked, self.index.history = None, 0
                    if not declared:
                        self.schema = Schema()
                        self.index.labels = self.index.packed = Column()
                        vars(self).pop("columns", None)

    def destination(self) -> tuple[Stage, int]:
        """The stage that takes a writer's checked steps, and the address that it puts them to."""
        return append.commit, self.tables.address

    def expect(self, staging: "Staging", count: int) -> None:
        """Do all that can fail before a staged step of `count` streams is committed."""
        rows = count * ((staging.stacked or 1) + 1)
        self.make_room(episodes=count, runs=rows, rows=rows)

    def sweep(self) -> None:
        """Call this before a write encodes anything."""
        if self.columns.items or self.columns.texts.needs_sweep:
            self.columns.sweep(self.used_rows)

    def checked(
        self, name: str, value: Any, lead: tuple[int, ...], label: str, earlier: Array | None = None
    ) -> Array:
        """`value`, of shape `lead + field.shape`, as the field's column holds it.

        Ragged steps that repeat their `earlier` ones get the same handles.
        """
        field = self.columns.fields[name]
        if name in self.columns.items:
            steps = as_ragged(label, value, lead, (field.shape[1:], field.dtype))
            self.schema.check_values(name, steps.values, label)
            earlier = None if earlier is None else earlier.reshape(-1)
            return self.columns.items[name].encode(steps, label, earlier).reshape(lead)
        array = conform(label, value, lead + field.shape, field.dtype)
        self.schema.check_values(name, array, label)
        return self.columns.texts.encode(array) if field.dtype is TEXT else array

    def overwrite(self, name: str, rows: Ints, values: Array) -> None:
        """Replace a field at some rows by values that are `checked`."""
        self.columns.arrays[name][rows] = values
        self.edits[name] += 1
        if self.overwritten is not None:
            if len(self.overwritten.get(name, ())) < self.index.capacity:
                self.overwritten[name] = np.zeros(self.index.capacity, bool)
            self.overwritten[name][rows] = True

    def slots_of_rows(self, rows: Ints) -> Ints:
        """The episodes that live rows belong to."""
        return self.tables.runs["episode"][self.columns.arrays[LABEL][rows]].astype(np.int64)

    def number_streams(self, count: int) -> int:
        """The first of `count` stream numbers that are not yet in use."""
        self.streams += count
        return self.streams - count

    def take_streams(self, count: int) -> Array:
        """Streams for a new writer. Those of closed writers bring their unused rows along."""
        with self.lock:
            self.close_abandoned()
            streams, reused = np.zeros(count, _STREAM), self._idle_streams[:count]
            streams["episode"] = NONE
            streams[: len(reused)] = reused
            streams["number"] = self.number_streams(count) + np.arange(count)
            self._idle_streams = self._idle_streams[count:]
            return streams

    def cut(self, streams: Array) -> None:
        """End the open episodes of some streams."""
        with self.lock:
            writer = intake.Writer(index=self.tables.address, streams=share(streams))
            append.cut(writer.address)

    def abandon(self, streams: Array) -> None:
        """The garbage collector may run in the middle of any operation, so this only lists them."""
        self.abandoned.append(streams)

    def close_abandoned(self) -> None:
        """Cut the episodes of writers that are gone."""
        while self.abandoned:
            streams = self.abandoned.popleft()
            self.cut(streams)
            self._idle_streams = np.concatenate([streams[streams["room"] > 0], self._idle_streams])


def forget_rows(streams: Array) -> None:
    """Leave streams with their numbers, but with no episode and no reserved rows."""
    numbers = streams["number"].copy()
    streams[:] = 0
    streams["number"], streams["episode"] = numbers, NONE

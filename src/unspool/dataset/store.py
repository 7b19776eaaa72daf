"""An index and columns over a dataset's files."""

import zlib
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import checks
from ..checks import TEXT, Array
from ..errors import CapacityError
from ..kernels.index import Column, Ints
from ..kernels.ring import link_episode, reserve
from ..limits import cores, memory_bytes, require_memory
from ..progress import tracked
from ..ragged import offsets_of, stretches
from ..schema import Field, Options, Schema
from ..store.columns import Columns
from ..store.index import ENDS
from ..store.store import MOST_ROWS, Request, Store
from .cache import Cache
from .fetch import Fetcher
from .filed import Filed
from .forks import hold_over_forks
from .layout import Layout

T = TypeVar("T")
LARGEST_LOADED, LARGEST_LOADED_FRAME = 16_384, 512  # bytes per step
CACHE_BYTES, MOST_THREADS = 10**9, 8
GROUP_ROWS = 4_096
INDEX_BYTES = 32  # per row, with an epoch's order


class Budget(NamedTuple):
    memory: int  # for fields that are loaded
    cache: int  # for decoded frames
    threads: int


def budget_of(memory: Any, cache: Any, threads: Any) -> Budget:
    """From a user's options, with None for the machine's share."""
    return Budget(
        memory_bytes() // 4 if memory is None else checks.integer("memory", memory, 0),
        checks.integer("cache", cache, 0),
        min(cores(), MOST_THREADS)
        if threads is None
        else checks.integer("threads", threads, 1, 256),
    )


class FileStore(Store):
    """Episodes lie end to end, in the layout's order, so an episode's serial is its number + 1.

    Small fields are *loaded* into columns, an episode at a time, when they are first needed.
    Large ones are *fetched* from the files for each batch.
    """

    def __init__(
        self,
        layout: Layout,
        allow_nan: tuple[str, ...],
        budget: Budget,
        caches: tuple[Cache, ...],
        reopen: Callable[[int], "FileStore"] | None,
    ) -> None:
        """`caches` are the reader's blocks and open files.

        `reopen(mark)` makes a copy in another process. A recorder's snapshots have none.
        """
        if (rows := sum(e.length + e.final_obs for e in layout.episodes)) >= MOST_ROWS:
            raise CapacityError(f"a dataset may have {MOST_ROWS - 1:,} rows, not {rows:,}")
        require_memory(rows * INDEX_BYTES, f"the index of {rows:,} steps", "open a part of it")
        allow_nan += layout.allow_nan
        super().__init__(rows + 1, Options(allow_nan))
        self.described, self._caches, self._reopen = layout, caches, reopen
        self.starts: Ints = offsets_of([e.length + e.final_obs for e in layout.episodes])
        self.schema = Schema(((path, c.field) for path, c in layout.columns.items()), allow_nan)
        lengths = np.array([episode.length for episode in layout.episodes])
        numbered = [(episode.id % 2**63, episode.length) for episode in layout.episodes]
        self.mark = zlib.crc32(
            np.array(numbered, "<i8").tobytes()
        )  # tells other episodes from these
        self.finals = list(dict.fromkeys([(), *(episode.final for episode in layout.episodes)]))
        self.filed = {
            name: Filed(
                name,
                layout,
                layout.columns[path],
                self.schema,
                self.starts,
                lengths,
                any(name in held for held in self.finals),
            )
            for name, path in self.schema.paths.items()
        }
        self._lay_out(rows + 1, budget)
        if reopen is None:  # so that priorities catch up from an earlier snapshot's last row
            self.tables.start_journal()
        self._link()
        hold_over_forks(self, layout.format)

    def __reduce__(self) -> tuple[Any, ...]:
        return (self._reopen, (self.mark,)) if self._reopen else super().__reduce__()

    def _lay_out(self, capacity: int, budget: Budget) -> None:
        self.columns = columns = Columns(Schema(), capacity)
        largest = _largest_loaded(self.schema.values(), budget.memory // capacity)
        self._loaded: dict[str, Array] = {}
        fetched: list[Filed] = []
        for name, field in self.schema.items():
            if _is_loaded(field, largest):
                columns.add(name, field)
                self._loaded[name] = np.zeros(len(self.described.episodes), bool)
            else:
                fetched.append(self.filed[name])
                columns.fields[name] = field
                columns.structs[name] = Column(kind=len(fetched))
        self.fetched = {filed.name for filed in fetched}
        self._fetcher = Fetcher(fetched, budget.cache, budget.threads)
        self._columns_moved()

    def _link(self) -> None:
        episodes, address = self.described.episodes, self.tables.address
        self.tables.ensure_spare(len(episodes), len(episodes))
        for stream, (_, _, length, end, final_obs, final, _) in enumerate(episodes):
            reserve(address, length + final_obs)
            code = ENDS.index(end)
            link_episode(
                address,
                length + final_obs,
                stream,
                0,
                length,
                code,
                final_obs,
                self.finals.index(final),
            )
        self.written = True
        if self.described.excluded:
            self.excluded = np.zeros(self.index.capacity, bool)
            for number, steps in self.described.excluded.items():
                inside = steps[(steps >= 0) & (steps < episodes[number].length)]
                self.excluded[self.starts[number] + inside] = True

    def load(self, names: Iterable[str], slots: Callable[[], Ints]) -> None:
        numbers = self.tables.episodes["serial"][slots()] - 1
        wanted = {name: self._loaded[name] for name in names if name in self._loaded}
        is_done = np.all([np.ones(len(numbers), bool), *(x[numbers] for x in wanted.values())], 0)
        due = np.sort(numbers[~is_done])
        # Short episodes that a format can read together go in groups of about so many rows.
        is_bulk = any(self.filed[name].column.read_many for name in wanted)
        groups = list(stretches(self.starts[due] // GROUP_ROWS if is_bulk else due))
        for low, high in self.progress(groups, "loading"):
            for name, done in wanted.items():
                left, filed = due[low:high][~done[due[low:high]]], self.filed[name]
                if len(left) < 2 or not filed.read_all_into(left, self.columns.arrays[name]):
                    for number in left.tolist():
                        self._load_episode(filed, number)
                done[left] = True
        if len(due) > 1:
            self.release()

    def release(self) -> None:
        for cache in self._caches:
            cache.clear()

    def _load_episode(self, filed: Filed, number: int) -> None:
        name, start, count = filed.name, self.starts[number], filed.counts[number]
        column, steps = self.columns.arrays[name], np.arange(count)
        if filed.field.ragged or filed.field.dtype == TEXT:
            try:
                values = filed.column.read(number, steps)
                column[start : start + count] = self.checked(name, values, (int(count),), "it")
            except Exception as error:
                raise filed.fault(number, error) from error
        else:
            filed.read_into(number, steps, column, slice(start, start + count))

    def fetch(self, requests: list[Request]) -> list[Array]:
        return self._fetcher.fetch([(self.schema[name], at, pad) for name, at, pad in requests])

    def progress(self, items: Collection[T], doing: str) -> Iterable[T]:
        return tracked(items, doing) if len(items) > 1 else items


def _is_loaded(field: Field, largest: int) -> bool:
    """It depends on the field alone, so that a goal and the one that replaces it are alike."""
    if field.ragged or field.dtype == TEXT:
        return True
    return field.nbytes <= (min(largest, LARGEST_LOADED_FRAME) if field.is_frame else largest)


def _largest_loaded(fields: Collection[Field], row_bytes: int) -> int:
    """The largest size of field at which all that are loaded fit. Single numbers always are."""
    sizes = sorted({field.nbytes for field in fields if field.nbytes <= LARGEST_LOADED})
    fitting = (n for n in sizes if sum(f.nbytes for f in fields if _is_loaded(f, n)) <= row_bytes)
    return max([8, *fitting])

"""What `open` asks of a reader, and what it lends it."""

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from ..dataset.cache import Cache
from ..dataset.reading import unreadable
from ..dataset.threads import run_all
from ..errors import DataError, MissingError
from ..progress import tracked

T = TypeVar("T")
U = TypeVar("U")
MOST_OPEN_FILES, MOST_NAMED, TOGETHER = 16, 10, 256
_REMEDY = "or pass `partial=True` to use the rest"


@dataclass
class Request:
    path: Path
    split: str | None = None
    partial: bool = False
    final_obs: bool | None = None
    time_limit: int | None = None
    sparse: tuple[str, ...] = ()
    cache: int = 0  # bytes
    threads: int = 1

    @cached_property
    def omitted(self) -> list[str]:
        """What `partial` has passed over."""
        return []

    @cached_property
    def blocks(self) -> Cache:
        return Cache(self.cache)

    @cached_property
    def handles(self) -> Cache:
        return Cache(MOST_OPEN_FILES, lambda _: 1)

    def handle(self, key: Hashable, opener: Callable[[], T]) -> T:
        """An open file, which this process has to itself. It closes when it is dropped."""
        return self.handles.get((os.getpid(), key), opener)

    def check_split(self, known: Collection[str]) -> None:
        if self.split is not None and self.split not in known:
            offer = f"its splits are {', '.join(map(repr, known))}" if known else "it has none"
            raise DataError(f"{self.path} has no split {self.split!r}; {offer}")

    def refuse_missing(self, kind: str, missing: Iterable[object], count: int) -> None:
        """Refuse `count` episodes or shards that the metadata lists, but that are not there."""
        if count:
            names = ", ".join(map(str, islice(missing, MOST_NAMED)))
            more = f" and {count - MOST_NAMED:,} more" * (count > MOST_NAMED)
            self.refuse_damaged(
                MissingError(f"{self.path} lacks the {kind} {names}{more}; download them")
            )

    def refuse_damaged(self, error: DataError) -> None:
        if not self.partial:
            raise type(error)(f"{error}; {_REMEDY}") from error.__cause__
        self.omitted.append(str(error))

    def survey(
        self,
        places: Sequence[tuple[Path, T]],
        describe: Callable[[Path, T], U],
        kind: str,
        threaded: bool = False,
    ) -> list[U]:
        """`describe` each file and key, less those that are damaged if that is allowed."""
        found = []
        for result in self.attempts(places, describe, kind, threaded):
            if isinstance(result, DataError):
                self.refuse_damaged(result)
            else:
                found.append(result)
        return found

    def attempts(
        self,
        places: Sequence[tuple[Path, T]],
        describe: Callable[[Path, T], U],
        kind: str,
        threaded: bool,
    ) -> Iterator[U | DataError]:
        """Each description, or its error. Threads hide the wait for files that are not cached."""
        results: dict[int, U | DataError] = {}

        def attempt(number: int) -> None:
            file, key = places[number]
            try:
                results[number] = describe(file, key)
            except Exception as error:
                results[number] = unreadable(file, f"{kind} {key}", error)

        for number in tracked(range(len(places)), "opening"):
            if not results:
                some = range(len(places))[number : number + (TOGETHER if threaded else 1)]
                run_all([partial(attempt, one) for one in some], self.threads)
            yield results.pop(number)

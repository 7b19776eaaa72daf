"""A store that grows rather than evicts, and has derived fields."""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from ..checks import Array
from ..errors import EmptyError, FieldError
from ..kernels.index import TERMINATED, Ints
from ..kernels.ring import restart
from ..nested import Path, is_under, name_of
from ..ragged import offsets_of
from ..schema import Field, Options, Schema
from ..store.columns import Columns
from ..store.store import Store

FIRST_CAPACITY = 64
Stamp = tuple[int, int]
NEVER: Stamp = -1, 0


class Steps(NamedTuple):
    """S steps of E episodes, oldest episode first."""

    slots: Ints  # [E]
    episodes: Array  # [E] records of the index
    bounds: Ints  # [E + 1]: the steps before each episode
    rows: Ints  # [S]
    unfinished: Array  # [E]: the last step has no successor and needs one, so it teaches nothing


class GrowingStore(Store):
    """A *derived* field is set for all steps at once, so a further step outdates it.

    Its column stays, for the next time that it is set. Callers hold the lock.
    """

    def __init__(self, options: Options) -> None:
        super().__init__(FIRST_CAPACITY, options, grows=True)
        self._derived: dict[str, tuple[Path, Stamp]] = {}
        self._schemas: dict[tuple[str, ...], Schema] = {}  # by the derived fields in them
        self._steps: tuple[int, Steps] | None = None

    @property
    def stamp(self) -> Stamp:
        """Changes whenever steps come, go or move."""
        return self.index.base, self.index.steps

    def restart(self, schema: Schema, columns: Columns | None, derived: Mapping[str, Path]) -> None:
        self._derived = {name: (path, self.stamp) for name, path in derived.items()}
        self._schemas.clear()
        super().restart(schema, columns, derived)

    def steps(self, *, may_be_empty: bool = False) -> Steps:
        if not (self.index.steps or may_be_empty):
            raise EmptyError("the rollout is empty; add steps first")
        self.close_abandoned()
        if self._steps is None or self._steps[0] != self.index.version:
            slots = self.tables.stored()
            episodes = self.tables.episodes.take(slots)
            starts = episodes["first"].copy()
            counts = episodes["length"] - starts
            rows = self.tables.rows_of_ranges(slots, starts, counts)
            unfinished = ~episodes["final_obs"] & (episodes["end"] != TERMINATED)
            steps = Steps(slots, episodes, offsets_of(counts), rows, unfinished)
            self._steps = self.index.version, steps
        return self._steps[1]

    def _current(self) -> tuple[str, ...]:
        stamp = self.stamp
        return tuple([name for name, (_, made) in self._derived.items() if made == stamp])

    def outdated(self) -> list[str]:
        """The derived fields that were set before the newest steps came."""
        base, steps = self.stamp
        return [n for n, (_, made) in self._derived.items() if made[0] == base and made[1] < steps]

    def expand(self, parents: Collection[str] | None, option: str) -> list[str]:
        """The fields under some names, or all of them. None may be outdated."""
        for name in self.outdated():
            if parents is None or any(is_under(name, parent) for parent in parents):
                raise FieldError(
                    f"{name!r} was derived before the newest steps came, so they lack it; "
                    f"derive it again, or `del rollout[{name!r}]`"
                )
        return list(self.readable) if parents is None else self.readable.expand(parents, option)

    @property
    def readable(self) -> Schema:
        if not (names := self._current()):
            return self.schema
        if names not in self._schemas:
            derived = {self._derived[name][0]: self.columns.fields[name] for name in names}
            self._schemas[names] = _extended(self.schema, derived)
        return self._schemas[names]

    @property
    def layout(self) -> Hashable:
        return self.moves, self._current()

    def check_derived(self, fields: Mapping[Path, Field]) -> None:
        """Refuse new fields whose names are reserved, or clash with those of others."""
        if not all(self._has_column(path, field) for path, field in fields.items()):
            _extended(self.readable, fields)

    def _has_column(self, path: Path, field: Field) -> bool:
        name = name_of(path)
        known = name in self._derived and self._derived[name][0] == path
        return known and self.columns.fields[name] == field

    def derive(self, path: Path, field: Field) -> None:
        """Give a derived field a column, which the caller must now fill for every step."""
        name = name_of(path)
        if not self._has_column(path, field):
            for other in [n for n in self._derived if is_under(n, name) or is_under(name, n)]:
                self.drop(other)
            self.columns.add(name, field)
            self._columns_moved()
        self._derived[name] = path, self.stamp

    def drop(self, name: str) -> None:
        del self._derived[name]
        self.columns.remove(name)
        self._schemas.clear()
        self._columns_moved()

    def keep(self, slots: Ints) -> None:
        """Forget every step but those of some episodes, which get new ids."""
        rows, counts = self.tables.all_rows(slots)
        current = self._current() if len(slots) else ()
        if self.index.issued:
            self.columns.keep(rows, self.used_rows)
            restart(self.tables.address, slots, counts)
            self.clears += 1
        self._derived |= {name: (self._derived[name][0], self.stamp) for name in current}

    def extract(self, slots: Ints) -> "GrowingStore":
        """A store with a copy of some episodes that have ended."""
        other = GrowingStore(self.options)
        other.schema, other.written, other.stacked = self.schema, self.written, self.stacked
        other.finals, other.streams, other.clears = list(self.finals), self.streams, self.clears
        if self.schema:
            rows, counts = self.tables.all_rows(slots)
            capacity = max(len(rows), FIRST_CAPACITY)
            other.tables = self.tables.of_ended(capacity)
            other.index, other.columns = other.tables.state, self.columns.extract(capacity, rows)
            other._columns_moved()
            restart(other.tables.address, slots, counts)
            current = self._current() if len(slots) else ()
            for name, (path, _) in self._derived.items():
                other._derived[name] = path, other.stamp if name in current else NEVER
        return other


def _extended(schema: Schema, fields: Mapping[Path, Field]) -> Schema:
    return Schema([*schema.listed(), *fields.items()], schema.allow_nan)

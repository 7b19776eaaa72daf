"""Reading a store: its episodes, and views of some of them or under other names."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks, nested
from ..checks import Array
from ..errors import FieldError, InputError, InputTypeError, RangeError
from ..kernels.index import TERMINATED, Ints
from ..nested import is_under
from ..schema import Schema
from .index import ENDS
from .naming import Change, changed
from .steps import Kind, StepReader
from .store import Store

T = TypeVar("T")
MOST_REMEMBERED = 32


class Source:
    """Episodes that samplers can read, numbered from 0. Get one from `select` or `rename`;
    buffers, rollouts, recorders and datasets are sources too. `len` counts steps.

    A view shares its buffer's data: open episodes grow in it, and evicted ones leave it.
    """

    def __init__(
        self,
        store: Store,
        chosen: tuple[Ints, Ints] | None = None,
        changes: tuple[Change, ...] = (),
    ) -> None:
        self._store = store
        self._chosen = chosen  # slots and serials; None stands for every episode
        self._changes = changes
        self._listed: tuple[int, Ints] = (-1, np.zeros(0, np.int64))
        self._named: tuple[Schema | None, Schema, dict[str, str]] = (None, Schema(), {})
        self._remembered: tuple[int, dict[Hashable, Any]] = (0, {})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_remembered": (0, {})}  # readers point into this process

    def __len__(self) -> int:
        """The number of steps."""
        return self._store.index.steps if self._chosen is None else int(self.lengths.sum())

    @property
    def schema(self) -> Schema:
        """The fields. It is empty until the first write, unless it was declared."""
        return self._fields()[0]

    @property
    def stacked(self) -> int | None:
        """How many frames each observation comes back with, if they arrived as stacks."""
        return self._store.stacked

    @property
    def lengths(self) -> Ints:
        """[E]: the steps of each episode, oldest first. Evicted steps do not count."""
        with self._store.lock:
            return self._column("length") - self._column("first")

    @property
    def ends(self) -> NDArray[np.str_]:
        """[E]: "terminated", "truncated", "cut" or "open"."""
        return np.array(ENDS)[self._column("end")]

    @property
    def final_obs(self) -> NDArray[np.bool_]:
        """[E]: whether the observation after each episode's last step is stored."""
        return self._column("final_obs")

    def episode(self, i: int, fields: str | Iterable[str] | None = None) -> dict[str, Any]:
        """A copy of one episode. Fields have L rows, and `obs` has L + 1 if its last is stored.

        `fields` picks some by name, and may include "id". A ragged field is a `Ragged`.
        """
        with self._store.lock:
            slot, episode = self._episode(i)
            asked = list(self.schema) if fields is None else checks.names("fields", fields)
            names = self.schema.expand((name for name in asked if name != "id"), "fields")
            self._load(names, np.array([slot]))
            count = episode["length"] + episode["final_obs"] - episode["first"]
            ranges = np.array([[slot], [episode["first"]], [count]])
            rows = self._store.tables.rows_of_ranges(*ranges)
            step_rows = rows[: episode["length"] - episode["first"]]
            observed = [name for name in names if is_under(name, "obs")]
            others = [name for name in names if not is_under(name, "obs")]
            result = self._read(observed, rows) | self._read(others, step_rows)
            if "id" in asked:
                result["id"] = self._store.tables.ids_of_rows(step_rows)
            return result

    def final(self, i: int) -> dict[str, Any]:
        """What `add_episode` was given as `final=` for one episode."""
        with self._store.lock:
            slot, episode = self._episode(i)
            held = self._store.finals[episode["final_fields"]]
            names = [name for name, stored in self._fields()[1].items() if stored in held]
            self._load(names, np.array([slot]))
            rows = self._store.tables.rows_of_steps(slot, [episode["length"]] if names else [])
            return self._read(names, rows, only_row=True)

    def select(
        self, episodes: ArrayLike | slice | None = None, fields: str | Iterable[str] | None = None
    ) -> "Source":
        """A view of some episodes, of some fields, or both.

        Episodes are given by numbers, a slice or a mask, and come in the order given.
        """
        if fields is not None:
            if not (kept := checks.names("fields", fields)):
                raise FieldError("select needs at least one field")
            return self.select(episodes)._changed(kept)
        if episodes is None:
            return Source(self._store, self._chosen, self._changes)
        with self._store.lock:
            slots = self._slots()
            if isinstance(episodes, slice):
                episodes = np.arange(len(slots))[episodes]
            elif (mask := checks.as_array("episodes", episodes)).dtype == bool:
                if mask.shape != slots.shape:
                    raise InputError(f"a mask needs shape {slots.shape}, got {mask.shape}")
                episodes = np.flatnonzero(mask)
            slots = self._numbered(checks.integers("episodes", episodes).ravel())
            if not np.diff(np.sort(slots)).all():
                raise InputError("select was given an episode twice; a view holds each once")
            serials = self._store.tables.episodes["serial"][slots]
            return Source(self._store, (slots, serials), self._changes)

    def split(self, validation: float, *, seed: int = 0) -> tuple["Source", "Source"]:
        """Two views that share no episode: for training, and a random share for validation.

        Each has at least one episode, and keeps their order.
        """
        share = checks.real("validation", validation, 0, 1)
        rng = np.random.default_rng(checks.integer("seed", seed, 0))
        with self._store.lock:
            if (count := len(self._slots())) < 2 or share in (0, 1):
                raise InputError(
                    f"a split needs two episodes or more and a share between 0 and 1, "
                    f"got {count} and {validation!r}"
                )
            held_out = rng.permutation(count) < min(max(round(share * count), 1), count - 1)
            return self.select(~held_out), self.select(held_out)

    def rename(self, mapping: Mapping[str, str]) -> "Source":
        """A view in which fields, or whole nests of them, have other names."""
        if not isinstance(mapping, Mapping):
            raise InputTypeError(f"rename takes a dict of old to new names, got {mapping!r}")
        checks.names("rename", [*mapping, *mapping.values()])
        return self._changed(dict(mapping))

    def _choose(self, serials: Ints) -> None:
        """Make a view one of other episodes. Those that are gone get a slot that is not theirs."""
        store, known = self._store, self._store.tables.episodes["serial"]
        order = known.argsort()
        slots = order.take(known[order].searchsorted(serials), mode="clip")
        if self._chosen is None or not np.array_equal(self._chosen, (slots, serials)):
            self._chosen = slots, serials
            store.index.version += 1
            for dependent in list(store.dependents):
                if getattr(dependent, "source", None) is self:
                    dependent._restart()

    def _changed(self, change: Change) -> "Source":
        view = Source(self._store, self._chosen, (*self._changes, change))
        view._fields()  # refuses bad names at once, if the fields are known
        return view

    def __repr__(self) -> str:
        with self._store.lock:
            ends = Counter(self.ends.tolist())
            counts = ", ".join(f"{ends[end]:,} {end}" for end in ENDS if ends[end])
            title = f"{type(self).__name__}: {len(self):,} steps in {ends.total():,} episodes"
            lines = [f"{title} ({counts})" if counts else title, *self._details()]
            width = max(map(len, self.schema), default=0)
            for name, field in self.schema.items():
                stack = f", in stacks of {self.stacked}" if is_under(name, "obs") else ""
                lines.append(f"{name:{width}}  {field}{stack if self.stacked else ''}")
            return "\n  ".join(lines)

    def _details(self) -> list[str]:
        return []

    def _slots(self) -> Ints:
        """[E]: each episode's place in the index. The caller holds the lock."""
        store = self._store
        store.close_abandoned()
        if self._listed[0] != store.index.version:
            self._listed = store.index.version, store.tables.stored(*(self._chosen or ()))
        return self._listed[1]

    def _column(self, name: str) -> Array:
        with self._store.lock:
            return self._store.tables.episodes[name][self._slots()]

    def _has_terminated(self) -> bool:
        return self._store.index.terminated > 0 and TERMINATED in self._column("end")

    def _numbered(self, numbers: Ints) -> Ints:
        """The slots of episodes. Negative numbers count from the newest."""
        slots = self._slots()
        if (outside := (numbers < -len(slots)) | (numbers >= len(slots))).any():
            raise RangeError(f"there is no episode {numbers[outside][0]} among {len(slots):,}")
        return slots[numbers]

    def _episode(self, number: int) -> tuple[int, Any]:
        number = checks.integer("an episode's number", number, -(2**62), 2**62)
        slot = int(self._numbered(np.array([number]))[0])
        return slot, self._store.tables.episodes[slot]

    def _frames(self, stack: int) -> int | None:
        """How many each observation has under a sampler's `stack`, if it is a stack."""
        return stack if stack > 1 else self.stacked

    def _load(self, names: Iterable[str], slots: Ints | None = None) -> None:
        """Call this before fields are read, of all episodes or of some."""
        stored = map(self._fields()[1].__getitem__, names)
        self._store.load(stored, self._slots if slots is None else lambda: slots)

    def _read(self, names: list[str], rows: Ints, only_row: bool = False) -> dict[str, Any]:
        if not names:
            return {}
        arrays = self._arrays(names, rows)
        shape = nested.template(map(self.schema.paths.__getitem__, names))
        return dict(nested.fill(shape, [array[0] for array in arrays] if only_row else arrays))

    def _arrays(self, names: list[str], rows: Ints) -> list[Array]:
        """The values of some fields at some rows."""
        reader = self._remember(("read", *names), lambda: self._reader(names, {}, "fields"))
        return reader.steps(rows)[: len(names)]

    def _reader(
        self, names: Sequence[str], pads: Mapping[str, Array], kind: Kind, stack: int = 1
    ) -> StepReader:
        return StepReader(self._store, self._fields(), names, pads, kind, self._frames(stack))

    def _remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key, unless the columns have moved since."""
        moves, made = self._remembered
        if moves != self._store.moves or len(made) > MOST_REMEMBERED:
            self._remembered = _, made = self._store.moves, {}
        if key not in made:
            made[key] = make()
        return made[key]  # type: ignore[no-any-return]

    def _fields(self) -> tuple[Schema, dict[str, str]]:
        """The schema under this view's names, and the stored name of each field."""
        with self._store.lock:
            if self._named[0] is not (original := self._store.readable):
                self._named = original, *changed(original, self._changes)
            return self._named[1:]

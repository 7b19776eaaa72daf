"""What a checkpoint holds of each kind of object, and how that is put back."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import checks
from ..dataset.reading import reading
from ..dataset.store import FileStore
from ..disk import manifest, matrices, rings
from ..disk.contents import require
from ..disk.folder import Folder
from ..disk.loading import Loaded
from ..disk.manifest import Json
from ..disk.matrices import Matrix, as_bytes, whole_number
from ..errors import DataError, InputError, InputTypeError, MissingError
from ..sample.batcher import Batcher
from ..sample.mapped import Mapped
from ..sample.mixture import Mixture, checked_shares
from ..sample.prioritized import HIGHEST, Masses, Prioritized
from ..sample.sampler import Sampler
from ..store.source import Source
from ..store.store import Store
from .interrupts import uninterrupted
from .recorder import Recorder

HEAVIEST = 1e200  # a mass; sums of them stay finite


def _members(value: Any) -> tuple[Any, ...]:
    """The objects that are saved as part of this one."""
    if isinstance(value, Sampler):
        return (value.source,)
    if isinstance(value, Mapped):
        return (value._inner,)
    return value.samplers if isinstance(value, Mixture) else ()


def stores_of(name: str, value: Any) -> Iterator[Store]:
    if not isinstance(value, Source | Batcher | dict):
        raise InputTypeError(
            f"{name!r} must be a source, a sampler or a dict of JSON values, "
            f"got {type(value).__name__}"
        )
    yield from [value._store] if isinstance(value, Source) else ()
    for member in _members(value):
        yield from stores_of(name, member)


def _kind(value: Any) -> str:
    """A name that the format fixes, whatever the user's own class is called."""
    if isinstance(value, Source):
        store = value._store
        kind = (
            "recorder"
            if store.is_snapshot
            else "dataset"
            if isinstance(store, FileStore)
            else "rollout"
            if store.index.grows
            else "buffer"
        )
        return kind if value._chosen is None else f"view of a {kind}"
    if isinstance(value, dict):
        return "dict"
    own = next(cls for cls in type(value).__mro__ if cls.__module__.startswith("unspool."))
    return own.__name__ + " with priorities" * bool(isinstance(value, Sampler) and value.priority)


class Snapshot:
    """Describes objects, and stores their data in a folder. Callers hold the stores' locks."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._numbers: dict[Store, int] = {}
        self.stores: list[Json] = []

    def of(self, name: str, value: Any) -> Json:
        state: Json = {"kind": _kind(value), "members": [self.of(name, x) for x in _members(value)]}
        if isinstance(value, dict):
            return state | {"json": _text_of(name, value)}
        if isinstance(value, Source):
            return state | self._source(name, value)
        state |= {"seed": value.seed, "draws": value._draws, "epochs": value._epochs}
        if isinstance(value, Mixture):
            state["weights"] = value.weights.tolist()
        if isinstance(value, Sampler) and (options := value.priority):
            state |= {"alpha": options.alpha, "eps": options.eps, "beta": options.beta}
            if masses := value._masses():
                state |= {"largest": masses.largest, "rule": masses.rule}
                state["masses"] = matrices.write(self._folder, as_bytes(masses.by_row))
        return state

    def _source(self, name: str, source: Source) -> Json:
        if isinstance(source, Recorder):  # so that what was played by now lasts as long as this
            source.flush()
        store, state = source._store, {}
        if source._chosen is not None:
            state["chosen"] = matrices.write(self._folder, as_bytes(source._chosen[1]))
        if store.is_snapshot:  # a recorder keeps its own episodes
            return state
        if isinstance(store, FileStore):
            return state | {"mark": store.mark}
        if store not in self._numbers:
            self._numbers[store] = len(self.stores)
            self.stores.append({"name": name} | rings.save(self._folder, store))
        return state | {"store": self._numbers[store]}


def _text_of(name: str, value: dict[Any, Any]) -> str:
    try:
        text = json.dumps(value, default=_number)
        _refuse_other_keys(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputTypeError(
            f"{name!r} must hold only JSON values, under strings: {error}"
        ) from None
    return text


def _number(value: Any) -> Any:
    if not isinstance(value, np.bool_ | np.integer | np.floating):
        raise TypeError(f"it has a {type(value).__name__}")
    return value.item()


def _refuse_other_keys(node: Any) -> None:
    """JSON would turn them into strings."""
    if isinstance(node, dict):
        checks.names("each key", list(node))
        node = list(node.values())
    for member in node if isinstance(node, list | tuple) else ():
        _refuse_other_keys(member)


class _Mismatch(Exception):
    """An object is not like the saved one, which is no fault of the files."""


class Restoration:
    """Checks and reads everything first, so that `carry_out` changes all or nothing."""

    def __init__(self, folder: Path, body: Json) -> None:
        self._folder, self._body = folder, body
        self._loads: dict[Store, tuple[int, Loaded]] = {}
        self._changes: list[Callable[[], object]] = []
        with self._reading():
            self.names = list(body["objects"].keys())

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _Mismatch as error:
            raise InputError(str(error)) from None
        except MissingError as error:  # which callers take to mean that they may start afresh
            raise DataError(str(error)) from None
        except MemoryError:
            raise
        except Exception:
            with reading(self._folder / manifest.NAME):
                raise

    def plan(self, name: str, value: Any) -> None:
        with self._reading():
            self._plan(name, value, self._body["objects"][name])

    def read(self) -> None:
        loads = [loaded for _, loaded in self._loads.values()]
        for loaded in loads:
            loaded.check_fit()
        with self._reading():
            for loaded in loads:
                loaded.read()

    def carry_out(self) -> None:
        with uninterrupted():
            for change in (*(x.install for _, x in self._loads.values()), *self._changes):
                change()
            for store in self._loads:
                store.cut_open()

    def _plan(self, name: str, value: Any, state: Json) -> None:
        members = _members(value)
        if state["kind"] != _kind(value) or len(state["members"]) != len(members):
            raise _Mismatch(
                f"{name!r} has a {_kind(value)} of {len(members)} part(s), but was saved with a "
                f"{state['kind']} of {len(state['members'])}; build it the same way"
            )
        for member, inner in zip(members, state["members"], strict=True):
            self._plan(name, member, inner)
        if isinstance(value, dict):
            self._changes += value.clear, partial(value.update, dict(json.loads(state["json"])))
        elif isinstance(value, Source):
            self._plan_source(name, value, state)
        else:
            seed = checks.integer("a seed", state["seed"], 0)
            counts = whole_number(state["draws"]), whole_number(state["epochs"])
            self._changes.append(partial(value._resume, seed, *counts))
        if isinstance(value, Mixture):
            shares = checked_shares(state["weights"], len(members))
            require(shares <= 1, "weights")
            self._changes.append(partial(value._share_by, shares))
        if isinstance(value, Sampler) and value.priority:
            self._plan_priorities(name, value, value.priority, state)

    def _plan_source(self, name: str, source: Source, state: Json) -> None:
        store = source._store
        if source._chosen is not None:
            serials = Matrix(self._folder, state["chosen"]).whole("<i8", 8)[:, 0]
            require(np.diff(np.sort(serials), prepend=0) > 0, "views")
            self._changes.append(partial(source._choose, serials))
        if store.is_snapshot:
            return
        if isinstance(store, FileStore):
            if store.mark != state["mark"]:
                raise _Mismatch(f"{name!r} was saved with a dataset of other episodes")
            return
        number = whole_number(state["store"])
        if any((other is store) != (known == number) for other, (known, _) in self._loads.items()):
            raise _Mismatch(f"{name!r} does not share stores with the other objects as it did")
        if store not in self._loads:
            self._loads[store] = (
                number,
                Loaded(self._folder, self._body["stores"][number], store, name),
            )

    def _plan_priorities(
        self, name: str, sampler: Sampler, options: Prioritized, state: Json
    ) -> None:
        if (state["alpha"], state["eps"]) != (options.alpha, options.eps):
            raise _Mismatch(
                f"{name!r} was saved with alpha={state['alpha']} and eps={state['eps']}, "
                f"but has {options}"
            )
        masses = None
        if "masses" in state:
            by_row = Matrix(self._folder, state["masses"]).whole("<f8", 8)[:, 0]
            require(by_row.min(initial=0) >= 0 and by_row.max(initial=0) <= HEAVIEST, "priorities")
            largest = checks.real("the largest priority", state["largest"], 0, HIGHEST)
            masses = Masses(by_row, largest, tuple(map(whole_number, state["rule"])))
        beta = checks.real("beta", state["beta"], 0, 4)
        self._changes += partial(setattr, options, "beta", beta), partial(sampler._restart, masses)

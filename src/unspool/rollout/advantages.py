"""Advantages of a rollout's steps, taken as one long column of episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..errors import FieldError, InputError, InputTypeError
from ..kernels.index import TERMINATED, Ints
from ..learn.advantages import gae
from ..nested import is_under
from ..sample.transitions import Transitions
from ..schema import conform
from ..store.source import Source
from .fields import SCALAR, field_name
from .store import GrowingStore


class Estimator:
    """The work of `Rollout.gae`. Callers hold the lock."""

    def __init__(self, store: GrowingStore) -> None:
        self._store, self._transitions = store, Transitions(Source(store), seed=0)

    def __call__(
        self, reward: str, value: str, into: Any, bootstrap: Any, through: bool, **options: Any
    ) -> None:
        store = self._store
        _, episodes, bounds, rows, unfinished = store.steps()
        targets = self._targets(field_name(reward), field_name(value), into)
        rewards, values = self._signal(reward, rows), self._signal(value, rows)
        last = bounds[1:] - 1
        asked = ~unfinished if through else ~unfinished & (episodes["end"] != TERMINATED)
        if through and not episodes["final_obs"][asked].all():
            raise InputError(
                "through_termination needs every terminated episode's final observation, "
                "but one was written with final_obs=False"
            )
        next_values, ends = np.empty_like(values), np.zeros(len(rows), bool)
        next_values[:-1] = values[1:]
        next_values[last], ends[last] = 0, True
        if len(ending := last[asked]):
            next_values[ending] = self._bootstrap(bootstrap, rows[ending], values.dtype)
        if len(lost := last[unfinished]):
            options["mask"] = np.ones(len(rows), bool)
            options["mask"][lost] = False
        advantages, returns = gae(
            rewards, values, next_values, np.zeros_like(ends), ends, **options
        )
        returns[lost] = values[lost]
        results = [checks.cast("a result", x, SCALAR.dtype) for x in (advantages, returns)]
        for name, result in zip(targets, results, strict=True):
            if name not in store.readable:
                store.derive(tuple(name.split("/")), SCALAR)
            store.overwrite(name, rows, result)

    def _targets(self, reward: str, value: str, into: Any) -> tuple[str, ...]:
        """The names of an advantage and a return."""
        prefix, schema = "" if reward == "reward" else f"{reward}_", self._store.readable
        default = f"{prefix}advantage", f"{prefix}return"
        names = default if into is None else checks.names("into", into)
        if len(names) != 2 or len(set(names) - {"reward", reward, value}) != 2:
            raise InputError(f"into must name two fields, apart from the inputs, got {into!r}")
        if is_under(names[0], names[1]) or is_under(names[1], names[0]):
            raise FieldError(f"into names a field and its home: {into!r}")
        for name in names:
            taken = name in schema and schema[name] != SCALAR
            if taken or is_under(name, "obs") or not all(name.split("/")):
                raise FieldError(f"{name!r} cannot take one float32 per step; choose with `into=`")
        new = [tuple(name.split("/")) for name in names if name not in schema]
        self._store.check_derived(dict.fromkeys(new, SCALAR))
        return names

    def _signal(self, name: str, rows: Ints) -> Array:
        """[S]: a field that must be one number per step."""
        store, schema = self._store, self._store.readable
        if name not in schema:
            if name in store.outdated():
                store.expand([name], "gae")
            raise FieldError(
                f"gae needs the field {name!r}; write it with each step, as `{name}=...`, "
                f"or set `rollout[{name!r}]`"
            )
        field = schema[name]
        if field.shape != () or field.dtype == checks.TEXT:
            raise InputError(
                f"gae needs one number per step, but {name!r} is {field}; drop its extra axes"
            )
        signal: Array = store.columns.arrays[name][rows]
        is_wide = signal.dtype == np.float64
        return signal if is_wide else checks.cast(repr(name), signal, SCALAR.dtype)

    def _bootstrap(self, bootstrap: Callable[..., Any], rows: Ints, dtype: np.dtype[Any]) -> Array:
        """[M]: the values of what follows some steps."""
        if not callable(bootstrap):
            raise InputTypeError(
                f"{len(rows):,} episode(s) need the value of their last observation, so bootstrap "
                f'must be a function that gives those of `batch["next_obs"]`, got {bootstrap!r}'
            )
        batch, before = self._transitions._batch(rows, 0, 0), self._state()
        del batch["discount"]
        label = f"the result of bootstrap, one value for each of {len(rows):,} ends,"
        values = conform(label, bootstrap(batch), rows.shape, dtype)
        if self._state() != before:
            raise InputError("bootstrap must not write to the rollout")
        return checks.finite(label, values)

    def _state(self) -> Any:
        return self._store.stamp, self._store.layout

"""The replay buffer."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..errors import InputError
from ..kernels.index import NONE
from ..schema import declare
from .environments import read_environment
from .episodes import add_episode
from .index import ENDS
from .limits import format_bytes, require_memory
from .source import Source
from .store import MOST_FRAMES, Store
from .writer import Writer

MOST_ROWS = 2**31 - 1


class Buffer(Source):
    """Stores episodes of any length, and evicts the oldest steps when it is full.

    `capacity` counts observations: an episode of L steps takes L + 1. The fields come from the
    first write, or from `schema`, a nested dict of `Field`s or Gymnasium spaces. NaN is refused
    outside the fields named in `allow_nan`. Threads may write and sample at the same time.
    """

    def __init__(
        self,
        capacity: int,
        *,
        schema: Mapping[str, Any] | None = None,
        allow_nan: str | Iterable[str] = (),
    ) -> None:
        capacity = checks.integer("capacity", capacity, 2)
        require_memory(8 * capacity, f"capacity {capacity:,}, even with tiny steps,", "lower it")
        checks.integer("capacity", capacity, 2, MOST_ROWS)
        super().__init__(Store(capacity, checks.names("allow_nan", allow_nan)))
        if schema is not None:
            self._store.adopt(declare(schema, self._store.allow_nan))

    @property
    def capacity(self) -> int:
        return self._store.index.capacity

    @property
    def observations(self) -> int:
        """How many observations, or single frames of stacks, are stored."""
        with self._store.lock:
            return int(self._store.tables.runs["count"].sum())

    @property
    def nbytes(self) -> int:
        """The memory in use. The system provides rows as they are first written."""
        return self._bytes_at(min(self._store.index.issued, self.capacity))

    def _bytes_at(self, rows: int) -> int:
        store = self._store
        with store.lock:
            return store.tables.nbytes + (rows * store.columns.row_bytes if store.schema else 0)

    def _details(self) -> list[str]:
        full = f", {format_bytes(self._bytes_at(self.capacity))} when full" if self.schema else ""
        return [
            f"{self.observations:,} of {self.capacity:,} observations; "
            f"memory {format_bytes(self.nbytes)}{full}"
        ]

    def writer(
        self,
        env: Any = None,
        *,
        num_envs: int | None = None,
        autoreset: str | None = None,
        stacked: int | None = None,
        keep_info: str | Iterable[str] = (),
    ) -> Writer:
        """A writer for one environment, or for a vector of them.

        Give a Gymnasium `env`, or `num_envs` with the `autoreset` mode ("next_step", "same_step"
        or "disabled"), or nothing for one environment with no batch axis. `stacked=S` says that
        observations are stacks of S frames, oldest first. The keys of `info` that are named in
        `keep_info` are stored as "info/<key>".
        """
        num_envs, mode = read_environment(env, num_envs, autoreset)
        stacked = self._checked_stack(stacked, num_envs or 1)
        return Writer(self._store, num_envs, mode, stacked, checks.names("keep_info", keep_info))

    def add_episode(
        self,
        fields: Mapping[str, Any],
        *,
        end: Literal["terminated", "truncated", "cut"],
        final_obs: bool = True,
        final: Mapping[str, Any] | None = None,
        stacked: int | None = None,
    ) -> None:
        """Store a whole episode of L steps.

        `obs` has L + 1 rows, or L with `final_obs=False`, and other fields have L. `final` gives
        other fields' values at the last observation. With `stacked=S`, `obs` is [L + 1, S, ...].
        """
        how = checks.choice("end", end, ENDS[1:])
        stacked = self._checked_stack(stacked, 1)
        add_episode(self._store, fields, how, checks.flag("final_obs", final_obs), final, stacked)

    def _checked_stack(self, stacked: int | None, streams: int) -> int | None:
        if stacked is not None:
            stacked = checks.integer("stacked", stacked, 1, MOST_FRAMES)
        if self.capacity < (needed := streams * ((stacked or 1) + 1)):
            raise InputError(
                f"one step of {streams:,} environment(s) takes {needed:,} observations, "
                f"but the capacity is {self.capacity:,}; raise it"
            )
        return stacked

    def update(self, ids: ArrayLike, /, **fields: Any) -> None:
        """Overwrite fields of stored steps. Each value has shape `ids.shape + field.shape`.

        Evicted ids and -1 are skipped. If an id repeats, its last value is kept.
        """
        store, targets = self._store, checks.integers("ids", ids)
        with store.lock:
            values = store.schema.match(fields, "update", ())
            if values:
                store.columns.texts.sweep()
            arrays = {
                name: store.checked(name, value, targets.shape, f"update: {name!r}")
                for name, value in values.items()
            }
            rows = store.tables.rows_of_ids(targets.ravel())
            live = np.flatnonzero(rows != NONE)
            for name, array in arrays.items():
                flat = array.reshape(len(rows), *store.schema[name].shape)
                store.columns.arrays[name][rows[live]] = (
                    flat if len(live) == len(rows) else flat[live]
                )

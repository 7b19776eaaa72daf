"""What a buffer and a rollout share: the ways to write to them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..errors import InputError
from ..kernels.index import NONE
from ..schema import Options, declare
from .agents import AgentWriter
from .environments import read_environment
from .episodes import add_episode
from .index import ENDS
from .source import Source
from .store import MOST_FRAMES, Store
from .writer import Writer

Names = str | Iterable[str]


def checked_options(allow_nan: Names, ragged: Names) -> Options:
    return Options(checks.names("allow_nan", allow_nan), checks.names("ragged", ragged))


class Writable(Source):
    """A source that takes steps and episodes. Threads may write and sample at the same time."""

    def __init__(self, store: Store, schema: Mapping[str, Any] | None) -> None:
        super().__init__(store)
        self._target = store  # what is written to
        if schema is not None:
            declared = declare(schema, store.options.allow_nan)
            for name in declared.expand(store.options.ragged, "ragged"):
                if not declared[name].ragged:
                    raise InputError(
                        f"ragged names {name!r}, but the schema has it as {declared[name]}; "
                        "declare its first axis as None"
                    )
            store.adopt(declared)

    @property
    def observations(self) -> int:
        """How many observations, or single frames of stacks, are stored."""
        with self._store.lock:
            return int(self._store.tables.runs["count"].sum())

    @property
    def nbytes(self) -> int:
        """The memory in use. The system provides rows as they are first written."""
        store = self._target
        with store.lock:
            pools = store.columns.items.values() if store.schema else ()
            return self._bytes_at(store.used_rows) + sum(items.nbytes for items in pools)

    def _bytes_at(self, rows: int) -> int:
        store = self._target
        return store.tables.nbytes + (rows * store.columns.memory_row_bytes if store.schema else 0)

    def writer(
        self,
        env: Any = None,
        *,
        num_envs: int | None = None,
        autoreset: str | None = None,
        stacked: int | None = None,
        keep_info: Names = (),
    ) -> Writer:
        """A writer for one environment, or for a vector of them.

        Give a Gymnasium `env`, or `num_envs` with the `autoreset` mode ("next_step", "same_step"
        or "disabled"), or nothing for one environment with no batch axis. `stacked=S` says that
        observations are stacks of S frames, oldest first. The keys of `info` that are named in
        `keep_info` are stored as "info/<key>".
        """
        num_envs, mode = read_environment(env, num_envs, autoreset)
        stacked = self._checked_stack(stacked, num_envs or 1)
        kept = checks.names("keep_info", keep_info)
        return Writer(self._writable(), num_envs, mode, stacked, kept, self._after_writes())

    def agent_writer(self, *, stacked: int | None = None) -> AgentWriter:
        """A writer for agents that appear, act and end at their own times."""
        return AgentWriter(self._writable(), self._checked_stack(stacked, 1), self._after_writes())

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
        has_final = checks.flag("final_obs", final_obs)
        add_episode(self._writable(), fields, how, has_final, final, stacked)
        if after := self._after_writes():
            after()

    def _writable(self) -> Store:
        return self._target

    def _after_writes(self) -> Callable[[], None] | None:
        """What to call whenever an episode may have ended."""
        return None

    def _checked_stack(self, stacked: int | None, streams: int) -> int | None:
        if stacked is not None:
            stacked = checks.integer("stacked", stacked, 1, MOST_FRAMES)
        index, needed = self._target.index, streams * ((stacked or 1) + 1)
        if index.capacity < needed and not index.grows:
            raise InputError(
                f"one step of {streams:,} environment(s) takes {needed:,} observations, "
                f"but the capacity is {index.capacity:,}; raise it"
            )
        return stacked

    def update(self, ids: ArrayLike, /, **fields: Any) -> None:
        """Overwrite fields of stored steps. Each value has shape `ids.shape + field.shape`.

        Evicted ids and -1 are skipped. If an id repeats, its last value is kept.
        """
        store, targets = self._store, checks.integers("ids", ids)
        with store.lock:
            values = store.readable.match(fields, "update", ())
            if values:
                store.sweep()
            arrays = {
                name: store.checked(name, value, targets.shape, f"update: {name!r}")
                for name, value in values.items()
            }
            rows = store.tables.rows_of_ids(targets.ravel())
            live = np.flatnonzero(rows != NONE)
            for name, array in arrays.items():
                flat = array.reshape(len(rows), *array.shape[targets.ndim :])
                store.overwrite(name, rows[live], flat if len(live) == len(rows) else flat[live])

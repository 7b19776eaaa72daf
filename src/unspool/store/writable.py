"""What a buffer, a rollout and a recorder share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..errors import InputError
from ..kernels.index import NONE
from ..schema import Options, declare
from .source import Source
from .store import Store
from .writing import Names, Writing


def checked_options(allow_nan: Names, ragged: Names) -> Options:
    return Options(checks.names("allow_nan", allow_nan), checks.names("ragged", ragged))


class Writable(Source, Writing):
    """A source that takes steps and episodes. Threads may write and sample at the same time."""

    def __init__(self, store: Store, schema: Mapping[str, Any] | None) -> None:
        super().__init__(store)
        self._target = store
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

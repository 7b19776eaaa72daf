"""The replay buffer."""

import os
import tempfile
from collections.abc import Mapping
from typing import Any

from .. import checks
from ..errors import writing_to
from ..limits import format_bytes, require_memory
from .store import MOST_ROWS, Store
from .writable import Writable, checked_options
from .writing import Names


class Buffer(Writable):
    """Stores episodes of any length, and evicts the oldest steps when it is full.

    `capacity` counts observations: an episode of L steps takes L + 1. The fields come from the
    first write, or from `schema`, a nested dict of `Field`s or Gymnasium spaces. NaN is refused
    outside the fields named in `allow_nan`. Those in `ragged` hold any number of items per step.
    With `path`, rows lie in nameless files in that folder, for more data than fits in memory.
    """

    def __init__(
        self,
        capacity: int,
        *,
        path: str | os.PathLike[str] | None = None,
        schema: Mapping[str, Any] | None = None,
        allow_nan: Names = (),
        ragged: Names = (),
    ) -> None:
        capacity = checks.integer("capacity", capacity, 2)
        require_memory(8 * capacity, f"capacity {capacity:,}, even with tiny steps,", "lower it")
        checks.integer("capacity", capacity, 2, MOST_ROWS)
        store = Store(capacity, checked_options(allow_nan, ragged))
        if path is not None:
            store.folder = folder = checks.path(path)
            with writing_to(folder):
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
        super().__init__(store, schema)

    @property
    def capacity(self) -> int:
        """How many observations it can hold."""
        return self._store.index.capacity

    def _details(self) -> list[str]:
        is_known = self.schema and not self._store.columns.items
        full = f", {format_bytes(self._bytes_at(self.capacity))} when full" if is_known else ""
        return [
            f"{self.observations:,} of {self.capacity:,} observations; "
            f"memory {format_bytes(self.nbytes)}{full}"
            + (f"; rows in files at {self._store.folder}" if self._store.folder else "")
        ]

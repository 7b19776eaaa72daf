"""A dataset on disk that writers append to."""

import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self

from .. import checks
from ..dataset.store import CACHE_BYTES, FileStore, budget_of
from ..errors import DiskError, InputError, InputTypeError
from ..formats.cameras import USUAL_CRF, checked_crf, checked_fps
from ..formats.native import layout_of
from ..formats.request import Request
from ..rollout.store import GrowingStore
from ..schema import Schema
from ..store.store import Store
from ..store.writable import Writable, checked_options
from ..store.writing import Names
from .log import Log


class Recorder(Writable):
    """Takes the writers and options of `Buffer`, and appends each episode to a folder.

    An episode is durable when the call that ends it returns or, with `flush_every`, once so many
    have ended. A folder that holds a recording is carried on. The cameras named in `video` are
    stored as H.264 of quality `crf`, which is lossless at 0. As a source, it has the episodes that
    are durable.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        schema: Mapping[str, Any] | None = None,
        allow_nan: Names = (),
        ragged: Names = (),
        flush_every: int = 1,
        video: Names = (),
        fps: float | None = None,
        crf: int = USUAL_CRF,
    ) -> None:
        self._path, self._flush_every = (
            checks.path(path),
            checks.integer("flush_every", flush_every, 1),
        )
        rate = checked_fps("fps", fps)
        if cameras := checks.names("video", video):
            with checks.needing_extra("datasets"):
                from ..formats import encoding  # noqa: F401  # so that no episode is recorded in vain
        staging = GrowingStore(checked_options(allow_nan, ragged))
        super().__init__(staging, schema)
        self._log = log = Log(self._path, staging, cameras, rate, checked_crf("crf", crf))
        staging.check_schema = log.cameras
        self._snapshot: tuple[int, Store] | None = None
        weakref.finalize(self, log.close)

    @property
    def _store(self) -> Store:
        """The durable episodes, opened anew when there are more."""
        with self._target.lock:
            parts = self._log.parts
            if self._snapshot is None or self._snapshot[0] != len(parts):
                store = self._opened() if parts else Store(2, self._target.options)
                store.lock, store.is_snapshot = self._target.lock, True
                store.moves = store.index.version = (
                    len(parts) << 32
                )  # which outdates what is cached
                self._snapshot = len(parts), store
            return self._snapshot[1]

    @_store.setter
    def _store(self, store: Store) -> None:
        """`Source` sets the store that is written to, which is `_target` here."""

    def _opened(self) -> Store:
        budget = budget_of(None, CACHE_BYTES, None)
        request = Request(self._path, cache=budget.cache, threads=budget.threads)
        layout = layout_of(request, self._log.parts, self._log.info)
        return FileStore(layout, (), budget, (request.blocks, request.handles), None)

    @property
    def schema(self) -> Schema:
        return super().schema if self._log.parts else self._target.schema

    def __len__(self) -> int:
        return self._log.steps

    def flush(self) -> None:
        """Make every episode that has ended durable."""
        with self._target.lock:
            try:
                self._log.flush()
            except DiskError as error:
                raise DiskError(
                    f"{error}. The episodes stay in memory for the next flush"
                ) from error

    def discard(self) -> int:
        """Drop the open episodes of all writers, and say how many steps they had."""
        with self._target.lock:
            return self._log.discard()

    def close(self) -> None:
        """Store open episodes as cut, flush, and let another recorder have the folder.

        If the flush fails, it stays open with its episodes.
        """
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.close()
        finally:
            self._log.release()

    def __getstate__(self) -> dict[str, Any]:
        raise InputTypeError("a recorder cannot be pickled; other processes can `open` its path")

    def update(self, ids: Any, /, **fields: Any) -> None:
        raise InputError("a recording cannot be changed; copy episodes to a Buffer to update them")

    def _writable(self) -> Store:
        if self._log.is_closed:
            raise InputError("this recorder is closed; make another to append to its folder")
        return self._target

    def _after_writes(self) -> Callable[[], None]:
        return self._flush_if_due

    def _flush_if_due(self) -> None:
        if self._log.waiting >= self._flush_every:
            self.flush()

    def _details(self) -> list[str]:
        return [f"at {self._path}; {self._log.waiting:,} more episodes are not yet on disk"]

"""What `open` gives."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..errors import RangeError
from ..kernels.index import Ints
from ..store.source import Source
from .store import FileStore


class Dataset(Source):
    """A read-only source over files. Get one from `open`.

    It, its views and their samplers can be pickled.
    """

    _store: FileStore

    def __init__(self, store: FileStore, path: Path) -> None:
        super().__init__(store)
        self._path = path

    @property
    def path(self) -> Path:
        """Where it was found."""
        return self._path

    @property
    def format(self) -> str:
        """The name of its format, such as "LeRobot v2.1"."""
        return self._store.described.format

    @property
    def info(self) -> dict[str, Any]:
        """The dataset's own metadata, unchecked, such as LeRobot's `fps`."""
        return self._store.described.info

    @property
    def splits(self) -> tuple[str, ...]:
        """The names that `open` takes as `split`."""
        return self._store.described.splits

    @property
    def skipped(self) -> dict[str, str]:
        """The columns that are not fields, each with the reason."""
        return dict(self._store.described.skipped)

    @property
    def episode_ids(self) -> Ints:
        """[E]: the number that the files give each episode."""
        return np.array([episode.id for episode in self._store.described.episodes], np.int64)

    def select_ids(self, ids: ArrayLike) -> Source:
        """A view of the episodes that have these `episode_ids`, in the order given."""
        wanted, known = checks.integers("ids", ids).ravel(), self.episode_ids
        order = known.argsort()
        low, high = (known[order].searchsorted(wanted, side) for side in ("left", "right"))
        if (unclear := high - low != 1).any():
            i = unclear.argmax()
            raise RangeError(f"{high[i] - low[i] or 'no'} episodes have the id {wanted[i]}")
        return self.select(order[low])

    def close(self) -> None:
        """Close its files. A later read opens them again."""
        with self._store.lock:
            self._store.release()

    def _details(self) -> list[str]:
        skipped = [f"skipped {name!r}: {why}" for name, why in self.skipped.items()]
        return [f"{self.format}, at {self.path}", *skipped]

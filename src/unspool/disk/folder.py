"""Changing a folder so that, whenever that stops, it holds the old state or the new one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..checks import needing_extra
from ..dataset.threads import run_all
from ..errors import DataError, DiskError, writing_to
from . import files, manifest
from .manifest import SEGMENT, Json, Manifest

LOCK, DRAFT = "unspool.lock", "unspool.draft"
THREADS = 4  # each waits for the disk much of the time


class Folder:
    """A folder of one `kind`, which this object alone may write until it is closed."""

    def __init__(self, path: Path, kind: str) -> None:
        with needing_extra("disk"):
            from filelock import FileLock, Timeout
        self.path, self._kind = path, kind
        self.held: set[str] = set()  # the segments that the manifest needs
        self._fresh: set[str] = set()
        self._lock = FileLock(path / LOCK, timeout=0, thread_local=False)
        with writing_to(path):
            self._refuse_others()
            files.make_folders(path)
            try:
                self._lock.acquire()
            except Timeout:
                raise DiskError(f"{path} is being written by another save or recorder") from None
            try:
                self.body = self._opened()
            except BaseException:
                self.close()
                raise

    def _refuse_others(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise DiskError(f"{self.path} is a file; give the path of a folder")
        names = os.listdir(self.path) if self.path.exists() else []
        others = [
            x for x in names if x not in (LOCK, DRAFT, "lost+found") and not x.startswith(".")
        ]
        if others and manifest.NAME not in names:
            raise DiskError(
                f"{self.path} holds other files, such as {min(others)!r}, and no {manifest.NAME}; "
                "give a new or empty folder"
            )

    def _opened(self) -> Json | None:
        # A manifest comes before any segment, so segments without one are never taken for litter.
        if not (self.path / manifest.NAME).exists():
            self.commit(None)
        if (found := manifest.read(self.path)).kind != self._kind:
            raise DiskError(
                f"{self.path} holds a {found.kind}, not a {self._kind}; give another path"
            )
        self._saved_at = (self.path / manifest.NAME).stat().st_mtime_ns
        return found.body

    def close(self) -> None:
        self._lock.release()

    def put(self, pieces: Sequence[Any], suffix: str, known: str | None = None) -> str:
        """Store a segment, unless it is there, and give its name. Threads may call this at once.

        `known` is a name that stands for these bytes, if they have not changed since it was given.
        """
        size = sum(memoryview(piece).nbytes for piece in pieces)
        if known and self._has(known, size):
            return known
        name = f"unspool-{manifest.checksum(pieces)}.{suffix}"
        if not self._has(name, size) and name not in self._fresh:
            self._fresh.add(name)
            files.write(self.path / name, pieces)
        return name

    def _has(self, name: str, size: int) -> bool:
        if name not in self.held:
            return False
        try:
            if (found := (self.path / name).stat()).st_mtime_ns > self._saved_at:  # it was touched
                manifest.verify_file(self.path / name)
        except (FileNotFoundError, DataError):
            return False
        return found.st_size == size

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Inside, `put` segments and then `commit`. If that fails, they are removed."""
        try:
            with writing_to(self.path):
                yield
        finally:
            self._remove(self._fresh - self.held)
            self._fresh = set()

    def commit(self, body: Json | None) -> None:
        files.write(self.path / DRAFT, [manifest.encoded(Manifest(self._kind, body))])
        # Side by side, so that a journalling file system commits them together.
        unsynced = [*(self.path / name for name in (*self._fresh, DRAFT)), self.path]
        run_all([partial(files.sync, path) for path in unsynced], THREADS)
        self.held |= self._fresh  # from here on, either manifest may be the one that lasts
        files.rename(self.path / DRAFT, self.path / manifest.NAME)
        files.sync(self.path)
        self.body = body

    def keep_only(self, needed: Iterable[str]) -> None:
        """Remove the segments that the present manifest has no need of."""
        self.held = set(needed)
        with writing_to(self.path):
            litter = set(filter(SEGMENT.fullmatch, os.listdir(self.path))) - self.held
            if litter:
                files.sync(self.path)  # so that an older manifest cannot come back
        self._remove(litter)

    def _remove(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            with suppress(OSError):  # the next writer tries again
                files.remove(self.path / name)

        run_all([partial(remove, name) for name in names], THREADS)

"""Every operation that changes the disk, so that tests can fail each in turn."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def make_folder(path: Path) -> None:
    path.mkdir(exist_ok=True)


def write(path: Path, pieces: Iterable[Any]) -> None:
    """Nothing that is written lasts through a power cut until it and its folder are synced."""
    with path.open("wb") as file:
        file.writelines(pieces)
        file.flush()
        if hasattr(os, "posix_fadvise"):  # Linux then starts on the disk, while more is written
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():  # which cannot be opened there
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # where `fsync` leaves data in the drive's cache
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(old: Path, new: Path) -> None:
    os.replace(old, new)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)


def make_folders(path: Path) -> None:
    """A folder and its parents, such that they last."""
    if not path.is_dir():
        make_folders(path.parent)
        make_folder(path)
        sync(path.parent)

"""Errors that name the file, whatever the library that reads it raised."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import DataError, MissingError, UnspoolError

_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def reading(file: Path, what: str = "it") -> Iterator[None]:
    """Inside, a plain `ValueError` is the way to say what is wrong with the file."""
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        raise unreadable(file, what, error) from error


def unreadable(file: Path, what: str, error: Exception) -> DataError:
    if isinstance(error, DataError):
        return error
    if not file.exists():
        return MissingError(f"{file} is missing, so {what} cannot be read; download it")
    is_worded = isinstance(error, ValueError | OSError | UnspoolError)
    cause = str(error) if is_worded else f"{type(error).__name__}: {error}"
    if type(error) is KeyError:
        cause = f"it lacks {error}"
    with suppress(OSError), file.open("rb") as opened:
        if not (start := opened.read(len(_LFS_POINTER))):
            cause = "the file is empty"
        elif start == _LFS_POINTER:
            cause = "the file is a Git LFS pointer; fetch its data with `git lfs pull`"
    return DataError(f"{file}: {what} cannot be read: {cause}")

"""Errors that name the file, whatever the library that reads it raised."""

from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path

from ..errors import DataError, MissingError, UnspoolError

_LFS_POINTER = b"version https://git-lfs"
_BY_START = {
    b"": "the file is empty",
    _LFS_POINTER: "the file is a Git LFS pointer; fetch its data with `git lfs pull`",
}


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
    is_worded = isinstance(error, ValueError | OSError | UnspoolError)
    cause = str(error) if is_worded else f"{type(error).__name__}: {error}"
    if type(error) is KeyError:
        cause = f"it lacks {error}"
    elif isinstance(error, JSONDecodeError):
        cause = f"it is not valid JSON: {error}"
    try:
        with file.open("rb") as opened:
            cause = _BY_START.get(opened.read(len(_LFS_POINTER)), cause)
    except FileNotFoundError:
        return MissingError(f"{file} is missing, so {what} cannot be read; download or copy it")
    except (OSError, ValueError):  # such as a folder
        pass
    return DataError(f"{file}: {what} cannot be read: {cause}")

"""The errors that unspool raises. A call that raises one has changed nothing."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UnspoolError(Exception):
    """The base of every error below."""


class InputError(UnspoolError, ValueError):
    """A value, shape or option is not allowed."""


class InputTypeError(InputError, TypeError):
    """A value is of the wrong kind."""


class FieldError(InputError, KeyError):
    """A field is missing, unknown or has a reserved name."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class RangeError(InputError, IndexError):
    """An episode, step or id does not exist."""


class EmptyError(UnspoolError, ValueError):
    """There is nothing to sample."""


class DataError(UnspoolError, ValueError):
    """A dataset's file is damaged, or does not hold what its format says."""


class MissingError(DataError, FileNotFoundError):
    """A dataset, or a file or an episode of one, is not there."""


class DiskError(UnspoolError, OSError):
    """A folder cannot be written: it is full, read-only, in use, or someone else's."""


class CapacityError(UnspoolError, MemoryError):
    """A buffer or a batch cannot fit in memory."""


class WaitError(UnspoolError, TimeoutError):
    """An actor or its learner waited for the other for too long."""


class ClosedError(UnspoolError, ConnectionError):
    """An actor's learner has stopped taking steps, or has died."""


class RankError(UnspoolError, RuntimeError):
    """Another rank has died, has failed, or is not making the same call."""


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Word the system's errors."""
    try:
        yield
    except UnspoolError:
        raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "free some space" if full else "check the disk and the folder's permissions"
        raise DiskError(
            f"{folder} cannot be written: {error.strerror or error}. "
            f"What it held is intact; {remedy}"
        ) from error

"""The errors that unspool raises. A call that raises one has changed nothing."""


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


class CapacityError(UnspoolError, MemoryError):
    """A buffer or a batch cannot fit in memory."""

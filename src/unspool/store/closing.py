"""What writers and `Actors` share."""

from abc import ABC, abstractmethod
from typing import NoReturn, Self

from ..errors import InputTypeError


class Closing(ABC):
    """Owns streams of a store, so it is closed by `with` and cannot be copied."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InputTypeError("a writer cannot be copied or pickled; get another from its store")

"""Processes that train together, as the rest of the library sees them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .checks import Array
from .errors import InputTypeError, RankError


class Group:
    """One process alone. `unspool.distributed.Ranks` makes it many.

    Every rank must make the same calls in the same order. `call` names what the user called.
    """

    rank, size = 0, 1

    def _exchange(self, call: str, data: bytes) -> list[bytes]:
        """Each rank's data."""
        return [data]

    @contextmanager
    def _together(self, call: str) -> Iterator[None]:
        """If this raises, so does each other rank, at its next exchange."""
        yield

    def _gather(self, call: str, values: ArrayLike, dtype: Any = np.float64) -> Array:
        """[R, ...]: each rank's values."""
        own = np.asarray(values, dtype)
        parts = self._exchange(call, own.tobytes())
        if len(set(map(len, parts))) > 1:
            raise RankError(f"{call}: the ranks gave values of different sizes")
        return np.frombuffer(b"".join(parts), dtype).reshape(self.size, *own.shape)

    def _gather_json(self, call: str, value: Any) -> list[Any]:
        return list(map(json.loads, self._exchange(call, json.dumps(value).encode())))

    def _require_same(self, call: str, what: str, value: Any) -> None:
        for rank, other in enumerate(values := self._gather_json(call, value)):
            if other != values[0]:
                raise RankError(
                    f"{call}: all ranks need the same {what}, but rank 0 has {values[0]} and "
                    f"rank {rank} has {other}"
                )

    def _pool(self, call: str, moments: ArrayLike) -> tuple[Array, Array, Array]:
        """The count, mean and variance of all ranks' values, from [3, ...] of this rank's."""
        counts, means, variances = np.moveaxis(self._gather(call, moments), 1, 0)
        shares = counts / np.maximum(count := counts.sum(0), 1)
        mean = (shares * means).sum(0)
        return count, mean, (shares * (variances + (means - mean) ** 2)).sum(0)


ALONE = Group()


def checked_group(ranks: Any) -> Group:
    if not isinstance(ranks, Group | None):
        raise InputTypeError(f"ranks must be an `unspool.distributed.Ranks()`, got {ranks!r}")
    return ranks or ALONE


def moments(values: Array) -> tuple[float, float, float]:
    """What `Group._pool` takes, of float64 values [N]."""
    return (len(values), values.mean(), values.var()) if len(values) else (0, 0, 0)

"""A sampler whose batches go through functions."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputTypeError
from ..kernels.index import Ints
from ..learn.normalizer import Normalizer
from .batcher import Batcher, Epoch, Keys, Pools
from .builder import Batch

Transform = Callable[..., Batch]


class Mapped(Batcher):
    """What `Batcher.map` gives. It shares its sampler's draws, epochs and priorities."""

    def __init__(self, inner: Batcher, functions: tuple[Transform, ...], random: bool) -> None:
        super().__init__(inner.seed)
        for function in functions:
            if not callable(function):
                raise InputTypeError(f"map takes functions of a batch, got {function!r}")
            if isinstance(function, Normalizer):
                for relative in inner._relatives():
                    function._check_relative(relative)
        self._inner, self._functions, self._random = inner, functions, random
        self._depth: int = inner._depth + 1 if isinstance(inner, Mapped) else 0

    def __repr__(self) -> str:
        return f"{self._inner!r}.map({', '.join(map(repr, self._functions))})"

    def sample(self, *size: Any, **options: Any) -> Batch:
        return self._next(self._inner.sample(*size, **options))

    def at(self, *anchors: Any, **named: Any) -> Batch:
        return self._next(self._inner.at(*anchors, **named))

    def epoch(self, *size: Any, **options: Any) -> Epoch:
        epoch = self._inner.epoch(*size, **options)
        epoch._batcher = self
        return epoch

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        self._inner.update_priorities(ids, priorities)

    def _next(self, batch: Batch) -> Batch:
        self._draws += 1
        return self._applied(batch, self._key, self._draws - 1)

    def _applied(self, batch: Batch, key: int, draw: int) -> Batch:
        ids = batch["id"]
        extra = [np.random.default_rng([key, draw, self._depth])] if self._random else []
        for function in self._functions:
            batch = function(batch, *extra)
            if not isinstance(batch, dict):
                raise InputTypeError(
                    f"{function!r} must return the batch, a dict, but gave {type(batch).__name__}"
                )
        batch.setdefault("id", ids)
        return batch

    def _drawn(self, n: int, key: int, draw: int) -> Batch:
        return self._applied(self._inner._drawn(n, key, draw), key, draw)

    def _batch_of_ids(self, ids: Ints, key: int, draw: int, pools: Pools) -> Batch:
        return self._applied(self._inner._batch_of_ids(ids, key, draw, pools), key, draw)

    def _spread(
        self, ids: Ints, rng: np.random.Generator, memory: int, workers: int
    ) -> tuple[Keys, Pools]:
        return self._inner._spread(ids, rng, memory, workers)

    def _unmapped(self) -> Batcher:
        return self._inner._unmapped()

    def _relatives(self) -> list[Mapping[str, str]]:
        return self._inner._relatives()

    def _is_empty(self) -> bool:
        return self._inner._is_empty()

    def _is_prioritized(self) -> bool:
        return self._inner._is_prioritized()

    def _stamp(self) -> Hashable:
        return self._inner._stamp()

    def _episode_count(self) -> int:
        return self._inner._episode_count()

    def _check_ids(self, ids: Ints) -> None:
        self._inner._check_ids(ids)

    def _checked_size(self, size: Any) -> int:
        return self._inner._checked_size(size)

    def _anchor_ids(self) -> Ints:
        return self._inner._anchor_ids()

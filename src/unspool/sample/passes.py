"""Numbered passes over a sampler, which can start anywhere and be shared among workers."""

from collections.abc import Iterator
from typing import Any

from .. import checks
from ..errors import InputError, InputTypeError
from .batcher import Batcher, key_of
from .builder import Batch
from .episodes import Episodes


def checked_sampler(sampler: Any) -> Batcher:
    if not isinstance(sampler, Batcher):
        raise InputTypeError(f"sampler must be one such as Windows or Chunks, got {sampler!r}")
    return sampler


class Passes:
    """A pass is an epoch or, with `batches`, that many independent draws."""

    def __init__(
        self, sampler: Batcher, batch_size: int | None, batches: int | None, options: dict[str, Any]
    ) -> None:
        self.sampler, self._size, self._options = checked_sampler(sampler), batch_size, options
        self._draws = None if batches is None else checks.integer("batches", batches, 1, 2**62)
        known = {"drop_last", "memory", *["steps"] * isinstance(sampler._unmapped(), Episodes)}
        if unknown := options.keys() - (known if batches is None else set()):
            where = "" if batches is None else " with `batches=`, which makes no epochs"
            raise InputError(f"there is no option {min(unknown)!r}{where}")
        if batches is not None:
            sampler._checked_size(batch_size)
        self.count(0)  # which checks the options, and loads fields before any worker is forked

    def count(self, number: int) -> int:
        return self._draws or len(self._epoch(number, 0))

    def settings(self, number: int) -> dict[str, Any]:
        """What a pass depends on, beside the seed and the data."""
        return {"batch_size": self._size, "batches": self.count(number), **self._options}

    def _epoch(self, number: int, start: int) -> Any:
        return self.sampler.epoch(self._size, number=number, start=start, **self._options)  # type: ignore[arg-type]

    def run(
        self, number: int, start: int, worker: int = 0, workers: int = 1
    ) -> Iterator[tuple[int, Batch]]:
        """One worker's batches from `start` on, each with the position that comes after it."""
        if self._draws and self._size:
            key = key_of(self.sampler.seed, number, 1)
            for draw in range(
                checks.integer("start", start, 0, self._draws) + worker, self._draws, workers
            ):
                yield draw + workers, self.sampler._drawn(self._size, key, draw)
            return
        epoch = self._epoch(number, start)
        epoch._share(worker, workers)
        for batch in epoch:
            yield epoch.position, batch

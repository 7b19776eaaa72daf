"""Numbered passes over a sampler, which can start anywhere and be split among ranks and workers."""

import zlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import checks
from ..errors import InputError, InputTypeError
from ..group import Group, checked_group
from .batcher import Batcher, Epoch, key_of
from .builder import Batch
from .episodes import Episodes
from .turns import Turns

Earlier = Sequence[Sequence[int]]  # as in `Turns`
MOST_EARLIER = 1024


def checked_sampler(sampler: Any) -> Batcher:
    if not isinstance(sampler, Batcher):
        raise InputTypeError(f"sampler must be one such as Windows or Chunks, got {sampler!r}")
    return sampler


def checked_earlier(earlier: Any) -> list[list[int]]:
    pairs = checks.integers("earlier", earlier)
    if pairs.size and (pairs.shape[1:] != (2,) or len(pairs) > MOST_EARLIER):
        raise InputError(
            f"earlier must be up to {MOST_EARLIER} pairs of ranks and batches, got {earlier!r}"
        )
    return [[checks.integer("ranks", ranks, 1, 2**20), used] for ranks, used in pairs.tolist()]


class Passes:
    """A pass is a rank's share of an epoch or, with `batches`, that many independent draws."""

    def __init__(
        self,
        sampler: Batcher,
        batch_size: int | None,
        batches: int | None,
        ranks: Group | None,
        options: dict[str, Any],
    ) -> None:
        with (group := checked_group(ranks))._together("a loader"):
            self.sampler, self._size, self._options = checked_sampler(sampler), batch_size, options
            self.draws = None if batches is None else checks.integer("batches", batches, 1, 2**62)
            self.rank, self.ranks = group.rank, group.size
            self._counted: Hashable = None
            self._counts: dict[Turns, int] = {}
            known = {"drop_last", "memory", *["steps"] * isinstance(sampler._unmapped(), Episodes)}
            if unknown := options.keys() - (known if batches is None else set()):
                where = "" if batches is None else " with `batches=`, which makes no epochs"
                raise InputError(f"there is no option {min(unknown)!r}{where}")
            if batches is not None:
                sampler._checked_size(batch_size)
            self.count(0)  # which checks the options, and loads fields before any worker is forked
            if group.size > 1:
                self._agree(group)

    def _agree(self, group: Group) -> None:
        """Ranks can split an order only if each makes the same one."""
        ids = self.sampler._anchor_ids()
        data = f"{len(ids):,} anchors (checksum {zlib.crc32(ids.data):08x})"
        self.sampler._reseed(group._gather_json("a loader", self.sampler.seed)[0])
        group._require_same("a loader", "data", data)
        group._require_same("a loader", "options", self.settings(0))

    def count(self, number: int, earlier: Earlier = ()) -> int:
        """The batches of each rank."""
        return self.draws or self._count(
            number, Turns(self.rank, self.ranks, 1, tuple(map(tuple, earlier)))
        )

    def _count(self, number: int, turns: Turns) -> int:
        """Counting takes a whole shuffle, and a loop may ask at every batch."""
        if self._counted != (stamp := (number, self.sampler.seed, self.sampler._stamp())):
            self._counted, self._counts = stamp, {}
        if turns not in self._counts:
            self._counts[turns] = len(self._epoch(number, turns))
        return self._counts[turns]

    def settings(self, number: int) -> dict[str, Any]:
        """What a pass depends on, beside the seed, the data and the ranks."""
        batches = self.draws or self._count(number, Turns())
        settings = {"batch_size": self._size, "batches": batches, **self._options}
        return {key: x.item() if isinstance(x, np.generic) else x for key, x in settings.items()}

    def _epoch(self, number: int, turns: Turns) -> Epoch:
        epoch = self.sampler.epoch(self._size, number=number, **self._options)  # type: ignore[arg-type]
        epoch._share(turns, self._options.get("drop_last", False))
        return epoch

    def run(
        self, number: int, start: int, earlier: Earlier, worker: int = 0, workers: int = 1
    ) -> Iterator[tuple[int, Batch]]:
        """One worker's batches from `start` on, each with the position that comes after it."""
        if self.draws and self._size:
            key = key_of(self.sampler.seed, number, 1 + self.rank)
            for draw in range(
                checks.integer("start", start, 0, self.draws) + worker, self.draws, workers
            ):
                yield draw + workers, self.sampler._drawn(self._size, key, draw)
            return
        epoch = self._epoch(number, Turns(self.rank, self.ranks, workers, earlier))
        epoch.position = checks.integer("start", start, 0, len(epoch)) + worker
        for batch in epoch:
            yield epoch.position, batch

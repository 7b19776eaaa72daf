"""What samplers and their mixtures share: seeds and epochs."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..dataset.pool import Pool
from ..kernels.index import Ints
from ..limits import require_memory
from ..ragged import offsets_of
from .builder import Batch
from .turns import Turns, evened

# Orders ids [N] at random. Batch i is then those from `bounds[i]` to `bounds[i + 1]`.
Deal = Callable[[Ints, np.random.Generator], Sequence[int]]
Keys = NDArray[np.float64]
Pools = Mapping["Batcher", Pool]


class Batcher(ABC):
    """Randomness is a function of `seed` and of how many draws or epochs came before."""

    def __init__(self, seed: int | None) -> None:
        self._seed = checked_seed(seed)
        self._key = key_of(self._seed)
        self._draws = self._epochs = 0

    @property
    def seed(self) -> int:
        """The one that was given, or else drawn."""
        return self._seed

    @abstractmethod
    def sample(self, n: int) -> Batch: ...

    @abstractmethod
    def at(self, episode: ArrayLike, step: ArrayLike) -> Batch: ...

    @abstractmethod
    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None: ...

    @abstractmethod
    def _is_empty(self) -> bool: ...

    @abstractmethod
    def _is_prioritized(self) -> bool: ...

    @abstractmethod
    def _stamp(self) -> Hashable:
        """Changes whenever the anchors may have."""

    @abstractmethod
    def _episode_count(self) -> int: ...

    @abstractmethod
    def _check_ids(self, ids: Ints) -> None:
        """Refuse `ids` [N] that no step can have had."""

    @abstractmethod
    def _checked_size(self, size: Any) -> int:
        """A number of rows that can fit in memory."""

    @abstractmethod
    def _anchor_ids(self) -> Ints:
        """[N]: all of them, of which there must be some."""

    @abstractmethod
    def _batch_of_ids(self, ids: Ints, key: int, draw: int, pools: Pools) -> Batch:
        """The batch of those `ids` that are still anchors, with no regard to priorities."""

    @abstractmethod
    def _drawn(self, n: int, key: int, draw: int) -> Batch:
        """As `sample`, but random by these numbers rather than by the calls before it."""

    @abstractmethod
    def _spread(
        self, ids: Ints, rng: np.random.Generator, memory: int, workers: int
    ) -> tuple[Keys, Pools]:
        """Keys [N] to sort `ids` [N] by, and the pools of `memory` bytes that suit that order.

        Keys from w to w + 1 are for worker w.
        """

    @abstractmethod
    def _relatives(self) -> list[Mapping[str, str]]:
        """The `relative` option of each sampler that supplies rows."""

    def _resume(self, seed: int, draws: int, epochs: int) -> None:
        self._seed, self._key, self._draws, self._epochs = seed, key_of(seed), draws, epochs

    def _reseed(self, seed: int) -> None:
        for batcher in (self, self._unmapped()):
            Batcher._resume(batcher, seed, batcher._draws, batcher._epochs)

    def _unmapped(self) -> "Batcher":
        return self

    def map(self, *functions: Callable[..., Batch], random: bool = False) -> "Batcher":
        """This sampler, with each batch passed through `functions` in turn.

        Each takes a batch and returns one. With `random`, it also takes a NumPy `Generator` that
        depends only on the seed and on the batch's place, so that resuming repeats its draws.
        """
        from .mapped import Mapped  # which is a Batcher itself

        return Mapped(self, functions, checks.flag("random", random))

    def epoch(
        self,
        batch_size: int,
        *,
        drop_last: bool = False,
        number: int | None = None,
        start: int = 0,
        memory: int | None = None,
    ) -> "Epoch":
        """Every anchor once, shuffled. Each call shuffles anew.

        To resume, give an epoch's `number` and `position` as `number` and `start`. Steps that
        are added during an epoch are left out, and so are those that are evicted before their
        turn. Priorities play no part, so every `weight` is 1.

        With `memory`, a dataset's frames are decoded about once each: spans of steps are shuffled,
        so many bytes of them are kept decoded, and each batch draws across all that are.
        """
        if memory is not None:
            memory = checks.integer("memory", memory, 1)
            require_memory(memory, "an epoch's pool", "lower `memory`")
        size, whole = (
            checks.integer("batch_size", batch_size, 1),
            checks.flag("drop_last", drop_last),
        )

        def deal(ids: Ints, rng: np.random.Generator) -> Sequence[int]:
            self._checked_size(min(size, len(ids)))
            rng.shuffle(ids)
            return range(0, len(ids) + (1 if whole else size), size)

        return self._epoch(deal, number, start, memory)

    def _nothing(self) -> Batch:
        """A batch of no rows."""
        return self._batch_of_ids(np.zeros(0, np.int64), 0, 0, {})

    def _epoch(
        self, deal: Deal, number: int | None, start: int, memory: int | None = None
    ) -> "Epoch":
        number = self._epochs if number is None else checks.integer("number", number, 0)
        epoch = Epoch(self, deal, number, start, memory)
        self._epochs = number + 1
        return epoch


class Epoch:
    """An iterator of batches. Get one from a sampler's `epoch`.

    `number` and `position` say where it is, and `len` counts all its batches.
    """

    def __init__(
        self, batcher: Batcher, deal: Deal, number: int, start: int, memory: int | None
    ) -> None:
        self._batcher, self._key = batcher, key_of(batcher.seed, number)
        self._ids = batcher._anchor_ids()
        self._bounds: Any = deal(self._ids, np.random.default_rng(self._key))
        self._memory, self._turns = memory, Turns()
        self.number = number
        self.position = checks.integer("start", start, 0, len(self))
        self._pools: Pools | None = None

    def __len__(self) -> int:
        return (len(self._bounds) - 1) // self._turns.ranks

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        while self.position < len(self):
            turns = self._turns
            place = self._place(turns, self.position)
            ids = self._ids[self._bounds[place] : self._bounds[place + 1]]
            draw = (len(turns.earlier) << 40) + self.position * turns.ranks + turns.rank
            batch = self._batcher._batch_of_ids(ids, self._key, draw, self._pools or {})
            self.position += turns.workers
            if len(batch["id"]):
                return batch
        self._pools = {}
        raise StopIteration

    def _share(self, turns: Turns, drop_last: bool) -> None:
        """Give only one rank's batches, of those that are left. Call this before the first."""
        for ranks, used in (*turns.earlier, (turns.ranks, 0)):
            self._turns, self._pools = turns._replace(ranks=ranks), None
            if ranks == 1 and not used:
                continue
            bounds = np.minimum(self._bounds, len(self._ids))
            self._bounds = bounds = bounds if drop_last else evened(bounds, ranks)
            if used := checks.integer("the batches that were used", used, 0, len(self)):
                left = np.ones(len(bounds) - 1, bool)
                for rank in range(ranks):
                    left[self._place(self._turns._replace(rank=rank), np.arange(used))] = False
                self._ids = self._ids[: bounds[-1]][left.repeat(np.diff(bounds))]
                self._bounds = offsets_of(np.diff(bounds)[left])

    def _place(self, turns: Turns, position: Any) -> Any:
        if self._memory and self._pools is None:
            rng, lanes = np.random.default_rng([self._key, 1]), turns.ranks * turns.workers
            memory = self._memory // turns.workers
            keys, self._pools = self._batcher._spread(self._ids, rng, memory, lanes)
            self._ids = self._ids[keys.argsort(kind="stable")]
        return turns.place(position, len(self), bool(self._memory))


def checked_seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else checks.integer("seed", seed, 0)


@lru_cache
def key_of(seed: int, *branch: int) -> int:
    """A well-mixed int64, so that neighbouring seeds share no draws."""
    return int(np.random.SeedSequence(seed, spawn_key=branch).generate_state(1, np.uint64)[0]) >> 1

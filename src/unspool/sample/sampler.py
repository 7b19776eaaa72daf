"""What every sampler shares: drawing, choosing and enumerating anchors."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..errors import InputError, InputTypeError
from ..kernels.index import NONE, Ints
from ..store.limits import memory_bytes, require_memory
from ..store.source import Source
from .anchors import Anchors
from .prioritized import Prioritized, PriorityTree

Batch = dict[str, Any]
_INT = np.dtype(np.int64)


class Builder(Protocol):
    """Turns anchors into a batch. The caller holds the lock."""

    anchors: Anchors
    rows_per_sample: int
    sample_bytes: int

    def __call__(self, rows: Ints, count: int, seed: int, draw: int, pick: bool) -> Batch:
        """`rows` is [count * rows_per_sample]: the anchors, then scratch space.

        With `pick`, it draws the anchors itself, uniformly.
        """


Parts = tuple[Builder, Anchors, PriorityTree | None]


class Sampler(ABC):
    """Randomness is a function of `seed` and of how many draws or epochs came before."""

    def __init__(self, source: Source, priority: Prioritized | None, seed: int | None) -> None:
        if not isinstance(source, Source):
            raise InputTypeError(f"source must be a Buffer, a Rollout or a view, got {source!r}")
        if not isinstance(priority, Prioritized | None):
            raise InputTypeError(f"priority must be a Prioritized(...) or None, got {priority!r}")
        self._source, self._priority = source, priority
        self._seed = checked_seed(seed)
        self._key = key_of(self._seed)
        self._draws = self._epochs = 0
        self._lock = source._store.lock
        self._parts: tuple[Hashable, Parts] | None = None
        self._ready: Parts | None = None  # the parts, if they can never be outdated
        self._largest_batch = 0

    @property
    def source(self) -> Source:
        return self._source

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def priority(self) -> Prioritized | None:
        return self._priority

    @abstractmethod
    def _builder(self) -> Builder:
        """Called when the source's fields are known, and again if they or their columns change."""

    def sample(self, n: int) -> Batch:
        """A batch of `n` random anchors, drawn with replacement."""
        with self._lock:
            build, _, tree = self._ready or self._prepare()
            if type(n) is not int or not 0 < n <= self._largest_batch:
                n = self._checked_size(n, build)
            rows = np.empty(n * build.rows_per_sample, _INT)
            if tree:
                weights = tree.pick(self._key, self._draws, rows[:n])
                batch = build(rows, n, self._key, self._draws, False)
                batch["weight"] = weights
            else:
                batch = build(rows, n, self._key, self._draws, True)
            self._draws += 1
            return batch

    def at(self, episode: ArrayLike, step: ArrayLike) -> Batch:
        """The batch for chosen anchors: `step[i]` of `episode[i]`, both [B]."""
        with self._lock:
            build, anchors, tree = self._ready or self._prepare()
            picked = anchors.at(episode, step)
            self._checked_size(len(picked) or 1, build)
            batch = self._batch(picked, self._key, self._draws)
            if tree:
                batch["weight"] = tree.weights(picked)
            self._draws += 1
            return batch

    def epoch(
        self, batch_size: int, *, drop_last: bool = False, number: int | None = None, start: int = 0
    ) -> "Epoch":
        """Every anchor once, shuffled. Each call shuffles anew.

        To resume, give an epoch's `number` and `position` as `number` and `start`. Steps that
        are added during an epoch are left out, and so are those that are evicted before their
        turn. Priorities play no part, so every `weight` is 1.
        """
        with self._lock:
            build, anchors, _ = self._ready or self._prepare()
            size = checks.integer("batch_size", batch_size, 1)
            number = self._epochs if number is None else checks.integer("number", number, 0)
            ids = self.source._store.tables.ids_of_rows(anchors.rows())
            self._checked_size(min(size, len(ids)), build)
            epoch = Epoch(self, ids, size, checks.flag("drop_last", drop_last), number, start)
            self._epochs = number + 1
        return epoch

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """Set the priorities of steps; both have one shape. Evicted ids and -1 are skipped."""
        if self._priority is None:
            raise InputError(
                "this sampler has no priorities; make it with `priority=Prioritized()`"
            )
        with self._lock:
            tree = (self._ready or self._prepare())[2]
            assert tree is not None
            tree.update(ids, priorities)

    def _prepare(self) -> Parts:
        store = self.source._store
        if not store.written:
            Anchors(self.source, 0).refuse_empty()
        if self._parts is None or self._parts[0] != store.layout:
            build, tree = self._builder(), self._parts and self._parts[1][2]
            if self._priority is not None:
                tree = PriorityTree(self._priority, build.anchors, tree)
            self._parts = store.layout, (build, build.anchors, tree)
            self._ready = None if store.index.grows else self._parts[1]
            self._largest_batch = memory_bytes() // _sample_bytes(build)
        return self._parts[1]

    def _checked_size(self, size: Any, build: Builder) -> int:
        count = checks.integer("the batch size", size, 1)
        require_memory(count * _sample_bytes(build), f"a batch of {count:,}", "ask for fewer")
        return count

    def _batch(self, picked: Ints, key: int, draw: int) -> Batch:
        build = (self._ready or self._prepare())[0]
        rows = np.empty(len(picked) * build.rows_per_sample, _INT)
        rows[: len(picked)] = picked
        return build(rows, len(picked), key, draw, False)

    def _batch_of_ids(self, ids: Ints, key: int, draw: int) -> Batch | None:
        """The batch of those `ids` that are still anchors, unless none is."""
        with self._lock:
            _, anchors, tree = self._ready or self._prepare()
            rows = self.source._store.tables.rows_of_ids(ids.copy(), anchors.history)
            rows = rows[rows != NONE]
            if not len(rows):
                return None
            batch = self._batch(rows, key, draw)
            if tree:
                batch["weight"] = np.ones(len(rows), np.float32)
            return batch


class Epoch:
    """An iterator of batches. `number` and `position` say where it is, and `len` counts all."""

    def __init__(
        self, sampler: Sampler, ids: Ints, size: int, drop_last: bool, number: int, start: int
    ) -> None:
        self._sampler, self._ids, self._size = sampler, ids, size
        self._batches = len(ids) // size if drop_last else -(-len(ids) // size)
        self.number = number
        self.position = checks.integer("start", start, 0, self._batches)
        self._key = key_of(sampler.seed, number)
        np.random.default_rng(self._key).shuffle(ids)

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        while self.position < self._batches:
            ids = self._ids[self.position * self._size : (self.position + 1) * self._size]
            batch = self._sampler._batch_of_ids(ids, self._key, self.position)
            self.position += 1
            if batch is not None:
                return batch
        raise StopIteration


def checked_seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else checks.integer("seed", seed, 0)


@lru_cache
def key_of(seed: int, *branch: int) -> int:
    """A well-mixed int64, so that neighbouring seeds share no draws."""
    return int(np.random.SeedSequence(seed, spawn_key=branch).generate_state(1, np.uint64)[0]) >> 1


def _sample_bytes(build: Builder) -> int:
    return build.sample_bytes + 8 * build.rows_per_sample

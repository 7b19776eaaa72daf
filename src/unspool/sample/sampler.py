"""What every sampler shares: drawing, choosing and enumerating anchors."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..dataset.pool import spread
from ..dataset.store import FileStore
from ..errors import EmptyError, InputError, InputTypeError
from ..kernels.index import NONE, Ints
from ..limits import memory_bytes, require_memory
from ..store.source import Source
from ..store.store import MOST_FRAMES
from .batcher import Batcher, Keys, Pools
from .builder import Batch, Builder
from .prioritized import Masses, Prioritized, PriorityTree

_INT = np.dtype(np.int64)

Parts = tuple[Builder, PriorityTree | None]


class Sampler(Batcher):
    """Batches from one source. A `Mixture` has these calls too."""

    _relative: Mapping[str, str] = {}

    def __init__(
        self, source: Source, stack: int, pad: Any, priority: Prioritized | None, seed: int | None
    ) -> None:
        if not isinstance(source, Source):
            raise InputTypeError(
                f"source must be a Buffer, a Rollout, a dataset or a view, got {source!r}"
            )
        if not isinstance(priority, Prioritized | None):
            raise InputTypeError(f"priority must be a Prioritized(...) or None, got {priority!r}")
        super().__init__(seed)
        self._source, self._priority = source, priority
        self._stack, self._pad = checks.integer("stack", stack, 1, MOST_FRAMES), pad
        self._lock = source._store.lock
        self._parts: tuple[Hashable, Parts] | None = None
        self._ready: Parts | None = None  # the parts, if they can never be outdated
        self._largest_batch = 0
        self._restored: Masses | None = None  # for the first tree

    def __getstate__(self) -> dict[str, Any]:
        """Samplers of datasets can be sent to other processes, which set them up anew."""
        if self._priority is not None:
            raise InputTypeError("a sampler with priorities cannot be pickled or copied")
        return vars(self) | {"_lock": None, "_parts": None, "_ready": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=state["_source"]._store.lock)

    @property
    def source(self) -> Source:
        """What it draws from."""
        return self._source

    @property
    def priority(self) -> Prioritized | None:
        """Its options for priorities, if any; assign to their `beta` to anneal it."""
        return self._priority

    @abstractmethod
    def _builder(self) -> Builder:
        """Called when the source's fields are known, and again if they or their columns change."""

    def sample(self, n: int) -> Batch:
        """A batch of `n` random anchors, drawn with replacement."""
        with self._lock:
            build, tree = self._ready or self._prepare()
            if type(n) is not int or not 0 < n <= self._largest_batch:
                n = self._checked_size(n)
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
            return self._next_batch(self._prepare()[0].anchors.at(episode, step))

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """Set the priorities of anchors; both have one shape. Other steps and -1 are skipped."""
        if self._priority is None:
            raise InputError(
                "this sampler has no priorities; make it with `priority=Prioritized()`"
            )
        with self._lock:
            tree = (self._ready or self._prepare())[1]
            assert tree is not None
            tree.update(ids, priorities)

    def _prepare(self) -> Parts:
        store = self.source._store
        if not store.written:
            raise EmptyError("the source is empty; add steps before sampling")
        store.close_abandoned()
        if self._parts is None or self._parts[0] != store.layout:
            build, tree = self._builder(), self._tree()
            if self._priority is not None:
                tree = PriorityTree(
                    self._priority, build.anchors, tree.masses() if tree else self._restored
                )
            self._restored = None
            store.dependents.add(self)
            self._parts = store.layout, (build, tree)
            is_lasting = not (store.index.grows or store.is_snapshot or build.anchors.rule.ended)
            self._ready = self._parts[1] if is_lasting else None
            self._largest_batch = memory_bytes() // _sample_bytes(build)
        return self._parts[1]

    def _mass(self) -> float:
        """How much of a whole this sampler's source is, beside other shards."""
        with self._lock:
            if self._is_empty():
                return 0
            build, tree = self._ready or self._prepare()
            return tree.total() if tree else build.anchors.count()

    def _tree(self) -> PriorityTree | None:
        return self._parts[1][1] if self._parts else None

    def _masses(self) -> Masses | None:
        """The priorities, if any have been set."""
        tree = (self._parts or self._restored) and self._prepare()[1]
        return tree.masses(caught_up=True) if tree else None

    def _restart(self, masses: Masses | None = None) -> None:
        """Set up anew at the next draw, with these priorities for the rows as they are now."""
        self._parts = self._ready = self._restored = None
        if masses:
            store = self.source._store
            store.tables.start_journal()
            seen = len(masses.by_row) if store.is_snapshot else store.index.journalled
            self._restored = masses._replace(seen=seen)
            store.dependents.add(self)

    def _resume(self, seed: int, draws: int, epochs: int) -> None:
        super()._resume(seed, draws, epochs)
        self._restart()

    def _checked_size(self, size: Any) -> int:
        count = checks.integer("the batch size", size, 1)
        with self._lock:
            needed = count * _sample_bytes(self._prepare()[0])
        require_memory(needed, f"a batch of {count:,}", "ask for fewer")
        return count

    def _next_batch(self, picked: Ints) -> Batch:
        """The batch of some anchors' rows, as one draw."""
        self._checked_size(len(picked) or 1)
        batch, tree = self._batch(picked, self._key, self._draws), self._prepare()[1]
        if tree:
            batch["weight"] = tree.weights(picked)
        self._draws += 1
        return batch

    def _batch(self, picked: Ints, key: int, draw: int) -> Batch:
        build = (self._ready or self._prepare())[0]
        rows = np.empty(len(picked) * build.rows_per_sample, _INT)
        rows[: len(picked)] = picked
        return build(rows, len(picked), key, draw, False)

    def _drawn(self, n: int, key: int, draw: int) -> Batch:
        with self._lock:
            own, self._key, self._draws = (self._key, self._draws), key, draw
            try:
                return self.sample(n)
            finally:
                self._key, self._draws = own

    def _spread(
        self, ids: Ints, rng: np.random.Generator, memory: int, workers: int
    ) -> tuple[Keys, Pools]:
        with self._lock:
            build, store = self._prepare()[0], self.source._store
            if not (isinstance(store, FileStore) and build.fetched and len(ids)):
                return rng.random(len(ids)) * workers, {}
            columns = {store.filed[name] for name in build.fetched}
            rows = self._rows_of_ids(ids)
            keys, pool = spread(rows, columns, build.reach, memory, workers, rng)
            return keys, {self: pool}

    def _relatives(self) -> list[Mapping[str, str]]:
        return [self._relative]

    def _is_empty(self) -> bool:
        return not len(self.source)

    def _is_prioritized(self) -> bool:
        return self._priority is not None

    def _stamp(self) -> Hashable:
        with self._lock:
            (store := self.source._store).close_abandoned()
            return store.index.version, store.edits.total()

    def _episode_count(self) -> int:
        return len(self.source.lengths)

    def _check_ids(self, ids: Ints) -> None:
        with self._lock:
            self.source._store.tables.rows_of_ids(ids.copy())

    def _anchor_ids(self) -> Ints:
        with self._lock:
            return self.source._store.tables.ids_of_rows(self._prepare()[0].anchors.rows())

    def _rows_of_ids(self, ids: Ints) -> Ints:
        """The rows of those `ids` that are still anchors."""
        with self._lock:
            rule = (self._ready or self._prepare())[0].anchors.rule
            rows = self.source._store.tables.rows_of_ids(ids.copy(), rule)
            return rows.compress(rows != NONE)

    def _batch_of_ids(self, ids: Ints, key: int, draw: int, pools: Pools) -> Batch:
        with self._lock:
            rows = self._rows_of_ids(ids)
            with pools[self].serving(rows) if self in pools else nullcontext():
                batch = self._batch(rows, key, draw)
            if self._priority:
                batch["weight"] = np.ones(len(rows), np.float32)
            return batch


def _sample_bytes(build: Builder) -> int:
    return build.sample_bytes + 8 * build.rows_per_sample

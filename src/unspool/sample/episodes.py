"""Whole episodes, padded or packed."""

from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks, nested
from ..errors import InputError
from ..kernels.anchors import Rule
from ..kernels.index import TERMINATED, Ints
from ..limits import require_memory
from ..ragged import offsets_of
from ..store.outputs import pad_values
from ..store.source import Source
from .anchors import Anchors
from .batcher import Epoch
from .buckets import bucket
from .builder import Batch
from .prioritized import Prioritized
from .sampler import Sampler

POOLED_BATCHES = 16  # a draw under a budget sorts about this many batches' worth of episodes


class Episodes(Sampler):
    """Batches of episodes that have ended and have lost no step. An anchor is a step 0.

    Padded, `fields` (by default all), `id` and `first` are [B, T, ...], where T is the longest
    length, and `mask[field]` is [B, T]. `pad` is one value, or a map by field. `stack` is as for
    `Transitions`.

    Packed, fields and `id` are [M, ...], end to end, and `packing` has `offsets` [B + 1] and, for
    each step, its `positions` in its episode and that episode's number, `segments`.

    Both have `lengths` and `terminated` [B]; `next_obs` [B, ...], the final observations, masked
    where they are not stored; and `padding`, the 0-d share of steps that are not real.
    """

    def __init__(
        self,
        source: Source,
        *,
        packed: bool = False,
        fields: str | Iterable[str] | None = None,
        stack: int = 1,
        pad: Any = 0,
        priority: Prioritized | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, stack, pad, priority, seed)
        self._packed = checks.flag("packed", packed)
        self._fields = None if fields is None else checks.names("fields", fields)

    def __repr__(self) -> str:
        return f"Episodes(packed={self._packed}, priority={self.priority}, seed={self.seed})"

    def sample(self, n: int | None = None, *, steps: int | None = None) -> Batch:
        """`n` random episodes, or as many as fit a budget of `steps`, which counts padding.

        Under a budget, a padded batch has episodes of similar lengths.
        """
        if (budget := _budget(n, steps)) is None:
            return super().sample(n)  # type: ignore[arg-type]
        with self._lock:
            (build, tree), count = self._prepare(), POOLED_BATCHES
            while True:
                pool = np.empty(self._checked_size(count), np.int64)
                (tree or build.anchors).pick(self._key, self._draws, pool)
                lengths = self._lengths(pool, budget)
                if (total := int(lengths.sum())) >= POOLED_BATCHES * budget // 2:
                    break
                count = count * POOLED_BATCHES * budget // total
            rng = np.random.default_rng([self._key, self._draws])
            groups = bucket(lengths, budget, self._packed)
            return self._next_batch(pool[groups[rng.integers(len(groups))]])

    def at(self, episode: ArrayLike, step: ArrayLike | None = None) -> Batch:
        """The batch of chosen episodes [B]. `step` can only be zeros."""
        numbers = checks.integers("episode", episode)
        return super().at(numbers, np.zeros_like(numbers) if step is None else step)

    def epoch(
        self,
        batch_size: int | None = None,
        *,
        steps: int | None = None,
        drop_last: bool = False,
        number: int | None = None,
        start: int = 0,
        memory: int | None = None,
    ) -> Epoch:
        """Every episode once, in batches of `batch_size`, or under a budget of `steps`."""
        if (budget := _budget(batch_size, steps)) is None:
            size: Any = batch_size
            return super().epoch(
                size, drop_last=drop_last, number=number, start=start, memory=memory
            )
        if checks.flag("drop_last", drop_last):
            raise InputError("drop_last needs a batch_size; under a budget, sizes vary anyway")

        def deal(ids: Ints, rng: np.random.Generator) -> Sequence[int]:
            rng.shuffle(ids)
            lengths = self._lengths(self._rows_of_ids(ids), budget)
            # Sorting only within pools lets episodes meet others in each epoch.
            pools = offsets_of(lengths)[:-1] // (4 * POOLED_BATCHES * budget)
            bounds = [0, *(np.flatnonzero(np.diff(pools)) + 1).tolist(), len(ids)]
            groups = [
                low + group
                for low, high in pairwise(bounds)
                for group in bucket(lengths[low:high], budget, self._packed)
            ]
            groups = [groups[i] for i in rng.permutation(len(groups))]
            ids[:] = ids[np.concatenate(groups)]
            return offsets_of(list(map(len, groups))).tolist()  # type: ignore[no-any-return]

        with self._lock:
            return self._epoch(deal, number, start)

    def _lengths(self, rows: Ints, budget: int) -> Ints:
        store = self.source._store
        lengths: Ints = store.tables.episodes["length"][store.slots_of_rows(rows)]
        if lengths.max() > budget:
            raise InputError(
                f"an episode of {lengths.max():,} steps cannot fit a budget of {budget:,}; "
                f"raise it, or use `source.select(source.lengths <= {budget})`"
            )
        return lengths

    def _builder(self) -> "_Builder":
        return _Builder(self.source, self._packed, self._fields, self._stack, self._pad)


def _budget(count: Any, steps: Any) -> int | None:
    if (count is None) == (steps is None):
        raise InputError("give either a number of episodes or a budget of `steps=`")
    return None if steps is None else checks.integer("steps", steps, 1, 2**31)


class _Builder:
    rows_per_sample, reach = 1, (0, 0)
    fetched: Collection[str] = ()  # an epoch reads each once, with no need of a pool

    def __init__(
        self, source: Source, packed: bool, fields: Sequence[str] | None, stack: int, pad: Any
    ) -> None:
        self._store, self._packed, schema = source._store, packed, source.schema
        self.anchors = Anchors(source, Rule(ended=True), by_episode=True, whole=True)
        names = list(schema) if fields is None else schema.expand(fields, "fields")
        source._load(names)
        pads = pad_values(schema, pad, [n for n in names if schema[n].ragged or not packed])
        self._reader = source._reader(names, pads, "steps" if packed else "rows", stack)
        self.sample_bytes = self._reader.outputs.sample_bytes + 32  # a step, with its rows
        observed = [name for name in names if nested.is_under(name, "obs")]
        self._finals = source._reader(observed, pads, "fields", stack) if observed else None

    def __call__(self, rows: Ints, count: int, seed: int, draw: int, pick: bool) -> Batch:
        tables, reader = self._store.tables, self._reader
        if pick:
            self.anchors.pick(seed, draw, rows)
        slots = self._store.slots_of_rows(rows)
        episodes = tables.episodes.take(slots)
        lengths = episodes["length"].copy()
        offsets, width = offsets_of(lengths), int(lengths.max(initial=0))
        cells = int(offsets[-1]) if self._packed else count * width
        require_memory(cells * self.sample_bytes, f"a batch of {cells:,} steps", "ask for fewer")
        listing = tables.rows_of_ranges(slots, np.zeros_like(slots), lengths)
        if self._packed:
            arrays = reader.steps(listing)
        else:
            pieces = np.column_stack([offsets[:-1], lengths])
            arrays, _ = reader.rows(listing, pieces, len(listing), width, False)
        batch: Batch = nested.fill(reader.outputs.template, arrays)
        if self._finals:
            is_stored = episodes["final_obs"].copy()
            last = self._finals.steps(tables.rows_of_steps(slots, lengths - 1 + is_stored))
            finals = nested.fill(self._finals.outputs.template, last)
            batch["next_obs"], masks = finals["obs"], batch.setdefault("mask", {})
            masks["next_obs"] = is_stored
            for name, mask in finals.get("mask", {}).items():
                masks[f"next_{name}"] = (mask.T & is_stored).T.copy()
        batch["terminated"] = episodes["end"] == TERMINATED
        return batch | layout_of(lengths, self._packed)


def layout_of(lengths: Ints, packed: bool) -> Batch:
    """The keys that say how episodes of these lengths lie in a batch."""
    offsets = offsets_of(lengths)
    cells = offsets[-1] if packed else len(lengths) * lengths.max(initial=0)
    keys: Batch = {
        "lengths": lengths,
        "padding": np.array((cells - offsets[-1]) / max(cells, 1), np.float32),
    }
    if packed:
        positions = np.arange(cells) - offsets[:-1].repeat(lengths)
        segments = np.arange(len(lengths)).repeat(lengths)
        keys["packing"] = {"offsets": offsets, "positions": positions, "segments": segments}
    return keys

"""Batches as torch tensors: a loader, and datasets for torch's own `DataLoader`."""

import random
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from . import checks, nested
from .errors import InputError, RangeError
from .group import Group
from .progress import tracked
from .sample.batcher import Batcher
from .sample.builder import Batch
from .sample.passes import MOST_EARLIER, Earlier, Passes, checked_earlier, checked_sampler

with checks.needing_extra("torch"):
    import torch
    from torch.utils import data

__all__ = ["Batches", "Loader", "Samples", "tensors"]

T = TypeVar("T")
MOST_WORKERS, MOST_PREFETCHED = 1024, 1024
_FIRST = itemgetter(0)


def tensors(batch: Batch) -> Batch:
    """A batch of tensors that share the arrays' memory. Text becomes lists of strings."""
    return nested.map_leaves(_tensor, batch)  # type: ignore[no-any-return]


def _tensor(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray):
        return leaf
    if leaf.dtype.kind in "TU":
        return leaf.tolist()
    try:
        return torch.from_numpy(leaf)
    except ValueError:  # a transform flipped it, and torch has no negative strides
        return torch.from_numpy(leaf.copy())


class Loader:
    """Gives a sampler's batches as tensors on `device`, built `prefetch` ahead by a thread.

    Each loop over it is the next epoch, or the rest of one that was left. `options` are those of
    `epoch`: `drop_last`, `memory` and `steps`. With `batches`, a loop is that many calls of
    `sample` instead, which heeds weights and priorities. Memory is pinned for a CUDA device.
    With `ranks`, which all have the same data, each gets as many batches, and no anchor twice.
    """

    def __init__(
        self,
        sampler: Batcher,
        batch_size: int | None = None,
        *,
        batches: int | None = None,
        ranks: Group | None = None,
        device: torch.device | str | int | None = None,
        prefetch: int = 2,
        progress: bool = False,
        **options: Any,
    ) -> None:
        try:
            self._device = torch.empty(0, device="cpu" if device is None else device).device
        except (RuntimeError, TypeError, AssertionError) as error:
            raise InputError(f"device {device!r} cannot be used: {error}") from None
        self._prefetch = checks.integer("prefetch", prefetch, 0, MOST_PREFETCHED)
        self._progress = checks.flag("progress", progress)
        self._passes = Passes(sampler, batch_size, batches, ranks, options)
        self._epoch = self._position = 0
        self._earlier: Earlier = ()
        self._loop = object()  # the one that may move the position

    @property
    def epoch(self) -> int:
        """How many have ended."""
        return self._epoch

    def __len__(self) -> int:
        return self._passes.count(self._epoch, self._earlier)

    def __iter__(self) -> Iterator[Batch]:
        self._loop = loop = object()
        ready = (
            (position, self._ready(batch))
            for position, batch in self._passes.run(self._epoch, self._position, self._earlier)
        )
        with closing(_ahead(ready, self._prefetch)) as ahead:
            title = f"epoch {self._epoch}"
            shown = tracked(ahead, title, len(self), self._position) if self._progress else ahead
            for self._position, batch in shown:
                yield batch if self._device.type == "cpu" else nested.map_leaves(self._moved, batch)
                if loop is not self._loop:
                    raise InputError("this loop was overtaken by another, or by `load_state_dict`")
        self._epoch, self._position, self._earlier = self._epoch + 1, 0, ()

    def _ready(self, batch: Batch) -> Batch:
        batch = tensors(batch)
        if self._device.type != "cuda":
            return batch
        with torch.cuda.device(self._device):  # or this thread would start a context on device 0
            return nested.map_leaves(_pinned, batch)  # type: ignore[no-any-return]

    def _moved(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return leaf.to(self._device, non_blocking=self._device.type == "cuda")

    def state_dict(self) -> dict[str, Any]:
        """Where it is, counting the batches that were handed out, as plain numbers."""
        passes, place = self._passes, {"epoch": self._epoch, "position": self._position}
        state = place | {"seed": passes.sampler.seed, "settings": passes.settings(self._epoch)}
        is_split = passes.ranks > 1 or self._earlier
        return state | ({"ranks": passes.ranks, "earlier": [*self._earlier]} if is_split else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next loop go on from there, with any number of ranks, and the saved seed."""
        keys = {"epoch", "position", "seed", "settings"}
        if not isinstance(state, Mapping) or state.keys() - {"ranks", "earlier"} != keys:
            raise InputError(f"this is not what a Loader's `state_dict` gives: {state!r}")
        position = checks.integer("position", state["position"], 0)
        earlier = checked_earlier(state.get("earlier", ()))
        if position and state.get("ranks", 1) != self._passes.ranks and not self._passes.draws:
            earlier, position = checked_earlier([*earlier, [state.get("ranks", 1), position]]), 0
        epoch, seed = (checks.integer(key, state[key], 0) for key in ("epoch", "seed"))
        sampler, old = self._passes.sampler, self._passes.sampler.seed
        sampler._reseed(seed)
        try:
            if (own := self._passes.settings(epoch)) != state["settings"]:
                raise InputError(
                    f"the state is of a loader with {state['settings']}, but this has {own}; "
                    "the same batches need the same data and options"
                )
            count = self._passes.count(epoch, earlier)
            self._position = checks.integer("position", position, 0, count)
        except InputError:
            sampler._reseed(old)
            raise
        self._epoch, self._earlier, self._loop = epoch, earlier, object()


def _pinned(leaf: Any) -> Any:
    return leaf.pin_memory() if isinstance(leaf, torch.Tensor) and leaf.is_cpu else leaf


def _ahead(items: Iterator[T], count: int) -> Generator[T, None, None]:
    """The items, of which a thread makes the next `count` meanwhile."""
    if not count:
        yield from items
        return
    thread = ThreadPoolExecutor(1, "unspool-loader")
    try:
        coming = deque(thread.submit(next, items, None) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


class Batches(data.IterableDataset[Batch]):
    """Whole batches, for `DataLoader(batches, batch_size=None)`. Options are as for `Loader`.

    Workers take turns, and share `memory`. Each loop is the next epoch.
    """

    def __init__(
        self,
        sampler: Batcher,
        batch_size: int | None = None,
        *,
        batches: int | None = None,
        ranks: Group | None = None,
        **options: Any,
    ) -> None:
        self._passes = Passes(sampler, batch_size, batches, ranks, options)
        # In shared memory, as workers have copies of this object: each one's next epoch and start.
        self._next = torch.zeros(MOST_WORKERS, 2, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]
        # The epoch that was resumed and how many earlier stretches it had, and then those.
        self._resumed = torch.zeros(1 + MOST_EARLIER, 2, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def set_epoch(self, number: int, start: int = 0, *, earlier: Earlier = ()) -> None:
        """Have the next loop be this epoch, less its first `start` batches.

        If other numbers of ranks began it, `earlier` lists each with the batches that a rank used.
        """
        earlier = checked_earlier(earlier)
        number = checks.integer("number", number, 0, 2**62)
        start = checks.integer("start", start, 0, self._passes.count(number, earlier))
        self._next[:] = torch.tensor([number, start])
        self._resumed[: 1 + len(earlier)] = torch.tensor([[number, len(earlier)], *earlier])

    def _earlier(self, number: int) -> Earlier:
        resumed, count = self._resumed[0].tolist()
        return self._resumed[1 : 1 + count].tolist() if number == resumed else ()

    def __len__(self) -> int:
        number = int(self._next[0, 0])
        return self._passes.count(number, self._earlier(number))

    def __iter__(self) -> Iterator[Batch]:
        info = data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        number, start = self._next[worker].tolist()
        self._next[worker::workers] = torch.tensor([number + 1, 0])
        batches = self._passes.run(number, start, self._earlier(number), worker, workers)
        return (tensors(batch) for _, batch in batches)


class Samples(data.Dataset[Batch]):
    """One sample of NumPy arrays per anchor, in episode order, for a `DataLoader` to collate."""

    def __init__(self, sampler: Batcher) -> None:
        self._sampler = checked_sampler(sampler)
        self._ids = sampler._anchor_ids()
        if "packing" in sampler._nothing():
            raise InputError("packed episodes have no batch axis; use `Batches`, or `packed=False`")

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> Batch:
        if not -len(self._ids) <= index < len(self._ids):
            raise RangeError(f"there is no sample {index} among {len(self._ids):,}")
        # A DataLoader seeds `random` for each worker and epoch.
        batch = self._sampler._batch_of_ids(self._ids[index, None], random.getrandbits(62), 0, {})
        if not len(batch["id"]):
            raise RangeError(f"the step of sample {index} has been evicted")
        batch.pop("padding", None)
        return nested.map_leaves(_FIRST, batch)  # type: ignore[no-any-return]

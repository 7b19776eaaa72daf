"""The part of TorchRL's `TensorDictReplayBuffer` that collectors, losses and trainers use."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from tensordict import TensorDictBase

from .. import checks
from ..durable.bundles import bundle, unbundle
from ..durable.checkpoints import restore, save
from ..errors import InputError, InputTypeError
from ..parallel.actors import Actors
from ..parallel.handle import Handle
from ..parallel.outbox import Outbox
from ..sample.prioritized import Prioritized
from ..sample.transitions import Transitions, checked_gamma
from ..store.buffer import Buffer
from ..store.writing import Names
from .layout import sample_of, steps_of
from .streams import Streams


class ReplayBuffer:
    """Takes and gives TensorDicts. It keeps its steps in `buffer`, of `capacity` observations.

    With `n_step`, and the loss's `gamma`, `("next", "reward")` is the sum over `steps_to_next_obs`
    steps, and all else under `next` is of the last of them. Samples have `index` and, with
    `priority`, `priority_weight`. `path` and `allow_nan` are those of `Buffer`.
    """

    _storage = SimpleNamespace(initialized=True)  # so a collector writes no made-up first batch

    def __init__(
        self,
        capacity: int,
        *,
        batch_size: int | None = None,
        n_step: int = 1,
        gamma: float | None = None,
        priority: Prioritized | None = None,
        priority_key: Any = "td_error",
        device: torch.device | str | None = None,
        path: str | os.PathLike[str] | None = None,
        allow_nan: Names = (),
        seed: int | None = None,
    ) -> None:
        self.batch_size = (
            None if batch_size is None else checks.integer("batch_size", batch_size, 1)
        )
        n_step, gamma = checked_gamma(n_step, gamma)
        self.buffer = Buffer(capacity, path=path, allow_nan=allow_nan)
        self.sampler = Transitions(
            self.buffer, n_step=n_step, gamma=gamma, priority=priority, seed=seed
        )
        self.priority_key, self._device = priority_key, device
        self._owner: int | None = os.getpid()
        self._actors: Actors | None = None
        self._handle: Handle | None = None
        self._sums, self._written = n_step > 1, 0
        self._start_writing()

    def _start_writing(self) -> None:
        self._streams: dict[int, Streams] = {}  # by the number of environments
        self._lock, self._writing = threading.Lock(), os.getpid()

    def extend(self, data: TensorDictBase) -> None:
        """Store steps [..., T]: for each environment, in the order of time.

        An episode is cut where its observations or `("collector", "traj_ids")` do not follow on, so
        flattened and padded batches are right too.
        """
        if not isinstance(data, TensorDictBase) or not data.ndim:
            raise InputTypeError("extend takes a TensorDict with a time axis; `add` takes one step")
        if (mask := data.get(("collector", "mask"), None)) is not None:
            data = data.exclude(("collector", "mask"))[mask]
        if not data.numel() or 0 in data.batch_size:
            return
        steps = steps_of(data, self._sums)
        if self._writing != os.getpid():
            self._start_writing()
        with self._lock:
            if (count := steps.reward.shape[1]) not in self._streams:
                self._streams[count] = Streams(self._target(), count)
            self._streams[count].extend(steps)
            self._written += steps.reward.size

    def add(self, data: TensorDictBase) -> None:
        """Store one step of each environment."""
        self.extend(data.unsqueeze(-1) if isinstance(data, TensorDictBase) else data)

    def _target(self) -> Buffer | Handle:
        if self._owner == os.getpid():
            return self.buffer
        if self._handle is None:
            raise InputError(
                "this is a copy of the buffer; call `share()` before starting processes"
            )
        return self._handle

    def sample(self, batch_size: int | None = None) -> TensorDictBase:
        """A TensorDict [B] of random transitions."""
        if (size := self.batch_size if batch_size is None else batch_size) is None:
            raise InputError("give `batch_size`, here or to the buffer")
        self._settle()
        data = sample_of(self.sampler.sample(size), self._sums)
        return data if self._device is None else data.to(self._device)

    def __iter__(self) -> Iterator[TensorDictBase]:
        while True:
            yield self.sample()

    def update_priority(self, index: Any, priority: Any) -> None:
        """Set the priorities [B] of the steps `index` [B]. Of [B, ...], the largest counts."""
        if self.sampler.priority is not None:
            index, priority = torch.as_tensor(index).cpu(), torch.as_tensor(priority).detach().cpu()
            if priority.ndim > index.ndim:
                priority = priority.flatten(index.ndim).amax(-1)
            self.sampler.update_priorities(index, priority.double())

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        """From the errors that a loss has written into a sample."""
        if self.sampler.priority is not None:
            self.update_priority(data["index"], data[self.priority_key])

    def __len__(self) -> int:
        self._settle()
        return len(self.buffer)

    @property
    def write_count(self) -> int:
        """The steps that were ever stored. Another process sees those of all but the owner."""
        if self._owner == os.getpid():
            self._settle()
            return self._written + (self._actors.steps if self._actors else 0)
        stores = [streams.writer._store for streams in self._streams.values()]
        return max((store.total for store in stores if isinstance(store, Outbox)), default=0)

    def _settle(self) -> None:
        """Store what other processes have sent."""
        if self._owner != os.getpid():
            raise InputError("only the process that made the buffer can read it")
        if self._actors:
            self._actors.flush()

    @property
    def shared(self) -> bool:
        return self._handle is not None

    def share(self) -> "ReplayBuffer":
        """Let copies in other processes extend it. Collectors with processes call this."""
        if not self.shared:
            self._actors = Actors(self.buffer)
            self._handle = self._actors.handle
            weakref.finalize(self, self._actors.close)
        return self

    def __getstate__(self) -> dict[str, Any]:
        if not self.shared:
            raise InputTypeError("call `share()` for other processes, or `dumps(path)` to save it")
        return {"_handle": self._handle, "_sums": self._sums, "batch_size": self.batch_size}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _owner=None, _written=0)
        self._start_writing()

    def dumps(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint."""
        save(path, counts={"written": self.write_count}, replay=self.sampler)

    def loads(self, path: str | os.PathLike[str]) -> None:
        """Restore what `dumps` wrote."""
        self._restore(restore, path)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A checkpoint's files, as tensors of bytes."""
        files = bundle(counts={"written": self.write_count}, replay=self.sampler)
        return {name: torch.from_numpy(data) for name, data in files.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self._restore(unbundle, state)

    def empty(self) -> None:
        """Forget every step."""
        blank = Transitions(
            Buffer(self.buffer.capacity), priority=self.sampler.priority, seed=self.sampler.seed
        )
        self._restore(unbundle, bundle(counts={"written": 0}, replay=blank))

    def _restore(self, load: Any, where: Any) -> None:
        self._settle()
        load(where, counts=(counts := dict[str, int]()), replay=self.sampler)
        self._written = counts["written"] - (self._actors.steps if self._actors else 0)

    def __repr__(self) -> str:
        held = self.buffer if self._owner == os.getpid() else self._handle
        return f"unspool.torchrl.ReplayBuffer({held!r})"

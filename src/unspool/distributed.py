"""Training on several ranks, through `torch.distributed`."""

import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from . import checks
from .durable.checkpoints import restore_shard, save_shard
from .errors import InputError, InputTypeError, RankError
from .group import Group
from .sample.batcher import Batcher
from .sample.builder import Batch
from .sample.passes import checked_sampler
from .sample.shards import sample_shard

with checks.needing_extra("torch"):
    import torch
    import torch.distributed as dist

__all__ = ["Ranks"]

# Each exchange starts with the call's name, whether it failed, a length, and data if that fits.
_HEAD = struct.Struct("<23s?q224s")
_INLINE = 224


class Ranks(Group):
    """The processes of a torch process group, by default all. Pass it as `ranks=`.

    Making it, its methods and each call that is given it are collective: every rank must make them,
    in the same order and from one thread. If a rank fails in one, dies, or is `timeout` seconds
    late, the others raise `RankError`. Without a process group it is one rank alone.
    """

    def __init__(self, group: "dist.ProcessGroup | None" = None, *, timeout: float = 600) -> None:
        self._timeout = checks.timeout(timeout)
        self._group: Any = None
        self._told: BaseException | None = None  # the last error that the others know of
        self._broken, self._collections = "", 0
        if not (dist.is_available() and dist.is_initialized()):
            if os.environ.get("WORLD_SIZE", "1") != "1":
                raise InputError("call `torch.distributed.init_process_group` before `Ranks()`")
            return
        members = dist.get_process_group_ranks(group or dist.group.WORLD)
        self.rank, self.size = sorted(members).index(dist.get_rank()), len(members)
        # A group of its own takes arrays whatever the backend is, and stays out of DDP's way.
        with self._reaching("Ranks"):
            self._group = dist.new_group(
                members,
                timedelta(seconds=self._timeout),
                "gloo",
                use_local_synchronization=group is not None,
            )

    def __repr__(self) -> str:
        return f"Ranks(rank {self.rank} of {self.size})"

    def __reduce__(self) -> NoReturn:
        raise InputTypeError("`Ranks` cannot be copied or pickled; each rank makes its own")

    def gather(self, values: ArrayLike) -> np.ndarray[Any, np.dtype[np.float64]]:
        """[R, ...]: each rank's numbers, for logging, or for a choice that all must make alike."""
        with self._together("gather"):
            if isinstance(values, torch.Tensor):
                values = values.detach().cpu().double().numpy()
            return self._gather("gather", checks.as_numbers("values", values)).copy()

    def sample(self, sampler: Batcher, n: int) -> Batch:
        """`n` rows from this rank's shard of a replay, with a `weight` [B] for the whole.

        Averaged over ranks, a loss that is weighted so has the expectation that it would have on
        one buffer with all the shards' steps and priorities. New steps get any rank's largest.
        """
        with self._together("sample"):
            return sample_shard(checked_sampler(sampler), n, self)

    def collect(self, steps: int, *, quorum: float = 0.6, least: float = 0.25) -> Iterator[int]:
        """Like `range(steps)`, but a slow rank stops early (Wijmans et al., 2020).

        It does once a `quorum` of the ranks have finished, and it has the share `least` of its own.
        """
        with self._together("collect"):
            steps = checks.integer("steps", steps, 1)
            needed = math.ceil(round(checks.real("quorum", quorum, 0, 1) * self.size, 9))
            fewest = max(math.ceil(checks.real("least", least, 0, 1) * steps), 1)
            self._require_same("collect", "round", self._collections)  # so all start together
        self._collections += 1
        return self._collecting(steps, fewest, max(needed, 1), f"unspool/{self._collections}")

    def _collecting(self, steps: int, fewest: int, needed: int, key: str) -> Iterator[int]:
        if self.size == 1:
            yield from range(steps)
            return
        with self._reaching("collect"):
            store = self._group.get_group_store()
            if self.rank == 0:
                store.delete_key(f"unspool/{self._collections - 1}")
        for step in range(steps):
            with self._reaching("collect"):
                if step >= fewest and store.add(key, 0) >= needed:
                    return
            yield step
        with self._reaching("collect"):
            store.add(key, 1)

    def save(self, path: str | os.PathLike[str], /, **objects: Any) -> None:
        """As `unspool.save`, with each rank's objects as a shard. All commit, or none does."""
        save_shard(path, objects, self)

    def restore(self, path: str | os.PathLike[str], /, **objects: Any) -> None:
        """As `unspool.restore`, from each rank's shard. All ranks' objects change, or none's do.

        Another number of ranks can restore only what all had alike, such as a loader's state.
        """
        restore_shard(path, objects, self)

    def _exchange(self, call: str, data: bytes, failed: bool = False) -> list[bytes]:
        if self.size == 1:
            return [data]
        own = _HEAD.pack(call.encode(), failed, len(data), data)
        calls, failures, lengths, parts = zip(*map(_HEAD.unpack, self._all(call, own)), strict=True)
        if max(lengths) > _INLINE:
            parts = tuple(self._all(call, data.ljust(max(lengths))))
        found = [part[:length] for part, length in zip(parts, lengths, strict=True)]
        names = [name.rstrip(b"\0").decode() for name in calls]
        if any(failures):
            rank = failures.index(True)
            self._fail(f"rank {rank} failed in {names[rank]}, with {found[rank].decode()}")
        if others := [rank for rank, name in enumerate(names) if name != call]:
            self._fail(
                f"rank {self.rank} is in {call}, but rank {others[0]} is in {names[others[0]]}; "
                "all ranks must make the same calls, in the same order"
            )
        return found

    def _all(self, call: str, data: bytes) -> list[bytes]:
        own = torch.frombuffer(bytearray(data), dtype=torch.uint8).repeat(self.size, 1)
        found = torch.empty_like(own)
        # Each hears from each directly, so all see a death at once. In a ring, only neighbours do.
        with self._reaching(call):
            dist.all_to_all_single(found, own, group=self._group)
        return [row.tobytes() for row in found.numpy()]

    @contextmanager
    def _reaching(self, call: str) -> Iterator[None]:
        """Once an exchange is lost, no later one can be trusted to pair up."""
        if self._broken:
            self._fail(self._broken)
        try:
            yield
        except RuntimeError as error:
            self._broken = (
                f"rank {self.rank} lost another in {call}: it has died, or is over "
                f"{self._timeout:g} s late; restart from a checkpoint. torch says: {error}"
            )
            self._fail(self._broken)

    def _fail(self, message: str) -> NoReturn:
        self._told = RankError(message)
        raise self._told

    @contextmanager
    def _together(self, call: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if error is not self._told:
                with suppress(RankError):
                    text = f"{type(error).__name__}: {error}"
                    self._exchange(call, text.encode(errors="replace"), failed=True)
                self._told = error
            raise

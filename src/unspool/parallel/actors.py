"""Letting other processes write to a buffer, at a pace that suits its learner."""

import math
import weakref
from typing import NoReturn

from .. import checks
from ..errors import ClosedError, InputError, InputTypeError, WaitError
from ..store.closing import Closing
from ..store.writable import Writable
from .handle import Handle
from .receiver import UNLIMITED, Receiver


class Actors(Closing):
    """Stores in `source` what other processes on this machine write through `handle`.

    A thread does so until `close`, or the end of `with`. With `ratio`, the learner samples that
    many rows for each step that comes after the first `warmup`, by calling `pace`, and actors wait
    whenever they are `lead` steps ahead of that. Either side gives up after `timeout` seconds.
    """

    def __init__(
        self,
        source: Writable,
        *,
        ratio: float | None = None,
        warmup: int = 1,
        lead: int = 1_000,
        timeout: float = 300,
    ) -> None:
        if not isinstance(source, Writable):
            raise InputTypeError(
                f"source must be a Buffer, a Rollout or a Recorder, got {source!r}"
            )
        self._ratio = None if ratio is None else checks.real("ratio", ratio, 1e-6, 1e9)
        self._warmup = max(checks.integer("warmup", warmup, 1, 2**60) - len(source), 0)
        self._lead = checks.integer("lead", lead, 0, 2**60)
        self._timeout = checks.timeout(timeout)
        self._sampled = self._awaited = 0
        self._receiver = Receiver(source, self._limit)
        self._handle = Handle(self._receiver.address, source._target.options, self._timeout)
        weakref.finalize(self, self._receiver.close)  # at exit, as the thread keeps this alive

    @property
    def handle(self) -> Handle:
        """What to give each actor."""
        return self._handle

    @property
    def steps(self) -> int:
        """How many have been stored from all actors, evicted or not."""
        return self._receiver.steps

    @property
    def writers(self) -> int:
        """How many are connected."""
        return len(self._receiver.inboxes)

    def pace(self, rows: int) -> None:
        """Call this before sampling so many rows. It waits for the warm-up, and for the ratio."""
        rows = checks.integer("rows", rows, 1, 2**40)
        with self._receiver.changed:
            while self.steps < (due := self._due()):
                self.wait(due)
            self._report()
            self._sampled += rows

    def wait(self, steps: int) -> None:
        """Wait until `self.steps` is that many. The timeout starts anew whenever some come."""
        steps, receiver = checks.integer("steps", steps, 0, 2**61), self._own()
        with receiver.changed:
            self._awaited = max(steps, self._awaited)
            receiver.allow()
            while (seen := self.steps) < steps and not receiver.is_closed:
                if not receiver.changed.wait_for(
                    lambda: self.steps > seen or receiver.is_closed, self._timeout
                ):
                    raise WaitError(
                        f"no step came for {self._timeout:g} s, with {seen:,} of {steps:,} stored "
                        f"and {self.writers} writer(s) connected; see whether the actors have "
                        "failed or, if they are only slow, raise `timeout`"
                    )
            self._report()
            if self.steps < steps:
                raise ClosedError(
                    f"this `Actors` is closed, with {self.steps:,} of {steps:,} steps"
                )

    def flush(self) -> None:
        """Store now all that actors have added, and cut the episodes of those that have ended."""
        with self._own().changed:
            self._receiver.turn()
            self._report()

    def close(self) -> None:
        """Store what actors have added and cut their episodes. Their calls then raise."""
        self._receiver.close()
        self._report()

    def __reduce__(self) -> NoReturn:
        raise InputTypeError("`Actors` stays with its buffer; give other processes its `handle`")

    def __repr__(self) -> str:
        return f"Actors({self.writers} writers, {self.steps:,} steps, ratio={self._ratio})"

    def _due(self) -> int:
        """The steps that must have come before the next batch."""
        return self._warmup + (math.ceil(self._sampled / self._ratio) if self._ratio else 0)

    def _limit(self) -> int:
        limit = max(self._due() + self._lead, self._awaited) if self._ratio else UNLIMITED
        return min(limit, UNLIMITED)

    def _own(self) -> Receiver:
        if not self._receiver.is_ours:
            raise InputError("`Actors` stays with its buffer; use its `handle` in this process")
        return self._receiver

    def _report(self) -> None:
        """Raise, once, what stopped the thread."""
        failure, self._receiver.failure = self._receiver.failure, None
        if failure:
            raise failure

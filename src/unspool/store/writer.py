"""Writing what `env.step` returns, one call at a time."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ..checks import from_tensor, is_tensor
from ..errors import InputError
from ..kernels import intake as kernel
from ..kernels.append import append_block, offer, retry
from ..schema import infer
from .closing import Closing
from .environments import InfoKeeper
from .inputs import Call, Inputs, fields_of
from .store import Store, forget_rows

# After Numba refuses a call's types, which takes milliseconds, it gets none of this many.
_RETRY_AFTER = 1000


class Writer(Closing):
    """Appends steps of one environment, or of a vector of them. Get one from `source.writer`.

    A writer belongs to one thread at a time. Closing it, or dropping it, cuts its open episodes.
    """

    def __init__(
        self,
        store: Store,
        num_envs: int | None,
        autoreset: str,
        stacked: int | None,
        keep_info: tuple[str, ...],
        after: Callable[[], None] | None,
    ) -> None:
        self._num_envs, self._autoreset, self._stacked = num_envs, autoreset, stacked
        self._store, self._lock = store, store.lock
        self._streams = store.take_streams(num_envs or 1)
        self._release = weakref.finalize(self, store.abandon, self._streams)
        self._next_step = autoreset == "next_step"
        self._keeper = None
        if keep_info:
            self._keeper = InfoKeeper(keep_info, num_envs is not None, autoreset == "same_step")
        self._inputs: Inputs | None = None  # made by the first call that is stored
        self._address = 0
        self._extras: tuple[str, ...] | None = None  # the extra fields, if there are no nests
        self._patience = 1  # calls of plain values until the kernel gets them unconverted
        self._tensors: list[int] = []  # which leaves have been torch tensors
        self._previous: tuple[Any, ...] = ()
        self._after = after  # called whenever an episode may have ended
        store.dependents.add(self)

    @property
    def autoreset(self) -> str:
        """The mode that it was given, or read from its environment."""
        return self._autoreset

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        info: Any = None,
        **fields: Any,
    ) -> None:
        """Store what `step` returned, with the `obs` and `action` that led to it.

        For a vector of N environments every value has a leading axis of N. An `obs` that is not
        the previous `next_obs` cuts the episode there. Further keywords are stored as fields.
        """
        if info is not None and self._next_step and isinstance(info, dict) and "final_obs" in info:
            raise InputError(
                'add: `info` holds "final_obs", which only same-step environments give, but this '
                'writer has autoreset="next_step"; make it with autoreset="same_step"'
            )
        if not fields and self._extras == ():
            values: tuple[Any, ...] = (obs, next_obs, action, reward, terminated, truncated)
        elif tuple(fields) == self._extras:
            values = (obs, next_obs, action, reward, *fields.values(), terminated, truncated)
        else:
            if self._keeper:
                fields["info"] = self._keeper(info, self._streams["resetting"])
            call = obs, action, reward, next_obs, terminated, truncated, fields
            if self._inputs is None:
                self._add_first(call, info)
                return self._after() if self._after else None
            values = self._inputs.flatten(call)
        self._lock.acquire()  # `with` would take a tenth of the whole call
        try:
            try:
                if self._patience:
                    status = kernel.UNUSUAL
                else:
                    status = offer(self._address, self._plain(values) if self._tensors else values)
            except Exception:  # Numba has no one error for values that it cannot take
                status, self._patience = kernel.UNUSUAL, _RETRY_AFTER
            if status:
                self._settle(status, values, info)
        finally:
            self._lock.release()
        self._previous = values
        return self._after() if self._after else None

    def extend(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        **fields: Any,
    ) -> None:
        """Store T calls of `add` at once: every value has a first axis of T, and holds numbers."""
        if self._keeper or self._autoreset == "same_step":
            raise InputError(
                "extend takes no `info`; give what you would keep of it as fields, and give final "
                'observations in `next_obs`, with autoreset="disabled"'
            )
        call = obs, action, reward, next_obs, terminated, truncated, fields
        with self._writing(call, "extend", 1) as inputs:
            block = inputs.block(inputs.flatten(call))
            if self._stacked and len(block[-1]):
                self._check_stacks(inputs, block)
            addresses = np.array([array.ctypes.data for array in block], np.int64)
            self._previous, done, steps = tuple(inputs.arrays), 0, len(block[-1])
            while (done := append_block(self._address, addresses, done, steps)) < steps:
                inputs.make_room(len(self._streams))
        return self._after() if self._after else None

    def _check_stacks(self, inputs: Inputs, block: list[Any]) -> None:
        broken = inputs.unshifted(block)
        if self._next_step:  # a filler call goes from one episode to another
            ended = (block[-2] | block[-1]).reshape(broken.shape)
            broken &= ended | ~np.vstack([self._streams["resetting"], ended[:-1]])
        if broken.any():
            step, env = np.argwhere(broken)[0]
            self._refuse_stack(f"extend: at step {step}, environment {env}")

    def cut(self) -> None:
        """End the open episodes here. Call it on a reset that may repeat the last observation."""
        self._give_up()
        if self._after:
            self._after()

    def _give_up(self) -> None:
        if self._release.alive:
            self._store.cut(self._streams)

    def _restart(self) -> None:
        self._inputs, self._extras, self._previous, self._patience = None, None, (), 1
        forget_rows(self._streams)

    def close(self) -> None:
        """Cut the open episodes, and take no more steps."""
        self._inputs, self._extras, self._previous = None, None, ()
        self._give_up()
        self._release()
        if self._after:
            self._after()

    def __repr__(self) -> str:
        options = (
            f"num_envs={self._num_envs}, autoreset={self._autoreset!r}, stacked={self._stacked}"
        )
        return f"Writer({options})"

    @contextmanager
    def _writing(self, call: Call, where: str, axes: int) -> Iterator[Inputs]:
        """Hold the lock for a call that may be the first. It has `axes` of time."""
        if not self._release.alive:
            raise InputError(f"{where}: this writer is closed; get another from `writer()`")
        store, step, stacked = self._store, fields_of(call), self._stacked
        batched = self._num_envs is not None
        with store.writing(partial(infer, step, axes + batched, bool(stacked), where), stacked):
            if self._inputs:
                yield self._inputs
                return
            store.schema.match(step, where, store.schema)
            inputs = Inputs(store, self._streams, batched, self._autoreset, stacked)
            self._inputs, self._address = inputs, inputs.address
            try:
                yield inputs
            except BaseException:
                self._inputs, self._patience = None, 1
                raise
            self._extras = None if self._keeper else inputs.flat_extras

    def _add_first(self, call: Call, info: Any) -> None:
        with self._writing(call, "add", 0) as inputs:
            self._settle(kernel.UNUSUAL, values := inputs.flatten(call), info)
            self._previous = values

    def _plain(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """The leaves, with arrays that share the memory of the tensors among them."""
        leaves = list(values)
        for i in self._tensors:
            leaves[i] = from_tensor(leaves[i])
        return tuple(leaves)

    def _settle(self, status: int, values: tuple[Any, ...], info: Any) -> None:
        """Deal with whatever the kernel reports, until it has stored the step."""
        inputs, settled = self._inputs, 0
        assert inputs is not None
        while status:
            if status & kernel.UNUSUAL:
                inputs.stage(values)
                settled |= kernel.UNUSUAL
                if self._patience and inputs.is_numeric:
                    self._tensors = [i for i, v in enumerate(values) if is_tensor(v)]
                    self._patience -= all(map(_is_plain, self._plain(values)))
            elif status & kernel.SUSPECT:
                inputs.check_values()
                settled |= kernel.SUSPECT
            elif status & kernel.NO_ROOM:
                inputs.make_room(len(self._streams))
            elif status & kernel.FINALS:
                inputs.stage_finals(info, *values[-2:])
                settled |= kernel.FINALS
            elif status & kernel.CUTS:
                inputs.refuse_overwritten(values, self._previous)
                settled |= kernel.CUTS
            else:
                self._refuse_stack(f"add: environment {np.argmin(self._streams['shifted'])}")
            status = retry(self._address, settled)

    def _refuse_stack(self, whose: str) -> NoReturn:
        raise InputError(
            f"{whose}'s next observation is not its `obs` without the oldest frame and with one "
            f"new frame last; stacked={self._stacked} needs frames on the first axis of an "
            "observation, and the right `autoreset` mode"
        )


def _is_plain(value: Any) -> bool:
    """Whether Numba takes this value as it is."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.char in "?bBhHiIlLqQfd" and value.dtype.isnative
    return type(value) in (bool, int, float)

"""A writer's arguments, laid out for the append kernel.

The kernel takes plain arrays and numbers as they are. Here is the slower route for everything
else: it converts what it can, and words the errors.
"""

import math
import operator
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..errors import InputError
from ..kernels import intake as kernel
from ..kernels.memory import dtype_code, share
from ..schema import conform
from .environments import final_observation
from .staging import FLAGS, Staging
from .store import Store

# obs, action, reward, next_obs, terminated, truncated, further fields
Call = tuple[Any, Any, Any, Any, Any, Any, dict[str, Any]]


def fields_of(call: Call) -> dict[str, Any]:
    return {"obs": call[0], "action": call[1], "reward": call[2], **call[6]}


class Inputs(Staging):
    """The leaves of a call of `add`, and what the kernel needs to check them."""

    def __init__(
        self, store: Store, streams: Array, batched: bool, mode: str, stacked: int | None
    ) -> None:
        super().__init__(store, streams, batched, mode, stacked)
        is_flat = all(len(path) == 1 for path in store.schema.paths.values())
        self.flat_extras = tuple(self.stepped[2:]) if is_flat else None
        self.is_numeric = not any(self.coded)
        after = [f"next_{name}" for name in self.observed]
        self._titles = [repr(name) for name in (*self.observed, *after, *self.stepped, *FLAGS)]
        self._labels = [f"add: {title}" for title in self._titles]
        leaves = len(self.observed)
        self._kept = [np.zeros_like(staged) for staged in self.arrays[: 2 * leaves]]
        self._finals = self._kept[leaves:]
        finals = zip(self.observed, self._finals, self.coded, strict=False)
        self._coded_finals = [(name, final) for name, final, is_coded in finals if is_coded]
        for i, entry in enumerate(self._entries):
            self._describe(entry, i)

    def _describe(self, entry: kernel.Input, leaf: int) -> None:
        name, field, staged = self.names[leaf], self.fields[leaf], self.arrays[leaf]
        entry.shape = share(np.array(staged.shape, np.int64))
        entry.wanted = dtype_code(staged.dtype)
        entry.ordered = share(np.zeros(8 * staged.size, np.uint8))
        if leaf < len(self._kept):
            entry.kept = share(self._kept[leaf].reshape(-1).view(np.uint8))
        if leaf < len(self.observed) and self.coded[leaf]:
            self._store.columns.pin(name, self._kept[leaf])
        allow_nan = self._store.schema.allow_nan
        if staged.dtype.kind == "f" and (name == "reward" or name not in allow_nan):
            largest = np.finfo(field.dtype).max if name == "reward" else np.inf
            floats = np.full((2, 8 // field.dtype.itemsize), [[-0.0], [largest]], field.dtype)
            entry.signs, largest_bits = floats.view(np.int64).ravel().tolist()
            entry.carry = ~entry.signs - largest_bits

    def flatten(self, call: Call) -> tuple[Any, ...]:
        """The leaves of a call."""
        obs, action, reward, next_obs, terminated, truncated, fields = call
        try:
            return (
                *self.obs_leaves(obs),
                *self.obs_leaves(next_obs),
                *self.action_leaves(action),
                reward,
                *self.extra_leaves(fields),
                terminated,
                truncated,
            )
        except KeyError:
            step, leaves = self.step(fields_of(call), "add"), len(self.observed)
            after = self.observation(next_obs, "add, next_obs")
            return *step[:leaves], *after, *step[leaves:], terminated, truncated

    def stage(self, values: tuple[Any, ...]) -> None:
        """Convert each leaf into its staging array."""
        self._store.sweep()
        for _, final in self._coded_finals:  # a sweep outdates them
            final[...] = 0
        for leaf, value in enumerate(values):
            self.arrays[leaf][...] = self._converted(leaf, value)

    def codes(self, count: int) -> list[tuple[str, Array]]:
        return super().codes(count) + self._coded_finals

    def _converted(self, leaf: int, value: Any) -> Array:
        staged, label = self.arrays[leaf], self._labels[leaf]
        if not self.coded[leaf]:
            return conform(label, value, staged.shape, staged.dtype)
        lead = staged.shape[: staged.ndim - len(self.fields[leaf].stored_shape)]
        earlier = self._kept[leaf] if leaf < len(self.observed) else None
        return self._store.checked(self.names[leaf], value, lead, label, earlier)

    def block(self, values: tuple[Any, ...]) -> list[Array]:
        """The leaves of T calls, each [T, ...], checked and contiguous."""
        if not self.is_numeric:
            raise InputError("extend takes only numbers; use `add` for text and ragged fields")
        if not (lead := checks.as_array("extend: 'terminated'", values[-2]).shape[:1]):
            raise InputError("extend needs a first axis of time; `add` takes one step")
        arrays = []
        for name, title, staged, value in zip(
            self.names, self._titles, self.arrays, values, strict=True
        ):
            label = f"extend: {title}"
            arrays.append(
                np.ascontiguousarray(conform(label, value, lead + staged.shape, staged.dtype))
            )
            self._store.schema.check_values(name, arrays[-1], label)
        return arrays

    def unshifted(self, block: list[Array]) -> Array:
        """[T, N]: where `next_obs` is not `obs` without its oldest frame and with a new one."""
        leaves, lead = len(self.observed), (len(block[-1]), len(self.active), self.stacked or 1)
        broken = np.zeros(lead[:2], bool)
        for pair in zip(block[:leaves], block[leaves:], strict=False):
            obs, after = (
                x.view(np.uint8).reshape(*lead, x.nbytes // math.prod(lead)) for x in pair
            )
            broken |= (obs[:, :, 1:] != after[:, :, :-1]).any((2, 3))
        return broken

    def check_values(self) -> None:
        for name, label, staged in zip(self.names, self._labels, self.arrays, strict=True):
            self._store.schema.check_values(name, staged, label)

    def stage_finals(self, info: Any, terminated: Any, truncated: Any) -> None:
        """Copy the final observations of the environments that have ended out of `info`."""
        ended = np.logical_or(*(checks.as_array("a flag", x) for x in (terminated, truncated)))
        for env in ended.ravel().nonzero()[0].tolist():
            final = final_observation(info, env if self._batched else None)
            where = f"add: environment {env}'s final_obs"
            leaves = self.observation(final, where)
            for name, value, kept in zip(self.observed, leaves, self._finals, strict=True):
                array = self._store.checked(name, value, self.frames(name), f"{where} {name!r}")
                kept[env if self._batched else ...] = array

    def refuse_overwritten(self, values: tuple[Any, ...], previous: tuple[Any, ...]) -> None:
        """Tell an observation that `step` overwrote in place from one that follows a reset."""
        leaves = len(self.observed)
        for i, name in enumerate(self.observed):
            obs, after, before = values[i], values[leaves + i], previous[leaves + i]
            same = operator.is_ if self.fields[i].ragged else _same_memory
            reused = same(obs, after) and same(after, before)
            if reused and not checks.same_bytes(self._converted(i, obs), self._kept[i]):
                raise InputError(
                    f"add: {name!r} and 'next_{name}' are one array, which the environment "
                    "overwrites in place, so the observation that the action was chosen from "
                    "is lost, in the previous call too; copy each observation before `step`"
                )


def _same_memory(left: Any, right: Any) -> bool:
    if left is right:
        return True
    left, right = checks.as_array("obs", left), checks.as_array("obs", right)
    return (
        np.may_share_memory(left, right) and left.__array_interface__ == right.__array_interface__
    )

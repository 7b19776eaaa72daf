"""A writer's arguments, laid out for the append kernel.

The kernel takes plain arrays and numbers as they are. Here is the slower route for everything
else: it converts what it can, and words the errors.
"""

from typing import Any

import numpy as np

from .. import checks, nested
from ..checks import Array
from ..errors import InputError
from ..kernels import intake as kernel
from ..kernels.append import append, find_room, put_observation
from ..kernels.index import Column
from ..kernels.memory import dtype_code, share
from ..nested import is_under
from ..schema import Field, conform
from .environments import MODES, final_observation
from .store import Store

FLAGS = ("terminated", "truncated")
# obs, action, reward, next_obs, terminated, truncated, further fields
Call = tuple[Any, Any, Any, Any, Any, Any, dict[str, Any]]


def fields_of(call: Call) -> dict[str, Any]:
    return {"obs": call[0], "action": call[1], "reward": call[2], **call[6]}


class Inputs:
    """The leaves of a call, in the kernel's order: obs, next_obs, step fields, the two flags."""

    def __init__(
        self, store: Store, streams: Array, batched: bool, mode: str, stacked: int | None
    ) -> None:
        self._store, self._batched, self._stacked = store, batched, stacked
        schema = store.schema
        names = list(schema)
        shape: Any = nested.template(schema.paths.values())
        extras = {key: shape[key] for key in shape if key not in ("obs", "action", "reward")}
        self._observed = [names[i] for i in nested.order(shape["obs"])]
        self._stepped = [names[i] for i in nested.order((shape["action"], shape["reward"], extras))]
        self.is_flat = self._observed == ["obs"] and self._stepped == ["action", "reward"]
        self._obs_leaves = nested.flattener(shape["obs"])
        self._action_leaves = nested.flattener(shape["action"])
        self._extra_leaves = nested.flattener(extras)

        self._names = [*self._observed, *self._observed, *self._stepped, *FLAGS]
        after = [f"next_{name}" for name in self._observed]
        self._labels = [
            f"add: {name!r}" for name in (*self._observed, *after, *self._stepped, *FLAGS)
        ]
        self._dtypes: list[np.dtype[Any]] = []
        self._staged: list[Array] = []
        self._kept: list[Array] = []
        self._entries = (kernel.Input * len(self._names))()
        for name, entry in zip(self._names, self._entries, strict=True):
            self._describe(entry, name, len(streams))
        self._finals = self._kept[len(self._observed) :]
        self._struct = kernel.Writer(
            index=store.tables.address,
            append=append.address,
            put_observation=put_observation.address,
            find_room=find_room.address,
            mode=MODES.index(mode),
            frames=stacked or 1,
            leaves=len(self._observed),
            inputs=share(self._entries),
            streams=share(streams),
        )
        self.address = self._struct.address

    def _describe(self, entry: kernel.Input, name: str, envs: int) -> None:
        schema, observed = self._store.schema, is_under(name, "obs")
        field = Field((), bool) if name in FLAGS else schema[name]
        lead = (envs,) * self._batched + ((self._stacked,) if observed and self._stacked else ())
        staged = np.zeros(lead + field.shape, field.stored_dtype)
        self._dtypes.append(field.dtype)
        self._staged.append(staged)
        entry.shape = share(np.array(staged.shape, np.int64))
        entry.pitch = staged.nbytes // envs
        entry.wanted = dtype_code(field.dtype)
        entry.column = self._store.columns.structs.get(name, Column())
        entry.staging = share(staged.reshape(-1).view(np.uint8))
        entry.ordered = share(np.zeros(8 * staged.size, np.uint8))
        if observed:
            self._kept.append(np.zeros_like(staged))
            entry.kept = share(self._kept[-1].reshape(-1).view(np.uint8))
        if field.dtype.kind == "f" and (name == "reward" or name not in schema.allow_nan):
            largest = np.finfo(field.dtype).max if name == "reward" else np.inf
            floats = np.full((2, 8 // field.dtype.itemsize), [[-0.0], [largest]], field.dtype)
            entry.signs, largest_bits = floats.view(np.int64).ravel().tolist()
            entry.carry = ~entry.signs - largest_bits

    def flatten(self, call: Call) -> tuple[Any, ...]:
        """The leaves of a call."""
        obs, action, reward, next_obs, terminated, truncated, fields = call
        try:
            return (
                *self._obs_leaves(obs),
                *self._obs_leaves(next_obs),
                *self._action_leaves(action),
                reward,
                *self._extra_leaves(fields),
                terminated,
                truncated,
            )
        except KeyError:
            step = self._store.schema.match(fields_of(call), "add", self._store.schema)
            return (
                *(step[name] for name in self._observed),
                *self._observation(next_obs, "add, next_obs"),
                *(step[name] for name in self._stepped),
                terminated,
                truncated,
            )

    def stage(self, values: tuple[Any, ...]) -> None:
        """Convert each leaf into its staging array."""
        texts = self._store.columns.texts
        texts.sweep()
        for label, value, dtype, staged in zip(
            self._labels, values, self._dtypes, self._staged, strict=True
        ):
            array = conform(label, value, staged.shape, dtype)
            staged[...] = texts.encode(array) if dtype is checks.TEXT else array

    def check_values(self) -> None:
        for name, label, staged in zip(self._names, self._labels, self._staged, strict=True):
            self._store.schema.check_values(name, staged, label)

    def stage_finals(self, info: Any, terminated: Any, truncated: Any) -> None:
        """Copy the final observations of the environments that have ended out of `info`."""
        ended = np.logical_or(*(checks.as_array("a flag", x) for x in (terminated, truncated)))
        lead = (self._stacked,) if self._stacked else ()
        for env in ended.ravel().nonzero()[0].tolist():
            final = final_observation(info, env if self._batched else None)
            where = f"add: environment {env}'s final_obs"
            leaves = self._observation(final, where)
            for name, value, kept in zip(self._observed, leaves, self._finals, strict=True):
                array = self._store.checked(name, value, lead, f"{where} {name!r}")
                kept[env if self._batched else ...] = array

    def _observation(self, obs: Any, where: str) -> tuple[Any, ...]:
        """The leaves of an observation, however its nests are spelled."""
        try:
            return self._obs_leaves(obs)
        except KeyError:
            values = self._store.schema.match({"obs": obs}, where, self._observed)
            return tuple(values[name] for name in self._observed)

    def refuse_overwritten(self, values: tuple[Any, ...], previous: tuple[Any, ...]) -> None:
        """Tell an observation that `step` overwrote in place from one that follows a reset."""
        leaves = len(self._observed)
        for i, name in enumerate(self._observed):
            obs, after, before = values[i], values[leaves + i], previous[leaves + i]
            if _same_memory(obs, after) and _same_memory(after, before):
                kept = self._kept[i]
                array = conform(self._labels[i], obs, kept.shape, self._dtypes[i])
                if not checks.same_bytes(self._store.columns.texts.encode(array), kept):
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

"""A step of each of a writer's streams, laid out for the append kernels."""

from typing import Any

import numpy as np

from .. import nested
from ..checks import Array
from ..kernels import intake as kernel
from ..kernels.append import append, find_room, put_observation
from ..kernels.index import Column
from ..kernels.memory import share
from ..nested import is_under
from ..schema import Field
from .environments import MODES
from .store import Store

USUAL = ("obs", "action", "reward")
FLAGS = ("terminated", "truncated")


class Staging:
    """An array per leaf, in the kernels' order: obs, next_obs, step fields, the two flags."""

    def __init__(
        self, store: Store, streams: Array, batched: bool, mode: str, stacked: int | None
    ) -> None:
        self._store, self._batched, self.stacked = store, batched, stacked
        names = list(store.schema)
        shape: Any = nested.template(store.schema.paths.values())
        extras = {key: shape[key] for key in shape if key not in USUAL}
        self.observed = [names[i] for i in nested.order(shape["obs"])]
        self.stepped = [names[i] for i in nested.order((shape["action"], shape["reward"], extras))]
        self.obs_leaves = nested.flattener(shape["obs"])
        self.action_leaves = nested.flattener(shape["action"])
        self.extra_leaves = nested.flattener(extras)
        self._step_leaves = nested.flattener({key: shape[key] for key in (*USUAL, *extras)})

        self.names = [*self.observed, *self.observed, *self.stepped, *FLAGS]
        self.fields = [Field((), bool) if n in FLAGS else store.schema[n] for n in self.names]
        self.coded = [field.is_coded for field in self.fields]
        self.arrays: list[Array] = []
        self._entries = (kernel.Input * len(self.names))()
        for name, field, entry in zip(self.names, self.fields, self._entries, strict=True):
            lead = (len(streams),) * batched + self.frames(name)
            self.arrays.append(np.zeros(lead + field.stored_shape, field.stored_dtype))
            entry.data = entry.staging = share(self.arrays[-1].reshape(-1).view(np.uint8))
            entry.pitch = self.arrays[-1].nbytes // len(streams)
        self.active = np.arange(len(streams))
        commit, destination = store.destination()
        self._struct = kernel.Writer(
            index=destination,
            append=append.address,
            commit=commit.address,
            put_observation=put_observation.address,
            find_room=find_room.address,
            mode=MODES.index(mode),
            frames=stacked or 1,
            leaves=len(self.observed),
            inputs=share(self._entries),
            streams=share(streams),
            active=share(self.active),
            count=len(streams),
        )
        self.address = self._struct.address
        self.aim()

    def frames(self, name: str) -> tuple[int, ...]:
        """The axis of frames that a field's values have, if any."""
        return (self.stacked,) if self.stacked and is_under(name, "obs") else ()

    def make_room(self, count: int) -> None:
        """Make room for the staged step of the first `count` active streams."""
        self._store.expect(self, count)
        if self._struct.capacity != self._store.index.capacity:
            self.aim()

    def take_over(self, smaller: "Staging") -> None:
        """Start with what is staged for fewer streams."""
        for array, earlier in zip(self.arrays, smaller.arrays, strict=True):
            array[: len(earlier)] = earlier

    def codes(self, count: int) -> list[tuple[str, Array]]:
        """What the coded fields hold in the staged step of the first `count` active streams."""
        return [
            (name, array[self.active[:count]] if self._batched else array)
            for name, array, is_coded in zip(self.names, self.arrays, self.coded, strict=True)
            if is_coded
        ]

    def aim(self) -> None:
        """Point at the store's columns, where they are now."""
        for name, entry in zip(self.names, self._entries, strict=True):
            entry.column = self._store.columns.structs.get(name, Column())
        self._struct.capacity = self._store.index.capacity

    def step(self, fields: dict[str, Any], where: str) -> tuple[Any, ...]:
        """The leaves of `obs` and then of the step fields, however their nests are spelled."""
        try:
            return self._step_leaves(fields)
        except KeyError:
            values = self._store.schema.match(fields, where, self._store.schema)
            return tuple(values[name] for name in self.observed + self.stepped)

    def observation(self, obs: Any, where: str) -> tuple[Any, ...]:
        """The leaves of an observation, however its nests are spelled."""
        try:
            return self.obs_leaves(obs)
        except KeyError:
            values = self._store.schema.match({"obs": obs}, where, self.observed)
            return tuple(values[name] for name in self.observed)

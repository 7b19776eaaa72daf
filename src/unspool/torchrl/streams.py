"""Writing a collector's batches, whose episodes go on from one to the next."""

import numpy as np

from ..store.writing import Writing
from .layout import CLOCK, Leaves, Steps


class Streams:
    """A writer for N environments, and what arrived with their newest observations."""

    def __init__(self, target: Writing, count: int) -> None:
        self.writer = target.writer(num_envs=count, autoreset="disabled")
        self._arrived: Leaves = {}
        self._clock = 0

    def extend(self, steps: Steps) -> None:
        length, count = steps.reward.shape
        clock = np.arange(self._clock, self._clock + length + 1)[:, None].repeat(count, 1)
        obs, after = steps.obs | {CLOCK: clock[:-1]}, steps.next_obs | {CLOCK: clock[1:]}
        for name, values in steps.arrived.items():
            before = self._arrived.get(name)
            before = (
                before if before is not None and before.shape == values.shape[1:] else values[0]
            )
            obs[f"next/{name}"] = np.concatenate([before[None], values[:-1]])
            after[f"next/{name}"] = values
        more = {"root": steps.root} if steps.root else {}
        self.writer.extend(
            obs, steps.action, steps.reward, after, steps.terminated, steps.done, **more
        )
        self._arrived = {name: values[-1].copy() for name, values in steps.arrived.items()}
        self._clock += length

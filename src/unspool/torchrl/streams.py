"""Writing a collector's batches, whose episodes go on from one to the next."""

import numpy as np

from .. import checks, nested
from ..schema import Schema, infer
from ..store.writing import Writing
from .layout import CLOCK, Leaves, Steps


class Streams:
    """A writer for N environments, and what arrived with their newest observations."""

    def __init__(self, target: Writing, count: int) -> None:
        self._target, self.writer = target, target.writer(num_envs=count, autoreset="disabled")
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
        fields = {"action": steps.action, "reward": steps.reward}
        fields |= {"root": steps.root} if steps.root else {}  # type: ignore[dict-item]
        self._check({"obs": obs, **fields}, {"obs": after})
        names, roots, add = list(obs), list(steps.root), self.writer.add
        sides = [zip(*(side[name] for name in names), strict=True) for side in (obs, after)]
        rest = zip(
            steps.action,
            steps.reward,
            steps.terminated,
            steps.done,
            *steps.root.values(),
            strict=True,
        )
        for now, then, (action, reward, terminated, done, *root) in zip(*sides, rest, strict=True):
            more = {"root": dict(zip(roots, root, strict=True))} if roots else {}
            now, then = dict(zip(names, now, strict=True)), dict(zip(names, then, strict=True))
            add(now, action, reward, then, terminated, done, **more)
        self._arrived = {name: values[-1].copy() for name, values in steps.arrived.items()}
        self._clock += length

    def _check(self, fields: dict[str, object], after: dict[str, object]) -> None:
        """Refuse bad values in any step before the first is stored. Shapes fail at that one."""
        store = self._target._target
        schema: Schema = store.schema or infer(fields, 2, False, "extend", store.options)
        for prefix, nest in ("", fields), ("next_", after):
            for name, values in nested.by_name(nest).items():
                if name in schema:
                    label = f"extend: {prefix + name!r}, as [time, environment, ...],"
                    schema.check_values(name, checks.cast(label, values, schema[name].dtype), label)

"""Transitions for off-policy learners."""

import numpy as np

from .. import checks, nested
from ..errors import FieldError, InputError, InputTypeError
from ..kernels.index import Ints
from ..kernels.transitions import Returns, follow, stack_rows
from ..nested import Path, is_under
from ..store.gather import Gather, Take
from ..store.source import Source
from ..store.store import MOST_FRAMES
from .hindsight import BOOL, FLOAT32, Hindsight, Relabeller
from .prioritized import Prioritized
from .sampler import Batch, Sampler

_INT = np.dtype(np.int64)


class Transitions(Sampler):
    """Batches whose target is always `reward + discount * V(next_obs)`.

    From each anchor, k <= `n_step` steps are taken, up to the end of its episode.

    - `obs`, `action` and other stored fields: [B, ...], at the anchor.
    - `reward` [B]: the discounted sum over the k steps.
    - `next_obs` [B, ...] and `terminated` [B]: after the last of them.
    - `discount` [B]: `gamma ** k`, or 0 on termination.
    - `id` [B]; `weight` [B] with `priority`; `relabelled` [B] with `hindsight`.

    With `stack` above 1, or a source of stacks, observations are [B, S, ...], oldest first. An
    episode's first frame stands in for those before it, and `mask["obs"]` and `mask["next_obs"]`
    [B, S] are false there.
    """

    def __init__(
        self,
        source: Source,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        stack: int = 1,
        priority: Prioritized | None = None,
        hindsight: Hindsight | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, priority, seed)
        if not isinstance(hindsight, Hindsight | None):
            raise InputTypeError(f"hindsight must be a Hindsight(...) or None, got {hindsight!r}")
        self._n_step = checks.integer("n_step", n_step, 1, 2**40)
        self._gamma = checks.real("gamma", gamma, 0, 1)
        self._stack = checks.integer("stack", stack, 1, MOST_FRAMES)
        self._hindsight = hindsight

    @property
    def n_step(self) -> int:
        return self._n_step

    @property
    def gamma(self) -> float:
        return self._gamma

    def __repr__(self) -> str:
        return (
            f"Transitions(n_step={self.n_step}, gamma={self.gamma}, stack={self._stack}, "
            f"priority={self.priority}, hindsight={self._hindsight}, seed={self.seed})"
        )

    def _builder(self) -> "_Builder":
        frames = self._stack if self._stack > 1 else self.source.stacked
        return _Builder(self.source, self.n_step, self.gamma, frames, self._hindsight)


class _Builder:
    """Its rows are, per sample: the anchor, the row reached, two stacks if any, goal rows if any."""

    def __init__(
        self,
        source: Source,
        n_step: int,
        gamma: float,
        frames: int | None,
        hindsight: Hindsight | None,
    ) -> None:
        store, (schema, stored) = source._store, source._fields()
        if not schema.under("obs") or "reward" not in schema:
            raise FieldError(
                f"transitions need the fields 'obs' and 'reward', but they are "
                f"{', '.join(map(repr, schema))}; `rename` gives a view under other names"
            )
        if schema["reward"].shape != () or schema["reward"].dtype not in (np.float32, np.float64):
            raise InputError(f"reward must be one float32 or float64, but it is {schema['reward']}")
        self._index, self._frames = store.tables.address, frames
        self._relabel = hindsight and Relabeller(hindsight, source, n_step)
        self.history = (frames or 1) - 1
        sides = {"obs": 2, "next_obs": 2 + frames} if frames else {"obs": 0, "next_obs": 1}
        self._goals = 2 + 2 * (frames or 0)
        self.rows_per_sample = self._goals + (frames or 1) * bool(hindsight)

        takes: dict[Path, Take] = {}
        overlays = []
        replacements = self._relabel.replacements if self._relabel else {}
        for side, offset in sides.items():
            for name in schema.under("obs"):
                if name in replacements:
                    overlays.append((len(takes), Take(replacements[name], self._goals, frames)))
                takes[side, *schema.paths[name][1:]] = Take(stored[name], offset, frames)
            for name in schema if side == "obs" else ():
                if name != "reward" and not is_under(name, "obs"):
                    takes[schema.paths[name]] = Take(stored[name])
        self._gather = Gather(store, list(takes.values()), overlays)
        self._template = nested.template(takes)
        self.sample_bytes = self._gather.sample_bytes + 24
        self._job = Returns(self._index, store.columns.structs[stored["reward"]], n_step, gamma)
        self._address = self._job.address

    def __call__(self, rows: Ints, count: int, seed: int, draw: int) -> Batch:
        ids, terminated = np.empty(count, _INT), np.empty(count, BOOL)
        rewards, discounts = np.empty(count, FLOAT32), np.empty(count, FLOAT32)
        frames = self._frames
        if self._relabel:
            relabelled, *changes = self._relabel(
                rows, count, self._goals * count, frames or 1, seed, draw
            )
        else:
            changes = _UNCHANGED
        follow(self._address, rows, *changes, ids, rewards, discounts, terminated)
        if frames:
            mask = {side: np.empty((count, frames), BOOL) for side in ("obs", "next_obs")}
            stack_rows(self._index, rows, 0, 2 * count, mask["obs"])
            stack_rows(self._index, rows, count, (2 + frames) * count, mask["next_obs"])
        batch: Batch = nested.fill(self._template, self._gather(rows, count))
        batch["reward"] = rewards
        batch["terminated"] = terminated
        batch["discount"] = discounts
        batch["id"] = ids
        if frames:
            batch["mask"] = mask
        if self._relabel:
            batch["relabelled"] = relabelled
        return batch


_UNCHANGED = [np.empty(0, _INT), np.empty(0, FLOAT32), np.empty(0, BOOL)]

"""Transitions for off-policy learners."""

from typing import Any

import numpy as np

from .. import checks
from ..errors import InputError, InputTypeError
from ..kernels.anchors import NEVER, Rule
from ..kernels.jit import Stage
from ..kernels.memory import Struct, share
from ..kernels.transitions import Returns, follow
from ..nested import Path, is_under
from ..schema import Field
from ..store.outputs import Outputs, Take, pad_values
from ..store.pipeline import stacking
from ..store.source import Source
from .anchors import Anchors
from .builder import Staged
from .hindsight import Hindsight, Relabeller
from .needs import number_field, require_fields
from .prioritized import Prioritized
from .sampler import Sampler

_TARGETS = {"reward": np.float32, "terminated": np.bool_, "discount": np.float32, "id": np.int64}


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

    A ragged field is [B, K, ...], where K is the most items that a row has, and its `mask` is
    [B, K]. `pad` fills the rest: one value, or a map by field.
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
        pad: Any = 0,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, stack, pad, priority, seed)
        if not isinstance(hindsight, Hindsight | None):
            raise InputTypeError(f"hindsight must be a Hindsight(...) or None, got {hindsight!r}")
        self._n_step = checks.integer("n_step", n_step, 1, 2**40)
        self._gamma = checks.real("gamma", gamma, 0, 1)
        self._hindsight = hindsight
        self._scaling = np.zeros(0)  # for adapters: as in `Returns`, read at each draw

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

    def _builder(self) -> Staged:
        """Its lists of rows: the anchors, the rows reached, two of stacks, and one of goals."""
        source, hindsight, pad = self.source, self._hindsight, self._pad
        frames = source._frames(self._stack)
        store, (schema, stored) = source._store, source._fields()
        require_fields(schema, "transitions need", "obs", "reward")
        source._load(schema)
        reward = store.columns.structs[number_field(source, "reward", "Transitions")]
        rule = Rule((frames or 1) - 1, highest=NEVER, obs_ahead=1, termination_will_do=True)
        anchors, axes = Anchors(source, rule), (frames,) if frames else ()
        sides = {"obs": 2, "next_obs": 2 + frames} if frames else {"obs": 0, "next_obs": 1}
        goals_at = 2 + 2 * (frames or 0)
        job = Returns(store.tables.address, rule, reward, self.n_step, self.gamma)
        job.scaling = share(self._scaling)
        relabel = Relabeller(hindsight, source, job, goals_at, frames or 1) if hindsight else None
        replacements = relabel.replacements if relabel else {}

        values = pad_values(schema, pad, (name for name in schema if schema[name].ragged))
        takes: dict[Path, Take] = {}
        overlays, pads = {}, {}
        for number, (side, rows_at) in enumerate(sides.items()):
            for name, path in schema.paths.items():
                if is_under(name, "obs"):
                    path = side, *path[1:]
                    takes[path] = Take(stored[name], rows_at, axes, number if frames else None)
                elif side == "obs" and name != "reward":
                    takes[path] = Take(stored[name])
                if name in replacements:
                    overlays[path] = Take(replacements[name], goals_at, axes)
                if name in values:
                    pads[path] = values[name]
        computed: dict[Path, Field] = {(key,): Field((), kind) for key, kind in _TARGETS.items()}
        masks = [Field(frames, bool)] * 2 if frames else []
        outputs = Outputs(store, takes, computed, masks=masks, overlays=overlays, pads=pads)

        for key in _TARGETS:
            setattr(job, f"{key}_at", outputs.places[key,])
        steps: list[tuple[Stage, Struct]] = [(follow, job)]
        for number, rows_at in enumerate(sides.values()):
            if frames:
                steps += stacking(store, frames, number, rows_at, outputs.mask_places[number])
        lists, reach = goals_at + (frames or 1) * bool(relabel), (1 - (frames or 1), self.n_step)
        return Staged(anchors, steps, outputs, lists, reach, relabel)


def checked_gamma(n_step: Any, gamma: Any) -> tuple[int, float]:
    """The options of an adapter whose learner has a discount of its own, which it cannot see."""
    if (n_step := checks.integer("n_step", n_step, 1)) > 1 and gamma is None:
        raise InputError(f"n_step={n_step} sums rewards, so it needs the learner's `gamma` too")
    return n_step, 1.0 if gamma is None else gamma

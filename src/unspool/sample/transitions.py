"""Transitions for off-policy learners."""

import numpy as np

from .. import checks, nested
from ..errors import FieldError, InputError, InputTypeError
from ..kernels.index import Ints
from ..kernels.jit import Stage
from ..kernels.memory import Struct
from ..kernels.transitions import Returns, follow
from ..nested import Path, is_under
from ..schema import Field
from ..store.pipeline import Outputs, Pipeline, Take, stacking
from ..store.source import Source
from ..store.store import MOST_FRAMES
from .anchors import Anchors
from .hindsight import Hindsight, Relabeller
from .prioritized import Prioritized
from .sampler import Batch, Sampler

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
    """Its lists of rows: the anchors, the rows reached, two of stacks, and one of goals."""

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
        self.anchors = Anchors(source, (frames or 1) - 1)
        sides = {"obs": 2, "next_obs": 2 + frames} if frames else {"obs": 0, "next_obs": 1}
        goals_at = 2 + 2 * (frames or 0)
        self.rows_per_sample = goals_at + (frames or 1) * bool(hindsight)
        job = Returns(store.tables.address, store.columns.structs[stored["reward"]], n_step, gamma)
        self._relabel = hindsight and Relabeller(hindsight, source, job, goals_at, frames or 1)
        replacements = self._relabel.replacements if self._relabel else {}

        takes: dict[Path, Take] = {}
        overlays = []
        for side, rows_at in sides.items():
            for name in schema.under("obs"):
                if name in replacements:
                    overlays.append((len(takes), Take(replacements[name], goals_at, frames)))
                takes[side, *schema.paths[name][1:]] = Take(stored[name], rows_at, frames)
            for name in schema if side == "obs" else ():
                if name != "reward" and not is_under(name, "obs"):
                    takes[schema.paths[name]] = Take(stored[name])
        computed: dict[Path, Field] = {(key,): Field((), kind) for key, kind in _TARGETS.items()}
        if frames:
            computed |= {("mask", side): Field(frames, bool) for side in sides}
        outputs = Outputs(store, list(takes.values()), list(computed.values()), overlays)
        places = dict(zip([*takes, *computed], outputs.places, strict=True))
        self._template = nested.template(places)
        self.sample_bytes = sum(outputs.sizes)

        for key in _TARGETS:
            setattr(job, f"{key}_at", places[key,])
        steps: list[tuple[Stage, Struct]] = [(follow, job)]
        for newest_at, (side, rows_at) in enumerate(sides.items()):
            if frames:
                steps += stacking(store, frames, newest_at, rows_at, places["mask", side])
        self._build = Pipeline(steps, outputs)
        # Drawing and building in one go is fastest, but hindsight needs its anchors first.
        picker = self.anchors.picker()
        self._draw = None
        if picker and hindsight:
            self._draw = Pipeline(picker, Outputs(store, [], [Field((), bool)]))
        elif picker:
            self._draw = Pipeline([*picker, *steps], outputs)

    def __call__(self, rows: Ints, count: int, seed: int, draw: int, pick: bool) -> Batch:
        arrays = self._draw(rows, count, seed, draw) if pick and self._draw else []
        if pick and not arrays:
            self.anchors.pick(seed, draw, rows[:count])
        if self._relabel:
            relabelled = self._relabel(rows, count, seed, draw)
            batch: Batch = nested.fill(self._template, self._build(rows, count))
            batch["relabelled"] = relabelled
            return batch
        return nested.fill(self._template, arrays or self._build(rows, count))  # type: ignore[no-any-return]

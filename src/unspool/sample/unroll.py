"""Unrolled targets for MuZero and its relatives."""

import math
from typing import Any, NoReturn

import numpy as np

from .. import checks, nested
from ..errors import InputError
from ..kernels.index import Column, Ints
from ..kernels.memory import share
from ..kernels.unroll import Targets, unroll
from ..nested import is_under
from ..schema import Field
from ..store.outputs import pad_values
from ..store.source import Source
from .anchors import Anchors
from .builder import Batch, Staged
from .needs import number_field, require_fields
from .prioritized import Prioritized
from .sampler import Sampler
from .tracks import Tracks

MOST_STEPS = 2**16


class Unroll(Sampler):
    """From step t of L: an observation, K = `steps` actions, and K + 1 targets.

    It reads `action`, `reward`, `value` and `policy` and, if there is one, `player`. Rewards and
    values are from the mover's viewpoint. For k from 0 to K, and i = t + k:

    - `action` [B, K]: a_i, or a random one past the end.
    - `value` [B, K + 1]: up to `n_step` discounted rewards from i and the value after them, each
      negated if it is another player's.
    - `reward` [B, K + 1]: r_(i-1), which is masked at k = 0.
    - `policy` [B, K + 1, num_actions] and `id` [B, K + 1]: as stored, and masked from L on.

    Past a termination, values and rewards are 0 and are trained; past other ends they are masked.
    There the value at L comes from `final=`, or else sums stop at the last stored value. `obs` and
    other fields are the anchor's; with `every_obs`, `obs` is [B, K + 1, ...]. `stack` is as for
    `Transitions`, `flatten` makes each observation one axis, and `pad` fills masked stored fields.
    """

    def __init__(
        self,
        source: Source,
        *,
        steps: int,
        n_step: int,
        gamma: float,
        num_actions: int,
        every_obs: bool = False,
        stack: int = 1,
        flatten: bool = False,
        pad: Any = 0,
        priority: Prioritized | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, stack, pad, priority, seed)
        self._steps = checks.integer("steps", steps, 0, MOST_STEPS)
        self._n_step = checks.integer("n_step", n_step, 0, 2**40)
        self._gamma = checks.real("gamma", gamma, 0, 1)
        self._num_actions = checks.integer("num_actions", num_actions, 1, 2**31)
        self._every_obs = checks.flag("every_obs", every_obs)
        self._flatten = checks.flag("flatten", flatten)

    def __repr__(self) -> str:
        return (
            f"Unroll(steps={self._steps}, n_step={self._n_step}, gamma={self._gamma}, "
            f"num_actions={self._num_actions}, priority={self.priority}, seed={self.seed})"
        )

    def _builder(self) -> "_Builder":
        return _Builder(self)


class _Builder(Staged):
    def __init__(self, options: Unroll) -> None:
        source, steps = options.source, options._steps
        self._store, schema = source._store, source.schema
        numbers = {
            name: number_field(source, name, "Unroll") for name in ("action", "reward", "value")
        }
        if schema.under("player"):
            numbers["player"] = number_field(source, "player", "Unroll", may_be_text=True)
        _check_fields(source, options._num_actions, options._flatten)
        self._needed = {numbers[name] for name in ("value", "player") if name in numbers}
        self._flat_from = 1 + options._every_obs if options._flatten else None

        tracks, positions = Tracks(source, options._stack), tuple(range(steps + 1))
        copied = [name for name in schema if name not in ("action", "reward", "value")]
        padded = ["policy", *schema.under("obs") * options._every_obs]
        pads = pad_values(
            schema, options._pad, padded + [n for n in copied if schema[n].ragged], edge=True
        )
        for name in copied:
            tracks.take(name, positions if name in padded else 0, pads.get(name))
        tracks.mark("id", positions)
        targets = {
            "action": Field(steps, np.int64),
            "value": Field(steps + 1),
            "reward": Field(steps + 1),
        }
        for name, field in targets.items():
            tracks.compute(name, field)
        stages, outputs = tracks.finish()

        columns = {"player": Column()} | {
            n: self._store.columns.structs[s] for n, s in numbers.items()
        }
        rates = steps, options._n_step, options._gamma, options._num_actions
        self._job = job = Targets(self._store.tables.address, *rates, **columns)
        for name in targets:
            setattr(job, f"{name}_at", outputs.places[name,])
            setattr(job, f"{name}_mask_at", outputs.offsets[outputs.leaves["mask", name]])
        self._known_finals = 0
        anchors = Anchors(source, tracks.rule(full=False))
        stages.append((unroll, job))
        super().__init__(anchors, stages, outputs, tracks.rows_per_sample, tracks.reach)

    def __call__(self, rows: Ints, count: int, seed: int, draw: int, pick: bool) -> Batch:
        if len(finals := self._store.finals) != self._known_finals:
            self._job.valued = share(np.array([self._needed.issubset(held) for held in finals]))
            self._known_finals = len(finals)
        batch = super().__call__(rows, count, seed, draw, pick)
        if lead := self._flat_from:
            batch["obs"] = nested.map_leaves(
                lambda x: x.reshape(*x.shape[:lead], math.prod(x.shape[lead:])), batch["obs"]
            )
            for name, mask in batch["mask"].items():
                if is_under(name, "obs") and mask.ndim > lead:  # a stack is as its last frame
                    batch["mask"][name] = mask[..., -1].copy()
        return batch

    def _refuse(self) -> NoReturn:
        raise InputError(
            f"a stored action is not an integer from 0 to {self._job.num_actions - 1}; "
            "check num_actions"
        )


def _check_fields(source: Source, num_actions: int, flatten: bool) -> None:
    schema = source.schema
    require_fields(schema, "Unroll needs", "obs", "policy")
    if schema["policy"].shape != (num_actions,):
        raise InputError(
            f"'policy' must have an entry for each of the {num_actions} actions, legal or not, "
            f"but it is {schema['policy']}"
        )
    if flatten and (ragged := [name for name in schema.under("obs") if schema[name].ragged]):
        raise InputError(f"{ragged[0]!r} is ragged, so it cannot be flattened")

"""TorchRL's steps as a buffer's fields, and back. Nested keys are joined by slashes.

- A key that is both at the root and under `next` is an observation, and is stored once.
- Any other key under `next`, such as a flag, is stored with the observation that it arrived with,
  as "obs/next/<key>". A sum of steps then has that of its last step.
- `action` and `reward` are themselves, and the rest of the root lies under "root".
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from .. import checks
from ..checks import Array
from ..errors import FieldError, InputError, InputTypeError
from ..sample.builder import Batch

CLOCK, TRAJECTORY = "<clock>", "<trajectory>"  # how many steps were summed; where episodes part
AXES = "<axes>"  # an empty leaf, whose shape keeps the further batch axes of its nest
_NOT_OBSERVED = ("reward", "done", "terminated", "truncated")

Leaves = dict[str, Array]


class Steps(NamedTuple):
    """Every leaf is [T, N, ...]."""

    obs: Leaves
    next_obs: Leaves
    arrived: Leaves
    root: Leaves
    action: Array
    reward: Array
    terminated: Array
    done: Array


def steps_of(data: TensorDictBase, sums: bool) -> Steps:
    """From data whose last batch axis is time. With `sums`, there must be one reward a step."""
    lead = math.prod(data.batch_size[:-1]), data.batch_size[-1]
    leaves = {
        name: np.ascontiguousarray(x.reshape(*lead, *x.shape[data.ndim :]).swapaxes(0, 1))
        for name, x in _leaves(data, "", data.ndim).items()
    }
    after = {name[5:]: leaves.pop(name) for name in list(leaves) if name.startswith("next/")}
    flags = [after.get(name, after.get("done")) for name in ("terminated", "done")]
    if flags[0] is None or flags[1] is None or any(x.shape[2:] not in ((), (1,)) for x in flags):  # type: ignore[union-attr]
        raise FieldError('each step needs one flag under ("next", "done"), as a collector gives')
    terminated, done = (checks.cast("a flag", x, np.dtype(bool)).reshape(lead[::-1]) for x in flags)  # type: ignore[arg-type]
    shared = [
        name
        for name, x in after.items()
        if name.rpartition("/")[2] not in (*_NOT_OBSERVED, AXES)
        and (name in leaves and leaves[name].shape == x.shape)
    ]
    obs, next_obs = ({name: side.pop(name) for name in shared} for side in (leaves, after))
    if "collector/traj_ids" in leaves:
        obs[TRAJECTORY] = next_obs[TRAJECTORY] = leaves["collector/traj_ids"]
    is_single = "reward" in after and after["reward"].shape[2:] == (1,)
    reward = after.pop("reward")[..., 0] if is_single else np.zeros(lead[::-1], np.float32)
    if sums and (not is_single or any(name.endswith("/reward") for name in after)):
        raise InputError('n_step can sum only one reward a step, under ("next", "reward")')
    if not is_single:
        leaves["<no reward>"] = np.zeros((*lead[::-1], 0), bool)
    action = leaves.pop("action", np.zeros((*lead[::-1], 0), bool))
    for name in ("index", "priority_weight", "steps_to_next_obs"):
        if name in leaves:
            raise FieldError(f"samples have a key {name!r} of their own; exclude or rename it")
    return Steps(obs, next_obs, after, leaves, action, reward, terminated, done)


def _leaves(data: TensorDictBase, prefix: str, axes: int) -> Leaves:
    found = {prefix + AXES: np.zeros((*data.batch_size, 0), bool)} if data.ndim > axes else {}
    for key, value in data.items():
        if "/" in key:
            raise FieldError(f"the key {prefix + key!r} has a slash; rename it")
        if isinstance(value, TensorDictBase):
            found |= _leaves(value, f"{prefix}{key}/", data.ndim)
            continue
        try:
            found[prefix + key] = value.numpy(force=True)
        except (TypeError, RuntimeError, AttributeError) as error:
            raise InputTypeError(
                f"{prefix + key!r} is not a tensor that NumPy can hold ({error}); "
                "convert or exclude it"
            ) from None
    return found


def sample_of(batch: Batch, sums: bool) -> TensorDictBase:
    """[B], from a batch of transitions."""
    obs, after, rows = batch["obs"], batch["next_obs"], len(batch["id"])
    leaves = batch.get("root", {}) | {"index": batch["id"]}
    for name, value in after.items():
        leaves[name if name.startswith("next/") else f"next/{name}"] = value
        if not name.startswith("next/"):
            leaves[name] = obs[name]
    if batch["action"].size:
        leaves["action"] = batch["action"]
    if "<no reward>" not in leaves:
        leaves["next/reward"] = batch["reward"][:, None]
    if sums:
        leaves["steps_to_next_obs"] = (after[CLOCK] - obs[CLOCK])[:, None]
    if "weight" in batch:
        leaves["priority_weight"] = batch["weight"]
    nest: dict[str, Any] = {}
    for name, value in leaves.items():
        *parents, key = name.split("/")
        if key not in (CLOCK, TRAJECTORY, "<no reward>"):
            node = nest
            for parent in parents:
                node = node.setdefault(parent, {})
            node[key] = value
    return _tensordict(nest, (rows,))


def _tensordict(nest: dict[str, Any], axes: tuple[int, ...]) -> TensorDictBase:
    axes = nest.pop(AXES).shape[:-1] if AXES in nest else axes
    members = {
        key: _tensordict(x, axes) if type(x) is dict else torch.from_numpy(x)
        for key, x in nest.items()
    }
    return TensorDict(members, axes)

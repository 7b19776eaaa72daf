"""The rollout buffer of SB3's on-policy algorithms.

Callbacks read and edit its [T, N] arrays in place, so it keeps those.
"""

import math
from collections.abc import Generator
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import DictRolloutBufferSamples, RolloutBufferSamples

from .. import checks
from ..checks import Array
from ..errors import EmptyError, FieldError, InputError
from ..learn.advantages import gae
from ..limits import require_memory
from ..schema import Field, Schema, conform
from ..store.writing import Names
from .replay import model_seed, tensor_maker

GATHERED_BYTES = 500_000  # small minibatches are gathered several at a time
_PER_STEP = "rewards", "episode_starts", "values", "log_probs", "advantages", "returns"


class RolloutBuffer(buffers.RolloutBuffer):
    """For `rollout_buffer_class`, with any observations. Steps are checked as they are added.

    Minibatches hold at most `batch_size` steps, and their sizes differ by at most 1. The default
    `seed` follows the model's.
    """

    def __init__(
        self, *args: Any, allow_nan: Names = (), seed: int | None = None, **options: Any
    ) -> None:
        self._allow_nan, self._arrays = checks.names("allow_nan", allow_nan), dict[str, Array]()
        self._rng = np.random.default_rng(checks.integer("seed", model_seed(seed), 0))
        super().__init__(*args, **options)

    def reset(self) -> None:
        """Observations and actions are written over, as fresh memory is slow to come by."""
        lead = self.buffer_size, self.n_envs
        if not self._arrays or self._arrays["action"].shape[:2] != lead:
            self._allocate(lead)
        arrays = list(self._arrays.values())
        self.observations, self.actions = self._nested(arrays), arrays[self._observed]
        vars(self).update(
            zip(_PER_STEP, np.zeros((len(_PER_STEP), *lead), np.float32), strict=True)
        )
        self.pos, self.full = 0, False

    def _allocate(self, lead: tuple[int, int]) -> None:
        shapes: Any = self.obs_shape
        space: Any = self.observation_space
        self._keys = list(shapes) if isinstance(shapes, dict) else None
        observed: Any = (
            [(("obs", key), Field(shapes[key], space[key].dtype)) for key in self._keys]
            if self._keys
            else [(("obs",), Field(shapes, space.dtype))]
        )
        self._observed = len(observed)
        given = [*observed, (("action",), Field(self.action_dim)), *self._more_fields()]
        numbers = [((name,), Field()) for name in ("reward", "episode_start", "value", "log_prob")]
        self._schema = schema = Schema([*given, *numbers], self._allow_nan)
        self._step_bytes = sum(field.nbytes for field in schema.values())
        require_memory(math.prod(lead) * self._step_bytes, "a rollout", "lower n_steps")
        names = list(schema)[: len(given)]
        self._arrays = {x: np.zeros(lead + schema[x].shape, schema[x].dtype) for x in names}
        # Any dtype holds booleans, and float32 holds the number of any discrete action.
        is_discrete = not isinstance(self.action_space, spaces.Box)
        exact: Any = {
            "action": [np.dtype(np.int64)] * is_discrete,
            "episode_start": [np.dtype(bool)],
        }
        self._checks = [
            (
                name,
                f"add: {name!r}",
                (self.n_envs, *field.shape),
                [field.dtype, *exact.get(name, ())],
            )
            for name, field in schema.items()
        ]

    def _more_fields(self) -> list[tuple[tuple[str], Field]]:
        return []

    def _nested(self, leaves: Any) -> Any:
        """The observation among some leaves, which start with its own."""
        return dict(zip(self._keys, leaves, strict=False)) if self._keys else leaves[0]

    def add(
        self, obs: Any, action: Any, reward: Any, episode_start: Any, value: Any, log_prob: Any
    ) -> None:
        """Store a step of each environment. At a time limit, `reward` includes the bootstrap."""
        self._add(obs, (action, reward, episode_start, value, log_prob))

    def _add(self, obs: Any, others: tuple[Any, ...]) -> None:
        if self.full:
            raise InputError(f"add: the rollout has its {self.buffer_size} steps; `reset` it first")
        if self._keys and obs.keys() != set(self._keys):
            raise FieldError(f"add: the observation must have the keys {self._keys}, got {[*obs]}")
        leaves = [obs[key] for key in self._keys] if self._keys else [obs]
        arrays = [*self._arrays.values(), self.rewards, self.episode_starts]
        arrays += self.values, self.log_probs
        for (name, label, shape, dtypes), value, array in zip(
            self._checks, (*leaves, *others), arrays, strict=True
        ):
            if type(value) is not np.ndarray:
                is_tensor = checks.is_tensor(value)
                value = checks.as_array(label, value.numpy(force=True) if is_tensor else value)
            if value.shape != shape and _is_alike(name, value.shape, shape):
                value = value.reshape(shape)
            if value.shape != shape or value.dtype not in dtypes:
                value = conform(label, value, shape, dtypes[0])
            self._schema.check_values(name, value, label)
            array[self.pos] = value
        self.pos += 1
        self.full = self.pos == self.buffer_size

    def compute_returns_and_advantage(self, last_values: Any, dones: Any) -> None:
        """No end bootstraps here, as SB3 has added that of a time limit to the reward."""
        last = last_values.numpy(force=True) if checks.is_tensor(last_values) else last_values
        following, ended = np.empty_like(self.values), np.empty(self.values.shape, bool)
        following[:-1], ended[:-1] = self.values[1:], self.episode_starts[1:]
        following[-1] = conform("last_values", np.ravel(last), (self.n_envs,), following.dtype)
        ended[-1] = conform("dones", dones, (self.n_envs,), ended.dtype)
        self.advantages, self.returns = gae(
            self.rewards,
            self.values,
            following,
            ended,
            ended,
            gamma=self.gamma,
            lam=self.gae_lambda,
        )

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        """An epoch of shuffled minibatches."""
        bounds, columns = self._bounds(batch_size), self._columns()
        order, tensor = self._rng.permutation(bounds[-1]), tensor_maker(self.device)
        together = GATHERED_BYTES // (bounds[1] * self._step_bytes) + 1
        kind: Any = DictRolloutBufferSamples if self._keys else RolloutBufferSamples
        for first in range(0, len(bounds) - 1, together):
            edges = bounds[first : first + together + 1]
            rows, sizes = order[edges[0] : edges[-1]], [high - low for low, high in pairwise(edges)]
            parts: Any = [tensor(column.take(rows, 0)) for column in columns]
            if len(sizes) > 1:
                # Unlike views from `split`, these may be edited in place.
                parts = zip(*[x.unsafe_split_with_sizes(sizes) for x in parts], strict=True)
            for leaves in parts if len(sizes) > 1 else [parts]:
                yield kind(self._nested(leaves), *leaves[self._observed :])

    def _bounds(self, batch_size: int | None) -> list[int]:
        """Where each minibatch starts among the steps, and their number."""
        if not self.full:
            raise EmptyError(f"the rollout has {self.pos} of its {self.buffer_size} steps")
        steps = self.buffer_size * self.n_envs
        count = (
            1 if batch_size is None else -(-steps // checks.integer("batch_size", batch_size, 1))
        )
        return [steps * part // count for part in range(count + 1)]

    def _columns(self) -> list[Array]:
        """[T * N, ...]: the leaves of SB3's samples, in their order."""
        obs: Any = self.observations
        arrays = [obs[key] for key in self._keys] if self._keys else [obs]
        arrays += self.actions, self.values, self.log_probs, self.advantages, self.returns
        steps = self.buffer_size * self.n_envs
        return [array.reshape(steps, *array.shape[2:]) for array in arrays]


def _is_alike(name: str, given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """SB3 flattens actions, and is loose about a last axis of one."""
    if name == "action":
        return given[:1] == wanted[:1] and math.prod(given) == math.prod(wanted)
    return (*given, 1) == wanted or given == (*wanted, 1)

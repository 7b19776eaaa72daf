"""The replay buffer of SB3's off-policy algorithms."""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common import buffers
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from .. import checks
from ..checks import Array
from ..durable.bundles import bundle, unbundle
from ..errors import InputError
from ..sample.hindsight import Hindsight
from ..sample.transitions import Transitions, checked_gamma
from ..schema import Field
from ..store.buffer import Buffer
from ..store.store import MOST_FRAMES
from ..store.writer import Writer
from ..store.writing import Names
from .frames import Frames

_UNSCALED = 1.0, math.inf


class ReplayBuffer(buffers.ReplayBuffer):
    """For `replay_buffer_class`, with any observations. It keeps its steps in `buffer`.

    `buffer_size` counts observations. `n_step` sums rewards by `gamma`, which must be the model's.
    `stacked=S` stores each of an observation's S frames once; they lie along the axis that
    `channels_order` names, "first" or "last", if its shape does not tell. `path` and `allow_nan`
    are those of `Buffer`. The default `seed` follows the model's.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_step: int = 1,
        n_steps: int | None = None,  # the name that SB3's own warning tells users to pass
        gamma: float | None = None,
        stacked: int | None = None,
        channels_order: str | Mapping[str, str] | None = None,
        path: str | os.PathLike[str] | None = None,
        allow_nan: Names = (),
        seed: int | None = None,
    ) -> None:
        if n_steps is not None and n_step not in (1, n_steps):
            raise InputError(f"n_step={n_step} and n_steps={n_steps} are one option; give one")
        stacked = None if stacked is None else checks.integer("stacked", stacked, 1, MOST_FRAMES)
        self._settings: dict[str, Any] = {
            "buffer_size": checks.integer("buffer_size", buffer_size, 1),
            "observation_space": observation_space,
            "action_space": action_space,
            "n_envs": checks.integer("n_envs", n_envs, 1),
            "n_step": n_step if n_steps is None else n_steps,
            "gamma": gamma,
            "stacked": stacked,
            "channels_order": channels_order,
            "path": None if path is None else os.fspath(checks.path(path)),
            "allow_nan": checks.names("allow_nan", allow_nan),
        }
        self.observation_space, self.action_space = observation_space, action_space
        shape: Any = get_obs_shape(observation_space)
        self.obs_shape, self.action_dim = shape, get_action_dim(action_space)
        self.device, self.n_envs = get_device(device), n_envs
        self.buffer_size = max(int(buffer_size) // n_envs, 1)
        self.optimize_memory_usage = optimize_memory_usage  # always so, in effect
        self.handle_timeout_termination = handle_timeout_termination
        self._stacked, self._is_dict = stacked, isinstance(shape, dict)
        shapes, spaces = (shape, observation_space) if self._is_dict else ({"": shape}, None)
        self._frames = {
            key: Frames(
                shapes[key],
                (observation_space if spaces is None else spaces[key]).dtype,
                stacked,
                channels_order.get(key) if isinstance(channels_order, Mapping) else channels_order,
            )
            for key in shapes
        }
        self._is_reshaped = bool(stacked) or (1,) in shapes.values()
        self._build(model_seed(seed))

    def _build(self, seed: int) -> None:
        """Start empty."""
        settings, frames = self._settings, self._frames
        schema = {
            "obs": {k: x.field for k, x in frames.items()} if self._is_dict else frames[""].field,
            "action": Field(self.action_dim, self._maybe_cast_dtype(self.action_space.dtype)),  # type: ignore[arg-type]
            "reward": Field(),
        }
        capacity = max(settings["buffer_size"], self.n_envs * ((self._stacked or 1) + 1))
        self.buffer = Buffer(
            capacity,
            path=settings["path"],
            schema=schema | self._more_fields(),
            allow_nan=settings["allow_nan"],
        )
        n_step, gamma = checked_gamma(settings["n_step"], settings["gamma"])
        self._sampler = Transitions(
            self.buffer, n_step=n_step, gamma=gamma, hindsight=self._hindsight(), seed=seed
        )
        self._sums, self._scaled_by = n_step > 1, _UNSCALED
        self._sampler._scaling = np.array(_UNSCALED)
        self._writer: Writer | None = None
        self._added = 0

    def _more_fields(self) -> dict[str, Any]:
        return {}

    def _hindsight(self) -> Hindsight | None:
        return None

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        """Store a step of each environment. `next_obs` is the final one where `done`."""
        self._add(obs, next_obs, action, reward, done, infos)

    def _add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any, **more: Any
    ) -> None:
        if self._is_reshaped:
            obs, next_obs = self._each(Frames.split, obs), self._each(Frames.split, next_obs)
        terminated = done
        if np.count_nonzero(done):
            terminated = self._terminated(done, infos)
            if self._stacked and self._is_dict:
                next_obs = {key: _mended(obs.get(key), x, done) for key, x in next_obs.items()}
            elif self._stacked:
                next_obs = _mended(obs, next_obs, done)
        if type(action) is not np.ndarray or action.ndim != 2:
            action = checks.as_array("add: 'action'", action)
            action = action.reshape(len(action), -1) if action.ndim else action
        if self._writer is None:  # after loading, the model may have other environments
            self.n_envs = np.size(done) if self._added else self.n_envs
            self._writer = self.buffer.writer(
                num_envs=self.n_envs, autoreset="disabled", stacked=self._stacked
            )
        self._writer.add(obs, action, reward, next_obs, terminated, done, **more)
        self._added += 1

    def _terminated(self, done: Any, infos: Any) -> Any:
        if not self.handle_timeout_termination:
            return done
        if isinstance(infos, Mapping) or np.shape(done) != (len(infos),):
            raise InputError(
                "add: `done` and `infos` must have an entry per environment, as a VecEnv gives "
                "them; if `done` means terminated, pass handle_timeout_termination=False"
            )
        return np.where([info.get("TimeLimit.truncated", False) for info in infos], False, done)

    def _each(self, convert: Callable[[Frames, Any], Any], obs: Any) -> Any:
        frames = self._frames
        if not self._is_dict:
            return convert(frames[""], obs)
        return {key: convert(frames[key], x) if key in frames else x for key, x in obs.items()}

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """SB3's samples, normalised by `env`. `discounts` is None unless steps are summed."""
        scaling = _UNSCALED if env is None or not self._sums else _scaling_of(env)
        if scaling != self._scaled_by:
            self._sampler._scaling[:] = self._scaled_by = scaling
        batch = self._sampler.sample(batch_size)
        obs, after, reward = batch["obs"], batch["next_obs"], batch["reward"][:, None]
        if self._stacked:
            obs, after = self._each(Frames.join, obs), self._each(Frames.join, after)
        if env is not None:
            obs, after = _normalised(env, obs, after)
            reward = reward if self._sums else env.normalize_reward(reward).astype(np.float32)
        tensor = tensor_maker(self.device)
        kind: Any = ReplayBufferSamples
        if self._is_dict:
            obs = {key: tensor(x) for key, x in obs.items()}
            after, kind = {key: tensor(x) for key, x in after.items()}, DictReplayBufferSamples
        else:
            obs, after = tensor(obs), tensor(after)
        dones = tensor(batch["terminated"].astype(np.float32)[:, None])
        discounts = tensor(batch["discount"][:, None]) if self._sums else None
        return kind(obs, tensor(batch["action"]), after, dones, tensor(reward), discounts)

    def size(self) -> int:
        """Stored steps per environment, rounded up."""
        return -(-len(self.buffer) // self.n_envs)

    def reset(self) -> None:
        """Forget every step."""
        self._build(self._sampler.seed)

    def truncate_last_trajectory(self) -> None:
        """Cut the open episodes."""
        if self._writer:
            self._writer.cut()

    @property
    def pos(self) -> int:  # type: ignore[override]
        return self._added % self.buffer_size

    @property
    def full(self) -> bool:  # type: ignore[override]
        return self._added >= self.buffer_size

    @property
    def dones(self) -> Any:  # type: ignore[override]
        """With `optimize_memory_usage`, a new `learn()` sets one of these to end the episodes."""
        return _Ending(self.truncate_last_trajectory)

    def __getstate__(self) -> dict[str, Any]:
        """For `save_replay_buffer`. `docs/format.md` fixes the keys."""
        flags = "optimize_memory_usage", "handle_timeout_termination"
        settings = self._settings | {name: getattr(self, name) for name in flags}
        return {"settings": settings, "added": self._added, "files": bundle(replay=self._sampler)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ReplayBuffer.__init__(self, **state["settings"], seed=0)
        self._restore(state)

    def _restore(self, state: dict[str, Any]) -> None:
        unbundle(state["files"], replay=self._sampler)
        self._added = state["added"]


class _Ending:
    def __init__(self, end: Callable[[], None]) -> None:
        self._end = end

    def __setitem__(self, position: int, done: bool) -> None:
        self._end()


def model_seed(seed: int | None) -> int:
    """By default from NumPy's global generator, which SB3 seeds."""
    return int(np.random.randint(2**31)) if seed is None else seed  # noqa: NPY002


def tensor_maker(device: torch.device) -> Callable[[Array], torch.Tensor]:
    """From arrays that nothing else holds, so that the CPU needs no copy."""
    return torch.from_numpy if device.type == "cpu" else lambda x: torch.from_numpy(x).to(device)


def _mended(obs: Any, next_obs: Any, done: Any) -> Any:
    """SB3 rebuilds a final observation from its normalised and clipped form, older frames too."""
    if np.shape(obs) != np.shape(next_obs) or np.shape(done) != np.shape(obs)[:1]:
        return next_obs
    ended, next_obs = np.flatnonzero(done), np.array(next_obs)
    next_obs[ended, :-1] = obs[ended, 1:]
    return next_obs


def _normalised(env: VecNormalize, obs: Any, after: Any) -> tuple[Any, Any]:
    """Both in one call, which mostly costs the same however many rows it has."""
    if not env.norm_obs and type(env).normalize_obs is VecNormalize.normalize_obs:
        return obs, after
    if isinstance(obs, dict):
        both: Any = env.normalize_obs(
            {key: np.concatenate((x, after[key])) for key, x in obs.items()}
        )
        halves = {key: x.reshape(2, -1, *x.shape[1:]) for key, x in both.items()}
        return {key: x[0] for key, x in halves.items()}, {key: x[1] for key, x in halves.items()}
    both = env.normalize_obs(np.concatenate((obs, after)))
    return both[: len(obs)], both[len(obs) :]


def _scaling_of(env: VecNormalize) -> tuple[float, float]:
    """The factor and the limit that `normalize_reward` applies, to each reward before the sum."""
    if type(env).normalize_reward is not VecNormalize.normalize_reward:
        raise InputError(
            f"{type(env).__name__} normalises rewards in its own way, which cannot be applied "
            "inside a sum of steps; use n_step=1"
        )
    if not env.norm_reward:
        return _UNSCALED
    return 1 / math.sqrt(env.ret_rms.var + env.epsilon), float(env.clip_reward)

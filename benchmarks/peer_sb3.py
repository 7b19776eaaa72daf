"""Stable-Baselines3. Batches are torch tensors.

Buffers are filled through their array attributes, as a million adds would be slow.
"""

from functools import partial
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import workloads as w
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

PACKAGES = ("stable-baselines3", "torch")


def _box(width):
    return spaces.Box(-1, 1, (width,), np.float32)


def _filled(cls, steps=w.CAPACITY, **options):
    data = w.transitions(steps)
    buffer = cls(steps, _box(w.OBS), _box(w.ACT), device="cpu", **options)
    for array, key in (
        (buffer.observations, "obs"),
        (buffer.next_observations, "next_obs"),
        (buffer.actions, "act"),
        (buffer.rewards, "rew"),
        (buffer.dones, "done"),
    ):
        array[:] = data[key][: len(array) * buffer.n_envs].reshape(array.shape)
    buffer.full = True
    return buffer


def _samplers(buffer, sizes):
    return {n: partial(buffer.sample, n) for n in sizes}


def _add_and_sample(envs):
    buffer = _filled(ReplayBuffer, n_envs=envs, handle_timeout_termination=False)
    keys, infos = ("obs", "next_obs", "act", "rew", "done"), [{}] * envs
    steps = cycle([(*(s[k] for k in keys), infos) for s in w.env_steps(envs)])
    return lambda: buffer.add(*next(steps)), partial(buffer.sample, w.TRAIN_BATCH)


def add(sizes):
    return {n: _add_and_sample(n)[0] for n in sizes}


def train(sizes):
    return {n: w.alternate(*_add_and_sample(n)) for n in sizes}


def uniform(sizes):
    return _samplers(_filled(ReplayBuffer), sizes)


def nstep(sizes):
    return _samplers(_filled(NStepReplayBuffer, n_steps=w.N_STEP, gamma=w.GAMMA), sizes)


def atari(sizes):
    """Whole stacks are stored; optimize_memory_usage shares them with next_obs."""
    buffer = ReplayBuffer(
        w.ATARI_CAPACITY,
        spaces.Box(0, 255, (w.STACK, *w.FRAME), np.uint8),
        spaces.Discrete(18),
        device="cpu",
        optimize_memory_usage=True,
        handle_timeout_termination=False,
    )
    stop = 0
    for episode in w.atari_episodes():
        start, stop = stop, stop + len(episode["act"])
        buffer.observations[start:stop, 0] = w.stacked(episode["frames"])[:-1]
        buffer.actions[start:stop, 0, 0] = episode["act"]
        buffer.rewards[start:stop, 0] = episode["rew"]
        buffer.dones[start:stop, 0] = episode["done"]
    buffer.full = True
    return _samplers(buffer, sizes)


def her(sizes):
    data = w.goal_transitions()
    space = spaces.Dict({k: _box(v.shape[1]) for k, v in data["obs"].items()})
    env = SimpleNamespace(env_method=lambda name, *args, indices: [w.goal_reward(*args)])
    buffer = HerReplayBuffer(
        w.CAPACITY, space, _box(w.HER_ACT), env, device="cpu", n_sampled_goal=w.HER_K
    )
    for key in space:
        buffer.observations[key][:, 0] = data["obs"][key]
        buffer.next_observations[key][:, 0] = data["next_obs"][key]
    buffer.actions[:, 0] = data["act"]
    buffer.rewards[:, 0] = data["rew"]
    buffer.dones[:, 0] = data["done"]
    start, stop = w.episode_bounds(data["done"])
    buffer.ep_start[:, 0] = np.repeat(start, stop - start)
    buffer.ep_length[:, 0] = np.repeat(stop - start, stop - start)
    buffer.full = True
    return _samplers(buffer, sizes)

"""Stable-Baselines3. Batches are torch tensors.

Buffers are filled through their array attributes, as a million adds would be slow.
"""

from functools import partial
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import torch
import workloads as w
from gymnasium import spaces
from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer, RolloutBuffer

PACKAGES = ("stable-baselines3", "sb3-contrib", "torch")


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


def gae(sizes):
    def estimator(size):
        data = w.rollout(size)
        steps, envs = data["rew"].shape
        buffer = RolloutBuffer(steps, _box(1), _box(1), "cpu", w.LAMBDA, w.GAMMA, envs)
        buffer.rewards[:] = data["rew"]
        buffer.values[:] = data["value"][:-1]
        buffer.episode_starts[1:] = data["done"][:-1]
        last = torch.from_numpy(data["value"][-1])
        return partial(buffer.compute_returns_and_advantage, last, data["done"][-1])

    return {size: estimator(size) for size in sizes}


def rec(sizes):
    """A later epoch: the transpose that the first epoch pays is not timed."""

    def epoch(envs):
        data, state = w.recurrent_rollout(envs), (w.REC_STEPS, 1, envs, w.REC_STATE)
        buffer = RecurrentRolloutBuffer(
            w.REC_STEPS, _box(w.REC_OBS), _box(w.ACT), state, device="cpu", n_envs=envs
        )
        for array, key in (
            (buffer.observations, "obs"),
            (buffer.actions, "act"),
            (buffer.values, "value"),
            (buffer.log_probs, "logp"),
            (buffer.advantages, "adv"),
            (buffer.returns, "ret"),
            (buffer.hidden_states_pi, "pi_h"),
            (buffer.cell_states_pi, "pi_c"),
            (buffer.hidden_states_vf, "vf_h"),
            (buffer.cell_states_vf, "vf_c"),
        ):
            array[:] = data[key][: w.REC_STEPS].reshape(array.shape)
        buffer.episode_starts[1:] = data["done"][:-1]
        buffer.full = True
        return lambda: w.drain(buffer.get(w.REC_STEPS * envs // w.MINIBATCHES))

    return {n: epoch(n) for n in sizes}


def ppo(sizes):
    def cycler(size):
        data = w.ppo_steps(size)
        steps, envs = data["rew"].shape
        buffer = RolloutBuffer(steps, _box(w.OBS), _box(w.ACT), "cpu", w.LAMBDA, w.GAMMA, envs)
        value, logp = torch.from_numpy(data["value"]), torch.from_numpy(data["logp"])
        starts = np.roll(data["done"], 1, axis=0)
        calls = list(zip(data["obs"], data["act"], data["rew"], starts, value, logp, strict=False))

        def once():
            buffer.reset()
            for call in calls:
                buffer.add(*call)
            buffer.compute_returns_and_advantage(value[-1], data["done"][-1])
            for _ in range(w.EPOCHS):
                w.drain(buffer.get(steps * envs // w.MINIBATCHES))

        return once

    return {size: cycler(size) for size in sizes}

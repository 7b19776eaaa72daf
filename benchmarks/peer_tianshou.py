"""Tianshou 2. Batches are Batch objects of NumPy arrays."""

from functools import partial
from itertools import cycle

import numpy as np
import torch
import workloads as w
from tianshou.algorithm import Algorithm
from tianshou.data import (
    Batch,
    HERReplayBuffer,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
)

PACKAGES = ("tianshou", "numba")


def _batch(data):
    batch = Batch(
        obs=data["obs"],
        act=data["act"],
        rew=np.asarray(data["rew"], np.float64),
        terminated=data["done"],
        truncated=np.zeros_like(data["done"]),
        done=data["done"],
    )
    if "next_obs" in data:
        batch.obs_next = data["next_obs"]
    return batch


def _fill(buffer, data):
    """Load in bulk; only ``from_data`` does so publicly, and it takes no options."""
    buffer.set_batch(_batch(data))
    buffer._size = buffer.maxsize
    buffer.last_index[0] = buffer.maxsize - 1
    return buffer


def _samplers(buffer, sizes):
    return {n: partial(buffer.sample, n) for n in sizes}


def add(sizes):
    def adder(envs):
        steps = [_batch(step) for step in w.env_steps(envs)]
        if envs == 1:
            buffer, steps = _fill(ReplayBuffer(w.CAPACITY), w.transitions()), [s[0] for s in steps]
        else:
            buffer = VectorReplayBuffer(w.CAPACITY, envs)
            buffer.set_batch(_batch(w.transitions()))
        steps = cycle(steps)
        return lambda: buffer.add(next(steps))

    return {n: adder(n) for n in sizes}


def uniform(sizes):
    return _samplers(_fill(ReplayBuffer(w.CAPACITY), w.transitions()), sizes)


def nstep(sizes):
    buffer = _fill(ReplayBuffer(w.CAPACITY), w.transitions())

    def no_network(buffer, indices):
        return torch.from_numpy(buffer.obs_next[indices][:, :1].copy())

    def step(n):
        batch, indices = buffer.sample(n)
        return Algorithm.compute_nstep_return(batch, buffer, indices, no_network, w.GAMMA, w.N_STEP)

    return {n: partial(step, n) for n in sizes}


def per(sizes):
    buffer = _fill(PrioritizedReplayBuffer(w.CAPACITY, w.ALPHA, w.BETA), w.transitions())
    buffer.update_weight(np.arange(w.CAPACITY), w.priorities(w.CAPACITY))

    def step(n, new):
        batch, indices = buffer.sample(n)
        buffer.update_weight(indices, new)
        return batch

    return {n: partial(step, n, w.priorities(n)) for n in sizes}


def atari(sizes):
    episodes = list(w.atari_episodes())
    data = {k: np.concatenate([e[k] for e in episodes]) for k in ("act", "rew", "done")}
    data["obs"] = np.concatenate([e["frames"][w.STACK - 1 : -1] for e in episodes])
    buffer = ReplayBuffer(
        w.ATARI_CAPACITY, stack_num=w.STACK, ignore_obs_next=True, save_only_last_obs=True
    )
    return _samplers(_fill(buffer, data), sizes)


def her(sizes):
    buffer = HERReplayBuffer(w.CAPACITY, w.goal_reward, w.HER_HORIZON, future_k=w.HER_K + 1)
    return _samplers(_fill(buffer, w.goal_transitions()), sizes)


def gae(sizes):
    def estimator(size):
        data = w.rollout(size)
        rew, done = data["rew"].T.ravel(), data["done"].T.ravel()
        value, next_value = data["value"][:-1].T.ravel(), data["value"][1:].T.ravel()
        buffer = _fill(ReplayBuffer(len(rew)), {"obs": rew, "act": rew, "rew": rew, "done": done})
        batch, indices = buffer.sample(0)
        arguments = batch, buffer, indices, next_value, value, w.GAMMA, w.LAMBDA
        return partial(Algorithm.compute_episodic_return, *arguments)

    return {size: estimator(size) for size in sizes}

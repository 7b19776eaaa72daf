"""cpprb (Cython and C++). Batches are dicts of NumPy arrays.

Its n-step returns and hindsight goals are worked out when steps are added, so
sampling them is a plain gather and the extra cost falls on add, untimed here.
"""

from functools import partial
from itertools import cycle

import cpprb
import numpy as np
import workloads as w

PACKAGES = ("cpprb",)
FIELDS = {
    "obs": {"shape": w.OBS},
    "act": {"shape": w.ACT},
    "rew": {},
    "next_obs": {"shape": w.OBS},
    "done": {},
}


def _filled(cls, steps=w.CAPACITY, **options):
    buffer = cls(steps, FIELDS, **options)
    buffer.add(**w.transitions(steps))
    return buffer


def _samplers(buffer, sizes):
    return {n: partial(buffer.sample, n) for n in sizes}


def _adder(buffer, envs):
    steps = cycle(w.env_steps(envs))
    return lambda: buffer.add(**next(steps))


def add(sizes):
    return {n: _adder(_filled(cpprb.ReplayBuffer), n) for n in sizes}


def train(sizes):
    buffer = _filled(cpprb.ReplayBuffer)
    return {n: w.alternate(_adder(buffer, n), partial(buffer.sample, w.TRAIN_BATCH)) for n in sizes}


def uniform(sizes):
    return _samplers(_filled(cpprb.ReplayBuffer), sizes)


def nstep(sizes):
    options = {"size": w.N_STEP, "gamma": w.GAMMA, "rew": "rew", "next": "next_obs"}
    buffer = cpprb.ReplayBuffer(w.CAPACITY, FIELDS, Nstep=options)
    data = w.transitions()
    for start, stop in zip(*w.episode_bounds(data["done"]), strict=False):
        buffer.add(**{k: v[start:stop] for k, v in data.items()})
        buffer.on_episode_end()
    return _samplers(buffer, sizes)


def _prioritized():
    buffer = _filled(cpprb.PrioritizedReplayBuffer, alpha=w.ALPHA)
    buffer.update_priorities(np.arange(w.CAPACITY), w.priorities(w.CAPACITY))
    return buffer


def _learner(buffer, n):
    new = w.priorities(n)

    def step():
        batch = buffer.sample(n, beta=w.BETA)
        buffer.update_priorities(batch["indexes"], new)
        return batch

    return step


def per(sizes):
    return {n: _learner(_prioritized(), n) for n in sizes}


def train_per(sizes):
    buffer = _prioritized()
    return {n: w.alternate(_adder(buffer, n), _learner(buffer, w.TRAIN_BATCH)) for n in sizes}


def _atari(sizes, compress):
    shape = (*w.FRAME, w.STACK) if compress else (w.STACK, *w.FRAME)
    fields = {
        "obs": {"shape": shape, "dtype": np.uint8},
        "act": {"dtype": np.int64},
        "rew": {},
        "done": {},
    }
    buffer = cpprb.ReplayBuffer(
        w.ATARI_CAPACITY, fields, next_of="obs", stack_compress="obs" if compress else None
    )
    for episode in w.atari_episodes():
        obs = w.stacked(episode.pop("frames"))
        if compress:  # stack_compress wants the stack on the last axis
            obs = np.moveaxis(obs, 1, -1)
        buffer.add(obs=obs[:-1], next_obs=obs[1:], **episode)
        buffer.on_episode_end()
    return _samplers(buffer, sizes)


def atari__frames(sizes):
    return _atari(sizes, compress=True)


def atari__stacks(sizes):
    return _atari(sizes, compress=False)


def her(sizes):
    """Each step is stored 1 + HER_K times, so a fifth of the steps fill the buffer."""
    width = w.HER_OBS + w.HER_GOAL
    buffer = cpprb.HindsightReplayBuffer(
        w.CAPACITY,
        {
            "obs": {"shape": width},
            "act": {"shape": w.HER_ACT},
            "next_obs": {"shape": width},
            "done": {},
        },
        max_episode_len=2 * w.HER_HORIZON,
        reward_func=lambda state, act, goal: w.goal_reward(state[:, w.HER_OBS :], goal),
        goal_func=lambda state: state[:, w.HER_OBS :],
        goal_shape=(w.HER_GOAL,),
        additional_goals=w.HER_K,
        prioritized=False,
    )
    data = w.goal_transitions()
    goals = data["obs"]["desired_goal"]
    for key in ("obs", "next_obs"):
        data[key] = np.hstack([data[key]["observation"], data[key]["achieved_goal"]])
    del data["rew"]
    for start, stop in zip(*w.episode_bounds(data["done"]), strict=False):
        buffer.add(**{k: v[start:stop] for k, v in data.items()})
        buffer.on_episode_end(goals[start])
        if buffer.get_stored_size() == w.CAPACITY:
            break
    return _samplers(buffer, sizes)

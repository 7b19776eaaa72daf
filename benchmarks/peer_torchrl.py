"""TorchRL and TensorDict, without torch.compile. Batches are TensorDicts.

MultiStepTransform works when steps are added, so its n-step sampling is the
uniform workload and is not timed twice.
"""

import importlib
import logging
from functools import partial
from itertools import cycle

import torch
import workloads as w
from tensordict import TensorDict
from torchrl.data import (
    HERReplayBuffer,
    LazyTensorStorage,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    SliceSampler,
)
from torchrl.objectives.value.functional import vec_generalized_advantage_estimate

PACKAGES = ("torchrl", "tensordict", "torch")
logging.getLogger("torchrl").setLevel(logging.WARNING)


def _td(data):
    return TensorDict(data, batch_size=[len(data["act"])])


def _filled(data, cls=ReplayBuffer, **options):
    data = _td(data)
    buffer = cls(storage=LazyTensorStorage(len(data)), **options)
    buffer.extend(data)
    return buffer


def _samplers(buffer, sizes):
    return {n: partial(buffer.sample, n) for n in sizes}


def _adder(buffer, envs):
    steps = [_td(s) for s in w.env_steps(envs)]
    write = buffer.add if envs == 1 else buffer.extend
    steps = cycle([s[0] for s in steps] if envs == 1 else steps)
    return lambda: write(next(steps))


def add(sizes):
    return {n: _adder(_filled(w.transitions()), n) for n in sizes}


def train(sizes):
    buffer = _filled(w.transitions())
    return {n: w.alternate(_adder(buffer, n), partial(buffer.sample, w.TRAIN_BATCH)) for n in sizes}


def uniform(sizes):
    return _samplers(_filled(w.transitions()), sizes)


def per(sizes):
    try:
        importlib.import_module("torchrl._torchrl")
    except ImportError:
        print("torchrl: per skipped, its compiled sum tree does not load beside this torch")
        return {}
    buffer = _filled(w.transitions(), PrioritizedReplayBuffer, alpha=w.ALPHA, beta=w.BETA)
    buffer.update_priority(torch.arange(w.CAPACITY), torch.from_numpy(w.priorities(w.CAPACITY)))

    def step(n, new):
        batch, info = buffer.sample(n, return_info=True)
        buffer.update_priority(info["index"], new)
        return batch

    return {n: partial(step, n, torch.from_numpy(w.priorities(n))) for n in sizes}


def atari(sizes):
    """Whole stacks for obs and next_obs: the default, and the most memory."""
    buffer = ReplayBuffer(storage=LazyTensorStorage(w.ATARI_CAPACITY))
    for episode in w.atari_episodes():
        obs = w.stacked(episode.pop("frames")).copy()
        buffer.extend(_td({"obs": obs[:-1], "next_obs": obs[1:], **episode}))
    return _samplers(buffer, sizes)


def her(sizes):
    """The buffer is not written between samples, so its episode cache always hits."""
    data = w.goal_transitions()
    after = {**data["next_obs"], "reward": data["rew"][:, None], "done": data["done"][:, None]}

    def reward(td):
        distance = (td["next", "achieved_goal"] - td["desired_goal"]).norm(dim=-1, keepdim=True)
        return -(distance > 0.05).float()

    data = {**data["obs"], "act": data["act"], "next": after}
    return _samplers(_filled(data, HERReplayBuffer, reward_fn=reward), sizes)


def gae(sizes):
    def estimator(size):
        data = {k: torch.from_numpy(v.T.copy())[..., None] for k, v in w.rollout(size).items()}
        value, next_value = data["value"][:, :-1].clone(), data["value"][:, 1:].clone()
        rates = torch.tensor(w.GAMMA), torch.tensor(w.LAMBDA)
        arguments = *rates, value, next_value, data["rew"], data["done"]
        return partial(vec_generalized_advantage_estimate, *arguments)

    return {size: estimator(size) for size in sizes}


def seq(sizes):
    """cache_values=True; the cache is rebuilt after each write, which is not timed."""
    sampler = SliceSampler(
        slice_len=w.WINDOW, end_key="done", truncated_key=None, cache_values=True
    )
    data = w.sequences()
    data["done"] = data["done"][:, None]
    buffer = _filled(data, sampler=sampler)
    return {n: partial(buffer.sample, n * w.WINDOW) for n in sizes}

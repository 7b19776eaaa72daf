"""SB3's buffers and unspool's, through SB3's interface: sampling times, and memory for Pong."""

import argparse
from functools import partial
from types import SimpleNamespace

import ale_py
import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)
from tables import ratio, table
from timing import resident_bytes, time_round

import unspool.sb3.contrib

ENVS, STEPS, LENGTH = 50, 200_000, 100
VECTOR, ACTION, GOAL = (spaces.Box(-9, 9, (width,)) for width in (17, 6, 3))
GOALS = spaces.Dict({"observation": VECTOR, "achieved_goal": GOAL, "desired_goal": GOAL})
rng = np.random.default_rng(0)


def random(space, count=ENVS):
    if isinstance(space, spaces.Dict):
        return {key: random(part) for key, part in space.items()}
    return rng.standard_normal((count, *space.shape), np.float32)


def filled(cls, space, **options):
    buffer = cls(STEPS, space, ACTION, device="cpu", n_envs=ENVS, **options)
    obs = random(space)
    for step in range(1, STEPS // ENVS + 1):
        done, after = np.full(ENVS, step % LENGTH == 0), random(space)
        infos = [{"TimeLimit.truncated": done[0]}] * ENVS
        buffer.add(obs, after, random(ACTION), rng.random(ENVS, np.float32), done, infos)
        obs = random(space) if done[0] else after
    return buffer


def reward(method, achieved, desired, infos, indices):
    return [-(np.linalg.norm(achieved - desired, axis=-1) > 1).astype(np.float32)]


def replay_cases():
    ours, summed = unspool.sb3.ReplayBuffer, {"n_steps": 3, "gamma": 0.99}
    goal_env = {"env": SimpleNamespace(env_method=reward)}
    plain = gym.Env()
    plain.observation_space, plain.action_space = VECTOR, ACTION
    normalizer = VecNormalize(DummyVecEnv([lambda: plain]))
    for name, space, classes, options, env in (
        ("17 floats", VECTOR, (buffers.ReplayBuffer, ours), {}, None),
        ("VecNormalize", VECTOR, (buffers.ReplayBuffer, ours), {}, normalizer),
        ("3 steps", VECTOR, (buffers.NStepReplayBuffer, ours), summed, None),
        ("Dict", GOALS, (buffers.DictReplayBuffer, ours), {}, None),
        ("hindsight", GOALS, (HerReplayBuffer, unspool.sb3.HerReplayBuffer), goal_env, None),
    ):
        pair = [filled(cls, space, **options) for cls in classes]
        for size in (32, 256, 4_096):
            yield f"{name}, batch {size}", [partial(x.sample, size, env) for x in pair]


def rollout_cases(steps=256, envs=8):
    state = torch.zeros(1, envs, 256)
    for name, classes, size, options, more in (
        ("PPO", (buffers.RolloutBuffer, unspool.sb3.RolloutBuffer), 64, {}, {}),
        ("PPO", (buffers.RolloutBuffer, unspool.sb3.RolloutBuffer), 512, {}, {}),
        (
            "RecurrentPPO",
            (RecurrentRolloutBuffer, unspool.sb3.contrib.RecurrentRolloutBuffer),
            128,
            {"hidden_state_shape": (steps, 1, envs, 256)},
            {"lstm_states": RNNStates((state, state), (state, state))},
        ),
    ):
        pair = [cls(steps, VECTOR, ACTION, device="cpu", n_envs=envs, **options) for cls in classes]
        for _ in range(steps):
            step = random(VECTOR, envs), random(ACTION, envs), rng.random(envs)
            starts, zeros = rng.random(envs) < 1 / LENGTH, torch.zeros(envs)
            for buffer in pair:
                buffer.add(*step, starts, zeros, zeros, **more)
        yield f"{name} epoch of 2,048, batch {size}", [partial(epoch, x, size) for x in pair]


def epoch(buffer, size):
    for batch in buffer.get(size):  # noqa: B007
        pass


def pong_cases(steps, memory):
    """Random play with SB3's Atari wrappers. `memory` gets the bytes that a step takes in each."""
    gym.register_envs(ale_py)
    env = VecTransposeImage(VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4))
    # SB3's most frugal setting
    frugal = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    pair, sizes = [], []
    for cls, options in (buffers.ReplayBuffer, frugal), (unspool.sb3.ReplayBuffer, {"stacked": 4}):
        make = partial(cls, steps, env.observation_space, env.action_space, "cpu", **options)
        play(env, make(), 10)  # loads the kernels
        before = resident_bytes()
        pair.append(play(env, make(), steps))
        sizes.append((resident_bytes() - before) / pair[-1].size())
    memory += sizes
    for size in (32, 256):
        yield f"Pong, batch {size}", [partial(x.sample, size) for x in pair]


def play(env, buffer, steps):
    obs = env.reset()
    for _ in range(steps):
        action = rng.integers(env.action_space.n, size=1)
        after, reward, done, infos = env.step(action)
        final = infos[0]["terminal_observation"][None] if done[0] else after
        buffer.add(obs, final, action, reward, done, infos)
        obs = after
    return buffer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--pong-steps", type=int, default=20_000)
    args = parser.parse_args()
    rows, memory = [], []
    for cases in replay_cases(), rollout_cases(), pong_cases(args.pong_steps, memory):
        for name, pair in cases:
            theirs, ours = np.min([[time_round(x) for x in pair] for _ in range(args.rounds)], 0)
            rows.append([f"{name}, µs", theirs, ours, ratio(theirs / ours, 2), 2])
    rows.append(["Pong, bytes a step", *map(round, memory), ratio(memory[0] / memory[1], 3), 3])
    table(["Through SB3's interface", "SB3", "unspool", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()

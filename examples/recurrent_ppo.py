"""Recurrent PPO on CartPole-v1 with its velocities hidden. It stops at a mean return of 400."""

import argparse
import time
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import unspool as us

ENVS, STEPS, MINIBATCHES, WIDTH = 18, 128, 4, 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=5_000_000, help="give up after this many")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
torch.set_num_threads(1)


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(2, WIDTH), nn.Tanh())
        self.memory = nn.GRU(WIDTH, WIDTH)
        self.heads = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 3))

    def forward(self, obs, state):
        """From [T, B, 2] and [B, WIDTH]: policies and values [T, B], and the last state."""
        hidden, state = self.memory(self.encode(torch.as_tensor(obs)), torch.as_tensor(state)[None])
        out = self.heads(hidden)
        return Categorical(logits=out[..., :2]), 10 * out[..., 2], state[0]


agent = Agent()
optimizer = torch.optim.Adam(agent.parameters(), lr=1e-3)


@torch.no_grad()
def bootstrap(last):
    """A last step holds the state before its `obs`, so go through that and then `next_obs`."""
    return agent(np.stack([last["obs"], last["next_obs"]]), last["state"])[1][-1]


def learn(batch):
    real = torch.from_numpy(batch.pop("mask")["obs"])
    b = {key: torch.from_numpy(array) for key, array in batch.items()}
    policy, value, _ = agent(b["obs"], b["state"])
    ratio = (policy.log_prob(b["action"]) - b["log_prob"]).exp()
    gain = torch.min(ratio * b["advantage"], ratio.clamp(0.8, 1.2) * b["advantage"])
    loss = -gain + 0.005 * (value - b["return"]) ** 2 - 0.01 * policy.entropy()
    optimizer.zero_grad()
    (b["weight"] * loss[real].mean()).backward()
    nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
    optimizer.step()


def make_env():
    """Only the cart's position and the pole's angle are seen, scaled to about 1."""
    scale, space = np.array([1, 10], np.float32), gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda x: scale * x[::2], space
    )


envs = gym.vector.SyncVectorEnv([make_env] * ENVS, autoreset_mode="SameStep")
rollout = us.Rollout()
writer = rollout.writer(envs)

start, scores, running = time.monotonic(), deque(maxlen=100), np.zeros(ENVS)
obs, _ = envs.reset(seed=args.seed)
state = torch.zeros(ENVS, WIDTH)
for update in range(1, args.steps // (ENVS * STEPS) + 1):
    rollout.clear()
    for _ in range(STEPS):
        with torch.no_grad():
            policy, value, next_state = agent(obs[None], state)
            action = policy.sample()[0]
        next_obs, reward, terminated, truncated, info = envs.step(action.numpy())
        fields = {"value": value[0], "log_prob": policy.log_prob(action)[0], "state": state}
        writer.add(obs, action, reward, next_obs, terminated, truncated, info, **fields)
        ended = terminated | truncated
        obs, state = next_obs, next_state * torch.from_numpy(~ended)[:, None]
        scores.extend((running + reward)[ended])
        running = (running + reward) * ~ended

    rollout.gae(gamma=0.99, lam=0.95, bootstrap=bootstrap, normalize=True)
    options = {"by": "sequences", "length": 16, "state": "state", "time_major": True}
    for batch in rollout.minibatches(MINIBATCHES, epochs=4, seed=args.seed, **options):
        learn(batch)

    score, seconds = np.mean(scores), time.monotonic() - start
    if update % 10 == 0 or score >= 400:
        print(f"{update * ENVS * STEPS:9,} steps  {seconds:4.0f} s  mean return {score:.1f}")
    if score >= 400:
        break
print(rollout)

"""Double DQN on CartPole-v1, from prioritized 3-step batches. It stops at a mean return of 475."""

import argparse
import copy
import time

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import unspool as us

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=400_000, help="give up after this many")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
torch.set_num_threads(1)
rng = np.random.default_rng(args.seed)

q = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
target_q = copy.deepcopy(q)
optimizer = torch.optim.Adam(q.parameters(), lr=1e-3)


@torch.no_grad()
def greedy(obs):
    return q(torch.from_numpy(obs)).argmax(1).numpy()


def learn(batch):
    """One gradient step. Returns each row's error."""
    b = {key: torch.from_numpy(array) for key, array in batch.items()}
    with torch.no_grad():
        best = q(b["next_obs"]).argmax(1, keepdim=True)
        target = b["reward"] + b["discount"] * target_q(b["next_obs"]).gather(1, best)[:, 0]
    value = q(b["obs"]).gather(1, b["action"][:, None])[:, 0]
    optimizer.zero_grad()
    (b["weight"] * nn.functional.huber_loss(value, target, reduction="none")).mean().backward()
    optimizer.step()
    return (value - target).abs()


def evaluate(episodes=100):
    envs = gym.make_vec("CartPole-v1", num_envs=episodes)
    obs, _ = envs.reset(seed=int(rng.integers(2**31)))
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step(greedy(obs))
        returns += reward * playing
        playing &= ~(terminated | truncated)
    return returns.mean()


envs = gym.make_vec("CartPole-v1", num_envs=8)
buffer = us.Buffer(capacity=100_000)
writer = buffer.writer(envs)
replay = us.Transitions(buffer, n_step=3, gamma=0.99, priority=us.Prioritized(), seed=args.seed)

start = time.monotonic()
obs, _ = envs.reset(seed=args.seed)
for call in range(1, args.steps // 8 + 1):
    explore = rng.random(8) < max(1 - call / 2_000, 0.05)
    action = np.where(explore, rng.integers(2, size=8), greedy(obs))
    next_obs, reward, terminated, truncated, info = envs.step(action)
    writer.add(obs, action, reward, next_obs, terminated, truncated, info)
    obs = next_obs
    if len(buffer) >= 1_000:
        replay.priority.beta = min(0.4 + call / 20_000, 1.0)
        batch = replay.sample(128)
        replay.update_priorities(batch["id"], learn(batch))
    if call % 100 == 0:
        target_q.load_state_dict(q.state_dict())
    if call % 500 == 0:
        score = evaluate()
        print(f"{8 * call:7,} steps  {time.monotonic() - start:4.0f} s  mean return {score:.1f}")
        if score >= 475:
            break
print(buffer)

"""DDPG with hindsight goals on FetchReach, whose episodes end on success. It stops at 90%."""

import argparse
import copy
import time

import gymnasium as gym
import gymnasium_robotics
import numpy as np
import torch
from torch import nn

import unspool as us

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30_000, help="give up after this many")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
torch.set_num_threads(1)
rng = np.random.default_rng(args.seed)
gym.register_envs(gymnasium_robotics)


class EndOnSuccess(gym.Wrapper):
    def step(self, action):
        obs, reward, _, truncated, info = self.env.step(action)
        return obs, reward, bool(info["is_success"]), truncated, info


env, test_env = (EndOnSuccess(gym.make("FetchReach-v4")) for _ in range(2))
obs, _ = env.reset(seed=args.seed)
home = obs["achieved_goal"]


def network(inputs, outputs):
    hidden = nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(128, outputs))


actor, critic = nn.Sequential(network(6, 4), nn.Tanh()), network(10, 1)
target_critic = copy.deepcopy(critic)
optimizers = [torch.optim.Adam(net.parameters(), lr=1e-3) for net in (actor, critic)]


def features(obs):
    """The gripper's position and the goal, in tenths of a metre from the start."""
    both = np.concatenate([obs["achieved_goal"] - home, obs["desired_goal"] - home], axis=-1)
    return torch.from_numpy(10 * both).float()


@torch.no_grad()
def act(obs):
    return actor(features(obs)).numpy()


def learn(batch):
    state, after = features(batch["obs"]), features(batch["next_obs"])
    action, reward, discount = (
        torch.from_numpy(batch[k]) for k in ("action", "reward", "discount")
    )
    with torch.no_grad():
        target = reward + discount * target_critic(torch.cat([after, actor(after)], 1))[:, 0]
    chosen = actor(state)
    actor_loss = 0.1 * chosen.square().mean() - critic(torch.cat([state, chosen], 1)).mean()
    critic_loss = (critic(torch.cat([state, action], 1))[:, 0] - target).square().mean()
    for optimizer, loss in zip(optimizers, (actor_loss, critic_loss), strict=True):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for slow, fast in zip(target_critic.parameters(), critic.parameters(), strict=True):
        slow.data.lerp_(fast.data, 0.01)


def evaluate(episodes=100):
    successes = 0
    for _ in range(episodes):
        obs, _ = test_env.reset(seed=int(rng.integers(2**31)))
        terminated = truncated = False
        while not (terminated or truncated):
            obs, _, terminated, truncated, _ = test_env.step(act(obs))
        successes += terminated
    return successes / episodes


# Success ends an episode, so a new goal changes both the reward and where the episode ends.
reward_of = env.unwrapped.compute_reward
hindsight = us.Hindsight(reward_of, terminated=lambda *goals: reward_of(*goals) == 0)
buffer = us.Buffer(capacity=100_000)
writer = buffer.writer(env)
replay = us.Transitions(buffer, gamma=0.95, hindsight=hindsight, seed=args.seed)

start = time.monotonic()
for step in range(1, args.steps + 1):
    noise = rng.normal(0, 0.3 if step > 500 else 1.0, 4).astype(np.float32)
    action = np.clip(act(obs) + noise, -1, 1)
    next_obs, reward, terminated, truncated, info = env.step(action)
    writer.add(obs, action, reward, next_obs, terminated, truncated, info)
    obs = env.reset()[0] if terminated or truncated else next_obs
    if step > 500:
        learn(replay.sample(256))
    if step % 1_000 == 0:
        success = evaluate()
        print(f"{step:6,} steps  {time.monotonic() - start:4.0f} s  success {success:.0%}")
        if success >= 0.9:
            break
print(buffer)

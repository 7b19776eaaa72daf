"""PPO for the team in PettingZoo's knights_archers_zombies, scored by its kills per game.

Agents die at their own times, and each sees a list of however many things are on the board.
They share one network.
"""

import argparse
import time

import numpy as np
import pettingzoo
import torch
from torch import nn
from torch.distributions import Categorical

import unspool as us
from unspool.pettingzoo import RecordParallel

GAMES, TICKS, WIDTH, ACTIONS = 8, 128, 64, 6

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--updates", type=int, default=60)
parser.add_argument("--tests", type=int, default=30, help="games for each final score")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
torch.set_num_threads(1)

encode = nn.Sequential(nn.Linear(15, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
heads = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, ACTIONS + 1))
parameters = [*encode.parameters(), *heads.parameters()]
optimizer = torch.optim.Adam(parameters, lr=2e-3)


def network(things, real):
    """Policies and values [B], from things [B, K, 11], the agent itself first, and a mask."""
    things = torch.as_tensor(things).float()
    place, heading = things[..., 7:9] * torch.tensor([16.0, 9.0]), things[:, :1, 9:]
    ahead, aside = (place * heading).sum(-1), (place * heading.flip(-1)).diff()[..., 0]
    bearing = torch.stack([ahead / 4, aside / 4, aside.tanh(), (-aside.abs()).exp()], -1)
    codes = encode(torch.cat([things, bearing], -1))
    out = heads((codes * torch.as_tensor(real)[..., None]).amax(1))
    return Categorical(logits=out[:, :-1]), out[:, -1]


@torch.no_grad()
def decide(views):
    """For each game's observations by agent: actions, values and log-probabilities by agent."""
    lists = [torch.from_numpy(things) for view in views for things in view.values()]
    things = nn.utils.rnn.pad_sequence(lists, batch_first=True)
    policy, value = network(things, things.any(-1))
    action = policy.sample()
    columns = [iter(column.numpy()) for column in (action, value, policy.log_prob(action))]
    return [[{agent: next(column) for agent in view} for column in columns] for view in views]


@torch.no_grad()
def bootstrap(last):
    return network(last["next_obs"], last["mask"]["next_obs"])[1]


def learn(batch):
    policy, value = network(batch["obs"], batch.pop("mask")["obs"])
    b = {key: torch.from_numpy(array) for key, array in batch.items()}
    ratio = (policy.log_prob(b["action"]) - b["log_prob"]).exp()
    gain = torch.min(ratio * b["advantage"], ratio.clamp(0.8, 1.2) * b["advantage"])
    loss = -gain + 0.5 * (value - b["return"]) ** 2 - 0.01 * policy.entropy()
    optimizer.zero_grad()
    (b["weight"] * loss.mean()).backward()
    nn.utils.clip_grad_norm_(parameters, 0.5)
    optimizer.step()


def make_game():
    name = "butterfly/knights_archers_zombies-v11"
    return pettingzoo.make("parallel", name, obs_method="vector-sequence")


def score(choose):
    game, kills = make_game(), np.zeros(args.tests)
    for test in range(args.tests):
        obs, _ = game.reset(seed=10**6 + test)
        while game.agents:
            obs, rewards, *_ = game.step(choose({agent: obs[agent] for agent in game.agents}))
            kills[test] += sum(rewards.values())
    return f"{kills.mean():.1f} +- {kills.std() / len(kills) ** 0.5:.1f} kills per game"


rollout = us.Rollout(ragged="obs")
games = [RecordParallel(make_game(), rollout) for _ in range(GAMES)]
views = [game.reset(seed=GAMES * args.seed + i)[0] for i, game in enumerate(games)]
start = time.monotonic()
for update in range(1, args.updates + 1):
    rollout.clear()
    for _ in range(TICKS):
        for i, (actions, values, log_probs) in enumerate(decide(views)):
            obs, *_ = games[i].step(actions, value=values, log_prob=log_probs)
            views[i] = {agent: obs[agent] for agent in games[i].agents} or games[i].reset()[0]
    rollout.gae(gamma=0.97, lam=0.9, bootstrap=bootstrap, normalize=True)
    for batch in rollout.minibatches(8, epochs=3, seed=args.seed):
        learn(batch)
    if update % 10 == 0:
        rate = 1000 * rollout["reward"].mean()
        print(f"update {update:3}  {time.monotonic() - start:4.0f} s  {rate:.1f} kills/1,000 steps")

print(rollout)
print("random: ", score(lambda view: {agent: torch.randint(ACTIONS, ()).item() for agent in view}))
print("trained:", score(lambda view: decide([view])[0][0]))

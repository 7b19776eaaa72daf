"""PPO on CartPole-v1 over several ranks, of which slow ones are pre-empted.

Start it with `torchrun --standalone --nproc-per-node 2 examples/distributed_ppo.py`.
"""

import argparse
import contextlib
from collections import deque

import gymnasium as gym
import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributions import Categorical

import unspool as us
from unspool.distributed import Ranks
from unspool.torch import tensors

ENVS, STEPS, MINIBATCHES = 8, 128, 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--updates", type=int, default=60)
parser.add_argument("--save", help="a folder to resume from, and to save to")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
dist.init_process_group("gloo")
ranks = Ranks()
seed = 1_000 * args.seed + ENVS * ranks.rank
torch.manual_seed(seed)
torch.set_num_threads(1)

net = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3))
progress = {"update": 0}
if args.save:
    with contextlib.suppress(us.MissingError):
        ranks.restore(args.save, progress=progress)
        nn.utils.vector_to_parameters(torch.tensor(progress["weights"]), net.parameters())
shared = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.Adam(net.parameters(), lr=2e-3)


def heads(out):
    return Categorical(logits=out[:, :2]), 10 * out[:, 2]


@torch.no_grad()
def bootstrap(last):
    return heads(net(torch.from_numpy(last["next_obs"])))[1]


def learn(b):
    policy, value = heads(shared(b["obs"]))
    ratio = (policy.log_prob(b["action"]) - b["log_prob"]).exp()
    gain = torch.min(ratio * b["advantage"], ratio.clamp(0.8, 1.2) * b["advantage"])
    loss = -gain + 0.005 * (value - b["return"]) ** 2 - 0.01 * policy.entropy()
    optimizer.zero_grad()
    (b["weight"] * loss.mean()).backward()  # so each step of each rank counts the same
    nn.utils.clip_grad_norm_(net.parameters(), 0.5)
    optimizer.step()


envs = gym.make_vec("CartPole-v1", num_envs=ENVS)
rollout = us.Rollout()
writer = rollout.writer(envs)
obs, _ = envs.reset(seed=seed)
scores, running = deque(maxlen=20), np.zeros(ENVS)
for update in range(progress["update"] + 1, args.updates + 1):
    rollout.clear()
    for _ in ranks.collect(STEPS, quorum=0.5):
        with torch.no_grad():
            policy, value = heads(net(torch.from_numpy(obs)))
            action = policy.sample()
        next_obs, reward, terminated, truncated, info = envs.step(action.numpy())
        fields = {"value": value, "log_prob": policy.log_prob(action)}
        writer.add(obs, action, reward, next_obs, terminated, truncated, info, **fields)
        obs, ended = next_obs, terminated | truncated
        scores.extend((running + reward)[ended])
        running = (running + reward) * ~ended

    rollout.gae(gamma=0.99, lam=0.95, bootstrap=bootstrap, normalize=True, ranks=ranks)
    for batch in rollout.minibatches(MINIBATCHES, epochs=4, seed=seed, ranks=ranks):
        learn(tensors(batch))

    if update % 5 == 0:
        totals, counts, steps = ranks.gather([sum(scores), len(scores), len(rollout)]).T
        if ranks.rank == 0:
            score = totals.sum() / max(counts.sum(), 1)
            print(f"update {update:3}  steps by rank {steps.astype(int)}  mean return {score:.1f}")
        if args.save:
            weights = nn.utils.parameters_to_vector(net.parameters()).tolist()
            ranks.save(args.save, progress={"update": update, "weights": weights})
dist.destroy_process_group()

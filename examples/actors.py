"""DQN on CartPole-v1, with actors in other processes. One is killed on the way, and replaced."""

import argparse
import contextlib
import copy
import time

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import unspool as us

ENVS, BATCH = 4, 128


def act(handle, q, seed):
    """Play with `q`, whose weights are in shared memory, until the learner has finished."""
    torch.set_num_threads(1)
    envs, rng = gym.make_vec("CartPole-v1", num_envs=ENVS), np.random.default_rng(seed)
    epsilon = np.geomspace(0.4, 0.01, ENVS)
    obs, _ = envs.reset(seed=seed)
    with contextlib.suppress(us.ClosedError), handle.writer(envs) as writer, torch.no_grad():
        while True:
            greedy = q(torch.from_numpy(obs)).argmax(1).numpy()
            action = np.where(rng.random(ENVS) < epsilon, rng.integers(2, size=ENVS), greedy)
            next_obs, reward, terminated, truncated, info = envs.step(action)
            writer.add(obs, action, reward, next_obs, terminated, truncated, info)
            obs = next_obs


def learn(q, target_q, optimizer, batch):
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--updates", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    layers = nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    q = nn.Sequential(*layers).share_memory()
    target_q, optimizer = copy.deepcopy(q), torch.optim.Adam(q.parameters(), lr=1e-3)

    buffer = us.Buffer(capacity=100_000)
    replay = us.Transitions(buffer, n_step=3, gamma=0.99, priority=us.Prioritized(), seed=args.seed)
    context, start = torch.multiprocessing.get_context("spawn"), time.monotonic()
    with us.Actors(buffer, ratio=16, warmup=1_000, lead=200) as actors:

        def started(number):
            seed = 1_000 * args.seed + ENVS * number
            (process := context.Process(target=act, args=(actors.handle, q, seed))).start()
            return process

        processes = [started(number) for number in range(args.actors)]
        for update in range(1, args.updates + 1):
            actors.pace(BATCH)
            batch = replay.sample(BATCH)
            replay.update_priorities(batch["id"], learn(q, target_q, optimizer, batch))
            if update % 100 == 0:
                target_q.load_state_dict(q.state_dict())
            if update == args.updates // 2:
                processes[0].kill()
                processes[0].join()
                actors.flush()
                print(f"killed an actor, which left {(buffer.ends == 'cut').sum()} cut episodes")
                processes[0] = started(args.actors)
            if update % 1_000 == 0:
                score = buffer.lengths[buffer.ends != "open"][-20:].mean()  # a reward of 1 a step
                seconds = time.monotonic() - start
                print(f"{actors.steps:7,} steps  {seconds:4.0f} s  mean return {score:.1f}")
    for process in processes:
        process.join()
    print(buffer)


if __name__ == "__main__":
    main()

"""DQN on CartPole-v1 in JAX. A batch is a pytree of fixed shapes, so the update compiles once."""

import argparse
from collections import deque
from itertools import pairwise

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import unspool as us

ENVS = 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=80_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
rng, compilations = np.random.default_rng(args.seed), 0


@jax.jit
def q(params, obs):
    for weight, bias in params[:-1]:
        obs = jax.nn.relu(obs @ weight + bias)
    return obs @ params[-1][0] + params[-1][1]


def loss(params, target_params, batch):
    rows, best = jnp.arange(len(batch["action"])), q(params, batch["next_obs"]).argmax(1)
    target = batch["reward"] + batch["discount"] * q(target_params, batch["next_obs"])[rows, best]
    error = jnp.abs(q(params, batch["obs"])[rows, batch["action"]] - target)
    return (batch["weight"] * jnp.where(error < 1, error**2 / 2, error - 0.5)).mean(), error


@jax.jit
def update(params, squares, target_params, batch):
    """One step of RMSProp. It also returns each row's error."""
    global compilations
    compilations += 1
    grads, errors = jax.grad(loss, has_aux=True)(params, target_params, batch)
    squares = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g**2, squares, grads)
    params = jax.tree.map(lambda p, g, s: p - 5e-4 * g / (s**0.5 + 1e-8), params, grads, squares)
    return params, squares, errors


sizes = pairwise([4, 128, 128, 2])
params = [(jnp.array(rng.normal(0, m**-0.5, (m, n))), jnp.zeros(n)) for m, n in sizes]
squares, target_params = jax.tree.map(jnp.zeros_like, params), params

envs = gym.make_vec("CartPole-v1", num_envs=ENVS)
buffer = us.Buffer(capacity=100_000)
writer = buffer.writer(envs)
replay = us.Transitions(buffer, n_step=3, gamma=0.99, priority=us.Prioritized(), seed=args.seed)

obs, _ = envs.reset(seed=args.seed)
scores, running = deque(maxlen=20), np.zeros(ENVS)
for call in range(1, args.steps // ENVS + 1):
    explore = rng.random(ENVS) < max(1 - call / 2_000, 0.02)
    action = np.where(explore, rng.integers(2, size=ENVS), np.argmax(np.asarray(q(params, obs)), 1))
    next_obs, reward, terminated, truncated, info = envs.step(action)
    writer.add(obs, action, reward, next_obs, terminated, truncated, info)
    obs, ended = next_obs, terminated | truncated
    scores.extend((running + reward)[ended])
    running = (running + reward) * ~ended
    if len(buffer) >= 1_000:
        batch = replay.sample(128)
        ids = batch.pop("id")  # JAX would cut these to 32 bits
        params, squares, errors = update(params, squares, target_params, batch)
        replay.update_priorities(ids, errors)
    if call % 100 == 0:
        target_params = params
    if call % 1_000 == 0:
        print(f"{ENVS * call:7,} steps  mean return {np.mean(scores):.1f}")
print(f"the update compiled {compilations} time(s)")

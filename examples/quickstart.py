"""Record real episodes of any length, then draw prioritized 3-step batches from them."""

import time

import gymnasium as gym
import numpy as np

import unspool as us

CALLS, BATCHES, BATCH_SIZE = 2_000, 2_000, 256

envs = gym.make_vec("CartPole-v1", num_envs=64)
buffer = us.Buffer(capacity=100_000)
writer = buffer.writer(envs)  # reads how the environments reset
replay = us.Transitions(buffer, n_step=3, gamma=0.99, priority=us.Prioritized(), seed=0)
rng = np.random.default_rng(0)

print("Recording random play. The first run also compiles the kernels, for a few seconds.\n")
add_times = []
obs, _ = envs.reset(seed=0)
for _ in range(CALLS):
    action = rng.integers(2, size=envs.num_envs)
    next_obs, reward, terminated, truncated, info = envs.step(action)
    start = time.perf_counter()
    writer.add(obs, action, reward, next_obs, terminated, truncated, info)
    add_times.append(time.perf_counter() - start)
    obs = next_obs

print(buffer)
print(f"  episodes are {buffer.lengths.min()} to {buffer.lengths.max()} steps long\n")

sample_times = []
for _ in range(BATCHES):
    errors = rng.random(BATCH_SIZE)  # a learner's |reward + discount * V(next_obs) - Q|
    start = time.perf_counter()
    batch = replay.sample(BATCH_SIZE)
    replay.update_priorities(batch["id"], errors)
    sample_times.append(time.perf_counter() - start)

print("A batch:")
for key, array in batch.items():
    print(f"  {key:11}{array.dtype} {array.shape}")

add, sample = np.median(add_times), np.median(sample_times)
print(f"\nadd     {envs.num_envs / add:12,.0f} steps/s  ({add * 1e6:.1f} us per call)")
print(f"sample  {BATCH_SIZE / sample:12,.0f} steps/s  ({sample * 1e6:.1f} us per batch and update)")

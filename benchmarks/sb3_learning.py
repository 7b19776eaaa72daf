"""Stable-Baselines3's algorithms on their own buffers and on unspool's: returns and seconds.

Each run has a process of its own and one thread. Seconds are of processor time, and include making
the model and loading unspool's kernels, but no imports. Settings are near those of SB3's RL Zoo.
"""

import argparse
import inspect
import json
import subprocess
import sys
import time
from functools import partial

import numpy as np
from tables import table

PENDULUM = {"learning_rate": 1e-3, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
PPO = {"gae_lambda": 0.8, "gamma": 0.98, "learning_rate": 1e-3, "batch_size": 256}
# By name: the algorithm, environment, number of those, steps and options.
RUNS = {
    "DQN": ("DQN", "CartPole-v1", 1, 50_000, {
        "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1_000,
        "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128,
        "exploration_fraction": 0.16, "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    }),
    "SAC": ("SAC", "Pendulum-v1", 1, 10_000, PENDULUM),
    "TD3": ("TD3", "Pendulum-v1", 1, 20_000, PENDULUM | {"gamma": 0.98, "learning_starts": 2_000}),
    "SAC+HER": ("SAC", "bits", 1, 10_000, PENDULUM | {"gamma": 0.95, "buffer_size": 100_000}),
    "PPO": ("PPO", "CartPole-v1", 8, 100_000, PPO | {"n_steps": 32, "n_epochs": 20}),
    "RecurrentPPO": ("RecurrentPPO", "hidden", 8, 60_000, PPO | {
        "n_steps": 32, "n_epochs": 10, "policy_kwargs": {"lstm_hidden_size": 64, "net_arch": [64]},
    }),
}  # fmt: skip


def make_env(name):
    import gymnasium as gym
    from stable_baselines3.common.envs import BitFlippingEnv

    if name == "bits":
        return BitFlippingEnv(10, continuous=True, max_steps=10)
    if name == "hidden":  # CartPole without its velocities
        scale, space = np.array([1, 10], np.float32), gym.spaces.Box(-np.inf, np.inf, (2,))
        env = gym.make("CartPole-v1")
        return gym.wrappers.TransformObservation(env, lambda x: scale * x[::2], space)
    return gym.make(name)


def success(achieved, desired, info):
    return (achieved == desired).all(axis=1)


def timed(buffer):
    """A list whose one item sums the seconds in a buffer's methods."""
    spent = [0.0]

    def call(method, *args, **options):
        start = time.perf_counter()
        result = method(*args, **options)
        result = list(result) if inspect.isgenerator(result) else result
        spent[0] += time.perf_counter() - start
        return result

    for name in ("add", "sample", "get", "reset", "compute_returns_and_advantage"):
        if hasattr(buffer, name):
            setattr(buffer, name, partial(call, getattr(buffer, name)))
    return spent


def train(name, ours, seed):
    """Mean returns in the last half of training and at the end; seconds, all and the buffer's."""
    import sb3_contrib
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.noise import NormalActionNoise

    import unspool.sb3.contrib

    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1)])  # which imports much
    kind, env_name, count, steps, options = RUNS[name]
    algorithm, policy = getattr(sb3, kind, sb3_contrib.RecurrentPPO), "MlpPolicy"
    if name == "TD3":
        options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    elif name == "SAC+HER":
        policy, options["replay_buffer_class"] = "MultiInputPolicy", sb3.HerReplayBuffer
    elif name == "RecurrentPPO":
        policy = "MlpLstmPolicy"
    env = make_vec_env(partial(make_env, env_name), count, seed)
    start = time.process_time()
    if ours:
        if name == "RecurrentPPO":
            algorithm = unspool.sb3.contrib.RecurrentPPO
        elif name == "PPO":
            options["rollout_buffer_class"] = unspool.sb3.RolloutBuffer
        elif name == "SAC+HER":
            options["replay_buffer_class"] = unspool.sb3.HerReplayBuffer
            options["replay_buffer_kwargs"] = {"terminated": success}
        else:
            options["replay_buffer_class"] = unspool.sb3.ReplayBuffer
    model = algorithm(policy, env, seed=seed, device="cpu", **options)
    spent = timed(getattr(model, "replay_buffer", None) or model.rollout_buffer)
    model.learn(steps)
    seconds = time.process_time() - start
    returns, lengths = (
        np.concatenate([x[len(x) // 2 :] for x in env.env_method(f"get_episode_{what}")])
        for what in ("rewards", "lengths")
    )
    final = evaluate_policy(model, make_vec_env(partial(make_env, env_name), 10, 1_000), 30)[0]
    return float(np.average(returns, weights=lengths)), float(final), seconds, spent[0]


def rows(args):
    for name in args.names:
        results = {False: [], True: []}
        for seed in range(args.seeds):
            for ours, found in results.items():
                command = [sys.executable, __file__, "--one", json.dumps([name, ours, seed])]
                found.append(json.loads(subprocess.check_output(command)))
        for ours, found in results.items():
            by_seed = (", ".join(f"{x:.1f}" for x in row) for row in np.transpose(found))
            yield name, "unspool" if ours else "SB3", *by_seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RUNS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        return print(json.dumps(train(*args.one)))
    header = ["Algorithm", "Buffer", "Late return", "Final return", "Seconds", "In the buffer"]
    table(header, rows(args))


if __name__ == "__main__":
    main()

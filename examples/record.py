"""Record a noisy controller on MountainCar, with a camera as video. Run it again to add more.

python examples/record.py mountain-car
unspool report mountain-car report.html
"""

import argparse

import gymnasium as gym
import numpy as np

import unspool as us


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a folder to record into")
    parser.add_argument("--episodes", type=int, default=40)
    args = parser.parse_args()
    env = gym.make("MountainCarContinuous-v0", render_mode="rgb_array", max_episode_steps=200)
    env = gym.wrappers.AddRenderObservation(env, render_only=False, render_key="camera")

    with us.Recorder(args.path, video="obs/camera", fps=30) as recorder:
        writer, first = recorder.writer(env), len(recorder.lengths)
        for number in range(first, first + args.episodes):
            rng, (obs, _), ended = np.random.default_rng(number), env.reset(seed=number), False
            while not ended:
                push = np.sign(obs["state"][1:]) + rng.normal(0, 1.5)
                action = np.float32(push.clip(-1, 1))
                next_obs, reward, terminated, truncated, _ = env.step(action)
                writer.add(obs, action, reward, next_obs, terminated, truncated)
                obs, ended = next_obs, terminated or truncated
        print(recorder)


if __name__ == "__main__":
    main()

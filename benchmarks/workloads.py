"""The workloads, and the data that every peer is given for them.

A peer is a module ``peer_<name>.py``. For each workload it supports it defines a
function of that name, which takes the workload's sizes, does the untimed set-up
and returns ``{size: callable}``. One call of a callable is one timed operation.
``<workload>__<variant>`` is another way to do the same job; a peer's best one counts,
and unspool's are listed under its usual one.
"""

import os

import numpy as np

GAE_SHAPES = {2048: (1, 7, 18, 64, 256), 128: (1, 8, 18, 64, 1024)}  # steps: environments
SIZES = {
    "add": (1, 64),  # environments stepped together
    "uniform": (256, 4096),  # transitions per batch
    "nstep": (256, 4096),
    "per": (256,),  # sample, then update the same priorities
    "atari": (32, 256),
    "her": (256,),
    "train": (1, 64),  # add a step of this many environments to a full buffer, then sample
    "train_per": (1, 64),  # the same with priorities, and their update
    "gae": tuple(f"{steps}x{envs}" for steps, all_envs in GAE_SHAPES.items() for envs in all_envs),
    "rec": (4, 18, 64, 256),  # environments in an epoch of recurrent minibatches
    "ppo": ("128x8", "128x64", "24x4096"),  # collect, take advantages, and read the epochs
    "tick": (1, 1000),  # agents that act and are rewarded
    "seq": (64,),  # windows per batch
    "muzero": (1024,),
    "collate": (64,),  # samples per batch
}

OBS, ACT = int(os.environ.get("BENCH_WIDTH", "17")), 6
CAPACITY = min(1_000_000, 1_000_000 // OBS * 64)  # so that every peer's buffers fit at once
TRAIN_BATCH = 256
GAMMA, LAMBDA, N_STEP = 0.99, 0.95, 3
EPOCHS, MINIBATCHES = 4, 4
REC_STEPS, REC_OBS, REC_STATE, STATES = 128, 64, 256, ("pi_h", "pi_c", "vf_h", "vf_c")
ALPHA, BETA = 0.6, 0.4
ATARI_CAPACITY, FRAME, STACK = 100_000, (84, 84), 4
HER_OBS, HER_GOAL, HER_ACT, HER_HORIZON, HER_K = OBS + 8, 3, 4, 50, 4
SEQ_CAPACITY, SEQ_OBS, WINDOW = 500_000, 64, 80
MUZERO_CAPACITY, BOARD, MOVES, UNROLL, TD_STEPS = 200_000, (9, 9, 6), 82, 5, 10
ADD_CYCLE = 200  # an add benchmark cycles through this many prepared steps


def floats(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, dtype=np.float32)


def episode_ends(steps, shortest, longest):
    """Done flags for back-to-back episodes of uniformly random length."""
    lengths = np.random.default_rng(1).integers(shortest, longest + 1, steps // shortest + 1)
    last = np.cumsum(lengths) - 1
    done = np.zeros(steps, bool)
    done[last[last < steps - shortest]] = True
    done[-1] = True
    return done


def episode_bounds(done):
    """Start and stop (exclusive) of each episode."""
    stop = np.flatnonzero(done) + 1
    return np.r_[0, stop[:-1]], stop


def transitions(steps=CAPACITY, obs=OBS):
    """A full buffer's worth of transitions, in episodes of 100 to 400 steps."""
    observations = floats(steps + 1, obs)
    return {
        "obs": observations[:-1],
        "act": floats(steps, ACT, seed=2),
        "rew": floats(steps, seed=3),
        "next_obs": observations[1:].copy(),
        "done": episode_ends(steps, 100, 400),
    }


def env_steps(envs):
    """Steps as a vector environment gives them; each env ends one episode per cycle."""
    ends = np.random.default_rng(4).integers(ADD_CYCLE, size=envs)
    obs = floats(ADD_CYCLE + 1, envs, OBS)
    return [
        {
            "obs": obs[t],
            "act": floats(envs, ACT, seed=t),
            "rew": floats(envs, seed=t),
            "next_obs": obs[t + 1],
            "done": ends == t,
        }
        for t in range(ADD_CYCLE)
    ]


def priorities(count):
    return floats(count, seed=5) + np.float32(0.01)


def atari_episodes():
    """Yield episodes of 200 to 1000 steps. Step t sees ``frames[t : t + STACK]``."""
    rng = np.random.default_rng(6)
    pool = rng.integers(256, size=(1300, *FRAME), dtype=np.uint8)
    for start, stop in zip(*episode_bounds(episode_ends(ATARI_CAPACITY, 200, 1000)), strict=False):
        steps = stop - start
        yield {
            "frames": pool[: steps + STACK],
            "act": rng.integers(18, size=steps),
            "rew": floats(steps),
            "done": np.arange(steps) == steps - 1,
        }


def stacked(frames):
    """A view of ``frames`` as ``[steps + 1, STACK, height, width]``."""
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, STACK, axis=0), -1, 1)


def goal_transitions():
    """FetchPush-sized transitions, in episodes of 5 to 50 steps."""
    widths = {"observation": HER_OBS, "achieved_goal": HER_GOAL, "desired_goal": HER_GOAL}
    obs = {k: floats(CAPACITY + 1, n, seed=i) for i, (k, n) in enumerate(widths.items())}
    return {
        "obs": {k: v[:-1] for k, v in obs.items()},
        "act": floats(CAPACITY, HER_ACT),
        "rew": floats(CAPACITY),
        "next_obs": {k: v[1:].copy() for k, v in obs.items()},
        "done": episode_ends(CAPACITY, 5, HER_HORIZON),
    }


def goal_reward(achieved, desired, info=None):
    """The user's sparse reward function, called on a whole batch."""
    return -(np.linalg.norm(achieved - desired, axis=-1) > 0.05).astype(np.float32)


def alternate(add, sample):
    """One operation of the training workloads."""

    def step():
        add()
        return sample()

    return step


def rollout(size):
    """Time-major rewards, values (with the bootstrap row) and done flags."""
    steps, envs = map(int, size.split("x"))
    return {
        "rew": floats(steps, envs),
        "value": floats(steps + 1, envs, seed=7),
        "done": floats(steps, envs, seed=8) < 1 / 30,
    }


def ppo_steps(size):
    """A time-major rollout as PPO collects it. `obs` and `value` have one more row."""
    data = rollout(size)
    steps, envs = data["rew"].shape
    obs, act, logp = floats(steps + 1, envs, OBS), floats(steps, envs, ACT), floats(steps, envs)
    return data | {"obs": obs, "act": act, "logp": logp}


def recurrent_rollout(envs):
    """A time-major PPO rollout with an LSTM state for the actor and one for the critic."""
    shape = (REC_STEPS, envs)
    data = {k: floats(*shape, seed=i) for i, k in enumerate(("value", "logp", "adv", "ret"))}
    data.update({k: floats(*shape, REC_STATE) for k in STATES})
    data.update(obs=floats(REC_STEPS + 1, envs, REC_OBS), act=floats(*shape, ACT))
    data["done"] = floats(*shape, seed=8) < 1 / 30
    return data


def sequences():
    data = transitions(SEQ_CAPACITY, SEQ_OBS)
    del data["next_obs"]
    return data


def games(steps=MUZERO_CAPACITY):
    """Back-to-back 9x9 board games of 40 to 160 moves."""
    return {
        "obs": floats(steps, *BOARD),
        "act": np.random.default_rng(9).integers(MOVES, size=steps, dtype=np.int32),
        "rew": floats(steps, seed=10),
        "value": floats(steps, seed=11),
        "policy": floats(steps, MOVES, seed=12),
        "done": episode_ends(steps, 40, 160),
    }


def ragged_samples(count):
    """Dicts of five arrays, 10 to 100 steps long."""
    return [
        {
            "obs": floats(n, 64),
            "act": floats(n, ACT),
            "rew": floats(n),
            "done": np.arange(n) == n - 1,
            "time": np.arange(n),
        }
        for n in np.random.default_rng(13).integers(10, 101, count)
    ]


def drain(batches):
    for _ in batches:
        pass

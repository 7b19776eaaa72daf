"""Write, sample, update priorities and checkpoint for a long time; check every row and the memory.

Each observation is its environment's number and a clock that skips one at each reset, and all else
is a function of those, so any row can be checked on its own.
"""

import argparse
import tempfile
import time

import numpy as np
from tables import table
from timing import resident_bytes

import unspool as us

ENVS, CAPACITY, BATCH, N_STEP, GAMMA, SAVES = 64, 1_000_000, 256, 3, 0.5, 50


def mixed(env, clock):
    return (clock * 2_654_435_761 + env * 40_503) % 1_000_003


def outcome(env, clock):
    """The action, reward and two flags of the step from an observation."""
    value = mixed(env, clock)
    return value, (value % 7).astype(np.float32), value % 97 == 0, value % 89 == 0


def wrong_rows(batch, newest, cuts):
    """How many differ from a plain walk. `cuts` [ENVS, K] are the clocks at which restores cut."""
    env, clock = batch["obs"].T
    wrong = batch["action"] != mixed(env, clock)
    total, discount, going = np.zeros(len(env)), np.ones(len(env)), np.ones(len(env), bool)
    ended = ~going
    for _ in range(N_STEP):
        _, reward, terminated, truncated = outcome(env, clock)
        total += going * discount * reward
        discount, clock = np.where(going, discount * GAMMA, discount), clock + going
        ended |= going & terminated
        going &= ~(terminated | truncated) & (clock != newest[env])
        going &= (cuts[env] != clock[:, None]).all(1)
    wrong |= (batch["reward"] != total) | (batch["discount"] != discount * ~ended)
    wrong |= (batch["next_obs"] != np.stack([env, clock], 1)).any(1) | (
        batch["terminated"] != ended
    )
    return int((wrong | ~((batch["weight"] > 0) & (batch["weight"] <= 1))).sum())


def soak(steps, folder):
    buffer, env, clock = us.Buffer(CAPACITY), np.arange(ENVS), np.zeros(ENVS, int)
    writer = buffer.writer(num_envs=ENVS, autoreset="disabled")
    replay = us.Transitions(buffer, n_step=N_STEP, gamma=GAMMA, priority=us.Prioritized(), seed=0)
    calls, cuts = -(-steps // ENVS // SAVES), np.full((ENVS, 1), -1)
    checked, wrong, start = 0, 0, time.monotonic()
    for part in range(1, SAVES + 1):
        for call in range(calls):
            action, reward, terminated, truncated = outcome(env, clock)
            obs = np.stack([env, clock], 1)
            writer.add(obs, action, reward, obs + np.array([0, 1]), terminated, truncated)
            clock = clock + 1 + (terminated | truncated)
            if call % 4 == 0:
                batch = replay.sample(BATCH)
                replay.update_priorities(batch["id"], batch["reward"] ** 3)
                checked, wrong = checked + BATCH, wrong + wrong_rows(batch, clock, cuts)
        us.save(folder, replay=replay)
        if part % 5 == 0:
            us.restore(folder, replay=replay)
            cuts = np.column_stack([cuts, clock])
        if part % 10 == 0:
            yield (
                part * calls * ENVS,
                checked,
                wrong,
                resident_bytes() / 1e6,
                time.monotonic() - start,
            )
    if wrong:
        raise SystemExit(f"{wrong:,} rows were wrong")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000_000)
    with tempfile.TemporaryDirectory() as folder:
        header = ["Steps", "Rows checked", "Wrong", "Resident, MB", "Seconds"]
        table(header, soak(parser.parse_args().steps, folder))


if __name__ == "__main__":
    main()

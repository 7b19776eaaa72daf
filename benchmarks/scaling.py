"""Time draws as the buffer grows, beside the cache misses that they cannot avoid.

The bare copy moves the same bytes from random rows of an array of the same size, prefetched, on
one core, with no index and no checks.
"""

from functools import partial
from itertools import cycle

import numpy as np
import workloads as w
from tables import table
from timing import time_round

import unspool as us
from unspool.kernels.draw import uniform
from unspool.kernels.jit import generic_kernel
from unspool.kernels.memory import copy, prefetch, span

BATCH, AHEAD, ENVS = 256, 16, 64
ROW = 4 * (w.OBS + w.ACT + 2)


@generic_kernel
def bare_copy(block, out, key):
    rows, size = len(block) // ROW - 1, len(out) // BATCH
    for i in range(-AHEAD, BATCH):
        if i + AHEAD < BATCH:
            start = int(uniform(key, i + AHEAD) * rows) * ROW
            for line in range(0, size + 63, 64):
                prefetch(span(block), start + min(line, size - 1))
        if i >= 0:
            copy(span(out), i * size, span(block), int(uniform(key, i) * rows) * ROW, size)


def operations(capacity):
    buffer, never = us.Buffer(capacity), np.zeros(ENVS, bool)
    writer, steps = buffer.writer(num_envs=ENVS, autoreset="disabled"), cycle(w.env_steps(ENVS))
    for _ in range(capacity * 5 // 4 // ENVS):
        writer.add(*next(steps).values(), never)
    prioritized, new = us.Transitions(buffer, priority=us.Prioritized()), w.priorities(BATCH)
    block, out = np.ones(capacity * ROW, np.uint8), np.empty(BATCH * (ROW + 4 * w.OBS), np.uint8)
    keys = iter(range(2**62))
    return {
        "bare copy": lambda: bare_copy(block, out, next(keys)),
        "uniform": partial(us.Transitions(buffer).sample, BATCH),
        "3-step": partial(us.Transitions(buffer, n_step=3).sample, BATCH),
        "prioritized": lambda: prioritized.update_priorities(prioritized.sample(BATCH)["id"], new),
    }


def sequence_operations(capacity):
    """Each draw follows a write, so that no list of the episodes could stay valid."""
    buffer, length = us.Buffer(capacity), 100
    fields = {"obs": w.floats(length + 1, w.OBS), "action": np.zeros(length, int)}
    fields |= {"reward": w.floats(length), "value": w.floats(length), "policy": w.floats(length, 4)}
    for _ in range(capacity // length):
        buffer.add_episode(fields, end="terminated")
    obs, action, reward, value, policy = (array[0] for array in fields.values())
    writer, ends = buffer.writer(), cycle([False] * (length - 1) + [True])

    def add():
        writer.add(obs, action, reward, obs, next(ends), False, value=value, policy=policy)

    draws = {
        "32 windows of 80": (us.Windows(buffer, range(80)), 32),
        "the same, by episode": (us.Windows(buffer, range(80), weigh="episodes"), 32),
        "16 whole episodes": (us.Episodes(buffer), 16),
        "256 unrolls": (us.Unroll(buffer, steps=5, n_step=10, gamma=w.GAMMA, num_actions=4), 256),
    }
    return {name: w.alternate(add, partial(s.sample, n)) for name, (s, n) in draws.items()}


def compare(title, make, capacities):
    cases = {capacity: make(capacity) for capacity in capacities}
    best = {}
    for _ in range(10):
        for capacity, named in cases.items():
            for name, operation in named.items():
                operation()
                best[name, capacity] = min(time_round(operation), best.get((name, capacity), 1e9))
    names = cases[capacities[0]]
    table([title, *capacities], ([name, *(best[name, x] for x in capacities)] for name in names))


def main():
    compare(
        "A draw of 256, µs, by steps stored",
        operations,
        [w.CAPACITY // 10, w.CAPACITY, w.CAPACITY * 10],
    )
    compare(
        "A write and a draw, µs, by steps stored",
        sequence_operations,
        [w.CAPACITY // 100, w.CAPACITY, w.CAPACITY * 10],
    )


if __name__ == "__main__":
    main()

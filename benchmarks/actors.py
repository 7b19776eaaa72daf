"""Steps a second from actor processes into one buffer: unspool's, and TorchRL's shared one.

Actors do nothing but write, from steps that they hold ready. The clock stops when the learner can
sample the last one. Both take one step of each environment in a call, or 64.
"""

import argparse
import itertools
import logging
import multiprocessing
import time

import numpy as np
from tables import ratio, table

PREPARED, LENGTH = 16, 256
# Name: the shape of an observation, its dtype, frames in it, capacity, and steps per actor.
KINDS = {
    "17 floats": ((17,), np.float32, None, 1_000_000, 400_000),
    "4x84x84 stacks": ((4, 84, 84), np.uint8, 4, 20_000, 40_000),
    "3x84x84 images": ((3, 84, 84), np.uint8, None, 20_000, 40_000),
}


def prepared(kind, envs):
    """A cycle of steps, in which each `obs` is the last `next_obs`."""
    shape, dtype, stacked, *_ = KINDS[kind]
    rng, turn = np.random.default_rng(0), np.arange(PREPARED)
    obs = (255 * rng.random((PREPARED, envs, *shape))).astype(dtype)
    if stacked:
        obs = np.stack([obs[(turn + frame) % PREPARED, :, 0] for frame in range(stacked)], 2)
    action, reward = np.zeros((envs, 6), np.float32), np.zeros(envs, np.float32)
    return [(obs[t], action, reward, obs[(t + 1) % PREPARED]) for t in turn]


def unspool_actor(handle, kind, envs, steps):
    writer = handle.writer(num_envs=envs, autoreset="disabled", stacked=KINDS[kind][2])
    return writer.add if steps == 1 else writer.extend


def torchrl_actor(buffer, kind, envs, steps):
    import torch
    from tensordict import TensorDict

    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"

    def extend(*leaves):
        flat = leaves if steps == 1 else (x.reshape(-1, *x.shape[2:]) for x in leaves)
        tensors = dict(zip(names, map(torch.from_numpy, flat), strict=True))
        buffer.extend(TensorDict(tensors, [steps * envs]))

    return extend


def calls_of(kind, envs, steps):
    """A cycle of the arguments of calls that each hold so many steps."""
    cycle, flags = prepared(kind, envs), np.zeros((LENGTH, envs), bool)
    flags[-1] = True
    calls = [(*cycle[t % PREPARED], flags[t], flags[0]) for t in range(LENGTH)]
    if steps == 1:
        return calls
    return [[np.stack(leaves) for leaves in zip(*calls[-steps:], strict=True)]]


def act(make, target, case, orders, done):
    write, calls = make(target, *case), itertools.cycle(calls_of(*case))
    for count in iter(orders.get, None):
        for call in itertools.islice(calls, count):
            write(*call)
        done.put(None)


def rate(make, target, case, most_calls, settle, args):
    (kind, envs, steps), context = case, multiprocessing.get_context("fork")
    calls = min(KINDS[kind][-1] // envs // steps, most_calls)
    orders, done = [context.SimpleQueue() for _ in range(args.actors)], context.SimpleQueue()
    processes = [context.Process(target=act, args=(make, target, case, x, done)) for x in orders]
    for process in processes:
        process.start()
    seconds = []
    for _ in range(1 + args.rounds):
        start = time.perf_counter()
        for queue in orders:
            queue.put(calls)
        for _ in orders:
            done.get()
        settle()
        seconds.append(time.perf_counter() - start)
    for queue, process in zip(orders, processes, strict=True):
        queue.put(None)
        process.join()
    return args.actors * calls * envs * steps / min(seconds[1:])


def of_unspool(case, args):
    import unspool as us

    with us.Actors(us.Buffer(KINDS[case[0]][-2])) as actors:
        return rate(unspool_actor, actors.handle, case, 10**9, actors.flush, args)


def of_torchrl(case, args):
    import torch
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    logging.getLogger("torchrl").setLevel(logging.WARNING)
    torch.set_num_threads(1)
    buffer = ReplayBuffer(storage=LazyTensorStorage(KINDS[case[0]][-2]))
    torchrl_actor(buffer, *case)(*calls_of(*case)[0])
    buffer.storage._storage.share_memory_().zero_()
    buffer.share()
    return rate(torchrl_actor, buffer, case, 2_000, lambda: None, args)


def rows(args):
    for kind, (envs, steps) in itertools.product(KINDS, ((1, 1), (16, 1), (1, 64), (16, 64))):
        ours, theirs = (of((kind, envs, steps), args) for of in (of_unspool, of_torchrl))
        yield kind, envs, steps, ours, theirs, ratio(ours / theirs, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    header = ["Steps a second", "Envs", "Steps a call", "unspool", "TorchRL", "Ratio (target: 2)"]
    table(header, rows(args))


if __name__ == "__main__":
    main()

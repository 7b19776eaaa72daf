"""Steps a second from actor processes into one buffer: unspool's, and TorchRL's shared one.

Actors do nothing but write, from steps that they hold ready. The clock stops when the learner can
sample the last one. TorchRL is timed with each step extended as it comes, and with steps gathered
in arrays first, which is faster but holds them back and loses them in a crash.
"""

import argparse
import multiprocessing
import time

import numpy as np

PREPARED, LENGTH = 16, 200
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


def unspool_actor(handle, kind, envs):
    writer = handle.writer(num_envs=envs, autoreset="disabled", stacked=KINDS[kind][2])
    return writer.add


def torchrl_actor(buffer, kind, envs, gathered):
    import torch
    from tensordict import TensorDict

    torch.set_num_threads(1)
    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
    if gathered == 1:
        return lambda *step: buffer.extend(
            TensorDict(dict(zip(names, map(torch.from_numpy, step), strict=True)), [envs])
        )
    step = *prepared(kind, envs)[0], *np.zeros((2, envs), bool)
    arrays, held = [np.stack([leaf] * gathered) for leaf in step], 0
    tensors = (torch.from_numpy(array).flatten(0, 1) for array in arrays)
    block = TensorDict(dict(zip(names, tensors, strict=True)), [gathered * envs])
    a, b, c, d, e, f = arrays

    def add(*step):
        nonlocal held
        a[held], b[held], c[held], d[held], e[held], f[held] = step
        if not (held := (held + 1) % gathered):
            buffer.extend(block)

    return add


def act(make, target, kind, envs, options, orders, done):
    add, steps = make(target, kind, envs, *options), prepared(kind, envs)
    flags, t = np.zeros((LENGTH, envs), bool), 0
    flags[-1] = True
    flags = list(flags)
    for calls in iter(orders.get, None):
        for t in range(t, t + calls):  # noqa: B020
            obs, action, reward, next_obs = steps[t % PREPARED]
            add(obs, action, reward, next_obs, flags[t % LENGTH], flags[0])
        t += 1
        done.put(None)


def rate(make, target, kind, envs, options, calls, settle, args):
    context = multiprocessing.get_context("fork")
    orders, done = [context.SimpleQueue() for _ in range(args.actors)], context.SimpleQueue()
    processes = [
        context.Process(target=act, args=(make, target, kind, envs, options, queue, done))
        for queue in orders
    ]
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
    return args.actors * calls * envs / min(seconds[1:])


def of_unspool(kind, envs, args):
    import unspool as us

    *_, capacity, steps = KINDS[kind]
    with us.Actors(us.Buffer(capacity)) as actors:
        return rate(unspool_actor, actors.handle, kind, envs, (), steps // envs, actors.flush, args)


def of_torchrl(kind, envs, gathered, args):
    import torch
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    torch.set_num_threads(1)
    *_, capacity, steps = KINDS[kind]
    buffer = ReplayBuffer(storage=LazyTensorStorage(capacity))
    add = torchrl_actor(buffer, kind, envs, 1)
    while len(buffer) < capacity and len(buffer) < 64:
        add(*prepared(kind, envs)[0], *np.zeros((2, envs), bool))
    buffer.storage._storage.share_memory_().zero_()
    buffer.share()
    calls = min(steps // envs // gathered, 1_000) * gathered
    return rate(torchrl_actor, buffer, kind, envs, (gathered,), calls, lambda: None, args)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(f"{'steps/s':26}{'unspool':>12}{'TorchRL':>12}{'ratio':>7}{'gathered':>12}{'ratio':>7}")
    for kind in KINDS:
        for envs in (1, 16):
            ours, stepwise = of_unspool(kind, envs, args), of_torchrl(kind, envs, 1, args)
            best = max(of_torchrl(kind, envs, gathered, args) for gathered in (8, 32, 128))
            ratios = f"{stepwise:12,.0f}{ours / stepwise:7.1f}{best:12,.0f}{ours / best:7.1f}"
            print(f"{kind + f', {envs} envs':26}{ours:12,.0f}{ratios}", flush=True)


if __name__ == "__main__":
    main()

"""Time the public calls at extreme shapes and sizes, in microseconds a call.

Each column changes one thing about the usual data: 200,000 steps of 17 floats, in episodes of 200,
from 16 environments. No peer is timed. This shows any cost that grows faster than its job.
"""

import argparse
import contextlib
import io
import itertools
import tempfile
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from tables import table

import unspool as us
import unspool.torch
from unspool.cli.main import main as command


class Data(NamedTuple):
    steps: int = 200_000
    length: int = 200
    envs: int = 16
    extras: int = 0
    odd: bool = False  # float64, nested and strided


COLUMNS = {
    "usual": Data(),
    "10x": Data(steps=2_000_000),
    "1 env": Data(envs=1),
    "4,096 envs": Data(envs=4_096),
    "10^6 episodes of 1": Data(steps=10**6, length=1),
    "1 episode of 10^6": Data(steps=10**6, length=10**6, envs=1),
    "100 fields": Data(extras=96),
    "float64, nested, strided": Data(odd=True),
}
rng = np.random.default_rng(0)


def fields_of(data, *lead):
    def floats(*shape):
        if data.odd:
            return rng.random((*lead, *shape, 2))[..., 0]
        return rng.random((*lead, *shape), np.float32)

    obs = {"observation": floats(11), "achieved_goal": floats(3), "desired_goal": floats(3)}
    if data.odd:
        obs["observation"] = (floats(5), {"arm": floats(2, 3)})
    fields = {"obs": obs, "action": np.zeros(lead, int), "reward": floats(), "value": floats()}
    return fields | {"policy": floats(4)} | {f"x{i}": floats() for i in range(data.extras)}


def filled(source, data):
    """Also gives a function that adds a step of each environment."""
    writer, count = source.writer(num_envs=data.envs, autoreset="disabled"), data.steps // data.envs
    block, step = fields_of(data, min(count, 1_000), data.envs), fields_of(data, data.envs)
    block["obs"] = us.nested.map_leaves(lambda x: np.broadcast_to(x[:1], x.shape), block["obs"])
    for start in range(0, count, size := len(block["action"])):
        ends = (np.arange(start + 1, start + size + 1) % data.length == 0).repeat(data.envs)
        ends = ends.reshape(size, data.envs)
        writer.extend(**block, next_obs=block["obs"], terminated=ends & False, truncated=ends)
    writer.cut()
    flags, clock = np.zeros((2, data.envs), bool), itertools.count(1)
    flags[1], (obs, action, reward) = True, map(step.pop, ("obs", "action", "reward"))
    no, yes = flags

    def add():
        writer.add(obs, action, reward, obs, no, no if next(clock) % data.length else yes, **step)

    return source, add


def both(first, second):
    return lambda: (first(), second())


def reached(achieved, desired, info):
    return achieved[:, 0] == desired[:, 0]


def draws(buffer, add):
    hindsight = us.Hindsight(reached, terminated=reached)
    combined = {"n_step": 3, "stack": 4, "priority": us.Prioritized(), "hindsight": hindsight}
    plain, view = us.Transitions(buffer), us.Transitions(buffer.select(slice(None, None, -2)))
    samplers = {
        "Transitions": plain,
        "all its options": us.Transitions(buffer, **combined),
        "Windows of 8": us.Windows(buffer, range(8)),
        "Chunks": us.Chunks(buffer, [0], size=2, max_chunks=4),
        "Unroll": us.Unroll(buffer, steps=5, n_step=10, gamma=0.99, num_actions=4),
        "Mixture": us.Mixture([plain, us.Transitions(buffer, n_step=3)], [1, 1]),
    }
    for (name, sampler), size in itertools.product(samplers.items(), (1, 256, 65_536)):
        yield f"{name}, {size:,}", partial(sampler.sample, size)
    sizes = itertools.cycle(range(129, 385))
    yield "Transitions, changing sizes near 256", lambda: plain.sample(next(sizes))
    yield "Episodes, 1", partial(us.Episodes(buffer).sample, 1)
    batch, anchors = samplers["all its options"].sample(256), np.zeros(256, int)
    updated = partial(samplers["all its options"].update_priorities, batch["id"], batch["reward"])
    yield "update_priorities, 256", updated
    yield "update, 256", partial(buffer.update, batch["id"], value=batch["value"])
    yield "at, 256", partial(plain.at, anchors, anchors)
    yield "epoch, to start", partial(plain.epoch, 256)
    yield "episode", partial(buffer.episode, 0)
    yield "select, half", partial(buffer.select, slice(None, None, 2))
    yield "stats", partial(us.stats, buffer, "reward")
    yield "tensors, 256", partial(unspool.torch.tensors, batch)
    yield "pad_to, 256 to 300", partial(us.pad_to, batch, 300)
    loader = unspool.torch.Loader(plain, 256, batches=2**40)
    yield "Loader, 256", partial(next, iter(loader))
    yield "Loader.state_dict", unspool.torch.Loader(plain, 256).state_dict
    yield "Samples, 1", partial(unspool.torch.Samples(plain).__getitem__, 0)
    with tempfile.TemporaryDirectory() as folder:
        us.save(folder, buffer=buffer)
        yield "save, unchanged", partial(us.save, folder, buffer=buffer)
        yield "restore", lambda: us.restore(folder, buffer=us.Buffer(buffer.capacity))
        yield "open", partial(us.open, folder)
        for name in ("info", "check", "stats"):
            is_long = name == "check" and len(buffer.lengths) > 10**5
            yield f"unspool {name}", None if is_long else partial(quietly, name, folder)
    yield "add, then 256 from a view", both(add, partial(view.sample, 256))  # before it is evicted
    yield "add", add
    yield "add, then a draw of 256", both(add, partial(plain.sample, 256))
    yield "add, then lengths", both(add, lambda: buffer.lengths)


def quietly(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        command(arguments)


def learning(data):
    rollout, _ = filled(us.Rollout(), data)
    options = {"gamma": 0.99, "lam": 0.95, "bootstrap": lambda last: last["value"]}
    yield "Rollout.gae", partial(rollout.gae, **options, normalize=True)
    for kind in (
        {"by": "steps"},
        {"by": "streams"},
        {"by": "sequences", "length": min(data.length, 16)},
    ):
        count = min(4, data.envs)
        yield (
            f"minibatches by {kind['by']}",
            lambda k=kind, n=count: [*map(len, rollout.minibatches(n, **k))],
        )
    agents, ids, step = (
        us.Buffer(10**5).agent_writer(),
        range(data.envs),
        fields_of(data, data.envs),
    )
    reward = step.pop("reward")
    yield (
        "act and reward",
        both(partial(agents.act, ids, **step), partial(agents.reward, ids, reward)),
    )
    episode, buffer = fields_of(data, data.length), us.Buffer(data.steps + 1)
    yield "add_episode", partial(buffer.add_episode, episode, end="cut", final_obs=False)
    samples = [fields_of(data, 1 + i % min(data.length, 50)) for i in range(64)]
    yield "collate, 64", partial(us.collate, samples)


def microseconds(call):
    """The best of three rounds after two calls, which may compile. A slow call is timed once."""
    if call is None:
        return ""
    start = time.perf_counter()
    call()
    if (spent := time.perf_counter() - start) > 3:
        return 1e6 * spent
    call()
    found = []
    while len(found) < 3 and sum(found[:1]) < 1e5:
        start, calls = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < 0.01:
            call()
            calls += 1
        found.append(1e6 * spent / calls)
    return min(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("columns", nargs="*", default=list(COLUMNS))
    parser.add_argument("--only", default="", help="time the rows whose names hold this")
    args, rows = parser.parse_args(), {}
    torch.set_num_threads(1)
    for column in args.columns:
        data = COLUMNS[column]
        buffer, add = filled(
            us.Buffer(data.steps + data.steps // data.length * 2 + 10**5 + 500 * data.envs), data
        )
        for name, call in itertools.chain(draws(buffer, add), learning(data)):
            if args.only in name:
                rows.setdefault(name, []).append(microseconds(call))
    table(["Call, µs", *args.columns], ([name, *times] for name, times in rows.items()))


if __name__ == "__main__":
    main()

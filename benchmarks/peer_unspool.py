"""unspool, through its public API, with its default checks on."""

from functools import partial
from itertools import count, cycle

import numpy as np
import workloads as w

import unspool as us

PACKAGES = ("unspool", "numba", "numpy")


def _filled(data):
    """A buffer that holds all of `data`, written an episode at a time."""
    starts, stops = w.episode_bounds(data["done"])
    buffer = us.Buffer(len(data["done"]) + len(starts))

    def observations(obs, next_obs, start, stop):
        if isinstance(obs, dict):
            return {key: observations(obs[key], next_obs[key], start, stop) for key in obs}
        return np.concatenate([obs[start:stop], next_obs[stop - 1 : stop]])

    for start, stop in zip(starts, stops, strict=True):
        obs = observations(data["obs"], data["next_obs"], start, stop)
        fields = {"obs": obs, "action": data["act"][start:stop], "reward": data["rew"][start:stop]}
        buffer.add_episode(fields, end="terminated")
    return buffer


def _samplers(sampler, sizes):
    return {n: partial(sampler.sample, n) for n in sizes}


def _wrapping(envs):
    """A buffer that its writer has already been round, and that writer's operation."""
    buffer, never = us.Buffer(w.CAPACITY), np.zeros(envs, bool)
    steps = [
        (s["obs"], s["act"], s["rew"], s["next_obs"], s["done"], never) for s in w.env_steps(envs)
    ]
    if envs == 1:  # what a plain environment gives: no batch axis, and Python scalars
        writer = buffer.writer()
        steps = [[x[0] if x.ndim > 1 else x.item() for x in step] for step in steps]
    else:
        writer = buffer.writer(num_envs=envs, autoreset="disabled")
    steps = cycle(map(tuple, steps))
    for _ in range(w.CAPACITY * 3 // 2 // envs):
        writer.add(*next(steps))
    return buffer, lambda: writer.add(*next(steps))


def _learner(buffer, n):
    replay = us.Transitions(buffer, priority=us.Prioritized(w.ALPHA, w.BETA), seed=0)
    ids = np.concatenate([buffer.episode(i, "id")["id"] for i in range(len(buffer.lengths))])
    replay.update_priorities(ids, w.priorities(len(ids)))
    new = w.priorities(n)

    def step():
        batch = replay.sample(n)
        replay.update_priorities(batch["id"], new)
        return batch

    return step


def add(sizes):
    return {n: _wrapping(n)[1] for n in sizes}


def uniform(sizes):
    return _samplers(us.Transitions(_filled(w.transitions()), seed=0), sizes)


def nstep(sizes):
    buffer = _filled(w.transitions())
    return _samplers(us.Transitions(buffer, n_step=w.N_STEP, gamma=w.GAMMA, seed=0), sizes)


def per(sizes):
    return {n: _learner(_filled(w.transitions()), n) for n in sizes}


def train(sizes):
    def stepper(buffer, add):
        return w.alternate(add, partial(us.Transitions(buffer, seed=0).sample, w.TRAIN_BATCH))

    return {n: stepper(*_wrapping(n)) for n in sizes}


def train_per(sizes):
    def stepper(buffer, add):
        return w.alternate(add, _learner(buffer, w.TRAIN_BATCH))

    return {n: stepper(*_wrapping(n)) for n in sizes}


def _stacks(episodes, capacity):
    buffer = us.Buffer(capacity)
    writer = buffer.writer(stacked=w.STACK)
    for episode in episodes:
        frames = episode["frames"]
        for t, step in enumerate(zip(episode["act"], episode["rew"], episode["done"], strict=True)):
            obs, next_obs = frames[t : t + w.STACK], frames[t + 1 : t + 1 + w.STACK]
            writer.add(obs, step[0], step[1], next_obs, step[2], False)
    return buffer


def warm_up():
    """Load Numba's compiler, so that the memory figure is the buffer's alone."""
    _stacks([next(w.atari_episodes())], 100)


def atari(sizes):
    episodes = sum(1 for _ in w.atari_episodes())
    buffer = _stacks(w.atari_episodes(), w.ATARI_CAPACITY + w.STACK * episodes)
    return _samplers(us.Transitions(buffer, seed=0), sizes)


def her(sizes):
    hindsight = us.Hindsight(w.goal_reward, terminated="stored", ratio=w.HER_K / (w.HER_K + 1))
    buffer = _filled(w.goal_transitions())
    return _samplers(us.Transitions(buffer, hindsight=hindsight, seed=0), sizes)


def gae(sizes):
    def estimator(rew, value, done):
        arrays = rew, value[:-1], value[1:], done, np.zeros_like(done)
        return partial(us.gae, *arrays, gamma=w.GAMMA, lam=w.LAMBDA)

    return {size: estimator(**w.rollout(size)) for size in sizes}


def rec(sizes, by="sequences", **options):
    """Every field is padded and masked, and each epoch is dealt anew."""

    def epoch(envs):
        data, rollout = w.recurrent_rollout(envs), us.Rollout()
        writer, never = rollout.writer(num_envs=envs, autoreset="disabled"), np.zeros(envs, bool)
        obs, action, reward, done = map(data.pop, ("obs", "act", "ret", "done"))
        for t in range(w.REC_STEPS):
            fields = {name: array[t] for name, array in data.items()}
            writer.add(obs[t], action[t], reward[t], obs[t + 1], done[t], never, **fields)
        return lambda: w.drain(rollout.minibatches(w.MINIBATCHES, by=by, state=w.STATES, **options))

    return {n: epoch(n) for n in sizes}


rec__time_major = partial(rec, time_major=True)
rec__streams = partial(rec, by="streams")


def ppo(sizes, convert=np.asarray):
    def cycler(size):
        data, rollout = w.ppo_steps(size), us.Rollout()
        never = np.zeros_like(data["done"][0])
        writer = rollout.writer(num_envs=len(never), autoreset="disabled")
        columns = data["obs"], data["act"], data["rew"], data["obs"][1:], data["done"]
        calls = list(zip(*columns, convert(data["value"]), convert(data["logp"]), strict=False))

        def bootstrap(batch):
            return data["value"].ravel()[: len(batch["id"])]

        def once():
            rollout.clear()
            for obs, action, reward, next_obs, done, value, logp in calls:
                writer.add(obs, action, reward, next_obs, done, never, value=value, logp=logp)
            rollout.gae(gamma=w.GAMMA, lam=w.LAMBDA, bootstrap=bootstrap)
            w.drain(rollout.minibatches(w.MINIBATCHES, epochs=w.EPOCHS))

        return once

    return {size: cycler(size) for size in sizes}


def ppo__tensors(sizes):
    import torch

    return ppo(sizes, torch.from_numpy)


def tick(sizes):
    """Agents act and are rewarded. One life in a hundred ends, and a new id takes its place."""

    def ticker(agents):
        writer, ticks = us.Buffer(w.CAPACITY).agent_writer(), count()
        obs, action, reward = w.floats(agents, w.OBS), w.floats(agents, w.ACT), w.floats(agents)
        ids = [f"agent_{i}" for i in range(agents)]

        def once():
            writer.act(ids, obs, action)
            writer.reward(ids, reward)
            now = next(ticks)
            if dying := ids[now % 100 :: 100]:
                writer.end(dying, obs[: len(dying)], end="terminated")
                ids[now % 100 :: 100] = [f"agent_{now}_{i}" for i in range(len(dying))]

        for _ in range(2_000):
            once()
        return once

    return {n: ticker(n) for n in sizes}


def recorded(data):
    """A buffer of episodes that have no final observations."""
    fields = {{"act": "action", "rew": "reward"}.get(key, key): data[key] for key in data}
    buffer = us.Buffer(len(data["done"]))
    for start, stop in zip(*w.episode_bounds(fields.pop("done")), strict=True):
        episode = {name: array[start:stop] for name, array in fields.items()}
        buffer.add_episode(episode, end="terminated", final_obs=False)
    return buffer


def seq(sizes):
    return _samplers(us.Windows(recorded(w.sequences()), range(w.WINDOW), seed=0), sizes)


def muzero(sizes):
    options = {"steps": w.UNROLL, "n_step": w.TD_STEPS, "gamma": w.GAMMA, "num_actions": w.MOVES}
    return _samplers(us.Unroll(recorded(w.games()), **options, seed=0), sizes)


def collate(sizes, convert=np.asarray):
    def samples(n):
        return [{key: convert(x) for key, x in sample.items()} for sample in w.ragged_samples(n)]

    return {n: partial(us.collate, samples(n)) for n in sizes}


def collate__tensors(sizes):
    import torch

    return collate(sizes, torch.from_numpy)

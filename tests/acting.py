"""Actors for other processes to run. Each step holds counters, so that any row can be checked."""

import itertools
import os
import time

import numpy as np

import unspool as us

LENGTH = 50


def act(handle, actor, envs=3, width=4, calls=None, pause=0.0):
    """Observation t of environment e is `width` copies of one number, which names all three."""
    writer = handle.writer(num_envs=envs, autoreset="disabled")
    names = (actor << 40) + (np.arange(envs) << 32)
    ones = np.ones(width, np.int64)
    for t in range(calls) if calls else itertools.count():
        now = names + t + t // LENGTH
        obs, ended = now[:, None] * ones, np.full(envs, (t + 1) % LENGTH == 0)
        writer.add(obs, now, now % 1_000, obs + 1, ended, ended)
        time.sleep(pause)


def act_until_closed(handle, actor):
    try:
        act(handle, actor)
    except us.ClosedError:
        return
    raise AssertionError


def add_episodes(handle, actor, width):
    for start in itertools.count(actor << 40, LENGTH + 1):
        now = start + np.arange(LENGTH + 1)
        fields = {
            "obs": now[:, None].repeat(width, 1),
            "action": now[:-1],
            "reward": now[:-1] % 1_000,
        }
        handle.add_episode(fields, end="terminated")


def act_beside_a_child(handle, children):
    """As an actor does whose environments run in processes that it forks."""
    writer = handle.writer()
    writer.add(0.0, 0, 0, 1.0, False, False)
    if not (child := os.fork()):
        try:
            writer.add(1.0, 0, 0, 9.0, False, False)
        except us.ClosedError as error:
            children.put((os.getpid(), str(error)))
        time.sleep(60)
        os._exit(0)
    os.waitpid(child, 0)


def own_a_buffer(handles):
    handles.put(us.Actors(us.Buffer(1_000)).handle)
    time.sleep(60)


def assert_whole(batch):
    now = batch["action"]
    assert (batch["obs"] == now[:, None]).all()
    assert (batch["next_obs"] == now[:, None] + 1).all()
    assert (batch["reward"] == now % 1_000).all()

"""Writers behind real Gymnasium environments."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import every, pairs, plain

import unspool as us

MODES = list(AutoresetMode)


class Counter(gym.Env):
    """Episode e sees 10e, 10e + 1, ... for `length` steps. Only steps give `info`."""

    observation_space, action_space = spaces.Box(0, 1e6, ()), spaces.Discrete(2)

    def __init__(self, length=2, start=0):
        self.length, self.start = length, start - 10

    def reset(self, *, seed=None, options=None):
        self.start, self.t = self.start + 10, 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        info = {"t": self.t, "odd": np.bool_(self.t % 2)}
        return self.observe(), 1.0, self.t == self.length, False, info

    def observe(self):
        return np.array(self.start + self.t, np.float32)


class Nested(Counter):
    observation_space = spaces.Dict(
        position=Counter.observation_space,
        pair=spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(2)]),
        task=spaces.Text(20),
    )

    def observe(self):
        pair = self.t, np.array([self.t % 2, 1], np.int8)
        return {"position": super().observe(), "pair": pair, "task": f"go{self.start}"}


def record(envs, calls, policy=None, **options):
    buffer = us.Buffer(10_000)
    writer = buffer.writer(envs, **options)
    obs, _ = envs.reset(seed=0)
    for _ in range(calls):
        action = policy(obs) if policy else np.zeros(envs.num_envs, int)
        next_obs, reward, terminated, truncated, info = envs.step(action)
        writer.add(obs, action, reward, next_obs, terminated, truncated, info)
        obs, ended = next_obs, terminated | truncated
        if writer.autoreset == "disabled" and ended.any():
            obs, _ = envs.reset(options={"reset_mask": ended})
    envs.close()
    return buffer


def finished(buffer):
    ends = enumerate(buffer.ends.tolist())
    return [(end, plain(buffer.episode(i))) for i, end in ends if end != "cut"]


class Labelled(gym.ObservationWrapper):
    """CartPole, with its number and its episode's in each observation."""

    def __init__(self, number):
        super().__init__(gym.make("CartPole-v1", max_episode_steps=30))
        self.number, self.episode = number, -1
        self.observation_space = spaces.Box(-np.inf, np.inf, (6,))

    def reset(self, **options):
        self.episode += 1
        return super().reset(**options)

    def observation(self, obs):
        return np.append(obs, np.float32([self.number, self.episode]))


@pytest.mark.parametrize("stacked", [None, 3])
@pytest.mark.parametrize("vector", [SyncVectorEnv, partial(AsyncVectorEnv, context="forkserver")])
def test_autoreset_modes_give_the_episodes_of_a_plain_loop(vector, stacked):
    def make(number):
        env = Labelled(number)
        return gym.wrappers.FrameStackObservation(env, stacked) if stacked else env

    def policy(obs):
        newest = obs[..., -1, :] if stacked else obs
        return (newest[..., 0] * 1000 % 1 < 0.5).astype(np.int64)

    expected = []
    for number in range(3):
        env = make(number)
        for episode in range(6):
            seen, ended = [env.reset(seed=None if episode else number)[0]], [False]
            while not any(ended):
                obs, _, *ended, _ = env.step(policy(seen[-1]))
                seen.append(obs)
            obs, reward = np.array(seen), np.ones(len(seen) - 1, np.float32)
            data = plain({"obs": obs, "action": policy(obs[:-1]), "reward": reward})
            expected.append(("terminated" if ended[0] else "truncated", data))
    assert {end for end, _ in expected} == {"terminated", "truncated"}

    def label(episode):
        return np.ravel(episode[1]["obs"][1])[-2:].tolist()

    for mode in MODES:
        envs = vector([partial(make, number) for number in range(3)], autoreset_mode=mode)
        episodes = sorted(finished(record(envs, 190, policy, stacked=stacked)), key=label)
        assert [episode for episode in episodes if label(episode)[1] < 6] == expected


def test_filler_step_is_not_stored():
    buffer = record(SyncVectorEnv([Counter]), 4)
    assert pairs(every(buffer)) == [(0, 1), (1, 2), (10, 11)]


@pytest.mark.parametrize(
    ("mode", "length", "calls", "lengths"),
    [
        ("NextStep", 2, 5, [2, 2]),
        ("NextStep", 4, 14, [4, 4, 4]),
        ("SameStep", 4, 12, [4, 4, 4]),
        ("SameStep", 2, 6, [2, 2, 2]),
        ("Disabled", 2, 6, [2, 2, 2]),
    ],
)
def test_mode_is_read_from_the_environment(mode, length, calls, lengths):
    buffer = record(SyncVectorEnv([partial(Counter, length)], autoreset_mode=mode), calls)
    assert buffer.lengths.tolist() == lengths
    assert [buffer.episode(i)["reward"].sum() for i in range(len(lengths))] == lengths


def test_environments_end_at_their_own_times():
    buffer = record(SyncVectorEnv([partial(Counter, 2), partial(Counter, 3)]), 3)
    assert buffer.lengths.tolist() == [2, 3]


@pytest.mark.parametrize("mode", MODES)
def test_nested_observations_text_and_info_survive_every_mode(mode):
    envs = SyncVectorEnv([partial(Nested, 2), partial(Nested, 3, 500)], autoreset_mode=mode)
    buffer = record(envs, 12, keep_info=["t", "odd"])
    assert len(finished(buffer)) >= 7
    for i, steps in enumerate(buffer.lengths):
        data, t = buffer.episode(i), list(range(steps + 1))
        start = data["obs"]["position"][0]
        assert (data["obs"]["position"] - start).tolist() == data["obs"]["pair"][0].tolist() == t
        assert data["obs"]["task"].tolist() == [f"go{start:.0f}"] * (steps + 1)
        assert data["info"]["t"].tolist() == t[1:]
        assert data["info"]["odd"].tolist() == [k % 2 == 1 for k in t[1:]]
    assert isinstance(every(buffer)["next_obs"]["pair"], tuple)


def test_kept_info_is_not_needed_when_every_environment_is_resetting():
    buffer = record(SyncVectorEnv([Counter]), 5, keep_info="t")
    assert every(buffer)["info"]["t"].tolist() == [1, 2, 1, 2]
    with pytest.raises(us.FieldError, match="keep_info names 'typo'"):
        record(SyncVectorEnv([Counter]), 1, keep_info="typo")


@pytest.mark.parametrize("calls_before", [1, 2])
def test_manual_reset_of_a_next_step_environment(calls_before):
    envs, buffer = SyncVectorEnv([Counter]), us.Buffer(50)
    writer = buffer.writer(envs)
    for calls in (calls_before, 2):
        obs, _ = envs.reset()
        for _ in range(calls):
            next_obs, *outcome = envs.step([0])
            writer.add(obs, [0], outcome[0], next_obs, *outcome[1:])
            obs = next_obs
    assert pairs(every(buffer)) == [*[(0, 1), (1, 2)][:calls_before], (10, 11), (11, 12)]
    assert buffer.ends.tolist() == ["cut" if calls_before == 1 else "terminated", "terminated"]


def test_single_environment_with_the_autoreset_wrapper():
    env, buffer = gym.wrappers.TimeLimit(gym.wrappers.Autoreset(Counter()), 99), us.Buffer(50)
    writer, (obs, _) = buffer.writer(env), env.reset()
    for _ in range(4):
        next_obs, *outcome = env.step(0)
        writer.add(obs, 0, outcome[0], next_obs, *outcome[1:])
        obs = next_obs
    assert pairs(every(buffer)) == [(0, 1), (1, 2), (10, 11)]


@pytest.mark.parametrize("name", ["Blackjack-v1", "FrozenLake-v1", "Acrobot-v1"])
def test_single_environments_come_back_as_they_were_seen(name):
    env, buffer, seen = gym.make(name), us.Buffer(1000), []
    schema = {"obs": env.observation_space, "action": env.action_space, "reward": us.Field()}
    buffers = buffer, us.Buffer(1000, schema=schema)
    writers, (obs, _) = [each.writer(env) for each in buffers], env.reset(seed=0)
    for t in range(200):
        next_obs, *outcome = env.step(t % 2)
        for writer in writers:
            writer.add(obs, t % 2, outcome[0], next_obs, *outcome[1:])
        seen.append(next_obs)
        obs = env.reset()[0] if any(outcome[1:3]) else next_obs
    after = every(buffer)["next_obs"]
    np.testing.assert_equal(np.transpose(after) if isinstance(after, tuple) else after, seen)
    assert plain(every(buffers[1])) == plain(every(buffer))


def test_observations_overwritten_in_place_are_refused():
    envs = SyncVectorEnv([partial(Counter, 9)], copy=False)
    with pytest.raises(us.InputError, match=r"overwrites in place.*copy each observation"):
        record(envs, 3)


def test_mode_that_contradicts_the_environment_is_refused():
    envs, buffer = SyncVectorEnv([Counter], autoreset_mode="SameStep"), us.Buffer(50)
    with pytest.raises(us.InputError, match="but the environment has 'same_step'"):
        buffer.writer(envs, autoreset="next_step")
    writer, (obs, _) = buffer.writer(num_envs=1, autoreset="next_step"), envs.reset()
    envs.step([0])
    next_obs, *outcome = envs.step([0])
    with pytest.raises(us.InputError, match="only same-step environments give"):
        writer.add(obs, [0], outcome[0], next_obs, *outcome[1:])

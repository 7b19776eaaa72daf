"""The PettingZoo wrappers, beside what a plain loop sees of real and scripted games."""

from collections import defaultdict

import numpy as np
import pettingzoo
import pytest
from helpers import contents
from pettingzoo.test.example_envs import generated_agents_env_v0, generated_agents_parallel_v0

import unspool as us
from unspool.pettingzoo import RecordParallel, RecordTurns

KNIGHTS = "butterfly/knights_archers_zombies-v11"


def lives(source):
    found = []
    for i, end in enumerate(source.ends):
        episode = source.episode(i)
        obs = [np.asarray(step).tolist() for step in episode["obs"]]
        found.append((obs, episode["action"].tolist(), episode["reward"].tolist(), end))
    return sorted(found)


class Log:
    """Episodes, from what each agent is shown when it is to act or has ended."""

    def __init__(self):
        self.live, self.done = {}, []

    def see(self, agent, obs, reward, terminated, truncated):
        life = self.live.setdefault(agent, ([], [], []))
        life[0].append(obs.tolist())
        life[2].extend([float(np.float32(reward))] if life[1] else [])
        if (terminated or truncated) and self.live.pop(agent)[1]:
            self.done.append((*life, "terminated" if terminated else "truncated"))

    def choose(self, agent, env, rng):
        self.live[agent][1].append(int(rng.integers(env.action_space(agent).n)))
        return self.live[agent][1][-1]


def play_together(env, seed):
    log, rng = Log(), np.random.default_rng(seed)
    for agent, obs in env.reset(seed=seed)[0].items():
        log.see(agent, obs, 0, False, False)
    while env.agents:
        outcome = env.step({agent: log.choose(agent, env, rng) for agent in env.agents})[:4]
        for agent in outcome[0]:
            log.see(agent, *(part[agent] for part in outcome))
    return log.done


def play_in_turn(env, seed):
    log, rng = Log(), np.random.default_rng(seed)
    env.reset(seed=seed)
    for agent in env.agent_iter():
        log.see(agent, *env.last()[:4])
        env.step(log.choose(agent, env, rng) if agent in log.live else None)
    return log.done


KINDS = {"parallel": (RecordParallel, play_together), "aec": (RecordTurns, play_in_turn)}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["vector", "vector-sequence"])
def test_knights_are_stored_as_they_were_seen(kind, method):
    (wrapper, play), rollout = KINDS[kind], us.Rollout(ragged=["obs"] * (method != "vector"))
    env = wrapper(pettingzoo.make(kind, KNIGHTS, obs_method=method, max_cycles=170), rollout)
    expected = [life for seed in range(3) for life in play(env, seed)]
    assert lives(rollout) == sorted(expected)
    assert {life[3] for life in expected} == {"terminated", "truncated"}
    assert len(set(rollout.lengths)) > 3
    assert rollout["reward"].sum() > 0


class Generated(generated_agents_parallel_v0.parallel_env):
    def step(self, actions):
        self.num_steps += 1  # or it would never end
        return super().step(actions)


@pytest.mark.parametrize(
    ("kind", "make"), [("parallel", Generated), ("aec", generated_agents_env_v0.env)]
)
def test_agents_of_new_kinds_appear_and_go_to_their_own_stores(kind, make):
    (wrapper, play), stores = KINDS[kind], defaultdict(us.Rollout)
    expected = play(wrapper(make(), lambda agent: stores[agent.split("_")[0]]), 1)
    found = [life for store in stores.values() for life in lives(store)]
    for obs, *_ in found + expected:
        obs.pop()  # each look at these games gives new noise, and none acts on a final one
    assert sorted(found) == sorted(expected)
    assert len(expected) > 5
    assert len(stores) > 1


class Race(pettingzoo.AECEnv):
    """Players add to a total in turn, and whoever reaches 3 wins."""

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.total = ["A", "B"], "A", np.zeros(1)
        self.rewards, self._cumulative_rewards = dict.fromkeys("AB", 0), dict.fromkeys("AB", 0)
        self.terminations, self.truncations = dict.fromkeys("AB", False), dict.fromkeys("AB", False)

    def observe(self, agent):
        return {"total": self.total, "parts": (self.total[0], agent)}

    def step(self, action):
        if action < 0:
            raise ValueError("illegal move")
        mover, self.agent_selection = self.agent_selection, "AB"[self.agent_selection == "A"]
        self.total += action
        if self.total >= 3:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys("AB", True)


def raced(store, *actions):
    env = RecordTurns(Race(), store)
    env.reset()
    for action in actions:
        env.step(action, value=0.5)
    return env


def test_each_player_gets_its_last_reward_even_if_the_loop_stops_at_the_end():
    rollout = us.Rollout()
    raced(rollout, 1, 2).reset()
    assert (rollout["reward"].tolist(), rollout.ends.tolist()) == ([-1, 1], ["terminated"] * 2)
    assert rollout.episode(0)["obs"]["total"].tolist() == [[0], [3]]
    assert rollout["obs"]["parts"][1].tolist() == ["A", "B"]


def test_an_opponent_can_go_unrecorded():
    rollout = us.Rollout()
    raced({"B": rollout}.get, 1, 1, 1)
    assert rollout["reward"].tolist() == [-1]


def test_a_move_that_the_game_refuses_is_not_stored():
    rollout = us.Rollout()
    env = raced(rollout, 0, 0)
    with pytest.raises(ValueError, match="illegal move"):
        env.step(-1, value=0.5)
    env.step(3, value=0.5)
    assert (rollout["action"].tolist(), rollout.ends.tolist()) == ([0, 3], ["cut", "terminated"])


class Walk(pettingzoo.ParallelEnv):
    """Two agents count steps. After two, "b" runs out of time and is shown nothing."""

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["a", "b"], 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.t += 1
        over = {agent: agent == "b" and self.t == 2 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not over[agent]]
        return dict.fromkeys(self.agents, self.t), dict.fromkeys(over, 1), {}, over, {}


@pytest.mark.parametrize("stop", ["reset", "close"])
def test_a_reset_keeps_the_last_step_and_no_final_observation_is_invented(stop):
    rollout = us.Rollout()
    env = RecordParallel(Walk(), rollout)
    env.reset()
    for _ in range(3):
        env.step({"b": 5, "a": 4})
    getattr(env, stop)()
    assert lives(rollout) == [([0, 1], [5], [1], "cut"), ([0, 1, 2, 3], [4] * 3, [1] * 3, "cut")]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"value": [0, 0]}, "'value' must be a dict by agent"),
        ({"value": {"a": 0}}, "'value' has nothing for agent 'b'"),
        (
            {"value": {"a": {"x": 0}, "b": {"y": 0}}},
            "'value/x' is not in all: .* agent 'b' lacks it",
        ),
        ({"value": {"a": 0, "b": np.nan}}, "'value' holds nan"),
        ({"obs": {"a": 0, "b": 0}}, "'obs' is stored already"),
        ({}, "'value' is missing"),
    ],
)
def test_a_bad_step_is_refused_before_the_environment_takes_it(fields, message):
    rollout, moves = us.Rollout(), {"a": 0.0, "b": 0.0}
    env = RecordParallel(Walk(), rollout)
    env.reset()
    env.step(moves, value=moves)
    before = contents(rollout)
    with pytest.raises(us.InputError, match=message):
        env.step(moves, **fields)
    assert (contents(rollout), env.t) == (before, 1)


def test_the_wrong_wrapper_or_store_is_named():
    with pytest.raises(us.InputTypeError, match="RecordTurns"):
        RecordParallel(Race(), us.Rollout())
    with pytest.raises(us.InputTypeError, match="RecordParallel"):
        RecordTurns(Walk(), us.Rollout())
    with pytest.raises(us.InputTypeError, match="store must be a Buffer, Rollout or Handle"):
        RecordTurns(Race(), us.Rollout().agent_writer())

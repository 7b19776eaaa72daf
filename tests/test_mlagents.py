"""The ML-Agents adapter, on stand-ins for its steps.

mlagents_envs 1.1.0 needs Python 3.10 and an old NumPy, so it cannot be a dependency. To test its
own classes, put its unpacked wheel on PYTHONPATH.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, contents, run_page

import unspool as us
from unspool.mlagents import BehaviorWriter

try:
    from mlagents_envs.base_env import ActionTuple, DecisionSteps, TerminalSteps
except ImportError:

    class DecisionSteps(SimpleNamespace):
        def __len__(self):
            return len(self.agent_id)

    def ActionTuple(discrete):
        return SimpleNamespace(discrete=discrete, continuous=np.zeros((len(discrete), 0), "f4"))

    TerminalSteps = DecisionSteps


def common(rows):
    """From rows of (id, obs, reward, ...), with the types that `steps_from_proto` gives."""
    ids, obs, reward = np.array([row[:3] for row in rows], np.float32).reshape(-1, 3).T
    return {
        "obs": [obs[:, None], np.tile(obs[:, None, None], (1, 2, 2))],
        "reward": reward,
        "agent_id": ids.astype(np.int32),
        "group_id": [9] * len(rows),
        "group_reward": 10 * reward,
    }


def steps(deciding=(), ended=()):
    unavailable = [np.tile([True, False], (len(deciding), 1))] if deciding else None
    interrupted = np.array([row[3] for row in ended], bool)
    return (
        DecisionSteps(**common(deciding), action_mask=unavailable),
        TerminalSteps(**common(ended), interrupted=interrupted),
    )


def tick(writer, deciding=(), ended=()):
    seen = steps(deciding, ended)
    writer.observe(*seen)
    writer.observe(*seen)
    action = ActionTuple(discrete=np.ones((len(deciding), 1), np.int32))
    writer.act(action, value=np.zeros(len(deciding)))


def lives(source):
    episodes = [source.episode(i) for i in range(len(source.lengths))]
    return sorted(
        (episode["obs"][0][:, 0].tolist(), episode["reward"].tolist(), end)
        for episode, end in zip(episodes, source.ends, strict=True)
    )


def test_decisions_and_ends_become_episodes():
    rollout = us.Rollout()
    writer = BehaviorWriter(rollout)
    tick(writer)
    tick(writer, [(1, 10, 99), (2, 20, 99)], [(7, 70, 99, False)])
    tick(writer, [(2, 21, 1)])
    tick(writer, [(1, 30, 99), (2, 22, 2)], [(1, 11, 3, False), (1, 55, 99, True)])
    tick(writer, [], [(2, 23, 4, True)])
    tick(writer, [(1, 31, 5)])
    assert lives(rollout) == [
        ([10, 11], [3], "terminated"),
        ([20, 21, 22, 23], [1, 2, 4], "truncated"),
        ([30, 31], [5], "open"),
    ]
    (batch,) = rollout.minibatches(1)
    assert (batch["group_reward"] == 10 * batch["reward"]).all()
    assert batch["group_id"].tolist() == [9] * 5
    assert batch["legal"][0].tolist() == [[False, True]] * 5
    assert (batch["action"]["discrete"].shape, batch["action"]["continuous"].shape) == (
        (5, 1),
        (5, 0),
    )


def test_an_unrecorded_decision_or_a_reset_cuts_the_episode():
    buffer = us.Buffer(100)
    writer = BehaviorWriter(buffer)
    tick(writer, [(1, 0, 0)])
    writer.observe(*steps([(1, 1, 1)]))
    tick(writer, [(1, 2, 2)])
    writer.observe(*steps([(1, 3, 3)]))
    writer.cut()
    tick(writer, [(1, 4, 4)])
    assert lives(buffer) == [([0, 1], [1], "cut"), ([2, 3], [3], "cut")]


def test_the_loop_in_the_docs_records_an_episode():
    script = [steps([(1, 0, 0)]), steps(), steps([], [(1, 5, 2, False)])]
    env = SimpleNamespace(get_steps=lambda name: script[0], set_actions=lambda name, action: None)
    env.step, buffer = lambda: script.pop(0), us.Buffer(10)

    def policy(decisions):
        return ActionTuple(discrete=np.ones((len(decisions), 1), np.int32)), decisions.reward

    run_page(ROOT / "docs/agents.md")["collect"](env, "Walker", policy, buffer, 3)
    assert lives(buffer) == [([0, 5], [2], "terminated")]


def test_calls_out_of_order_are_refused():
    rollout = us.Rollout()
    writer = BehaviorWriter(rollout)
    tick(writer, [(1, 0, 0)])
    before = contents(rollout)
    with pytest.raises(us.InputError, match="call `observe`"):
        writer.act(ActionTuple(discrete=np.ones((1, 1), np.int32)), value=[0])
    with pytest.raises(us.InputTypeError, match="DecisionSteps and then TerminalSteps"):
        writer.observe(*steps([(1, 1, 1)])[::-1])
    writer.observe(*steps([(1, 1, 1)]))
    with pytest.raises(us.InputTypeError, match="ActionTuple"):
        writer.act([[1]], value=[0])
    assert contents(rollout) == before

"""Agents that appear, act and end at their own times."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import contents, every, pairs
from hypothesis import given
from hypothesis import strategies as st

import unspool as us

IDS = [0, -1, 2**70, "a", "0", ("team", 1), None, 1.5, frozenset("xy"), b"z", *range(10, 40)]
ENDS = ["terminated", "truncated", "cut"]
CALLS = st.lists(
    st.tuples(
        st.sampled_from(["act"] * 4 + ["reward", "reward", "end", "cut"]),
        st.lists(st.sampled_from(IDS[:4]) | st.sampled_from(IDS), unique=True) | st.just(IDS),
    ),
    max_size=25,
)


def lives(source):
    episodes = [source.episode(i) for i in range(len(source.lengths))]
    return sorted(
        (e["obs"].tolist(), e["action"].tolist(), e["reward"].tolist(), end)
        for e, end in zip(episodes, source.ends, strict=True)
    )


@given(calls=CALLS, grows=st.booleans())
def test_any_order_of_calls_agrees_with_a_dict_of_lists(calls, grows):
    store, rng = us.Rollout() if grows else us.Buffer(100_000), np.random.default_rng(0)
    writer, live, done = store.agent_writer(), {}, []
    for call, ids in calls:
        ids = ids if call == "act" else [agent for agent in ids if agent in live]
        numbers = rng.integers(1, 1000, len(ids)).astype(np.float32)
        if call == "act":
            writer.act(ids, numbers, -numbers)
            for agent, obs in zip(ids, numbers, strict=True):
                for column, value in zip(
                    live.setdefault(agent, ([], [], [])), (obs, -obs, 0), strict=True
                ):
                    column.append(value)
        elif call == "reward":
            writer.reward(ids, numbers)
            for agent, reward in zip(ids, numbers, strict=True):
                live[agent][2][-1] += reward
        elif call == "end":
            ends = [ENDS[int(number) % 3] for number in numbers]
            writer.end(ids, numbers, end=ends, reward=2 * numbers)
            for agent, final, end in zip(ids, numbers, ends, strict=True):
                obs, actions, rewards = live.pop(agent)
                done.append(([*obs, final], actions, [*rewards[:-1], rewards[-1] + 2 * final], end))
        else:
            writer.cut(ids)
            done += [(o, a[:-1], r[:-1], "cut") for o, a, r in map(live.pop, ids) if len(o) > 1]
        going = [(o, a[:-1], r[:-1], "open") for o, a, r in live.values() if len(o) > 1]
        assert lives(store) == sorted(done + going)
        assert len(writer) == len(live)
        assert [agent in writer for agent in IDS] == [agent in live for agent in IDS]


@pytest.mark.parametrize("capacity", [7, 60, 900])
def test_agents_that_outlive_their_rows_resume_rightly(capacity):
    buffer, rng, ages = us.Buffer(capacity), np.random.default_rng(0), np.zeros(40)
    writer = buffer.agent_writer()
    for _ in range(400):
        ids = np.flatnonzero(rng.random(40) < np.linspace(0.01, 0.6, 40))
        obs = 1000 * ids + ages[ids]
        writer.act(ids, obs, obs)
        writer.reward(ids, obs)
        ages[ids] += 1
        if len(buffer):
            batch = every(buffer)
            assert (batch["next_obs"] == batch["obs"] + 1).all()
            assert (batch["action"] == batch["obs"]).all()
            assert (batch["reward"] == batch["obs"]).all()
    assert len(buffer) > capacity // 4


def test_an_id_can_end_and_start_again_in_one_tick_and_keeps_its_stream():
    rollout = us.Rollout()
    writer = rollout.agent_writer()
    writer.act(["a", "b"], [1, 10], [0, 0])
    writer.end(["a"], [2], end="terminated")
    writer.act(["a", "b"], [5, 11], [0, 0])
    writer.act(["a"], [6], [0])
    assert sorted(pairs(every(rollout))) == [(1, 2), (5, 6), (10, 11)]
    (batch,) = rollout.minibatches(1, by="streams")
    assert batch["obs"].tolist() == [[1, 5], [10, 0]]
    assert batch["first"].tolist() == [[True, True], [True, False]]


def test_the_loser_of_a_turn_based_game_gets_its_last_reward():
    buffer = us.Buffer(10)
    writer = buffer.agent_writer()
    writer.act(["A"], [0], [0])
    writer.act(["B"], [1], [0])
    writer.reward(["A", "B"], [-1, 1])
    writer.end(["A", "B"], [2, 2], end="terminated")
    batch = every(buffer)
    assert (batch["reward"].tolist(), batch["terminated"].tolist()) == ([-1, 1], [True, True])


def test_a_pending_step_goes_into_the_next_rollout_whole():
    rollout = us.Rollout()
    writer = rollout.agent_writer()
    for t in range(3):
        writer.act([7], [t], [t], bonus={"team": torch.zeros(1)}, note=[f"step {t}"])
        writer.reward([7], [1], bonus={"team": [0.5]})
    rollout.clear()
    writer.reward([7], [2], **{"bonus/team": [0.25]})
    writer.end([7], [3], end="truncated")
    episode = rollout.episode(0)
    assert (episode["obs"].tolist(), episode["reward"].tolist()) == ([2, 3], [3])
    assert (episode["bonus"]["team"].tolist(), episode["note"].tolist()) == ([0.75], ["step 2"])


def test_stacks_are_stored_once_and_checked():
    buffer = us.Buffer(100)
    writer = buffer.agent_writer(stacked=3)
    for stack in ([0, 0, 1], [0, 1, 2], [1, 2, 3]):
        writer.act(["a"], [stack], [0])
    with pytest.raises(us.InputError, match="without the oldest frame"):
        writer.act(["a"], [[9, 3, 4]], [0])
    writer.end(["a"], [[2, 3, 4]], end="terminated")
    assert buffer.episode(0)["obs"].tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4]]
    assert buffer.observations == 5


@pytest.mark.parametrize("how", ["close", "drop"])
def test_a_writer_that_goes_cuts_its_episodes(how):
    rollout = us.Rollout()
    writer = rollout.agent_writer()
    for t in range(2):
        writer.act(range(50), np.full(50, t), np.zeros(50))
    if how == "close":
        with writer, pytest.raises(us.InputTypeError, match="cannot be copied"):
            pickle.dumps(writer)
        with pytest.raises(us.InputError, match="closed"):
            writer.act([0], [0], [0])
    else:
        del writer
    assert rollout.ends.tolist() == ["cut"] * 50


@pytest.mark.parametrize("grows", [False, True])
def test_memory_stays_flat_however_many_agents_have_come_and_gone(grows):
    store = us.Rollout(ragged="seen") if grows else us.Buffer(2000, ragged="seen")
    writer, rows = store.agent_writer(), np.zeros(100)

    def generations(numbers):
        for generation in numbers:
            ids = [f"{generation}-{i}" for i in range(100)]
            for _ in range(2):
                writer.act(ids, rows, rows, name=ids, seen=np.ones((100, 3)))
            writer.end(ids, rows, end="terminated")
            if grows and generation % 5 == 4:
                store.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    generations(range(5))
    tracemalloc.start()
    try:
        early, late = generations(range(5, 50)), generations(range(50, 300))
    finally:
        tracemalloc.stop()
    assert late - early < 250_000  # 25,000 ids alone would take ten times that


OBS = {"x": np.zeros((2, 3))}
BAD_CALLS = [
    (lambda w: w.reward(["a", "z"], [1, 1]), "reward: agent 'z' has no pending step"),
    (lambda w: w.end(["z", "a"], OBS, end="cut"), "end: agent 'z' has no pending step"),
    (lambda w: w.cut(["a", "z"]), "cut: agent 'z' has no pending step"),
    (lambda w: w.reward(["a", "b"], 1.0), r"'reward' must have shape \(2,\), got \(\)"),
    (lambda w: w.reward(["a", "b"], [[1, 1]]), r"'reward' must have shape \(2,\), got \(1, 2\)"),
    (lambda w: w.reward(["a", "b"], [1, np.nan]), "'reward' holds nan"),
    (lambda w: w.reward(["a", "b"], [1, 3e38]), "'reward' must be finite"),
    (lambda w: w.reward(["a"], [1], valu=[1]), "'valu' is not a field"),
    (lambda w: w.reward(["a"], [1], action=[1]), "'action' cannot collect reward"),
    (lambda w: w.reward(["a", "a"], [1, 1]), "agent 'a' is repeated"),
    (lambda w: w.reward("ab", [1, 1]), "ids must be a list"),
    (lambda w: w.reward({"a", "b"}, [1, 2]), "ids must be a list"),
    (lambda w: w.reward([["a"]], [1]), "each id must be hashable"),
    (lambda w: w.act([np.nan, "a"], OBS, [0, 0], value=[0, 0]), "nan"),
    (lambda w: w.act(np.array([0.5, np.nan]), OBS, [0, 0], value=[0, 0]), "nan"),
    (lambda w: w.act(list(torch.arange(2)), OBS, [0, 0], value=[0, 0]), "hash by identity"),
    (lambda w: w.act(["a", "c"], OBS, [0, 0]), "'value' is missing"),
    (lambda w: w.act(["a", "c"], OBS, [0, 0], value=[[0, 0]]), r"'value'.*got \(1, 2\)"),
    (lambda w: w.act(["a", "c"], OBS, [0, 0.5], value=[0, 0]), "'action'.*cannot hold 0.5"),
    (lambda w: w.act(["a", "c"], OBS, [0, 0], value=[0, np.nan]), "'value' holds nan"),
    (lambda w: w.act(["a"], OBS, [0], value=[0]), r"'obs/x' must have shape \(1, 3\)"),
    (lambda w: w.act([], OBS, [0, 0], value=[0, 0]), "no ids, but 'obs/x' has 2 rows"),
    (lambda w: w.act(["a", "b"], OBS, [0, 0], value=[0, 0], reward=[1, 1]), "`writer.reward`"),
    (lambda w: w.end(["a", "b"], OBS, end="done"), "end must be one of"),
    (lambda w: w.end(["a", "b"], OBS, end=["cut"]), "2 ids, but 1 kinds"),
    (lambda w: w.end(["a", "b"], {"y": 0}, end="cut"), "'obs/x' is missing"),
    (lambda w: w.end(["a", "b"], OBS, end="cut", reward=[1, np.inf]), "must be finite"),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS)
def test_a_bad_call_is_refused_by_name_and_changes_nothing(call, message):
    def run(disturb):
        rollout = us.Rollout()
        writer = rollout.agent_writer()
        for _ in range(3):
            writer.act(["a", "b"], OBS, np.arange(2), value=np.ones(2))
            writer.reward(["a", "b"], np.array([1, 3e38], np.float32))
        disturb(writer)
        writer.end(["a", "b"], OBS, end="terminated")
        return contents(rollout), len(writer)

    def disturb(writer):
        with pytest.raises(us.InputError, match=message):
            call(writer)

    assert run(disturb) == run(lambda writer: None)


def test_a_refused_first_call_fixes_no_schema_and_ticks_may_be_empty():
    buffer = us.Buffer(10)
    writer = buffer.agent_writer()
    writer.act([], [], [])
    with pytest.raises(us.InputError, match="'obs' holds nan"):
        writer.act([1], [[np.nan]], [0])
    with pytest.raises(us.RangeError, match="agent 1 has no pending step"):
        writer.reward([1], [1])
    writer.act([1], [4], [0])
    writer.act([], [], [])
    writer.reward([], [])
    writer.end([], [], end="cut")
    writer.end([1], [5], end="cut")
    assert pairs(every(buffer)) == [(4, 5)]

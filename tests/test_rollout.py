"""A rollout's growth, clearing and derived fields."""

import gc
import weakref
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from helpers import add, contents, every, pairs, play
from hypothesis import given
from hypothesis import strategies as st

import unspool as us

MOVES = st.lists(
    st.tuples(
        st.sampled_from(["add"] * 5 + ["clear", "take", "take one", "episode", "cut", "derive"]),
        st.integers(1, 25),
    ),
    max_size=14,
)


def episodes_of(source):
    return [(source.episode(i)["obs"].tolist(), end) for i, end in enumerate(source.ends)]


@given(moves=MOVES, envs=st.integers(1, 4), stacked=st.sampled_from([None, 3]))
def test_writes_clears_and_takes_agree_with_lists(moves, envs, stacked):
    rng, rollout = np.random.default_rng(len(moves)), us.Rollout()
    writer = rollout.writer(num_envs=envs, autoreset="disabled", stacked=stacked)
    replay = us.Transitions(rollout, priority=us.Prioritized(), seed=0)
    episodes, current, ids, taken = [], [None] * envs, set(), []
    obs, ends = rng.random((envs, 3)), np.zeros(envs, bool)

    def stored():
        return [episode for episode in episodes if len(episode[0]) > 1]

    for move, amount in moves:
        if move == "add":
            for _ in range(amount):
                after, ends = np.c_[obs[:, 1:], rng.random(envs)], rng.random(envs) < 0.12
                writer.add(obs, obs[:, 0], obs[:, 1], after, ends, np.zeros(envs, bool))
                for env in range(envs):
                    if current[env] is None:
                        episodes.append([[obs[env].tolist()], "open"])
                        current[env] = episodes[-1]
                    current[env][0].append(after[env].tolist())
                    if ends[env]:
                        current[env][1], current[env] = "terminated", None
                obs = np.where(ends[:, None], rng.random((envs, 3)), after)
        elif move == "episode":
            stacks = np.lib.stride_tricks.sliding_window_view(rng.random(amount + 3), 3)
            fields = {"obs": stacks, "action": stacks[:-1, 0], "reward": stacks[:-1, 1]}
            rollout.add_episode(fields, end="truncated", stacked=stacked)
            episodes.append([stacks.tolist(), "truncated"])
        elif move == "cut":
            writer.cut()
            for episode in filter(None, current):
                episode[1] = "cut"
            current = [None] * envs
        elif move == "clear":
            ids.update(rollout["id"].tolist())
            rollout.clear()
            for episode in episodes:
                del episode[0][:-1]
        elif move == "derive" and len(rollout):
            rollout["twice"] = 2 * rollout["action"]
        elif move.startswith("take"):
            finished = [episode for episode in stored() if episode[1] != "open"]
            count = min(len(finished), 1) if move == "take one" else None
            taken.append((rollout.take_finished(count), list(map(tuple, finished[:count]))))
            episodes = [e for e in episodes if not any(e is gone for gone in finished[:count])]

        assert episodes_of(rollout) == list(map(tuple, stored()))
        assert rollout.finished == sum(end != "open" for _, end in stored())
        steps = [pair for frames, _ in stored() for pair in pairwise(frames)]
        assert len(rollout) == len(steps)
        assert not ids & set(rollout["id"].tolist())
        if steps:
            assert rollout["obs"].tolist() == [before for before, _ in steps]
            assert rollout["action"].tolist() == [before[0] for before, _ in steps]
            batch = replay.sample(16)
            assert all(pair in steps for pair in pairs(batch))
            assert ("twice" in batch) == ("twice" in rollout)
            replay.update_priorities([*batch["id"], *ids], np.ones(16 + len(ids)))
            if "twice" in rollout:
                assert (rollout["twice"] == 2 * rollout["action"]).all()
    for other, expected in taken:
        assert episodes_of(other) == expected


def test_streams_of_a_real_vector_environment_carry_on_through_clears():
    envs, rollout, whole = gym.make_vec("CartPole-v1", num_envs=5), us.Rollout(), us.Buffer(9999)
    writers, seen = [rollout.writer(envs), whole.writer(envs)], []
    obs, _ = envs.reset(seed=0)
    envs.action_space.seed(0)
    for call in range(1, 201):
        action = envs.action_space.sample()
        after, *outcome = envs.step(action)
        for writer in writers:
            writer.add(obs, action, outcome[0], after, *outcome[1:])
        obs = after
        if call % 20 == 0:
            seen += pairs(every(rollout))
            rollout.clear()
    assert sorted(seen) == sorted(pairs(every(whole)))


def test_memory_stays_flat_from_one_rollout_to_the_next():
    rollout, sizes = us.Rollout(), []
    writer = rollout.writer()
    for _ in range(60):
        for _ in range(10):
            play(writer, range(9), end="terminated")
        rollout["extra"] = np.ones(80)
        sizes.append((rollout.nbytes, len(rollout._store.columns.arrays["obs"])))
        rollout.clear()
    assert max(sizes[30:]) <= max(sizes[:5])


def test_a_dropped_rollout_frees_its_memory_at_once():
    rollout = add(us.Rollout(), [0, 1, 2], end="cut")
    rollout["value"] = np.zeros(2)
    rollout.gae(gamma=1, lam=1, bootstrap=lambda batch: [0])
    next(rollout.minibatches(2))
    column = weakref.ref(rollout._store.columns.arrays["obs"])
    gc.disable()
    try:
        del rollout
        assert column() is None
    finally:
        gc.enable()


def test_asking_for_two_episodes_gives_ten_rows():
    rollout = us.Rollout()
    writer, t = rollout.writer(num_envs=3, autoreset="disabled"), np.zeros(3)
    while rollout.finished < 2:
        ended = t + 1 == [3, 7, 50]
        writer.add(t, t, t, t + 1, ended, np.zeros(3, bool))
        t = np.where(ended, 100, t + 1)
    whole = rollout.take_finished(2)
    assert (whole.lengths.tolist(), len(whole["obs"])) == ([3, 7], 10)
    assert (rollout.lengths.tolist(), rollout.finished) == ([7, 4], 0)
    with pytest.raises(us.InputError, match="with 0 episodes finished"):
        rollout.take_finished(1)


def test_fields_have_a_row_per_step_in_episode_order():
    rollout = add(add(us.Rollout(), [1, 2, 3]), [7, 8])
    assert rollout["obs"].tolist() == [1, 2, 7]
    rollout["reward"] = rollout["reward"] * [1, 2, 3]
    rollout["target"] = {"name": ["a", "b", "c"], "pair": (np.ones((3, 2)), np.arange(3))}
    assert rollout.episode(1)["reward"].tolist() == [3]
    assert rollout["target"]["name"].tolist() == ["a", "b", "c"]
    assert rollout["target/pair"][1].tolist() == rollout["target/pair/1"].tolist() == [0, 1, 2]
    rollout["reward"][:] = 0
    assert rollout["reward"].tolist() == [1, 2, 3]
    del rollout["target/pair"]
    assert list(rollout["target"]) == ["name"]


def test_a_derived_field_is_never_served_for_steps_that_lack_it():
    rollout = add(us.Rollout(), [1, 2, 3])
    rollout["score"] = [1.0, 2.0]
    add(rollout, [7, 8])
    assert "score" not in rollout
    for read in (lambda: rollout["score"], lambda: rollout.minibatches(1)):
        with pytest.raises(us.FieldError, match="'score' was derived before the newest steps"):
            read()
    rollout["score"] = np.ones((3, 2), np.int8)
    assert next(rollout.minibatches(1))["score"].shape == (3, 2)
    rollout.clear()
    add(rollout, [1, 2, 3, 4])
    assert "score" not in next(rollout.minibatches(1))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("advantage", np.ones((1, 3)), r"'advantage'.* must have shape \(3,\), got \(1, 3\)"),
        ("advantage", np.ones((3, 1)), r"'advantage'.* must have shape \(3,\), got \(3, 1\)"),
        ("advantage", np.ones((3, 3)), r"'advantage'.* must have shape \(3,\), got \(3, 3\)"),
        ("new", np.ones((1, 3)), r"'new'.* each of 3 steps.* got \(1, 3\)"),
        ("new", 1.0, r"'new'.* must have shape \(3,\), got \(\)"),
        ("new", {"a": np.ones(3), "b": [0, np.nan, 0]}, "'new/b'.* holds nan"),
        ("old", np.ones((3, 1)), r"'old'.* must have shape \(3,\)"),
        ("old", [0.5, 1, 2], "'old'.* cannot hold 0.5"),
        ("old/part", np.ones(3), "'old' cannot be both an array"),
        ("reward", [0, np.inf, 0], "'reward'.* must be finite"),
        ("obs", np.ones(3), "'obs' cannot be set by step"),
        ("weight", np.ones(3), "batches use the key 'weight'"),
        (0, np.ones(3), "named by strings"),
    ],
)
def test_a_bad_field_is_refused_by_name_and_changes_nothing(name, value, message):
    rollout = add(us.Rollout(), [0, 1, 2, 3])
    rollout["old"] = [1, 2, 3]
    before = contents(rollout)
    with pytest.raises(us.InputError, match=message):
        rollout[name] = value
    assert contents(rollout) == before


def test_written_fields_cannot_be_dropped_and_unknown_ones_are_named():
    rollout = add(us.Rollout(), [0, 1])
    with pytest.raises(us.FieldError, match="'reward' is written with every step"):
        del rollout["reward"]
    with pytest.raises(us.FieldError, match=r"names 'rewards', but the fields are 'obs'"):
        rollout["rewards"]


def test_an_empty_rollout_says_so():
    used = add(us.Rollout(), [0, 1])
    used.clear()
    for rollout in (us.Rollout(), used, used.take_finished(), us.Rollout().take_finished()):
        assert "0 steps" in repr(rollout)
        rollout.clear()
        with pytest.raises(us.EmptyError):
            rollout.minibatches(1)
        with pytest.raises(us.EmptyError):
            rollout.gae(gamma=1, lam=1, bootstrap=None)
        with pytest.raises(us.EmptyError):
            rollout["new"] = []
        assert len(add(rollout, [0, 1])) == 1
        rollout.clear()


def test_a_text_observation_still_follows_on_once_its_rows_are_gone():
    rollout = us.Rollout()
    writer = rollout.writer()
    for t in range(600):
        writer.add(f"state {t}", 0, 0, f"state {t + 1}", False, False)
        rollout.clear()
    writer.add("state 600", 0, 0, "end", True, False)
    assert us.Windows(rollout, {"step": 0}).at([0], [0])["step"].tolist() == [600]

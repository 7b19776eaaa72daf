"""Windows: worked cases, how often each is drawn, and what is refused."""

from collections import Counter

import numpy as np
import pytest
from helpers import add, play

import unspool as us


def episodes(*lengths, capacity=1000):
    """Step t of episode e has the observation and action 100e + t."""
    buffer = us.Buffer(capacity)
    for number, length in enumerate(lengths):
        add(buffer, 100 * number + np.arange(length + 1))
    return buffer


def all_of(windows, field="action"):
    (batch,) = windows.epoch(10**6)
    return sorted(batch[field].tolist())


def test_no_window_crosses_an_episode():
    windows = us.Windows(episodes(2, 3), range(3), full=True, seed=0)
    assert all_of(windows) == [[100, 101, 102]]
    assert (windows.sample(50)["action"] == [100, 101, 102]).all()


def test_no_window_crosses_the_write_head():
    buffer = us.Buffer(4)
    writer = buffer.writer()
    play(writer, range(6))
    assert all_of(us.Windows(buffer, {"obs": [0, 1]}, full=True), "obs") == [[2, 3], [3, 4], [4, 5]]


def test_a_short_episode_comes_with_a_mask():
    batch = us.Windows(episodes(2, 5), range(4)).at([0, 1], [0, 0])
    assert batch["mask"]["action"].tolist() == [[True, True, False, False], [True] * 4]
    assert batch["mask"]["obs"][0].tolist() == [True, True, True, False]
    assert batch["obs"][0].tolist() == [0, 1, 2, 2]
    assert batch["terminated"][0].tolist() == [False, True, False, False]
    assert set(batch) == {"obs", "action", "reward", "first", "terminated", "id", "mask"}


def test_every_start_occurs():
    assert set(us.Windows(episodes(3), range(2), full=True, seed=0).sample(50)["action"][:, 0]) == {
        0,
        1,
    }


def test_windows_from_the_start():
    assert all_of(us.Windows(episodes(2, 6), range(3), starts=True, pad=-1)) == [
        [0, 1, -1],
        [100, 101, 102],
    ]


def test_a_negative_offset_does_not_wrap_round():
    batch = us.Windows(add(us.Buffer(9), range(10, 15)), {"obs": [-2, 0]}).at([0], [0])
    assert (batch["obs"].tolist(), batch["mask"]["obs"].tolist()) == ([[10, 10]], [[False, True]])


def test_a_view_numbers_its_episodes_by_place():
    batch = us.Windows(episodes(2, 3, 4).select([1, 2]), range(5)).at([0, 1], [0, 0])
    assert batch["mask"]["action"].sum(1).tolist() == [3, 4]


def test_a_far_offset_is_real_in_a_long_episode():
    batch = us.Windows(episodes(200), {"action": 150}).at([0, 0], [0, 50])
    assert (batch["action"].tolist(), batch["mask"]["action"].tolist()) == (
        [150, 199],
        [True, False],
    )


def test_rewards_past_the_end_are_masked():
    buffer = add(add(us.Buffer(9), [0, 1, 2], [1, 2]), [5, 6], [9])
    batch = us.Windows(buffer, {"reward": range(3)}, pad=0).at([0], [0])
    assert (batch["reward"].tolist(), batch["mask"]["reward"].tolist()) == (
        [[1, 2, 0]],
        [[1, 1, 0]],
    )


def test_a_renamed_field_keeps_its_mask_and_an_unknown_one_has_none():
    view = episodes(2).rename({"action": "robot/joints"})
    batch = us.Windows(view, {"robot": range(4)}).at([0], [0])
    assert (
        batch["mask"]["robot/joints"].tolist() == batch["mask"]["robot"].tolist() == [[1, 1, 0, 0]]
    )
    with pytest.raises(KeyError):
        batch["mask"]["action"]


def test_fields_of_a_nest_have_their_own_offsets_and_pads():
    buffer = us.Buffer(9, ragged="seen")
    fields = {"obs": {"a": [1, 2], "b": [[3, 4], [5, 6]]}, "legal": [[True, False]], "task": ["go"]}
    buffer.add_episode(fields | {"seen": [[7, 8]], "step": [42]}, end="cut")
    pad = {"obs": -1, "obs/b": [8, 9], "legal": True, "task": "", "seen": 5}
    batch = us.Windows(buffer, {...: [0, 1], "obs": 0, "obs/b": [1, 2]}, pad=pad).at([0], [0])
    assert (batch["obs"]["a"].tolist(), batch["obs"]["b"].tolist()) == ([1], [[[5, 6], [8, 9]]])
    assert "obs" not in batch["mask"]
    assert batch["legal"].tolist() == [[[True, False], [True, True]]]
    assert (batch["task"].tolist(), batch["step"].tolist()) == ([["go", ""]], [[42, 42]])
    assert (batch["seen"].tolist(), batch["mask"]["seen"].sum()) == ([[[7, 8], [5, 5]]], 2)


@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.parametrize(
    ("weigh", "shares"),
    [("steps", [1 / 12] * 12), ("episodes", [1 / 3] + [1 / 6] * 2 + [1 / 27] * 9)],
)
def test_steps_or_episodes_are_equally_likely(weigh, shares, as_view):
    source = episodes(1, 2, 9).select(slice(None)) if as_view else episodes(1, 2, 9)
    drawn = Counter(
        us.Windows(source, range(4), weigh=weigh, seed=0).sample(60_000)["action"][:, 0]
    )
    np.testing.assert_allclose([drawn[key] / 60_000 for key in sorted(drawn)], shares, rtol=0.08)


@pytest.mark.parametrize("weigh", ["steps", "episodes"])
def test_rare_full_windows_are_found(weigh):
    windows = us.Windows(
        episodes(*[1] * 3000, 6, capacity=9000), range(5), full=True, weigh=weigh, seed=0
    )
    assert set(windows.sample(200)["action"][:, 0]) == {300_000, 300_001}


def test_no_window_joins_two_environments():
    buffer, never = us.Buffer(300), np.zeros(5, bool)
    writer = buffer.writer(num_envs=5, autoreset="disabled")
    for t in range(200):
        obs = 1000 * np.arange(5) + t
        writer.add(obs, obs, obs, obs + 1, never, never)
    batch = us.Windows(buffer, range(-8, 9), full=True, seed=0).sample(4000)
    assert (np.diff(batch["obs"]) == 1).all()
    assert set(batch["obs"][:, 0] // 1000) == set(range(5))


def test_burn_in_reads_one_state_and_writes_back_the_rest():
    buffer = us.Buffer(20)
    buffer.add_episode({"obs": np.arange(7), "state": 10.0 * np.arange(6)}, end="cut")
    span = range(-2, 3)
    windows = us.Windows(
        buffer, {"obs": span, "id": span, "state": -2}, priority=us.Prioritized(1, 1, 0)
    )
    batch = windows.at([0, 0], [1, 5])
    assert batch["state"].tolist() == [0, 30]
    assert batch["id"].tolist() == [[-1, 0, 1, 2, 3], [3, 4, 5, -1, -1]]
    buffer.update(batch["id"], state=-batch["obs"])
    assert buffer.episode(0)["state"].tolist() == [0, -1, -2, -3, -4, -5]
    windows.update_priorities(batch["id"][:, 2], [1, 4])
    assert windows.at([0, 0], [1, 5])["weight"].tolist() == [1, 0.25]


@pytest.mark.parametrize("offsets", [{"obs": range(4)}, {"action": range(3), "obs": 0}])
def test_a_full_window_gets_its_priority_when_its_last_step_comes(offsets):
    buffer = us.Buffer(50)
    writer = buffer.writer()
    windows = us.Windows(buffer, offsets, full=True, priority=us.Prioritized(1, 1, 0), seed=0)
    play(writer, range(4))
    for newest in range(1, 6):
        windows.update_priorities([newest - 1], [newest])
        play(writer, [newest + 2, newest + 3])
        batch = windows.sample(500)
        weights = {i: 1 / min(i + 1, newest) for i in range(newest + 1)}
        assert dict(zip(batch["id"], batch["weight"], strict=True)) == pytest.approx(weights)


def test_return_to_go_follows_a_rollout_as_it_changes():
    rollout = us.Rollout()
    writer = rollout.writer()
    windows = us.Windows(rollout, {"return_to_go": range(3)}, starts=True)
    play(writer, [0, 1, 2], [1, 2])
    with pytest.raises(us.EmptyError, match="an episode that has ended"):
        windows.sample(1)
    del writer
    assert all_of(windows, "return_to_go") == [[3, 2, 0]]
    rollout["reward"] = [5, 5]
    add(rollout, range(200))
    assert all_of(windows, "return_to_go") == [[10, 5, 0], [199, 198, 197]]
    rollout.take_finished(1)
    assert all_of(windows, "return_to_go") == [[199, 198, 197]]


def test_the_same_seed_gives_the_same_large_batches():
    buffer = episodes(*range(1, 60), capacity=3000)
    first, second = (us.Windows(buffer, range(-5, 75), pad=-1, seed=3).sample(3000) for _ in "ab")
    np.testing.assert_equal(first, second)
    expected = first["action"][:, 5:6] + np.arange(-5, 75)
    assert (first["action"] == np.where(first["mask"]["action"], expected, -1)).all()


@pytest.mark.parametrize(
    ("offsets", "options", "message"),
    [
        ({"actions": [0]}, {}, "offsets names 'actions', but the fields are"),
        ({3: [0]}, {}, "offsets must be a name"),
        ([], {}, "an integer or a list of some"),
        ([[0, 1]], {}, "an integer or a list of some"),
        ({"obs": [0.5]}, {}, "the offsets of 'obs' must be integers"),
        (range(10**30), {}, "at most 1,048,576"),
        ([2**62], {}, "offsets must be from"),
        (range(9), {"full": True}, "needs 8 steps after it"),
        ([0], {"pad": "zero"}, "pad value of 'obs'"),
        ([0], {"pad": {"rewards": 0}}, "pad names 'rewards'"),
        ([0], {"pad": np.inf}, "must be finite"),
        ([0], {"weigh": "episodes", "priority": us.Prioritized()}, "both say how likely"),
    ],
)
def test_bad_options_name_their_cause(offsets, options, message):
    with pytest.raises(us.UnspoolError, match=message):
        us.Windows(episodes(3), offsets, **options).sample(1)

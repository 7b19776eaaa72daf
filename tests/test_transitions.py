"""Targets, n-step sums and the ways of choosing anchors, on inputs worked by hand."""

import gc

import numpy as np
import pytest
from helpers import add, every, pairs, plain, play

import unspool as us


def targets(batch, next_value):
    return (batch["reward"] + batch["discount"] * next_value).tolist()


def test_truncated_step_keeps_its_final_observation_and_bootstraps():
    buffer = us.Buffer(100)
    writer = buffer.writer()
    play(writer, [10, 11, 12], end="truncated")
    play(writer, [20, 21])
    batch = every(buffer)
    assert pairs(batch) == [(10, 11), (11, 12), (20, 21)]
    assert batch["discount"].tolist() == [0.5, 0.5, 0.5]


@pytest.mark.parametrize(
    ("end", "reward", "value", "target"),
    [("truncated", 1, 10, 6), ("terminated", 1, 10, 1), ("truncated", 0, 2, 1), ("cut", 1, 10, 6)],
)
def test_only_termination_stops_the_bootstrap(end, reward, value, target):
    assert targets(every(add(us.Buffer(9), [0, 1], [reward], end)), value) == [target]


def test_environments_that_end_together_keep_their_own_endings():
    buffer = us.Buffer(100)
    writer = buffer.writer(num_envs=3, autoreset="disabled")
    writer.add([0, 1, 2], [0] * 3, [1] * 3, [3, 4, 5], [True, False, True], [False, True, True])
    assert targets(every(buffer), 4) == [1, 3, 1]
    assert buffer.ends.tolist() == ["terminated", "truncated", "terminated"]


def test_truncated_sum_bootstraps_from_the_final_observation():
    assert targets(every(add(us.Buffer(9), [0, 1, 2], end="truncated"), n_step=9), 8) == [3.5, 5]


def test_sum_does_not_cross_episodes():
    buffer = add(add(us.Buffer(9), [0, 1], [1], "truncated"), [5, 6], [100])
    assert targets(every(buffer, n_step=3), 0) == [1, 100]


def test_sums_stop_at_termination():
    batch = every(add(us.Buffer(9), range(4), [1, 2, 4]), n_step=3)
    assert batch["reward"].tolist() == [3, 4, 4]
    assert batch["discount"].tolist() == [0, 0, 0]


def test_flag_is_that_of_the_last_step_summed():
    batch = every(add(us.Buffer(9), range(5), [1, 2, 3, 4]), n_step=3)
    assert targets(batch, 100)[1] == 4.5
    assert batch["terminated"].tolist() == [False, True, True, True]


def test_n_step_pairs_leave_stored_observations_alone():
    buffer = add(us.Buffer(9), range(5))
    assert pairs(every(buffer, n_step=2)) == [(0, 2), (1, 3), (2, 4), (3, 4)]
    assert buffer.episode(0)["obs"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("steps", [5, 400])
def test_one_write_equals_single_writes(steps):
    obs, reward = np.arange(steps + 1), np.arange(steps) % 7
    singly = us.Buffer(1000)
    play(singly.writer(), obs, reward, "terminated")
    assert plain(every(singly, n_step=3)) == plain(
        every(add(us.Buffer(1000), obs, reward), n_step=3)
    )


def test_sum_stops_at_an_unannounced_reset():
    buffer = us.Buffer(100)
    writer = buffer.writer()
    play(writer, [0, 1, 2, 3, 4])
    play(writer, [10, 11, 12, 13])
    row = us.Transitions(buffer, n_step=3, gamma=0.5).at([0], [3])
    assert pairs(row) == [(3, 4)]
    assert row["discount"].tolist() == [0.5]
    assert buffer.ends.tolist() == ["cut", "open"]


def test_open_episode_is_sampled_up_to_its_newest_step():
    buffer = us.Buffer(8)
    play(buffer.writer(), [1, 2, 3])
    assert set(pairs(us.Transitions(buffer, seed=0).sample(200))) == {(1, 2), (2, 3)}


def test_no_pair_crosses_the_write_head():
    buffer = us.Buffer(4)
    play(buffer.writer(), range(6))
    assert set(pairs(us.Transitions(buffer, seed=0).sample(200))) == {(2, 3), (3, 4), (4, 5)}


def test_interleaved_streams_are_never_joined():
    buffer, starts, never = us.Buffer(300), 1000 * np.arange(5), np.zeros(5, bool)
    writer = buffer.writer(num_envs=5, autoreset="next_step")
    for t in range(200):
        writer.add(starts + t, starts, np.ones(5), starts + t + 1, never, never)
    batch = every(buffer, n_step=4)
    assert (batch["next_obs"] == np.minimum(batch["obs"] + 4, batch["action"] + 200)).all()


@pytest.mark.parametrize(
    ("end", "expected"), [("terminated", [(0, 1), (1, 2), (2, 2)]), ("cut", [(0, 1), (1, 2)])]
)
def test_missing_final_observation_is_not_invented(end, expected):
    buffer = add(add(us.Buffer(9), [0, 1, 2], end=end, final_obs=False), [7, 8])
    batch = every(buffer.select([0]))
    assert pairs(batch) == expected
    assert batch["discount"].tolist() == [0.5, 0.5, 0][: len(expected)]
    assert buffer.final_obs.tolist() == [False, True]
    assert len(buffer) == 4


@pytest.mark.parametrize("through_view", [False, True])
def test_every_step_is_drawn_equally_often(through_view):
    buffer = us.Buffer(5000)
    for start, steps in ((0, 1), (10, 2), (20, 9)):
        add(buffer, start + np.arange(steps + 1))
    source = buffer.select([2, 0, 1]) if through_view else buffer
    counts = np.unique(us.Transitions(source, seed=0).sample(120_000)["obs"], return_counts=True)[1]
    np.testing.assert_allclose(counts, [10_000] * 12, rtol=0.04)


def test_rare_anchors_are_still_drawn_uniformly():
    buffer = add(us.Buffer(3000), [1, 2, 3])
    for _ in range(2000):
        add(buffer, [0], end="cut", final_obs=False)
    drawn = us.Transitions(buffer, seed=0).sample(4000)["obs"]
    assert set(drawn) == {1, 2}
    assert drawn.mean() == pytest.approx(1.5, abs=0.03)


def test_draws_depend_on_the_seed_and_the_draw_number_alone():
    buffer = add(us.Buffer(10_000), range(9000))
    first, again, other = (us.Transitions(buffer, seed=seed) for seed in (0, 0, 1))
    draws = [first.sample(50)["id"], first.sample(50)["id"], other.sample(50)["id"]]
    assert again.sample(30_000)["id"][:50].tolist() == draws[0].tolist()
    assert again.sample(50)["id"].tolist() == draws[1].tolist()
    assert len(np.unique(draws)) > 140
    assert us.Transitions(buffer).seed != us.Transitions(buffer).seed


@pytest.mark.parametrize("width", [0, 1, 2, 3, 7, 9, 31, 33, 65, 128, 129, 191, 513, 4095, 5000])
@pytest.mark.parametrize("size", [1, 700])
def test_fields_of_any_width_come_back_whole_contiguous_and_aligned(width, size):
    rng = np.random.default_rng(width)
    obs, action = rng.integers(256, size=(41, width), dtype=np.uint8), rng.random((40, 3))
    buffer = us.Buffer(41)
    writer = buffer.writer()
    for t in range(40):
        writer.add(obs[t], action[t], t, obs[t + 1], False, False, half=np.float16(t))
    batch = us.Transitions(buffer, seed=0).sample(size)
    t = batch["reward"].astype(int)
    np.testing.assert_equal([batch["obs"], batch["next_obs"]], [obs[t], obs[t + 1]])
    np.testing.assert_equal([batch["action"], batch["half"]], [action[t], t])
    assert all(
        a.flags.c_contiguous and a.flags.aligned and a.flags.writeable for a in batch.values()
    )


@pytest.mark.parametrize("width", [2, 20_000])
def test_no_later_call_changes_a_batch(width):
    obs = np.random.default_rng(0).random((51, width))
    buffer = us.Buffer(60)
    buffer.add_episode({"obs": obs, "reward": np.arange(50)}, end="cut")
    replay = us.Transitions(buffer, seed=0)
    kept = [replay.sample(8)["obs"][2:].T[::2] for _ in range(6)]  # views of views
    copies = [array.copy() for array in kept]
    gc.collect()
    for _ in range(10):
        replay.sample(8)["obs"][:] = -1
    np.testing.assert_equal(kept, copies)
    np.testing.assert_equal(buffer.episode(0)["obs"], obs)


def test_keeping_a_small_output_does_not_keep_the_observations():
    buffer = us.Buffer(10)
    buffer.add_episode({"obs": np.zeros((3, 9999)), "action": [0, 1], "reward": [0, 1]}, end="cut")
    batch = us.Transitions(buffer).sample(32)
    assert all(batch[key].base.nbytes < 2000 for key in ("id", "reward", "action"))


def test_epoch_gives_each_anchor_once_in_a_new_order():
    replay = us.Transitions(add(us.Buffer(200), range(101)), seed=0)
    first, second = ([batch["id"].tolist() for batch in replay.epoch(32)] for _ in range(2))
    assert [len(ids) for ids in first] == [32, 32, 32, 4]
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(100))
    assert first != second
    assert len(replay.epoch(32)) == 4
    assert [len(batch["id"]) for batch in replay.epoch(32, drop_last=True)] == [32] * 3


def test_epoch_leaves_out_steps_that_come_or_go_meanwhile():
    buffer = add(us.Buffer(21), range(21))
    epoch = us.Transitions(buffer, seed=0).epoch(2)
    add(buffer, 100 + np.arange(15))
    assert sorted(np.concatenate([batch["obs"] for batch in epoch])) == [15, 16, 17, 18, 19]


def test_at_counts_from_the_first_stored_step():
    replay = us.Transitions(add(add(us.Buffer(7), range(6)), [10, 11, 12]))
    assert pairs(replay.at([0, 1, -1, 0], [0, 1, 0, 2])) == [(2, 3), (11, 12), (10, 11), (4, 5)]
    assert replay.at([], [])["obs"].shape == (0,)

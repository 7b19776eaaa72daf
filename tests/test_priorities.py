"""Prioritized replay."""

import numpy as np
import pytest
from helpers import add, play

import unspool as us


def prioritized(priorities, capacity=50, alpha=1.0, beta=1.0):
    """A sampler over one episode whose step t has observation t, id t and the t-th priority."""
    buffer = add(us.Buffer(capacity), range(len(priorities) + 1))
    replay = us.Transitions(buffer, priority=us.Prioritized(alpha, beta, eps=0), seed=0)
    replay.update_priorities(np.arange(len(priorities)), priorities)
    return replay


def shares(replay, draws=100_000):
    return np.bincount(replay.sample(draws)["obs"].astype(int)) / draws


def masses(replay):
    """Each step's mass over the least, read from its weight at beta 1."""
    lengths = replay.source.lengths
    steps = np.concatenate([np.arange(length) for length in lengths])
    return 1 / replay.at(np.repeat(np.arange(len(lengths)), lengths), steps)["weight"]


def test_draws_and_weights_follow_priorities():
    replay = prioritized([1, 3])
    np.testing.assert_allclose(shares(replay), [0.25, 0.75], atol=0.01)
    batch = replay.sample(100)
    np.testing.assert_allclose(batch["weight"], np.where(batch["obs"] == 0, 1, 1 / 3))


def test_last_step_gets_its_share():
    np.testing.assert_allclose(shares(prioritized([1, 1, 2], 4)), [0.25, 0.25, 0.5], atol=0.01)


@pytest.mark.parametrize("capacity", [2, 8, 9, 64, 65, 513, 5000])
def test_draws_are_proportional_in_a_tree_of_any_depth(capacity):
    priorities = np.random.default_rng(0).random(capacity - 1) * 9 + 0.5
    expected, draws = priorities**0.6 / (priorities**0.6).sum(), 400_000
    drawn = shares(prioritized(priorities, capacity, alpha=0.6), draws)
    chi_square = (draws * (drawn - expected) ** 2 / expected).sum()
    assert chi_square < capacity + 4 * (2 * capacity) ** 0.5


def test_total_does_not_drift():
    replay = prioritized([1, 0])
    replay.update_priorities([1], [1e8])
    replay.update_priorities([1], [0])
    assert replay._ready[1].sums[:8].sum() == 1
    assert shares(replay).tolist() == [1]


@pytest.mark.parametrize(("alpha", "largest", "mass"), [(1, 2.6, 2.6), (0.5, 4, 2)])
def test_new_step_gets_the_largest_priority_so_far(alpha, largest, mass):
    replay = prioritized([1, largest], alpha=alpha)
    replay.update_priorities([1], [1])
    add(replay.source, [5, 6])
    np.testing.assert_allclose(masses(replay), [1, 1, mass], rtol=1e-6)


def test_step_written_before_an_update_keeps_the_earlier_largest():
    replay = prioritized([1, 2])
    add(replay.source, [5, 6])
    replay.update_priorities([0], [8])
    np.testing.assert_allclose(masses(replay), [4, 1, 1])


def test_only_live_steps_are_drawn():
    buffer, start = us.Buffer(10), 0
    replay = us.Transitions(buffer, priority=us.Prioritized(), seed=0)
    for steps in (4, 4, 4, 9):
        add(buffer, start + np.arange(steps + 1))
        start += 100
        batch = replay.sample(500)
        live = np.concatenate([buffer.episode(i)["action"] for i in range(len(buffer.lengths))])
        assert set(batch["obs"]) == set(live)


def test_sampler_catches_up_after_many_laps():
    replay = prioritized([1, 5], capacity=40)
    play(replay.source.writer(), range(1000))
    np.testing.assert_allclose(shares(replay)[960:], [1 / 39] * 39, rtol=0.1)


def test_zero_priorities_are_drawn_uniformly():
    replay = prioritized([0, 0])
    np.testing.assert_allclose(shares(replay), [0.5, 0.5], atol=0.01)
    assert replay.sample(9)["weight"].tolist() == [1] * 9


def test_stale_priority_changes_nothing():
    replay = prioritized([1, 1, 1], capacity=4)
    add(replay.source, range(4))
    replay.update_priorities([0, -1], [1e6, 1e6])
    np.testing.assert_allclose(shares(replay), [1 / 3] * 3, atol=0.01)
    add(replay.source, [0, 1])
    assert masses(replay).tolist() == [1, 1]


def test_evicted_step_of_huge_priority_is_never_drawn():
    replay = prioritized([1, 1e30, 1, 1], capacity=5)
    add(replay.source, [9, 9], end="cut")  # its final observation takes the row of step 1
    assert set(replay.sample(2000)["id"]) <= {2, 3, 5}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, 1e300])
def test_bad_priority_is_refused_and_none_changes(bad):
    replay = prioritized([1, 2])
    with pytest.raises(us.InputError, match=r"finite.*index 1"):
        replay.update_priorities([0, 1], [50, bad])
    add(replay.source, [5, 6])
    assert masses(replay).tolist() == [1, 2, 2]


@pytest.mark.parametrize(
    ("ids", "values", "error", "message"),
    [
        ([0, 99], [5, 5], IndexError, "id 99"),
        ([0, -2], [5, 5], IndexError, "id -2"),
        ([0, 2], [5, 5], IndexError, "id 2 .* never a step"),
        ([0.0, 1.0], [5, 5], TypeError, "ids must be integers"),
        ([0, 1], 5, ValueError, r"shape of ids, \(2,\), got \(\)"),
        ([0, 1], [[5], [5]], ValueError, r"got \(2, 1\)"),
        ([0, 1], ["5", "5"], TypeError, "must be numbers"),
    ],
)
def test_bad_update_is_refused_and_no_priority_changes(ids, values, error, message):
    replay = prioritized([1, 2])
    with pytest.raises(error, match=message):
        replay.update_priorities(ids, values)
    assert masses(replay).tolist() == [1, 2]


def test_last_of_repeated_ids_wins_and_arguments_are_left_alone():
    replay, ids = prioritized([1, 1]), np.array([[1, 1], [-1, 1]])
    replay.update_priorities(ids, [[9, 2], [7, 4]])
    assert masses(replay).tolist() == [1, 4]
    assert ids.tolist() == [[1, 1], [-1, 1]]


def test_beta_can_be_annealed():
    replay = prioritized([1, 4])
    replay.priority.beta = 0.5
    assert replay.at([0, 0], [0, 1])["weight"].tolist() == [1, 0.5]


def test_samplers_keep_their_own_priorities():
    replay = prioritized([1, 4])
    other = us.Transitions(replay.source, priority=replay.priority)
    assert masses(other).tolist() == [1, 1]


def test_view_never_draws_outside_its_episodes():
    buffer = add(add(us.Buffer(9), [0, 1, 2]), [10, 11, 12])
    replay = us.Transitions(buffer.select([1]), priority=us.Prioritized(), seed=0)
    replay.update_priorities([0, 3], [100, 2])
    add(buffer, [20, 21, 22, 23])
    assert set(replay.sample(500)["obs"]) == {10, 11}

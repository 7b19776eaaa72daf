"""Whole episodes: worked cases and budgets."""

from collections import Counter

import numpy as np
import pytest
from helpers import add, play
from hypothesis import given
from hypothesis import strategies as st

import unspool as us


def episodes(*lengths):
    buffer = us.Buffer(sum(lengths) + len(lengths) + 50)
    for number, length in enumerate(lengths):
        add(buffer, np.full(length + 1, number))
    return buffer


def test_only_finished_episodes_come_back():
    buffer = us.Buffer(100)
    writer = buffer.writer()
    play(writer, [0, 1, 2], end="terminated")
    play(writer, [5, 6, 7, 8], end="truncated")
    play(writer, range(20, 30))
    sampler = us.Episodes(buffer, seed=0)
    batch = sampler.at([0, 1])
    assert (batch["obs"].tolist(), batch["lengths"].tolist()) == ([[0, 1, 0], [5, 6, 7]], [2, 3])
    assert (batch["next_obs"].tolist(), batch["terminated"].tolist()) == ([2, 8], [True, False])
    assert set(sampler.sample(100)["lengths"]) == {2, 3}
    with pytest.raises(us.RangeError, match="episode 2 can serve no steps"):
        sampler.at([2])


@pytest.mark.parametrize(("lengths", "real", "padded"), [((3, 4, 50), 57, 150), ((1, 7), 8, 14)])
def test_packing_saves_the_padding(lengths, real, padded):
    buffer, numbers = episodes(*lengths), range(len(lengths))
    assert us.Episodes(buffer, packed=True).at(numbers)["obs"].shape == (real,)
    batch = us.Episodes(buffer).at(numbers)
    assert (batch["obs"].size, batch["mask"]["obs"].sum()) == (padded, real)
    assert batch["padding"] == pytest.approx(1 - real / padded)


def test_one_and_seven_pack_into_a_budget_of_eight():
    (batch,) = us.Episodes(episodes(1, 7), packed=True).epoch(steps=8)
    assert (len(batch["obs"]), batch["padding"]) == (8, 0)
    assert len(us.Episodes(episodes(1, 7)).epoch(steps=8)) == 2


@given(
    lengths=st.lists(st.integers(1, 20), min_size=1, max_size=150),
    spare=st.integers(0, 50),
    packed=st.booleans(),
)
def test_batches_fit_their_budget_and_an_epoch_resumes(lengths, spare, packed):
    sampler, budget = us.Episodes(episodes(*lengths), packed=packed, seed=0), max(lengths) + spare
    batches = list(epoch := sampler.epoch(steps=budget))
    assert sorted(n for batch in batches for n in batch["next_obs"]) == list(range(len(lengths)))
    for batch in [*batches, sampler.sample(steps=budget)]:
        assert 0 < batch["obs"].size <= budget
        assert batch["lengths"].tolist() == [lengths[int(n)] for n in batch["next_obs"]]
    half = len(epoch) // 2
    np.testing.assert_equal(list(sampler.epoch(steps=budget, number=0, start=half)), batches[half:])


def test_bucketing_cuts_the_padding_and_favours_no_length():
    lengths = np.random.default_rng(0).integers(1, 100, 2000)
    sampler = us.Episodes(episodes(*lengths), seed=0)
    assert np.mean([batch["padding"] for batch in sampler.epoch(16)]) > 0.4
    assert np.mean([batch["padding"] for batch in sampler.epoch(steps=800)]) < 0.05
    drawn = [sampler.sample(steps=800) for _ in range(1500)]
    assert np.mean([batch["padding"] for batch in drawn]) < 0.15
    assert np.mean([batch["obs"].size for batch in drawn]) > 700
    assert np.concatenate([batch["lengths"] for batch in drawn]).mean() == pytest.approx(
        lengths.mean(), rel=0.08
    )


@pytest.mark.parametrize("size", [{"n": 50}, {"steps": 200}])
def test_episodes_are_drawn_equally_or_by_priority(size):
    buffer = episodes(1, 2, 9)
    for priority, shares in ((None, [1 / 3] * 3), (us.Prioritized(1, 1, 0), [1 / 6, 1 / 6, 2 / 3])):
        sampler = us.Episodes(buffer, packed=True, priority=priority, seed=0)
        if priority:
            sampler.update_priorities(sampler.at([2])["id"][:1], [4])
        drawn = Counter(n for _ in range(200) for n in sampler.sample(**size)["lengths"])
        np.testing.assert_allclose([drawn[n] / drawn.total() for n in (1, 2, 9)], shares, rtol=0.1)


def test_chosen_ragged_and_text_fields():
    buffer = us.Buffer(20, ragged="obs")
    buffer.add_episode({"obs": [[1], [2, 3], [4]], "say": ["a", "b"], "x": [0, 0]}, end="cut")
    buffer.add_episode({"obs": [[5]], "say": ["c"], "x": [0]}, end="cut", final_obs=False)
    batch = us.Episodes(buffer, fields=["obs", "say"]).at([0, 1])
    assert (batch["say"].tolist(), "x" in batch) == ([["a", "b"], ["c", ""]], False)
    assert batch["obs"].tolist() == [[[1, 0], [2, 3]], [[5, 0], [0, 0]]]
    assert batch["mask"]["obs"].sum(2).tolist() == [[1, 2], [1, 0]]
    assert batch["mask"]["next_obs"].tolist() == [[True], [False]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.sample(), "either a number of episodes or a budget"),
        (lambda s: s.epoch(2, steps=9), "either a number of episodes or a budget"),
        (lambda s: s.sample(steps=5), "an episode of 9 steps cannot fit a budget of 5"),
        (lambda s: s.epoch(steps=5), "an episode of 9 steps cannot fit a budget of 5"),
        (lambda s: s.epoch(steps=9, drop_last=True), "drop_last needs a batch_size"),
        (lambda s: s.at([1], [1]), "can serve steps 0 to 0"),
        (lambda s: s.sample(10**12), "cannot fit"),
        (lambda s: s.sample(steps=2**31), "cannot fit"),
        (lambda s: us.Episodes(add(us.Buffer(5), range(9))).sample(1), "start was not evicted"),
    ],
)
def test_bad_calls_name_their_cause(call, message):
    with pytest.raises(us.UnspoolError, match=message):
        call(us.Episodes(episodes(2, 9), seed=0))

"""Mixtures: shares, joined shapes, and priorities that find their way home."""

import numpy as np
import pytest
from helpers import add, plain, tree_map
from hypothesis import given
from hypothesis import strategies as st

import unspool as us


def robot(lengths, width, mark, **fields):
    """Every action is `mark`, `width` times over."""
    buffer = us.Buffer(sum(lengths) + len(lengths) + 5)
    for n in lengths:
        episode = {
            "obs": np.arange(n + 1.0),
            "action": np.full((n, width), mark),
            "reward": np.ones(n),
        }
        buffer.add_episode(episode | {k: [v] * n for k, v in fields.items()}, end="terminated")
    return buffer


def pair(kind=us.Transitions, **options):
    return [kind(robot([4, 6], 6, 1), **options), kind(robot([1000], 7, 2), **options)]


def test_small_and_large_sources_share_equally_with_a_mask_of_dimensions():
    batch = us.Mixture(pair(), [1, 1], exact=True).sample(64)
    assert batch["source"].tolist() == [0] * 32 + [1] * 32
    assert batch["action"].tolist() == [[1] * 6 + [0]] * 32 + [[2] * 7] * 32
    assert list(batch["mask"]) == ["action"]
    assert (batch["mask"]["action"] == (batch["action"] > 0)).all()
    assert us.masked_mean(batch["action"] > 0, batch["mask"]["action"], over="samples") == 1


@pytest.mark.parametrize("exact", [False, True])
def test_shares_are_right_on_average_and_can_change(exact):
    mixture = us.Mixture([*pair(), pair()[0]], [0.3, 0.6, 0.1], exact=exact, seed=0)
    counts = np.array([np.bincount(mixture.sample(8)["source"], minlength=3) for _ in range(1500)])
    np.testing.assert_allclose(counts.mean(0), [2.4, 4.8, 0.8], atol=0.1)
    assert (np.ptp(counts, axis=0) <= 1).all() == exact
    mixture.weights = [0, 5, 0]
    assert (mixture.sample(9)["source"].tolist(), mixture.weights.tolist()) == ([1] * 9, [0, 1, 0])


KINDS = [
    lambda source, i: us.Transitions(source, n_step=2, seed=0),
    lambda source, i: us.Transitions(
        source, stack=2 + i, priority=us.Prioritized() if i else None, seed=0
    ),
    lambda source, i: us.Windows(source, range(-1, 2 + i), seed=0),
    lambda source, i: us.Episodes(source, seed=0),
    lambda source, i: us.Episodes(source, packed=True, seed=0),
]


@given(
    kind=st.sampled_from(KINDS),
    parts=st.lists(
        st.tuples(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(1, 3)),
        min_size=1,
        max_size=3,
    ),
    size=st.integers(1, 12),
)
def test_each_row_is_its_own_samplers_row(kind, parts, size):
    def samplers():
        return [kind(robot(*part, i + 1), i) for i, part in enumerate(parts)]

    mixture = us.Mixture(samplers(), [1] * len(parts), seed=size)
    batch = mixture.sample(size)
    assert len(batch["source"]) == size
    assert tree_map(
        lambda x: (x.dtype, x.ndim, x.flags.c_contiguous), mixture.sample(1)
    ) == tree_map(lambda x: (x.dtype, x.ndim, True), batch)
    owners, ids = mixture.split_ids(batch["id"])
    per_step = (
        batch["source"][batch["packing"]["segments"]] if "packing" in batch else batch["source"]
    )
    for i, twin in enumerate(samplers()):
        rows = per_step == i
        if not rows.any():
            continue
        own = twin.sample(int((batch["source"] == i).sum()))
        assert set(owners[rows].ravel()) <= {i, -1}
        assert ids[rows][ids[rows] >= 0].tolist() == own["id"][own["id"] >= 0].tolist()
        for key in ("obs", "action", "reward"):
            corner = tuple(map(slice, own[key].shape))
            assert (batch[key][rows][corner] == own[key]).all()
            assert batch[key][rows].sum() == own[key].sum()
            if (mask := batch.get("mask", {}).get(key)) is not None:
                real = own.get("mask", {}).get(key, np.ones(len(own[key]), bool))
                assert (batch[key][rows][mask[rows]].ravel() == own[key][real].ravel()).all()
    epoch = np.concatenate([b["source"] for b in mixture.epoch(size)])
    assert np.bincount(epoch).tolist() == [len(twin.epoch(1)) for twin in samplers()]


def test_priorities_go_to_the_right_part_even_through_a_nested_mixture():
    first, second = (
        us.Transitions(add(us.Buffer(9), range(3)), priority=us.Prioritized(1, 1, 0)) for _ in "ab"
    )
    demos = us.Transitions(add(us.Buffer(9), range(3)))
    mixture = us.Mixture([first, us.Mixture([demos, second], [1, 1])], [1, 1])
    batch = mixture.at([0, 1, -1], [0, 0, 1])
    assert (batch["source"].tolist(), batch["weight"].tolist()) == ([0, 1, 1], [1, 1, 1])
    mixture.update_priorities(batch["id"], [2, 100, 4])

    def weights():
        return [part.at([0, 0], [0, 1])["weight"].tolist() for part in (first, second)]

    assert weights() == [[0.5, 1], [1, 0.25]]
    for ids, priorities in [
        (batch["id"], [9, 9, np.nan]),
        (batch["id"] + [0, 0, 400], [9] * 3),
        ([0], [9]),
    ]:
        with pytest.raises(us.InputError):
            mixture.update_priorities(ids, priorities)
    assert weights() == [[0.5, 1], [1, 0.25]]
    with pytest.raises(us.RangeError, match="never a step"):
        first.source.update(batch["id"][:1], reward=[0])


def test_demonstrations_join_hindsight_replay_as_an_exact_share():
    buffer, obs = us.Buffer(9), {"achieved_goal": [5, 6, 7], "desired_goal": [9, 9, 9]}
    buffer.add_episode({"obs": obs, "action": [1, 1], "reward": [0, 0]}, end="truncated")
    replay = us.Transitions(buffer, hindsight=us.Hindsight(lambda a, d, info: a == d, ratio=1))
    batch = us.Mixture([replay, us.Transitions(buffer)], [7, 1], exact=True).sample(16)
    assert batch["relabelled"].tolist() == [True] * 14 + [False] * 2


def test_muzero_samplers_mix():
    buffer = us.Buffer(9)
    fields = {
        "obs": [0, 1, 2],
        "action": [0, 1],
        "reward": [0, 1],
        "value": [0, 0],
        "policy": np.eye(2),
    }
    buffer.add_episode(fields, end="terminated")
    parts = [us.Unroll(buffer, steps=k, n_step=5, gamma=1, num_actions=2) for k in (1, 2)]
    batch = us.Mixture(parts, [1, 1]).at([0, 1], [0, 0])
    assert batch["mask"]["value"].tolist() == [[True, True, False], [True, True, True]]
    assert (batch["id"] >= 0).tolist() == [[True, True, False]] * 2


def test_a_field_that_one_part_lacks_is_refused_or_masked():
    parts = [us.Windows(robot([2], 1, 1, **fields), range(3)) for fields in ({}, {"task": "lift"})]
    with pytest.raises(us.FieldError, match="sampler 0 of the mixture has no 'task'"):
        us.Mixture(parts, [1, 1]).sample(1)
    batch = us.Mixture(parts, [1, 1], fill_missing=True).at([0, 1], [0, 0])
    assert batch["task"].tolist() == [[""] * 3, ["lift"] * 3]
    assert batch["mask"]["task"].tolist() == [[False] * 3, [True, True, False]]


def test_an_empty_part_is_named_unless_its_weight_is_zero():
    mixture = us.Mixture([pair()[0], us.Transitions(us.Buffer(9))], [1, 0])
    assert mixture.sample(3)["source"].tolist() == [0] * 3
    assert len(mixture.epoch(1)) == 10
    with pytest.raises(us.InputError, match="none of this mixture's samplers"):
        mixture.update_priorities([-1], [1])
    mixture.weights = [1, 1]
    with pytest.raises(us.EmptyError, match="sampler 1 of the mixture has nothing"):
        mixture.sample(3)


def test_an_epoch_resumes():
    mixture = us.Mixture(pair(), [1, 1], seed=0)
    assert list(map(plain, mixture.epoch(300)))[2:] == list(
        map(plain, mixture.epoch(300, number=0, start=2))
    )


@pytest.mark.parametrize(
    ("samplers", "weights", "message"),
    [
        ([], [], "one or more samplers"),
        ([us.Buffer(9)], [1], "one or more samplers"),
        (pair(), [1], "weights must be 2 numbers"),
        (pair(), [1, -1], "0 or more"),
        (pair(), [0, 0], "not all 0"),
        (pair(), [1, np.nan], "must be finite"),
        ([pair()[0], pair(us.Episodes)[0]], [1, 1], "whole episodes mix only"),
        ([pair()[0], pair(stack=2)[0]], [1, 1], r"'obs' cannot be joined: .* \(\), float64 \(2,\)"),
    ],
)
def test_bad_mixtures_name_their_cause(samplers, weights, message):
    with pytest.raises(us.InputError, match=message):
        us.Mixture(samplers, weights).sample(4)

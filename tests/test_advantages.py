"""Advantages of arrays and of rollouts: worked numbers, and a plain loop."""

import numpy as np
import pytest
import torch
from helpers import contents
from hypothesis import given
from hypothesis import strategies as st

import unspool as us


def plain_gae(reward, value, next_value, terminated, truncated, gamma, lam, horizon=None):
    """One column, as the sum that defines it."""
    stops, age = [], 0
    for t in range(len(reward)):
        age += 1
        stops.append(terminated[t] or truncated[t] or age == horizon or t == len(reward) - 1)
        age *= not stops[-1]
    advantages = []
    for t in range(len(reward)):
        total = 0.0
        for k in range(t, stops.index(True, t) + 1):
            future = 0.0 if terminated[k] else gamma * float(next_value[k])
            total += (gamma * lam) ** (k - t) * (float(reward[k]) + future - float(value[k]))
        advantages.append(total)
    return np.array(advantages)


def life(rollout, reward, value, end, final=0.0, **fields):
    """An episode whose last observation is `final`, which `seen` gives as its value."""
    obs = np.append(np.zeros(len(reward)), final)
    fields |= {"obs": obs, "reward": np.array(reward), "value": np.array(value, np.float32)}
    rollout.add_episode(fields, end=end)
    return rollout


def seen(batch):
    return batch["next_obs"]


@given(
    steps=st.integers(0, 150),
    envs=st.sampled_from([0, 1, 2, 3, 7, 18, 33, 64, 70]),
    rate=st.sampled_from([0, 0.03, 0.5]),
    gamma=st.sampled_from([0.0, 0.5, 0.99, 1.0]),
    lam=st.sampled_from([0.0, 0.9, 1.0]),
    horizon=st.none() | st.integers(1, 9),
    dtype=st.sampled_from([np.float32, np.float64]),
    through=st.booleans(),
)
def test_arrays_equal_a_plain_loop(steps, envs, rate, gamma, lam, horizon, dtype, through):
    rng = np.random.default_rng(steps)
    floats, flags = (
        rng.normal(size=(3, steps, envs)).astype(dtype),
        rng.random((2, steps, envs)) < rate,
    )
    options = {"gamma": gamma, "lam": lam, "horizon": horizon, "through_termination": through}
    advantage, returns = us.gae(*floats, *flags, **options)
    assert advantage.dtype == returns.dtype == dtype
    assert advantage.shape == (steps, envs)
    np.testing.assert_array_equal(returns, advantage + floats[1])
    if through:
        flags = np.stack([np.zeros_like(flags[0]), flags[0] | flags[1]])
    for env in {0, envs // 2, envs - 1} if envs else ():
        expected = plain_gae(*floats[..., env], *flags[..., env], gamma, lam, horizon)
        np.testing.assert_allclose(
            advantage[:, env], expected, atol=200 * np.finfo(dtype).resolution
        )


@pytest.mark.parametrize("shape", [(5000,), (2049, 1), (700, 7), (100, 64), (3, 5000), (40, 9, 8)])
def test_traces_pass_from_block_to_block(shape):
    rng = np.random.default_rng(0)
    reward, value, after = rng.normal(size=(3, *shape))
    stopped, cut = rng.random((2, *shape)) < 0.002
    expected, carried = np.zeros(shape), 0.0
    for t in reversed(range(shape[0])):
        delta = reward[t] + 0.99 * after[t] * ~stopped[t] - value[t]
        carried = expected[t] = delta + 0.99 * carried * ~(stopped[t] | cut[t])
    advantage, _ = us.gae(reward, value, after, stopped, cut, gamma=0.99, lam=1)
    np.testing.assert_allclose(advantage, expected, atol=1e-10)


def test_arrays_may_be_lists_tensors_strided_or_read_only():
    rng = np.random.default_rng(0)
    arrays = [*rng.random((3, 6, 4), np.float32), *(rng.random((2, 6, 4)) < 0.2)]
    expected = us.gae(*arrays, gamma=0.9, lam=0.8)
    for convert in (
        np.ndarray.tolist,
        np.asfortranarray,
        lambda array: torch.tensor(array, dtype=torch.float32, requires_grad=True),
        lambda array: np.broadcast_to(array, array.shape),
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    ):
        for place in range(5):
            mixed = [convert(x) if i == place else x for i, x in enumerate(arrays)]
            np.testing.assert_allclose(us.gae(*mixed, gamma=0.9, lam=0.8), expected, atol=1e-6)


def test_a_filler_row_gives_nothing_and_enters_no_statistic():
    arrays = [1, np.nan, 3, 7], [0, 5, 0, 0], [5, 9, 0, 0], [0, 0, 1, 1], [1, 0, 0, 0]
    options = {"gamma": 0.5, "lam": 1, "mask": [True, False, True, True]}
    advantage, returns = us.gae(*arrays, **options)
    assert advantage.tolist() == returns.tolist() == [3.5, 0, 3, 7]
    scaled, unscaled = us.gae(*arrays, **options, normalize=True)
    real = np.array([3.5, 3, 7])
    np.testing.assert_allclose(scaled, np.insert((real - real.mean()) / real.std(), 1, 0), 1e-6)
    assert unscaled.tolist() == returns.tolist()


def test_the_value_after_a_termination_is_never_read():
    advantage, _ = us.gae([0.0], [3.0], [np.nan], [True], [True], gamma=0.5, lam=1)
    assert advantage.tolist() == [-3]


ONES, NEVER = np.ones((70, 3), np.float32), np.zeros((70, 3), bool)
LATE_NAN = np.where(np.arange(210).reshape(70, 3) == 209, np.float32("nan"), ONES)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": ONES.T}, r"reward, like value, must have shape \(70, 3\), got \(3, 70\)"),
        ({"next_value": ONES[:1]}, r"next_value, like value, must have shape \(70, 3\)"),
        ({"value": ONES[..., None]}, r"must have shape \(70, 3, 1\), got \(70, 3\)"),
        ({"truncated": NEVER[1:]}, "truncated, like value, must have shape"),
        ({"terminated": ONES / 2}, "terminated, like value, is stored as bool"),
        ({"reward": LATE_NAN}, r"reward must be finite, got nan \(at index \[69, 2\]\)"),
        ({"next_value": LATE_NAN, "truncated": ~NEVER}, "next_value must be finite"),
        ({"value": ONES * np.inf, "lam": 0.0}, "value must be finite"),
        ({"reward": ONES * 3e38}, "overflow float32"),
        ({"value": 1.0}, "single number"),
        ({"gamma": 1.5}, "gamma must be from 0 to 1"),
        ({"lam": float("nan")}, "lam must be from 0 to 1"),
        ({"horizon": 0}, "horizon must be"),
        ({"mask": NEVER[0]}, "mask, like value, must have shape"),
    ],
)
def test_bad_arrays_are_refused_by_name(changes, message):
    usual = dict.fromkeys(["reward", "value", "next_value"], ONES)
    usual |= {"terminated": NEVER, "truncated": NEVER, "gamma": 0.9, "lam": 0.9}
    with pytest.raises(us.InputError, match=message):
        us.gae(**usual | changes)


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ("terminated", [2.291721, 1.44525, 0.5]),
        ("cut", [3.887543, 3.227295, 2.49]),
        ("truncated", [3.887543, 3.227295, 2.49]),
    ],
)
def test_three_steps_by_hand(end, expected):
    rollout = life(us.Rollout(), [1, 1, 1], [0.5] * 3, end, final=2)
    rollout.gae(gamma=0.995, lam=0.9, bootstrap=seen)
    np.testing.assert_allclose(rollout["advantage"], expected, atol=1e-6)
    np.testing.assert_allclose(rollout["return"], np.add(expected, 0.5), atol=1e-6)


@pytest.mark.parametrize(
    ("lives", "returns"),
    [
        ([([1], [0], "truncated", 10), ([1], [0], "terminated", 10)], [6, 1]),
        ([([1, 1], [0, 0], "truncated", 8)], [3.5, 5]),
        ([([1], [0], "terminated", 4), ([1], [0], "truncated", 4)], [1, 3]),
        ([([1], [0], "truncated", 0), ([100], [0], "terminated", 0)], [1, 100]),
        ([([0], [0], "truncated", 2)], [1]),
        ([([0], [3], "terminated", 50), ([0], [50], "terminated", 0)], [0, 0]),
    ],
)
def test_only_termination_stops_the_bootstrap_and_no_return_crosses_an_end(lives, returns):
    rollout = us.Rollout()
    for arguments in lives:
        life(rollout, *arguments)
    rollout.gae(gamma=0.5, lam=1, bootstrap=seen)
    assert rollout["return"].tolist() == returns
    assert rollout["advantage"].tolist() == (returns - rollout["value"]).tolist()


def test_a_horizon_splits_a_long_life_into_traces():
    rollout = life(us.Rollout(), np.ones(2000), np.zeros(2000), "terminated")
    rollout.gae(gamma=1, lam=1, bootstrap=None, horizon=768)
    assert rollout["return"].tolist() == [k for n in (768, 768, 464) for k in range(n, 0, -1)]
    (batch,) = rollout.minibatches(1, by="sequences", length=64)
    assert sorted(batch["mask"]["obs"].sum(1)) == [16] + [64] * 31


def test_an_autoreset_filler_is_in_no_loss_and_no_statistic():
    rollout = us.Rollout()
    writer = rollout.writer(num_envs=1, autoreset="next_step")
    writer.add([0.0], [0], [1.0], [5.0], [False], [True], value=[0.0])
    writer.add([5.0], [0], [0.0], [9.0], [False], [False], value=[5.0])
    writer.add([9.0], [0], [1.0], [2.0], [True], [False], value=[9.0])
    rollout.gae(gamma=0.5, lam=1, bootstrap=seen, normalize=True)
    assert rollout["return"].tolist() == [3.5, 1]
    assert rollout["advantage"].tolist() == [1, -1]


def test_signals_have_their_own_values_and_curiosity_passes_through_termination():
    signal = {"curiosity": np.array([2.0, 4.0]), "curiosity_value": np.array([1.0, 1.0])}
    rollout = life(us.Rollout(), [1, 1], [0, 0], "terminated", final=8, **signal)
    rollout.gae(gamma=0.5, lam=1)
    options = {"reward": "curiosity", "value": "curiosity_value", "through_termination": True}
    rollout.gae(gamma=0.25, lam=1, bootstrap=seen, **options)
    assert rollout["return"].tolist() == [1.5, 1]
    assert rollout["curiosity_return"].tolist() == [3.5, 6]
    rollout.gae(gamma=0, lam=1, bootstrap=seen, **options, into=("novel/a", "novel/r"))
    assert rollout["novel"]["a"].tolist() == [1, 3]


def test_an_agent_that_dies_can_bootstrap_from_its_team():
    rollout = life(us.Rollout(), [1], [0], "terminated", final=6, team_plays_on=[True])
    life(rollout, [1], [0], "terminated", final=6, team_plays_on=[False])
    life(rollout, [1], [0], "truncated", final=4, team_plays_on=[False])

    def team_value(batch):
        return batch["next_obs"] * (batch["team_plays_on"] | ~batch["terminated"])

    rollout.gae(gamma=0.5, lam=1, bootstrap=team_value, through_termination=True)
    assert rollout["return"].tolist() == [4, 1, 3]


def test_bootstrap_is_called_once_with_the_last_steps():
    rollout, calls = us.Rollout(), []
    for value, end in enumerate(["cut", "terminated", "truncated"]):
        life(rollout, [0, 1], [9, value], end, final=10 + value)
    rollout.gae(gamma=1, lam=1, bootstrap=lambda batch: calls.append(batch) or torch.zeros(2))
    (batch,) = calls
    assert set(batch) == {"obs", "next_obs", "reward", "value", "terminated", "id"}
    assert (batch["next_obs"].tolist(), batch["value"].tolist()) == ([10, 12], [0, 2])


def test_a_last_step_with_no_successor_only_lends_its_value():
    rollout = us.Rollout()
    fields = {"obs": np.zeros(3), "reward": [1, 1, 100], "value": [0.0, 0.0, 8.0]}
    rollout.add_episode(fields, end="truncated", final_obs=False)
    rollout.gae(gamma=0.5, lam=1, bootstrap=None, normalize=True)
    assert rollout["return"].tolist() == [3.5, 5, 8]
    assert rollout["advantage"].tolist() == [-1, 1, 0]
    for by in ("steps", "streams", "sequences"):
        (batch,) = rollout.minibatches(1, by=by)
        assert sorted(batch["return"].ravel()) == [3.5, 5]


@given(
    seed=st.integers(0, 999),
    envs=st.integers(1, 5),
    calls=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    horizon=st.none() | st.integers(1, 6),
    through=st.booleans(),
)
def test_a_rollout_equals_a_plain_loop_over_each_stream(seed, envs, calls, horizon, through):
    rng, rollout = np.random.default_rng(seed), us.Rollout()
    writer, obs = rollout.writer(num_envs=envs, autoreset="disabled"), rng.random(envs)
    for count in calls:
        rollout.clear()
        log = []
        for _ in range(count):
            reward, after = rng.random((2, envs))
            stopped, timed_out, reset = rng.random((3, envs)) < 0.1
            writer.add(obs, obs, reward, after, stopped, timed_out, value=obs)
            log.append((reward, obs, after, stopped & (not through), stopped | timed_out | reset))
            obs = np.where(log[-1][-1], rng.random(envs), after)
        rollout.gae(
            gamma=0.9, lam=0.8, bootstrap=seen, horizon=horizon, through_termination=through
        )
        found = dict(zip(rollout["obs"].tolist(), rollout["advantage"].tolist(), strict=True))
        assert len(found) == count * envs
        for column in np.transpose(log):
            expected = plain_gae(*column, 0.9, 0.8, horizon)
            np.testing.assert_allclose([found[x] for x in column[1]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bootstrap": lambda batch: np.ones((1, 1))}, r"bootstrap.* shape \(1,\), got \(1, 1\)"),
        ({"bootstrap": lambda batch: 2.0}, r"bootstrap.* shape \(1,\), got \(\)"),
        ({"bootstrap": lambda batch: [np.nan]}, "bootstrap.* must be finite"),
        ({"bootstrap": lambda batch: None}, "bootstrap.* got NoneType"),
        ({"bootstrap": np.ones(1)}, "bootstrap must be a function"),
        ({"bootstrap": None}, "bootstrap must be a function"),
        ({"value": "worth"}, "gae needs the field 'worth'"),
        ({"value": "wide"}, r"one number per step, but 'wide' is float64 \(1,\)"),
        ({"into": ("a", "value")}, "into must name two fields"),
        ({"into": "a"}, "into must name two fields"),
        ({"into": ("a", "wide")}, "'wide' cannot take one float32"),
        ({"into": ("a", "mask")}, "batches use the key 'mask'"),
        ({"gamma": 2}, "gamma must be from 0 to 1"),
    ],
)
def test_a_bad_call_is_refused_by_name_and_changes_nothing(changes, message):
    rollout = life(us.Rollout(), [1, 1], [0, 0], "cut", wide=np.zeros((2, 1)))
    for _ in ("before any advantages", "and with some"):
        before = contents(rollout)
        with pytest.raises(us.InputError, match=message):
            rollout.gae(**{"gamma": 0.9, "lam": 0.9, "bootstrap": seen} | changes)
        assert contents(rollout) == before
        rollout.gae(gamma=0.5, lam=1, bootstrap=seen)


def test_bootstrap_may_not_change_the_rollout():
    rollout = life(us.Rollout(), [1, 1], [0, 0], "cut")
    with pytest.raises(us.InputError, match="must not write"):
        rollout.gae(gamma=1, lam=1, bootstrap=lambda batch: rollout.clear() or [0])

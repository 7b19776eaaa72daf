"""Statistics, normalising, concatenating, transforms and splits."""

import sys

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import plain
from hypothesis import given
from hypothesis import strategies as st

import unspool as us
from unspool.learn import summary


def source_of(*episodes, **options):
    buffer = us.Buffer(5_000, **options)
    for fields in episodes:
        buffer.add_episode(fields, end="truncated", final_obs=False)
    return buffer


def test_quantiles_are_of_all_steps_rather_than_merged_from_episodes():
    source = source_of({"x": np.zeros(900)}, {"x": np.full(100, 100.0)})
    assert us.stats(source, "x")["x"]["q99"] == 100
    assert us.stats(source.select([0]), "x")["x"]["q99"] == 0


def test_pixels_are_scaled_and_do_not_overflow():
    frames = np.zeros((4, 6, 6, 3), np.uint8)
    frames[:2, ..., :2] = 255
    source = source_of({"obs": {"camera": frames, "x": np.zeros(4)}})
    assert list(us.stats(source)) == list(us.stats(source, "obs")) == ["obs/x"]
    found = us.stats(source, "obs/camera")
    assert found["obs/camera"]["std"].tolist() == [0.5, 0.5, 0]
    assert found["obs/camera"]["q50"].tolist() == [0.5, 0.5, 0]
    scaled = us.Normalizer(found, "mean_std")({"obs": {"camera": frames}})["obs"]["camera"]
    assert scaled[:, 0, 0].tolist() == [[1, 1, 0]] * 2 + [[-1, -1, 0]] * 2


def test_filler_rows_and_final_observations_do_not_count():
    buffer = us.Buffer(100)
    writer = buffer.writer(num_envs=1, autoreset="next_step")
    for obs, after, ends in [(0, 10, 0), (10, 99, 1), (99, 0, 0), (0, 10, 0), (10, 99, 1)]:
        writer.add([float(obs)], [0], [1], [float(after)], [bool(ends)], [False])
    found = us.stats(buffer, "obs")["obs"]
    assert (found["count"], found["mean"]) == (4, 5)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(1, 3), st.booleans())
def test_statistics_equal_numpy_even_when_memory_is_short(lengths, every, is_short):
    rng = np.random.default_rng(sum(lengths))
    episodes = [{"x": 1e6 + rng.standard_normal((length, 2, 3))} for length in lengths]
    values = np.concatenate([episode["x"] for episode in episodes])[::every]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summary, "memory_bytes", lambda: 1 if is_short else 10**9)
        found = us.stats(source_of(*episodes), "x", quantiles=[0.01, 0.999], every=every)["x"]
    expected = {name: getattr(values, name)(0) for name in ("mean", "std", "min", "max")}
    expected |= {"q01": np.quantile(values, 0.01, 0), "q99.9": np.quantile(values, 0.999, 0)}
    assert found.pop("count") == len(values)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, 1e-14, 1e-8)


def test_allowed_nan_is_left_out_and_ragged_items_are_pooled():
    fields = {"x": [1, np.nan, 3], "items": [np.ones((2, 2)), [], np.full((1, 2), 4.0)]}
    found = us.stats(source_of(fields, allow_nan="x", ragged="items"))
    assert (found["x"]["mean"], found["x"]["max"]) == (2, 3)
    assert (found["items"]["mean"].tolist(), found["items"]["count"]) == ([2, 2], 3)


def moving(length=12):
    t = np.arange(float(length))[:, None]
    return source_of({"state": 100 + t**2, "action": 100 + t**2 + t})


def test_relative_statistics_pool_all_starts_and_offsets():
    options = {"relative": {"action": "state"}, "size": 3, "max_chunks": 2}
    chunks = us.Chunks(moving(), {"action": range(3), "state": [0]}, **options)
    found = us.stats(chunks)
    differences = [t * t + t - s * s for s in range(10) for t in range(s, s + 3)]
    assert (found["action"]["count"], found["action"]["relative_to"]) == (30, "state")
    assert found["action"]["mean"] == pytest.approx([np.mean(differences)])
    assert found["state"]["min"] == [100]
    windows = us.Windows(moving(), {"action": range(3)}, relative={"action": "state"})
    assert us.stats(windows, "action")["action"]["count"] == 30 + 2 + 1  # padding is left out


def test_absolute_statistics_never_stand_in_for_relative_ones():
    absolute = us.Windows(moving(), [0, 1])
    relative = us.Windows(moving(), [0, 1], relative={"action": "state"})
    for sampler, other in ((absolute, relative), (relative, absolute)):
        saved = us.Normalizer(us.stats(other)).to_json()
        for user in (sampler, sampler.map(dict), us.Mixture([other, sampler], [1, 1])):
            with pytest.raises(us.InputError, match=r"`stats\(sampler\)`"):
                user.map(us.Normalizer.from_json(saved))


def test_flat_and_nested_fields_are_normalised_alike():
    given = {"mean": 10, "std": 2}
    normalizer = us.Normalizer({"x": given, "obs/y": given}, "mean_std")
    batch = {"x": np.array([14]), "obs": {"y": np.array([14])}, "next_obs": {"y": np.array([14])}}
    two = ["float32", [2]]
    assert plain(normalizer(batch)) == {"x": two, "obs": {"y": two}, "next_obs": {"y": two}}
    assert batch["x"] == 14


def test_quantile_scaling_clips():
    normalizer = us.Normalizer({"x": {"q01": [2], "q99": [6]}})
    assert normalizer({"x": [[0], [2], [5], [9]]})["x"].ravel().tolist() == [-1, -1, 0.5, 1]


@pytest.mark.parametrize("library", [np.asarray, torch.tensor, jnp.asarray])
@pytest.mark.parametrize("mode", ["quantile", "min_max", "mean_std"])
def test_each_mode_has_an_inverse_and_survives_json(mode, library):
    """The dimensions vary, are constant, and move once, like a gripper."""
    values = np.float32(np.column_stack([np.arange(300) % 7, [0.1] * 300, np.arange(300) == 5]))
    made = us.Normalizer(us.stats(source_of({"x": values, "y": values})), {"x": mode})
    normalizer = us.Normalizer.from_json(made.to_json())
    scaled = normalizer({"x": library(values), "y": "as it was"})
    assert (type(scaled["x"]), scaled["y"]) == (type(library(values)), "as it was")
    assert np.array_equal(scaled["x"], made({"x": library(values)})["x"])
    assert not np.asarray(scaled["x"])[:, 1].any()
    np.testing.assert_allclose(np.asarray(normalizer.invert(scaled)["x"]), values, atol=1e-5)


def arm(length, joints):
    return source_of({"action": {"arm": np.ones((length, joints - 1)), "grip": np.ones(length)}})


def widened(source, width=32):
    join = us.Concatenate(source.schema, {"action": "action"}, width=width)
    return us.Windows(source, {"action": range(4)}, seed=0).map(join), join


def test_padding_the_width_leaves_the_loss_as_it_was():
    sampler, join = widened(arm(2, 7))
    batch = sampler.at([0], [0])
    mask = batch["mask"]["action"]
    assert batch["action"].shape == mask.shape == (1, 4, 32)
    assert (batch["mask"].keys(), mask[0, :2, :7].all(), mask.sum()) == ({"action", "id"}, True, 14)
    assert us.masked_mean(batch["action"], mask, over="samples") == 1
    parts = join.invert({"action": torch.arange(32)})["action"]
    assert (parts["arm"].tolist(), parts["grip"].item()) == ([0, 1, 2, 3, 4, 5], 6)


def test_robots_of_different_sizes_and_widths_mix_by_weight():
    mixture = us.Mixture(
        [widened(arm(10, 6), 8)[0], widened(arm(1_000, 7), 8)[0]], [1, 1], exact=True
    )
    batch = mixture.sample(10)
    assert batch["source"].tolist() == [0] * 5 + [1] * 5
    assert batch["mask"]["action"][:, 0].sum(1).tolist() == [6] * 5 + [7] * 5


def test_a_mapped_mixture_mixes_and_keeps_its_priorities():
    ranked = us.Windows(moving(3), 0, priority=us.Prioritized(alpha=1, eps=0))
    outer = us.Mixture([us.Mixture([ranked.map(dict)], [1]).map(dict)], [1])
    outer.update_priorities(outer.at([0, 0, 0], [0, 1, 2])["id"], [0, 1, 0])
    assert set(outer.sample(20)["state"].ravel().tolist()) == {101}


def test_random_transforms_repeat_when_an_epoch_is_resumed():
    def jitter(batch, rng):
        return {"state": batch["state"] + rng.random()}

    sampler = us.Windows(moving(), 0, seed=0).map(jitter, random=True)
    whole = list(map(plain, sampler.epoch(3, number=2)))
    assert list(map(plain, sampler.epoch(3, number=2, start=1))) == whole[1:]
    assert len({batch["state"][1][0][0] % 1 for batch in whole}) == 4


def test_a_split_shares_no_episode_and_depends_only_on_its_seed():
    source = source_of(*({"x": np.zeros(length)} for length in range(1, 21)))
    train, validation = (part.lengths.tolist() for part in source.split(0.25))
    assert (len(validation), sorted(train + validation)) == (5, list(range(1, 21)))
    assert source.split(0.25)[1].lengths.tolist() == validation
    assert source.split(0.25, seed=1)[1].lengths.tolist() != validation
    assert len(source.split(0.001)[1].lengths) == len(source.split(0.999)[0].lengths) == 1


UNIT = {"x": {"q01": [0, 0], "q99": [1, 1]}}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: us.stats(us.Buffer(10)), "empty"),
        (lambda: us.stats({}), "takes a source"),
        (lambda: us.stats(source_of({"x": ["a"]}), "x"), "holds text"),
        (lambda: us.stats(moving(), "actoin"), "names 'actoin'"),
        (lambda: us.stats(moving(), quantiles=[99]), "a quantile must be"),
        (lambda: us.Normalizer(UNIT, "mean_std"), "needs 'mean'"),
        (lambda: us.Normalizer(UNIT, {"y": "quantile"}), "names 'y'"),
        (lambda: us.Normalizer({"x": {"q01": np.nan, "q99": 1}}), "must be finite"),
        (lambda: us.Normalizer(UNIT)({"y": np.zeros(2)}), "none of the normalised"),
        (lambda: us.Normalizer(UNIT)({"x": np.zeros((2, 1))}), r"statistics are of shape \(2,\)"),
        (lambda: us.Normalizer.from_json("[]"), "not the text"),
        (lambda: widened(arm(2, 33)), "33 wide, more than its width of 32"),
        (lambda: widened(arm(2, 3))[1]({"other": np.zeros(1)}), "no 'action/arm'"),
        (lambda: us.Windows(moving(), 0).map(len).sample(1), "must return the batch"),
        (lambda: us.Windows(moving(), 0).map(3), "takes functions"),
        (lambda: moving().split(0.1), "two episodes"),
        (lambda: moving().select(fields=["x"]), "names 'x'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(us.UnspoolError, match=message):
        call()


def test_a_mean_is_of_all_pieces(monkeypatch):
    monkeypatch.setattr(sys.modules["unspool.sample.stats"], "PIECE_BYTES", 8)  # two rows each
    buffer = us.Buffer(9)
    buffer.add_episode({"value": [0.0, 10, 0, 10]}, end="cut")
    assert us.stats(buffer)["value"]["mean"] == 5

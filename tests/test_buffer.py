"""Storing, reading back, views and eviction."""

import gc

import numpy as np
import pytest
from helpers import add, contents, every, pairs, plain, play

import unspool as us


def test_repr_shows_fields_steps_episodes_and_memory():
    buffer = add(add(us.Buffer(1_000_000), range(4)), range(3), end="cut")
    assert repr(buffer).splitlines() == [
        "Buffer: 5 steps in 2 episodes (1 terminated, 1 cut)",
        "  7 of 1,000,000 observations; memory 1.8 kB, 16.0 MB when full",
        "  obs     float32 ()",
        "  action  float32 ()",
        "  reward  float32 ()",
    ]
    assert repr(us.Buffer(5)).startswith("Buffer: 0 steps in 0 episodes\n")


def test_image_field_round_trips_exactly():
    obs = np.random.default_rng(0).integers(256, size=(4, 2, 64, 64), dtype=np.uint8)
    buffer = us.Buffer(9)
    buffer.add_episode({"obs": obs, "reward": [0, 0, 0]}, end="cut")
    assert plain(buffer.episode(0, "obs")) == plain({"obs": obs})


def test_nests_dots_and_slashes_keep_their_shape():
    row = np.arange(2)
    fields = {"obs": {"arm/joints": row, "pair": (row, {"a.b": row})}, "next.done": row[:1]}
    buffer = us.Buffer(9)
    buffer.add_episode(fields | {"state/h": row[:1]}, end="cut")
    assert list(buffer.schema) == [
        "obs/arm/joints",
        "obs/pair/0",
        "obs/pair/1/a.b",
        "next.done",
        "state/h",
    ]
    assert plain(buffer.episode(0)) == plain(fields | {"state": {"h": row[:1]}})
    assert plain(buffer.episode(0, "obs/pair/0")) == plain({"obs": {"pair": (row,)}})
    copy = us.Buffer(9, schema=buffer.schema)
    copy.add_episode(buffer.episode(0), end="cut")
    assert contents(copy) == contents(buffer)


FORMS = {
    "list": np.ndarray.tolist,
    "tensor": lambda a: pytest.importorskip("torch").tensor(a, requires_grad=a.dtype.kind == "f"),
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "float64": lambda a: a.astype(np.float64),
    "int64": lambda a: a.astype(np.int64),
    "int8": lambda a: a.astype(np.int8),
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran float64": lambda a: np.asfortranarray(a, np.float64),
    "unpickled dtype": lambda a: a.view(np.dtype(a.dtype, copy=True)),
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_ordinary_form_of_input_stores_the_same(form):
    obs, results = np.arange(42, dtype=np.float32).reshape(7, 2, 3), []
    for convert in (np.asarray, form):
        buffer = us.Buffer(50)
        writer = buffer.writer(num_envs=2, autoreset="disabled")
        for t in range(6):
            ends = np.array([t == 3, False])
            values = obs[t], np.array([t, 1]), obs[t, :, 0].copy(), obs[t + 1], ends, ends
            writer.add(*(map(convert, values) if t in (2, 3, 5) else values))
        results.append(contents(buffer))
    assert results[0] == results[1]


def test_scalars_of_changing_types_are_stored_by_value():
    buffer, rewards = us.Buffer(50), [1, 0.5, np.float32(2), np.int64(3), True, np.array(0.25), -7]
    writer = buffer.writer()
    for t, reward in enumerate(rewards):
        writer.add(t, np.int64(t) if t % 2 else t, reward, t + 1, np.False_ if t % 2 else 0, False)
    with pytest.raises(us.InputError, match="cannot hold 9223372036854775808"):
        writer.add(7, 2**63, 0.0, 8, False, False)
    assert buffer.episode(0)["reward"].tolist() == rewards
    assert buffer.episode(0)["action"].tolist() == list(range(7))


def test_data_is_copied():
    buffer, live = us.Buffer(9), np.zeros(2)
    writer = buffer.writer()
    for _ in range(3):
        obs = live.copy()
        live += 1
        writer.add(obs, live, 0.0, live, False, False)
    live[:] = -1
    assert buffer.episode(0)["obs"][:, 0].tolist() == [0, 1, 2, 3]
    assert buffer.episode(0)["action"][:, 0].tolist() == [1, 2, 3]


def test_one_unchanging_array_may_be_both_observations():
    buffer, first, second = us.Buffer(19), np.zeros(2), np.ones(2)
    writer = buffer.writer()
    for obs in (first, first, first, second, second):
        writer.add(obs, 0, 0.0, obs, False, False)
    assert buffer.lengths.tolist() == [3, 2]


def test_nan_is_stored_where_it_is_allowed_and_infinity_outside_rewards():
    buffer = us.Buffer(9, allow_nan=["obs", "reward"])
    writer = buffer.writer()
    for _ in range(3):
        writer.add({"a": np.nan}, np.inf, np.nan, {"a": np.nan}, False, False)
    with pytest.raises(us.InputError, match="'reward' must be finite"):
        writer.add({"a": np.nan}, np.inf, np.float32(np.inf), {"a": np.nan}, False, False)
    expected = {"obs": {"a": [np.nan] * 4}, "action": [np.inf] * 3, "reward": [np.nan] * 3}
    np.testing.assert_equal(buffer.episode(0), expected)


def test_declared_schema_rounds_float64_to_float32():
    schema = {"obs": us.Field(2), "action": us.Field((), np.int8), "reward": us.Field((), float)}
    buffer = us.Buffer(9, schema=schema)
    assert buffer.schema["reward"] == us.Field((), np.float32)
    writer = buffer.writer()
    for _ in range(3):
        writer.add(np.array([0.1, 0.2]), 1, 0.1, np.array([0.1, 0.2]), False, False)
    assert plain(buffer.episode(0)["obs"]) == plain(np.float32([[0.1, 0.2]] * 4))


def test_text_stays_text_and_evicted_text_is_forgotten():
    buffer = us.Buffer(20)
    writer = buffer.writer()
    texts = [f"{t} <b>日本語</b> '\0" for t in range(3000)]
    for t, text in enumerate(texts):
        writer.add(t, 0, 0, t + 1, False, False, task=text)
    assert every(buffer)["task"].tolist() == texts[-19:]
    assert len(buffer._store.columns.texts) < 400
    with pytest.raises(us.InputTypeError, match="'task' must hold text, got int64"):
        writer.add(0, 0, 0, 1, False, False, task=5)


def test_final_values_belong_to_the_last_observation():
    buffer = add(add(us.Buffer(9), [0, 1], end="cut", final={"action": 50}), [2, 3])
    assert [buffer.final(0), buffer.final(1)] == [{"action": 50}, {}]
    assert buffer.rename({"action": "value"}).final(0) == {"value": 50}
    assert buffer.episode(0)["action"].tolist() == [0]


def test_update_writes_live_steps_and_drops_the_rest():
    buffer = add(us.Buffer(6), range(4))
    old = buffer.episode(0, "id")["id"]
    add(buffer, [10, 11, 12])
    new = buffer.episode(1, "id")["id"]
    buffer.update([[old[0], old[2]], [-1, new[1]]], reward=[[5, 6], [7, 8]])
    assert every(buffer)["reward"].tolist() == [1, 6, 1, 8]


def test_select_numbers_its_episodes_from_zero():
    buffer = us.Buffer(12)
    for start, steps in ((0, 2), (10, 3), (20, 4)):
        add(buffer, start + np.arange(steps + 1))
    for view in (
        buffer.select([1, 2]),
        buffer.select(slice(1, None)),
        buffer.select(buffer.lengths > 2),
    ):
        assert (len(view), view.lengths.tolist()) == (7, [3, 4])
        assert pairs(us.Transitions(view, n_step=9).at([0], [0])) == [(10, 13)]
    assert view.select([-1]).episode(0)["obs"][0] == 20
    add(buffer, 30 + np.arange(8))
    assert view.lengths.tolist() == [3]
    assert set(every(view)["obs"]) == {21, 22, 23}


def test_rename_makes_other_layouts_sampleable():
    buffer = us.Buffer(9)
    mapping = {"observation.state": "obs/state", "next.reward": "reward"}
    view = buffer.rename(mapping)  # before there is any field
    buffer.add_episode({"observation.state": [0, 1, 2], "next.reward": [1.0, 2.0, 4.0]}, end="cut")
    batch = every(view, n_step=2)
    assert batch["next_obs"]["state"].tolist() == [2, 2]
    assert batch["reward"].tolist() == [2, 2]
    assert list(buffer.schema) == list(mapping)


def test_rename_can_swap_names_and_be_chained():
    buffer = add(us.Buffer(9), [5, 6], [1])
    view = (
        buffer.rename({"action": "reward", "reward": "action"}).select([0]).rename({"action": "r"})
    )
    assert [every(view)[key].tolist() for key in ("reward", "r")] == [[5], [1]]


def test_closed_or_dropped_writer_cuts_its_episode():
    buffer = us.Buffer(50)
    with buffer.writer() as writer:
        play(writer, [0, 1])
        assert buffer.ends.tolist() == ["open"]
    with pytest.raises(us.InputError, match="closed"):
        play(writer, [1, 2])
    play(buffer.writer(), [1, 2])
    gc.collect()
    assert buffer.ends.tolist() == ["cut", "cut"]


def test_cut_announces_a_reset_to_the_same_observation():
    buffer = us.Buffer(50)
    writer = buffer.writer()
    play(writer, [0, 1, 0])
    writer.cut()
    play(writer, [0, 2])
    assert (buffer.lengths.tolist(), buffer.ends.tolist()) == ([2, 1], ["cut", "open"])


def test_a_writer_per_episode_wastes_no_capacity():
    buffer = us.Buffer(5000)
    for _ in range(600):
        play(buffer.writer(), range(17), end="terminated")
    assert buffer.observations > 0.95 * 5000


@pytest.mark.parametrize("envs", [1, 7, 64, 1500])
def test_oldest_steps_go_first_a_few_percent_at_a_time(envs):
    """A vector writer, a writer at a 50th of its rate, and demonstrations from before either."""
    capacity, rng = 60_000 if envs > 64 else 10_000, np.random.default_rng(0)
    buffer = us.Buffer(capacity)
    buffer.add_episode({"obs": [0] * 4, "action": [0] * 3, "reward": [0] * 3}, end="cut")
    fast, slow = buffer.writer(num_envs=envs, autoreset="disabled"), buffer.writer()
    calls, zeros, written = 3 * capacity // envs, np.zeros(envs, int), []
    for t in range(1, calls + 1):
        fast.add(zeros + t, zeros + t, zeros, zeros + t + 1, rng.random(envs) < 0.02, zeros > 0)
        written += [t] * envs
        if t % 50 == 0:
            slow.add(t, t, 0, t + 50, False, False)
            written.append(t)
        if t > calls // 2 and t % 17 == 0:
            assert buffer.observations >= 0.94 * capacity
    batch = every(buffer)
    times, span = batch["action"], len(buffer) / envs
    assert times.min() > calls - 1.1 * span
    recent = calls - 0.8 * span
    assert (times > recent + 50).sum() == (np.array(written) > recent + 50).sum()


def test_idle_writer_resumes_after_all_its_rows_were_evicted():
    buffer = us.Buffer(10)
    writer = buffer.writer()
    play(writer, [0, 1, 2])
    add(buffer, 100 + np.arange(30))
    play(writer, [2, 3, 4])
    assert buffer.episode(0)["obs"].tolist() == [2, 3, 4]
    assert every(buffer.select([0]), stack=2)["obs"].tolist() == [[2, 3]]


def test_index_stays_flat_however_much_passes_through():
    buffer, rng = us.Buffer(2000), np.random.default_rng(0)
    writer, zeros = buffer.writer(num_envs=16, autoreset="disabled"), np.zeros(16)
    sizes = []
    for _ in range(2):
        for _ in range(5000):
            writer.add(zeros, zeros, zeros, zeros, rng.random(16) < 0.3, zeros > 0)
        sizes.append(buffer.nbytes)
    assert sizes[0] == sizes[1]

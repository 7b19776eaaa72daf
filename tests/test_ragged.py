"""Fields with any number of items per step, through every writer and sampler."""

from itertools import count

import gymnasium as gym
import numpy as np
import pytest
from helpers import contents, every
from hypothesis import given
from hypothesis import strategies as st

import unspool as us


def items(number):
    """The items of a step, from which its number can be checked."""
    return np.full((int(number) * 7 % 5, 2), number, np.float32)


def check(padded, mask, numbers, real=True, pad=0):
    assert padded.shape[:-1] == mask.shape
    for place in np.ndindex(numbers.shape):
        expected = items(numbers[place])[
            : None if np.broadcast_to(real, numbers.shape)[place] else 0
        ]
        assert mask[place].tolist() == [i < len(expected) for i in range(mask.shape[-1])]
        assert padded[place][mask[place]].tolist() == expected.tolist()
    assert (padded[~mask] == pad).all()


def observation(numbers):
    return {"number": np.array(numbers, float), "near": [items(n) for n in numbers]}


def write(store, route, lengths, numbers):
    writers = {
        "agents": store.agent_writer(),
        "vector": store.writer(num_envs=2, autoreset="disabled"),
    }
    for length in lengths:
        run = [[next(numbers), next(numbers)] for _ in range(length + 1)]
        for t in range(length):
            obs, after, last = observation(run[t]), observation(run[t + 1]), t == length - 1
            mates = [items(n + 1) for n in run[t]]
            if route == "vector":
                writers[route].add(obs, [0, 0], [0, 0], after, [last] * 2, [False] * 2, mates=mates)
            elif route == "agents":
                writers[route].act(["a", "b"], obs, [0, 0], mates=mates)
        if route == "agents":
            writers[route].end(["a", "b"], after, end="terminated")
        for column in np.transpose(run) if route == "episodes" else ():
            fields = {"action": [0] * length, "reward": [0] * length, "obs": observation(column)}
            store.add_episode(
                fields | {"mates": [items(n + 1) for n in column[:-1]]}, end="terminated"
            )


@given(
    rounds=st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=4), min_size=1, max_size=4),
    capacity=st.sampled_from([None, 30, 200]),
    route=st.sampled_from(["vector", "agents", "episodes"]),
    stack=st.sampled_from([1, 2]),
)
def test_every_sampler_gives_each_step_its_own_items(rounds, capacity, route, stack):
    ragged, numbers = ["obs/near", "mates"], count(1)
    store = us.Buffer(capacity, ragged=ragged) if capacity else us.Rollout(ragged=ragged)
    replay = us.Transitions(store, n_step=2, stack=stack, pad={"mates": -1}, seed=0)
    for lengths in rounds:
        write(store, route, lengths, numbers)
        for batch in (replay.sample(20), *replay.epoch(50)):
            mask = batch["mask"]
            for side in ("obs", "next_obs"):
                real = mask[side] if stack > 1 else True
                near, held = batch[side]["near"], mask[f"{side}/near"]
                assert not (held & ~np.expand_dims(real, -1)).any()
                check(near * held[..., None], held, batch[side]["number"], real)
            newest = batch["obs"]["number"].reshape(len(batch["id"]), -1)[:, -1]
            check(batch["mates"], mask["mates"], newest + 1, pad=-1)
            assert batch["obs"]["near"].shape == batch["next_obs"]["near"].shape
        for by in () if capacity else ("steps", "streams", "sequences"):
            for batch in store.minibatches(
                2, by=by, pad={"obs/near": 5}, time_major=by == "streams"
            ):
                mask, number = batch["mask"], batch["obs"]["number"]
                check(batch["obs"]["near"], mask["obs/near"], number, batch["id"] >= 0, pad=5)
                check(batch["mates"], mask["mates"], number + 1, batch["id"] >= 0)
        if not capacity:
            taken = store.take_finished(1)
            for source in (taken, store):
                expected = [items(n).tolist() for n in source["obs/number"]]
                assert [step.tolist() for step in source["obs/near"]] == expected
            if len(lengths) > 2:
                store.clear()


def test_two_none_and_three_items_are_five_values_with_offsets():
    buffer = us.Buffer(10, ragged="seen")
    buffer.add_episode({"seen": [[1, 2], [], [3, 4, 5]]}, end="terminated")
    seen = buffer.episode(0)["seen"]
    assert (seen.values.tolist(), seen.offsets.tolist()) == ([1, 2, 3, 4, 5], [0, 2, 2, 5])
    copy = us.Rollout()
    copy.add_episode(buffer.episode(0), end="terminated")
    assert [step.tolist() for step in copy["seen"]] == [[1, 2], [], [3, 4, 5]]


def test_teammates_are_padded_with_a_mask():
    schema = {"obs": us.Field(), "reward": us.Field(), "mates": us.Field((None, 4))}
    for store in (us.Buffer(10, schema=schema), us.Rollout(schema=schema)):
        mates = [np.ones((2, 4)), np.ones((1, 4)), []]
        store.add_episode({"obs": np.arange(4), "reward": [0] * 3, "mates": mates}, end="cut")
        batch = us.Transitions(store).at([0, 0, 0], [0, 1, 2])
        assert batch["mates"].shape == (3, 2, 4)
        assert batch["mask"]["mates"].tolist() == [[True, True], [True, False], [False, False]]
        assert us.Transitions(store).at([0], [2])["mask"]["mates"].shape == (1, 0)


def test_action_lists_of_three_and_one():
    buffer = us.Buffer(10, ragged="action")
    writer = buffer.writer()
    writer.add(0, (4, 5, 6), 0, 1, False, False)
    writer.add(1, [7], 0, 2, True, False)
    batch = every(buffer, pad=-1)
    assert batch["action"].tolist() == [[4, 5, 6], [7, -1, -1]]
    assert batch["mask"]["action"].tolist() == [[True] * 3, [True, False, False]]


@pytest.mark.parametrize("declared", [False, True])
def test_graphs_of_three_and_five_nodes_come_back_unchanged(declared):
    space = gym.spaces.Graph(gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(3), seed=0)
    graphs = [space.sample(num_nodes=n, num_edges=n + 1) for n in (3, 5)] + [
        space.sample(num_nodes=1)
    ]
    schema = {"obs": space, "action": us.Field((), int), "reward": us.Field()}
    buffer = us.Buffer(10, schema=schema) if declared else us.Buffer(10, ragged="obs")
    writer = buffer.writer()
    for t in range(2):
        writer.add(graphs[t], 0, 0, graphs[t + 1], False, False)
    assert buffer.lengths.tolist() == [2]
    stored = list(zip(*buffer.episode(0)["obs"], strict=True))
    np.testing.assert_equal(stored[:2], list(map(tuple, graphs[:2])))
    assert [len(part) for part in stored[2]] == [1, 0, 0]


def test_a_sequence_space_declares_a_ragged_field():
    space = gym.spaces.Sequence(gym.spaces.Box(0, 1, (2,)))
    schema = {"obs": space, "action": gym.spaces.Discrete(2), "reward": us.Field()}
    buffer, item = us.Buffer(10, schema=schema), np.ones(2, np.float32)
    buffer.writer().add((item, item), 0, 0, (), True, False)
    assert buffer.episode(0)["obs"].counts.tolist() == [2, 0]


def test_a_changed_ragged_observation_cuts_and_a_final_one_is_kept():
    buffer = us.Buffer(20, ragged="obs")
    writer = buffer.writer(num_envs=1, autoreset="same_step")
    writer.add([[1]], [0], [0], [[2, 2]], [False], [False])
    writer.add([[2, 3]], [0], [0], [[9]], [False], [True], {"final_obs": [np.array([4, 4, 4])]})
    writer.add([[9]], [0], [0], [[]], [False], [False])
    assert buffer.ends.tolist() == ["cut", "truncated", "open"]
    assert buffer.episode(1)["obs"].values.tolist() == [2, 3, 4, 4, 4]


def test_ragged_fields_can_be_written_back_derived_and_used_as_state():
    rollout = us.Rollout(ragged="seen")
    rollout.add_episode({"seen": [[1], [2, 2], [3]]}, end="terminated")
    rollout.update(rollout["id"][:1], seen=[[5, 5, 5]])
    rollout["twice"] = us.Ragged(2 * rollout["seen"].values, rollout["seen"].offsets)
    (batch,) = rollout.minibatches(1, by="sequences", length=2, state="twice")
    assert batch["seen"].tolist() == [[[5, 5, 5], [2, 2, 0]], [[3, 0, 0], [0, 0, 0]]]
    assert batch["twice"].tolist() == [[10, 10, 10], [6, 0, 0]]
    assert batch["mask"]["twice"].sum(1).tolist() == [3, 1]


def test_evicted_items_are_freed():
    buffer = us.Buffer(50, ragged="obs")
    writer, sizes = buffer.writer(), []
    for t in range(2000):
        writer.add(np.full((90, 9), t), 0, 0, np.full((90, 9), t + 1), False, False)
        sizes.append(buffer.nbytes)
    assert max(sizes) < 2 * 50 * 90 * 9 * 8
    assert buffer.episode(0)["obs"][-1][0, 0] == 2000


@pytest.mark.parametrize(
    ("near", "message"),
    [
        ([np.ones((2, 3)), np.ones((1, 2))], r"'near' must hold items of shape \(2,\), got \(3,\)"),
        ([np.ones(2), np.ones((1, 2))], r"'near' must hold items of shape \(2,\), got \(\)"),
        ([np.ones((1, 2))], "'near' must be a list of 2 arrays, got 1"),
        ([1, 2], "each step needs a list of items"),
        (3.0, "must be a list of arrays"),
        ([[], [[1, np.nan]]], "'near' holds nan"),
        ([[], [["a", "b"]]], "'near' must hold float32, got text"),
        ([[], [[1, 2], [3]]], "'near' is not one array"),
    ],
)
def test_bad_items_are_refused_by_name_and_change_nothing(near, message):
    buffer, flags = us.Buffer(20, ragged="near"), ([False] * 2,) * 2
    writer = buffer.writer(num_envs=2, autoreset="disabled")
    writer.add([0, 0], [0, 0], [0, 0], [1, 1], *flags, near=[items(1), items(2)])
    before = contents(buffer)
    with pytest.raises(us.InputError, match=message):
        writer.add([1, 1], [0, 0], [0, 0], [2, 2], *flags, near=near)
    assert contents(buffer) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: us.Field((2, None)), "only a field's first axis"),
        (lambda: us.Field((None,), str), "numbers, not text"),
        (lambda: us.Ragged([1, 2], [0, 3]), "offsets must rise from 0 to 2"),
        (lambda: us.Rollout(ragged="y").add_episode({"x": [1]}, end="cut"), "ragged names 'y'"),
        (lambda: us.Rollout(ragged="x").add_episode({"x": [[]]}, end="cut"), "no items to take"),
        (lambda: us.Rollout(ragged="x", schema={"x": us.Field(2)}), "declare its first axis"),
        (lambda: us.Rollout().add_episode({"x": [[1], [1, 2]]}, end="cut"), "`ragged=`"),
    ],
)
def test_bad_declarations_name_their_cause(make, message):
    with pytest.raises(us.InputError, match=message):
        make()


def test_a_ragged_value_that_was_spoiled_cannot_crash():
    steps = us.Ragged([1, 2, 3], [0, 1, 3])
    steps.offsets[-1] = 10**9
    with pytest.raises(us.InputError, match="offsets must rise"):
        us.Rollout().add_episode({"x": steps}, end="cut")

"""Minibatches against lists of streams, and against a recurrent network stepped by hand."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import contents, plain
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import PackedSequence

import unspool as us

# For each stream, the lengths of its episodes.
STREAMS = st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=4), min_size=1, max_size=9)


def played(streams, earlier=0):
    """A rollout, and for each stream its (obs, starts an episode) pairs. Every obs is unique.

    The first `earlier` steps of every stream are cleared away, and last episodes stay open.
    """
    rollout = us.Rollout()
    writers = [rollout.writer() for _ in streams]
    places = [[(t, t == n - 1) for n in lengths for t in range(n)] for lengths in streams]
    kept = [[] for _ in streams]
    for tick in range(max(map(len, places))):
        for s, writer in enumerate(writers):
            if tick < len(places[s]):
                obs, (t, last) = 1000.0 * (s + 1) + tick, places[s][tick]
                ended = last and tick < len(places[s]) - 1
                writer.add(obs, [tick, s], 1.0, obs + 1, ended, False, memory=(-obs, [obs] * 200))
                kept[s].append((obs, t == 0))
        if tick == earlier - 1:
            rollout.clear()
    rollout.writers = writers
    return rollout, [stream[earlier:] for stream in kept if stream[earlier:]]


def even(envs, steps):
    return played([[steps]] * envs)[0]


def sequences_of(streams, length):
    pieces = []
    for stream in streams:
        for place, step in enumerate(stream):
            if place == 0 or step[1] or len(pieces[-1]) == length:
                pieces.append([])
            pieces[-1].append(step)
    return pieces


def rows_of(batch, time_major):
    """The real (obs, first) pairs of each row, once its padding and other fields are checked."""
    arrays = batch["obs"], batch["first"], batch["mask"]["obs"], batch["id"], batch["action"]
    assert all(array.flags.c_contiguous for array in arrays)
    obs, first, mask, ids, action = (x.swapaxes(0, 1) if time_major else x for x in arrays)
    lengths = mask.sum(1)
    assert (mask == (np.arange(mask.shape[1]) < lengths[:, None])).all()
    assert (mask == (ids != -1)).all()
    assert not obs[~mask].any()
    assert not first[~mask].any()
    assert (action[~mask] == [7, 8]).all()
    assert (action[mask] @ [1, 1000] + 1000 == obs[mask]).all()
    assert (batch["memory"][0] == -obs[:, 0]).all()
    assert (batch["memory"][1] == obs[:, :1]).all()
    return [
        list(zip(o[:n], f[:n], strict=True)) for o, f, n in zip(obs, first, lengths, strict=True)
    ]


@given(
    streams=STREAMS,
    earlier=st.integers(0, 3),
    length=st.none() | st.integers(1, 8),
    by=st.sampled_from(["streams", "sequences"]),
    time_major=st.booleans(),
)
def test_every_count_deals_each_row_once_per_epoch(streams, earlier, length, by, time_major):
    rollout, streams = played([[*streams[0], 4], *streams[1:]], earlier)
    length = length if by == "sequences" else None
    expected = streams if by == "streams" else sequences_of(streams, length)
    options = {"by": by, "length": length, "state": "memory", "time_major": time_major}
    for count in {*range(1, len(streams) + 1), len(expected)}:
        batches = rollout.minibatches(
            count, epochs=2, seed=count, pad={"action": [7, 8]}, **options
        )
        assert len(batches) == 2 * count
        batches = list(batches)
        assert len(batches) == 2 * count
        for epoch in (batches[:count], batches[count:]):
            groups = [rows_of(batch, time_major) for batch in epoch]
            assert sorted(row for group in groups for row in group) == sorted(expected)
            sizes, steps = list(map(len, groups)), [sum(map(len, group)) for group in groups]
            assert min(sizes) > 0
            if by == "streams":
                assert max(sizes) - min(sizes) <= 1
            else:
                assert max(steps) - min(steps) <= max(map(len, expected))
            for batch, group, real in zip(epoch, groups, steps, strict=True):
                assert batch["obs"].shape[not time_major] == (length or max(map(len, group)))
                assert batch["weight"] == pytest.approx(real * count / len(rollout))
    with pytest.raises(us.InputError, match=f"cannot be filled from {len(expected)} {by}"):
        rollout.minibatches(len(expected) + 1, **options)


@given(streams=STREAMS, count=st.integers(1, 30))
def test_steps_are_dealt_evenly_and_once_per_epoch(streams, count):
    rollout, streams = played(streams)
    count = min(count, len(rollout))
    batches = list(rollout.minibatches(count, epochs=2, state="memory", seed=0))
    by_id = dict(zip(rollout["id"], rollout["obs"], strict=True))
    for epoch in (batches[:count], batches[count:]):
        sizes = [len(batch["obs"]) for batch in epoch]
        assert len(sizes) == count
        assert max(sizes) - min(sizes) <= 1
        assert sorted(x for b in epoch for x in b["obs"]) == [x for s in streams for x, _ in s]
        weighted = np.mean([batch["weight"] * batch["obs"].mean() for batch in epoch])
        assert weighted == pytest.approx(rollout["obs"].mean())
    for batch in batches:
        assert batch["obs"].tolist() == [by_id[i] for i in batch["id"]]
        assert (batch["memory"][0] == -batch["obs"]).all()


def test_eighteen_streams_in_four():
    rollout = even(18, 128)
    groups = [batch["obs"].shape for batch in rollout.minibatches(4, by="streams")]
    assert groups == [(5, 128), (5, 128), (4, 128), (4, 128)]
    assert [len(batch["obs"]) for batch in rollout.minibatches(4)] == [576] * 4


@pytest.mark.parametrize("by", ["steps", "streams", "sequences"])
def test_ranks_with_unequal_data_make_equally_many_updates(by):
    for steps in (128, 32):
        assert sum(1 for _ in even(4, steps).minibatches(4, epochs=2, by=by)) == 8


def test_nine_rows_in_three():
    assert [len(batch["id"]) for batch in even(1, 9).minibatches(3)] == [3, 3, 3]


def test_a_restart_splits_a_packed_stream():
    rollout, _ = played([[2, 2], [4]])
    for by in ("streams", "sequences"):
        (batch,) = rollout.minibatches(1, by=by, packing=True)
        assert batch["packing"]["batch_sizes"].tolist() == [3, 3, 1, 1]
    assert batch["mask"]["obs"].sum(1).tolist() == [4, 2, 2]


def test_pieces_of_one_and_seven_are_padded_to_fourteen_or_packed_into_eight():
    (batch,) = played([[1, 7]])[0].minibatches(1, by="sequences", packing=True)
    mask = batch["mask"]["obs"]
    assert (mask.sum(), mask.size, len(batch["packing"]["index"])) == (8, 14, 8)


def test_chunks_keep_time_order_and_the_state_before_them():
    batches = even(1, 6).minibatches(2, by="sequences", length=3, state="memory/0")
    found = sorted((b["action"][0, :, 0].tolist(), b["memory"][0].tolist()) for b in batches)
    assert found == [([0, 1, 2], [-1000]), ([3, 4, 5], [-1003])]


def test_a_legal_mask_is_padded_with_ones():
    rollout = us.Rollout()
    rollout.add_episode({"legal": [[True, False]], "note": ["a"], "x": [5.0]}, end="terminated")
    (batch,) = rollout.minibatches(1, by="sequences", length=2, pad={"legal": 1})
    assert batch["legal"].tolist() == [[[True, False], [True, True]]]
    assert (batch["note"].tolist(), batch["x"].tolist()) == ([["a", ""]], [[5, 0]])
    with pytest.raises(KeyError):
        batch["mask"]["unknown"]


def test_stacks_come_back_whole_across_a_clear():
    rollout, stacks = us.Rollout(), np.maximum(np.arange(9)[:, None] + [-2, -1, 0], 0)
    writer = rollout.writer(stacked=3)
    for part in (range(1), range(1, 4), range(4, 8)):
        rollout.clear()
        for t in part:
            writer.add(stacks[t], t, 0.0, stacks[t + 1], False, False)
        assert rollout["obs"].tolist() == stacks[part].tolist()
        (batch,) = rollout.minibatches(1)
        assert (batch["obs"] == stacks[batch["action"]]).all()
        (batch,) = rollout.minibatches(1, by="sequences", length=5, time_major=True)
        assert batch["obs"][: len(part), 0].tolist() == stacks[part].tolist()
        real = [
            [t + k >= 0 and t in part for k in (-2, -1, 0)] for t in range(part[0], part[0] + 5)
        ]
        assert batch["mask"]["obs"][:, 0].tolist() == real


@pytest.mark.parametrize("by", ["steps", "streams", "sequences"])
def test_shuffles_follow_the_seed_the_epoch_and_the_rollout(by):
    rollout = even(12, 2)

    def orders(seed):
        return [b["action"].tolist() for b in rollout.minibatches(3, epochs=2, by=by, seed=seed)]

    first = orders(1)
    assert first == orders(1) != orders(2)
    assert first[:3] != first[3:]
    assert orders(None) != orders(None)
    rollout.clear()
    for s, writer in enumerate(rollout.writers):
        for t in range(2):
            writer.add(t + 0.0, [t, s], 1.0, t + 1.0, False, False, memory=(0, [0] * 200))
    assert orders(1) != first


def test_every_order_of_steps_is_equally_likely():
    orders = Counter(tuple(b["id"]) for b in even(1, 3).minibatches(1, epochs=3000, seed=0))
    assert len(orders) == 6
    assert all(420 < count < 580 for count in orders.values())


def test_large_minibatches_are_right_and_belong_to_the_caller():
    rollout, _ = played([[70, 90, 3]] * 8)
    options = {"by": "sequences", "epochs": 3, "pad": {"memory/1": -1}}
    for batch in list(rollout.minibatches(2, **options)):
        expected = np.where(batch["mask"]["memory"], batch["obs"], -1)[..., None]
        assert (batch["memory"][1] == expected).all()


def test_fields_can_be_chosen_and_rewritten_between_epochs():
    rollout = even(2, 3)
    rollout["score"] = np.zeros(6)
    for epoch, batch in enumerate(rollout.minibatches(1, epochs=3, fields=["score", "obs"])):
        assert set(batch) == {"score", "obs", "id", "weight"}
        assert (batch["score"] == epoch).all()
        rollout.update(batch["id"], score=batch["score"] + 1)
        rollout[f"other{epoch}"] = np.zeros(6)


@pytest.mark.parametrize("change", ["clear", "write", "del"])
def test_a_change_in_mid_epoch_is_refused(change):
    rollout = even(2, 3)
    rollout["score"] = np.zeros(6)
    batches = rollout.minibatches(2)
    kept = next(batches)
    copy = plain(kept)
    if change == "write":
        rollout.writers[0].add(0.0, [0, 0], 1.0, 0.0, False, False, memory=(0, [0] * 200))
    elif change == "del":
        del rollout["score"]
    else:
        rollout.clear()
    with pytest.raises(us.InputError, match=r"finish the loop first|names 'score'"):
        next(batches)
    assert plain(kept) == copy


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 7}, "7 minibatches cannot be filled from 6 steps"),
        ({"count": 3, "by": "streams"}, "3 minibatches cannot be filled from 2 streams"),
        ({"count": 0}, "count must be at least 1"),
        ({"count": 10**30}, "cannot be filled"),
        ({"epochs": 0}, "epochs must be"),
        ({"by": "envs"}, "by must be one of"),
        ({"length": 2}, 'needs by="sequences"'),
        ({"by": "sequences", "length": 2**39}, "cannot fit"),
        ({"time_major": True}, "time_major needs a time axis"),
        ({"state": "hidden"}, "state names 'hidden'"),
        ({"fields": ["obs", "ob"]}, "fields names 'ob'"),
        ({"pad": {"legal": 1}}, "pad names 'legal'"),
        ({"by": "streams", "pad": 0.5}, "pad value of 'action'"),
        ({"by": "streams", "pad": {"obs": np.nan}}, "must be finite"),
        ({"by": "streams", "pad": {"action": [1, 2, 3]}}, r"have shape \(2,\)"),
    ],
)
def test_bad_options_are_refused_before_the_first_minibatch(options, message):
    rollout = even(2, 3)
    before = contents(rollout)
    with pytest.raises(us.UnspoolError, match=message):
        rollout.minibatches(**{"count": 1} | options)
    assert contents(rollout) == before


@torch.no_grad()
def remembered():
    """A GRU, and a second rollout that holds its state before each step and its output after."""
    torch.manual_seed(0)
    gru, rng, rollout = torch.nn.GRU(3, 5), np.random.default_rng(0), us.Rollout()
    writer = rollout.writer(num_envs=7, autoreset="next_step")
    obs, state, ended = torch.randn(7, 3), torch.zeros(7, 5), np.zeros(7, bool)
    for call in range(60):
        if call == 20:
            rollout.clear()
        output, after = gru(obs[None], state[None])[0][0], torch.randn(7, 3)
        resetting, ended = ended, ~ended & (rng.random(7) < 0.15)
        writer.add(obs, output, np.ones(7), after, ended, np.zeros(7, bool), state=state)
        obs, state = after, output * torch.from_numpy(~resetting)[:, None]
    return gru, rollout


def through_a_loop(gru, obs, state, batch):
    outputs = []
    for frame, first in zip(obs, torch.from_numpy(batch["first"]), strict=True):
        state = gru(frame[None], (state * ~first[:, None])[None])[0][0]
        outputs.append(state)
    return torch.stack(outputs)


def through_one_call(gru, obs, state, batch):
    return gru(obs, state[None])[0]


def through_packing(gru, obs, state, batch):
    p = {key: torch.from_numpy(array) for key, array in batch["packing"].items()}
    packed = PackedSequence(obs.flatten(0, 1)[p["index"]], p["batch_sizes"])
    return gru(packed, (state[p["row"]] * ~p["first"][:, None])[None])[0].data[p["inverse"]]


@pytest.mark.parametrize(
    ("unroll", "by", "length", "time_major"),
    [
        (through_a_loop, "streams", None, True),
        (through_one_call, "sequences", None, True),
        (through_one_call, "sequences", 4, True),
        (through_packing, "streams", None, True),
        (through_packing, "streams", None, False),
        (through_packing, "sequences", 6, True),
        (through_packing, "sequences", None, False),
    ],
)
@torch.no_grad()
def test_a_gru_over_a_minibatch_equals_the_step_loop(unroll, by, length, time_major):
    (gru, rollout), checked = remembered(), 0
    options = {"by": by, "length": length, "time_major": time_major, "packing": True}
    for batch in rollout.minibatches(3, state="state", pad=9, **options):
        outputs = unroll(
            gru, torch.from_numpy(batch["obs"]), torch.from_numpy(batch["state"]), batch
        )
        real = batch["mask"]["obs"]
        np.testing.assert_allclose(outputs.numpy()[real], batch["action"][real], atol=1e-5)
        checked += real.sum()
    assert checked == len(rollout) > 200

"""Chunked samples: their numbers, a plain model of them, and the gradient of a padded batch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import unspool as us
from unspool.torch import tensors

OFFSETS = {"state": [0], "action": range(24), "video": range(0, 24, 3)}


def robot(*lengths, change=None):
    """State t is 10 t, action t is t, and frame t is t."""
    buffer = us.Buffer(2_000)
    for length in lengths:
        t = np.arange(length, dtype=np.float32)
        task = np.where(t < (change or length), "reach", "lift")
        fields = {"state": 10 * t[:, None], "action": t[:, None], "video": t, "task": task}
        buffer.add_episode(fields, end="truncated")
    return buffer


def chunks(source, offsets=OFFSETS, **options):
    return us.Chunks(
        source, offsets, **{"size": 24, "max_chunks": 4, "closing": ["video"]} | options
    )


def starts(batch):
    real = batch["mask"]["state"]
    return [(row[mask, 0] / 10).tolist() for row, mask in zip(batch["state"], real, strict=True)]


def four(**options):
    return chunks(robot(200, 90), **options).at([0, 1, 0, 0], [0, 10, 100, 50])


def test_samples_of_three_and_four_chunks_share_a_batch():
    batch = four()
    assert starts(batch) == [[0, 24, 48, 72], [10, 34, 58], [52, 76, 100, 124], [2, 26, 50, 74]]
    assert batch["mask"]["action"].sum(1).tolist() == [96, 72, 96, 96]
    assert batch["mask"]["video"].sum(1).tolist() == [33, 25, 33, 33]
    assert batch["action"][1, :, 0].tolist() == [*range(10, 82), *[0] * 24]
    assert batch["video"][1].tolist() == [*range(10, 83, 3), *[0] * 8]


@pytest.mark.parametrize(("over", "weights"), [("samples", (384, 288)), ("steps", (360, 360))])
def test_an_action_row_weighs_as_in_batches_of_one(over, weights):
    errors = torch.ones(4, 96, requires_grad=True)
    us.masked_mean(errors, four()["mask"]["action"], over=over).backward()
    assert (1 / errors.grad[:2, 0]).tolist() == pytest.approx(weights)


def test_chunks_stay_under_the_label_of_the_drawn_step():
    source = robot(200, change=60)
    assert starts(chunks(source, within="task").at([0, 0], [50, 60])) == [
        [2, 26, 50],
        [60, 84, 108, 132],
    ]
    strict = chunks(source, within="task", strict=True)
    assert starts(strict.at([0, 0], [36, 20])) == [[12, 36], [20]]
    with pytest.raises(us.RangeError, match="one 'task' for 24 steps"):
        strict.at([0], [37])


def test_an_episode_with_no_closing_frame_gives_no_sample():
    with pytest.raises(us.EmptyError, match="24 steps after it"):
        chunks(robot(24)).sample(1)
    assert starts(chunks(robot(24, 25)).sample(2)) == [[0], [0]]


def test_relative_actions_subtract_the_state_at_their_own_chunk():
    batch = four(relative={"action": "state"}, pad=5)
    expected = [t - 10 * start for start in (10, 34, 58) for t in range(start, start + 24)]
    assert batch["action"][1, :, 0].tolist() == [*expected, *[5] * 24]
    assert batch.keys() == {*OFFSETS, "id", "mask"}


@pytest.mark.parametrize(("pad", "last"), [("edge", 4 - 30), (9, 9)])
def test_relative_windows_subtract_the_state_at_the_anchor(pad, last):
    windows = us.Windows(robot(5), {"action": range(3)}, relative={"action": "state"}, pad=pad)
    assert windows.at([0], [3])["action"].ravel().tolist() == [3 - 30, 4 - 30, last]


@pytest.mark.parametrize("pad", [0, 1000, "edge"])
def test_a_padded_batch_has_the_mean_gradient_of_batches_of_one(pad):
    torch.manual_seed(0)
    inward, outward = torch.nn.Linear(9, 8).double(), torch.nn.Linear(8, 24).double()
    attention = torch.nn.MultiheadAttention(8, 2, batch_first=True).double()
    weights = [*inward.parameters(), *attention.parameters(), *outward.parameters()]

    def gradient(state, video, action, mask):
        count = state.shape[1]
        tokens = inward(torch.cat([state, video[:, :-1].reshape(-1, count, 8)], 2).double() / 100)
        later = torch.ones(count, count, dtype=torch.bool).triu(1)
        predicted = outward(attention(tokens, tokens, tokens, attn_mask=later)[0])
        loss = us.masked_mean(
            (predicted.flatten(1) - action[..., 0] / 100) ** 2, mask, over="samples"
        )
        return torch.cat([x.ravel() for x in torch.autograd.grad(loss, weights)])

    batch = tensors(four(pad=pad))
    masks = batch["mask"]
    alone = [
        gradient(
            *(batch[name][i, masks[name][i]][None] for name in ("state", "video", "action")),
            torch.ones(1, int(masks["action"][i].sum()), dtype=torch.bool),
        )
        for i in range(4)
    ]
    together = gradient(batch["state"], batch["video"], batch["action"], masks["action"])
    torch.testing.assert_close(together, sum(alone) / 4)


def plain_starts(episode, t, offsets, size, most, closing, within, strict):
    """The starts around step t, or none if its own chunk does not fit."""
    labels = episode["label"].tolist()

    def fits(start):
        for name, steps in offsets.items():
            read = [*steps, *[size + steps[0]] * (name in closing)]
            if not all(0 <= start + step < len(episode[name]) for step in read):
                return False
        if not 0 <= start < len(labels):
            return False
        return not within or set(labels[start : start + (size if strict else 1)]) == {labels[t]}

    found, directions = [t], [-1, 1]
    for distance in range(1, most):
        for direction in list(directions):
            if len(found) < most and fits(t + direction * distance * size):
                found.append(t + direction * distance * size)
            else:
                directions.remove(direction)
    return sorted(found) if fits(t) else []


STEPS = st.lists(st.integers(-3, 5), min_size=1, max_size=3)


@given(
    st.integers(12, 120),
    st.lists(st.tuples(st.integers(0, 11), st.integers(0, 7)), min_size=1, max_size=50),
    st.fixed_dictionaries({"obs": STEPS, "action": STEPS}),
    st.tuples(st.integers(1, 4), st.integers(1, 4), st.sampled_from([(), ("obs",), ("action",)])),
    st.sampled_from([(None, False), ("label", False), ("label", True)]),
    st.booleans(),
)
def test_chunks_equal_a_plain_model(capacity, ticks, offsets, shape, labelling, prioritized):
    """Two streams interleave, episodes stay open, and the oldest steps are evicted."""
    buffer, (size, most, closing), (within, strict) = us.Buffer(capacity), shape, labelling
    sampler = us.Chunks(
        buffer,
        offsets | {"id": 0},
        size=size,
        max_chunks=most,
        closing=closing,
        within=within,
        strict=strict,
        pad=-1,
        priority=us.Prioritized() if prioritized else None,
        seed=0,
    )
    writer, label = buffer.writer(num_envs=2, autoreset="disabled"), np.zeros(2, int)
    for tick, (ending, change) in enumerate(ticks):
        obs, label = np.array([tick, 100.0 + tick]), label + (np.arange(2) == change)
        writer.add(
            obs, obs + 0.5, [0, 0], obs + 1, np.arange(2) == ending, [False] * 2, label=label
        )
    expected = {}
    for number in range(len(buffer.lengths)):
        episode = buffer.episode(number, ["obs", "action", "label", "id"])
        for t, anchor in enumerate(episode["id"].tolist()):
            if found := plain_starts(episode, t, offsets, size, most, closing, within, strict):
                expected[anchor] = {}
                for name, steps in offsets.items():
                    read = [start + step for start in found for step in steps]
                    read += [found[-1] + size + steps[0]] * (name in closing)
                    padding = [-1] * (most - len(found)) * len(steps)
                    expected[anchor][name] = [*episode[name][read].tolist(), *padding]
    if not expected:
        with pytest.raises(us.EmptyError):
            sampler.sample(1)
        return
    (whole,), drawn = sampler.epoch(1_000), sampler.sample(1_500)
    assert sorted(whole["id"].tolist()) == sorted(expected) == sorted(set(drawn["id"].tolist()))
    for batch in (whole, drawn):
        for name in offsets:
            assert batch[name].tolist() == [expected[x][name] for x in batch["id"].tolist()]
            assert np.array_equal(batch["mask"][name], batch[name] != -1)


def test_strict_chunks_follow_labels_that_are_overwritten():
    buffer = robot(30)
    sampler = chunks(buffer, {"state": [0]}, size=5, closing=(), within="task", strict=True)
    assert len(next(sampler.epoch(99))["id"]) == 30
    buffer.update([10], task=["pause"])
    assert set(range(30)) - set(next(sampler.epoch(99))["id"].tolist()) == {6, 7, 8, 9, 10}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be"),
        ({"max_chunks": 10**9}, "max_chunks must be"),
        ({"offsets": {"state": 0}}, "a list of offsets"),
        ({"closing": ["camera"]}, "closing names 'camera'"),
        ({"closing": ["task"]}, "no list of offsets"),
        ({"strict": True}, "needs `within=`"),
        ({"within": "job"}, "no field 'job'"),
        ({"relative": ["action"]}, "must map fields"),
        ({"relative": {"action": "video"}}, "fixed shape of its origin"),
        ({"relative": {"action": "task"}}, "must hold floats"),
        ({"relative": {"video": "video"}}, "closing step"),
        ({"relative": {"task": "task"}}, "does not read"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(us.InputError, match=message):
        chunks(robot(50), **options).sample(1)

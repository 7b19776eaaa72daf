"""Fixed shapes, and what JAX compiles."""

import jax
import numpy as np
import pytest
from helpers import add

import unspool as us


def played(source, lengths, ragged=False):
    for length in lengths:
        fields = {
            "obs": np.arange(length + 1.0),
            "action": np.ones(length),
            "reward": np.ones(length),
        }
        if ragged:
            fields["mates"] = [np.ones((1 + t * length % 5, 2)) for t in range(length)]
        source.add_episode(fields | {"state": np.ones((length, 2))}, end="truncated")
    return source


def compilations(batches):
    traces = []
    update = jax.jit(lambda batch: traces.append(batch) or jax.tree.map(jax.numpy.sum, batch))
    for batch in batches:
        update(batch)
    return len(traces)


def test_samplers_of_fixed_shapes_compile_once_as_the_buffer_fills():
    buffer = played(us.Buffer(60), [9])
    transitions = us.Transitions(buffer, n_step=3, stack=2, priority=us.Prioritized())
    for sampler in (
        transitions,
        us.Windows(buffer, range(-2, 5)),
        us.Chunks(buffer, {"obs": [0], "action": range(2)}, size=2, max_chunks=3),
        us.Mixture([transitions, us.Transitions(buffer, stack=2)], [1, 9]),
    ):
        assert compilations(played(buffer, [n]) and sampler.sample(8) for n in range(1, 12)) == 1


@pytest.mark.parametrize(
    ("options", "shape", "by_field"),
    [
        ({}, (20, 5), {}),
        ({"by": "sequences", "length": 4, "state": "state"}, (9, None, 5), {}),
        ({"by": "streams", "state": "state", "time_major": True}, (16, 7, 5), {"state": 7}),
    ],
)
def test_padded_minibatches_compile_once_and_keep_their_means(options, shape, by_field):
    batches = []
    for longest in range(9, 13):
        for batch in played(us.Rollout(ragged="mates"), [3, longest, 5, 8], True).minibatches(
            2, **options
        ):
            batches.append(padded := us.pad_to(batch, shape, by_field, pad={"mates": 7}))
            assert padded["weight"] == batch["weight"]
            assert (padded["id"] >= 0).sum() == (batch["id"] >= 0).sum()
            assert padded["obs"][padded["mask"]["obs"]].sum() == batch["obs"].sum()
            assert padded["mask"]["obs"].sum() == (batch["id"] >= 0).sum()
            assert (padded["mates"][padded["mask"]["mates"]] == 1).all()
            assert padded["mates"][-1, -1].max() == 7
    assert compilations(batches) == 1


def test_padded_episodes_and_epochs_compile_once():
    buffer = played(us.Buffer(99), range(1, 10))
    assert compilations(us.pad_to(x, (4, 9)) for x in us.Episodes(buffer).epoch(4)) == 1
    batches = [us.pad_to(x, 8) for x in us.Transitions(buffer, priority=us.Prioritized()).epoch(8)]
    assert compilations(batches) == 1
    assert batches[-1]["weight"].tolist() == [1] * 5 + [0] * 3


def test_padding_never_cuts_a_batch_short():
    batch = us.Episodes(add(us.Buffer(99), range(9))).sample(2)
    with pytest.raises(us.InputError, match=r"axis 1 of '\w+' must be at least 8, got 7"):
        us.pad_to(batch, (2, 7))
    with pytest.raises(us.FieldError, match="by_field names 'oops'"):
        us.pad_to(batch, 2, {"oops": 3})

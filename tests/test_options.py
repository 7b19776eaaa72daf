"""An option means the same on every sampler that has it."""

import numpy as np
import pytest

import unspool as us
from unspool.sample import batcher
from unspool.torch import Loader

UNROLL = {"steps": 1, "n_step": 1, "gamma": 1, "num_actions": 2}
# Each with a function from its batch to the observation and mask of step 1.
SAMPLERS = {
    "Transitions": (us.Transitions, lambda x: x[0]),
    "Windows": (lambda *x, **o: us.Windows(*x, [0], **o), lambda x: x[0, 0]),
    "Chunks": (lambda *x, **o: us.Chunks(*x, [0], size=9, max_chunks=1, **o), lambda x: x[0, 0]),
    "Episodes": (us.Episodes, lambda x: x[0, 1]),
    "Unroll": (lambda *x, **o: us.Unroll(*x, **UNROLL, **o), lambda x: x[0]),
}


def game():
    buffer = us.Buffer(99)
    fields = {"obs": [1, 2, 3, 4], "action": [1] * 3, "reward": [1, 2, 4], "value": [0.0] * 3}
    buffer.add_episode(fields | {"policy": np.full((3, 2), 0.5)}, end="terminated")
    return buffer


@pytest.mark.parametrize("name", SAMPLERS)
def test_stack_priority_and_seed(name):
    make, pick = SAMPLERS[name]
    first, second = (make(game(), stack=3, priority=us.Prioritized(), seed=1) for _ in range(2))
    assert first.sample(9)["id"].tolist() == second.sample(9)["id"].tolist()
    batch = first.at([0], [int(name != "Episodes")])
    assert pick(batch["obs"]).tolist() == [1, 1, 2]
    assert pick(batch["mask"]["obs"]).tolist() == [False, True, True]
    assert batch["weight"].tolist() == [1]


def test_the_final_observation_of_an_episode_is_stacked_too():
    assert us.Episodes(game(), stack=2, packed=True).at([0])["next_obs"].tolist() == [[3, 4]]


def test_a_map_of_pads_leaves_other_fields_at_the_samplers_default():
    offsets, pad = {"action": [0, 1], "reward": [0, 1]}, {"action": 7}
    for sampler, step, reward in (
        (us.Windows(game(), offsets, pad=pad), 2, 4),
        (us.Chunks(game(), offsets, size=2, max_chunks=2, pad=pad), 0, 0),
        (us.Chunks(game(), offsets, size=2, max_chunks=2, pad=pad | {"reward": "edge"}), 0, 2),
    ):
        batch = sampler.at([0], [step])
        assert (batch["action"][0, -1], batch["reward"][0, -1]) == (7, reward)


def test_edge_padding_works_wherever_there_are_offsets():
    assert us.Unroll(game(), **UNROLL, pad="edge").at([0], [2])["policy"].min() == 0.5
    with pytest.raises(us.InputError, match="needs offsets"):
        us.Episodes(game(), pad="edge").sample(1)


def test_gamma_discounts_the_returns_of_chunks():
    chunks = us.Chunks(game(), {"return_to_go": [0]}, size=1, max_chunks=3, gamma=0.5)
    assert chunks.at([0], [0])["return_to_go"].tolist() == [[3, 4, 4]]


def test_a_loader_counts_its_batches_once_until_the_source_changes(monkeypatch):
    loader, made = Loader(us.Transitions(buffer := game()), 1), []
    monkeypatch.setattr(
        batcher.Batcher, "_epoch", lambda *x, f=batcher.Batcher._epoch: made.append(x) or f(*x)
    )
    assert (len(loader), loader.state_dict()["settings"]["batches"], made) == (3, 3, [])
    buffer.add_episode(game().episode(0), end="cut")
    assert (len(loader), len(loader), len(made)) == (6, 6, 1)

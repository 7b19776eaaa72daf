"""Real ranks over gloo, and the splitting of epochs, for which ranks can be played in turn."""

import numpy as np
import pytest
import ranked
import writers
from helpers import ROOT, add, launch
from hypothesis import given, settings
from hypothesis import strategies as st

import unspool as us
from unspool.distributed import Ranks
from unspool.group import Group
from unspool.torch import Batches, Loader


@pytest.fixture(scope="module", params=[2, 4], ids=lambda count: f"{count} ranks")
def results(request, tmp_path_factory):
    return launch(request.param, ROOT / "tests/ranked.py", tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", ranked.CHECKS)
def test_on_every_rank(results, name):
    passed = [f"passed {name}\n" in output for _, output, _ in results]
    assert all(passed), "\n".join(errors for _, _, errors in results)


class Played(Group):
    """One of several ranks that all say the same."""

    def __init__(self, rank, size):
        self.rank, self.size = rank, size

    def _exchange(self, call, data):
        return [data] * self.size


def play_epoch(make_loader, stretches, key):
    """Each stretch has some ranks, which stop after some batches. Returns what each batch held."""
    state, seen = None, []
    for count, stop in stretches:
        loaders = [make_loader(Played(rank, count)) for rank in range(count)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        (length,) = {len(loader) for loader in loaders}
        left = length - loaders[0].state_dict()["position"]
        for loader in loaders:
            loop = iter(loader)
            seen += [key(next(loop)) for _ in range(min(stop, left))]
            assert stop < 999 or next(loop, None) is None
        (state,) = {repr(x.state_dict()): x.state_dict() for x in loaders}.values()
    return seen


STRETCHES = st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), max_size=3)


@given(st.integers(1, 60), st.integers(1, 9), st.booleans(), STRETCHES, st.integers(1, 5))
@settings(max_examples=60)
def test_an_epoch_gives_each_anchor_once_whatever_ranks_resume_it(steps, size, drop, early, last):
    sampler = us.Transitions(add(us.Buffer(99), range(steps + 1)), seed=0)

    def make(ranks):
        return Loader(sampler, size, ranks=ranks, prefetch=0, drop_last=drop)

    seen = play_epoch(make, [*early, (last, 999)], lambda batch: batch["action"].tolist())
    flat = [step for batch in seen for step in batch]
    assert len(set(flat)) == len(flat)
    assert all(len(batch) == size if drop else 0 < len(batch) <= size for batch in seen)
    if drop:
        assert steps - len(flat) < size * last
    elif size > 1 and not early and steps >= last:
        assert len(flat) == steps
    else:  # equal counts need at least one anchor for each batch
        assert steps - len(flat) < last * size


def test_batches_under_a_budget_stay_under_it_on_any_number_of_ranks():
    buffer = us.Buffer(9_999)
    for length in np.random.default_rng(0).integers(1, 30, size=90):
        add(buffer, range(length + 1))
    sampler = us.Episodes(buffer, packed=True, seed=0)
    seen = play_epoch(
        lambda ranks: Loader(sampler, steps=100, ranks=ranks),
        [(3, 2), (4, 999)],
        lambda batch: batch["id"].tolist(),
    )
    assert max(map(len, seen)) <= 100
    assert len({x for batch in seen for x in batch}) == sum(map(len, seen)) == len(buffer)


def test_pooled_video_is_split_and_resumed_on_other_ranks(tmp_path):
    writers.lerobot(tmp_path, writers.episodes_of([30, 41, 20]))
    dataset = us.open(tmp_path)
    sampler = us.Windows(dataset, dict.fromkeys(dataset.schema, 0), seed=0)
    seen = play_epoch(
        lambda ranks: Loader(sampler, 4, ranks=ranks, memory=10**6),
        [(2, 3), (2, 1), (3, 999)],
        lambda batch: batch["id"].tolist(),
    )
    assert len({x for batch in seen for x in batch}) == sum(map(len, seen)) == 91


def test_batches_resume_on_other_ranks():
    sampler, seen = us.Transitions(add(us.Buffer(99), range(51)), seed=0), []
    for count, earlier, stop in (4, [], 2), (3, [(4, 2)], 99):
        for rank in range(count):
            batches = Batches(sampler, 3, ranks=Played(rank, count))
            batches.set_epoch(7, earlier=earlier)
            seen += [x for batch in list(batches)[:stop] for x in batch["action"].tolist()]
    assert sorted(seen) == list(range(50))
    assert len(batches) == 6


def test_without_a_process_group_there_is_one_rank(tmp_path, monkeypatch):
    ranks, sampler = Ranks(), us.Transitions(add(us.Buffer(9), range(3)))
    assert (ranks.rank, ranks.size, list(ranks.collect(3))) == (0, 1, [0, 1, 2])
    assert ranks.sample(sampler, 2)["weight"].tolist() == [1, 1]
    ranks.save(tmp_path, replay=sampler)
    assert len(us.open(tmp_path)) == 2
    with pytest.raises(us.InputTypeError, match="ranks must be"):
        us.stats(sampler, ranks=2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(us.InputError, match="init_process_group"):
        Ranks()

"""What each of several real ranks checks. `test_distributed.py` launches it."""

import copy
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from helpers import add, contents
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import unspool as us
from unspool.disk import files
from unspool.distributed import Ranks
from unspool.torch import Batches, Loader, tensors

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def episodes_of(rank, lengths):
    rng = np.random.default_rng(rank)
    for length in lengths:
        fields = {"obs": rng.normal(rank, 1, (length + 1, 3)), "action": rng.normal(size=length)}
        yield fields | {"reward": rng.normal(rank, 1, length), "value": rng.normal(size=length)}


def filled(source, ranks, lengths):
    """With the episodes of some ranks; `lengths(rank)` are those of one."""
    for rank in ranks:
        for fields in episodes_of(rank, lengths(rank)):
            source.add_episode(fields, end="truncated")
    return source


def gradient(loss_of, batches, shared):
    """The sum over batches of a small model's gradient, averaged over ranks if it is `shared`."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    wrapped = DistributedDataParallel(model.double()) if shared else model.double()
    for batch in map(tensors, batches):
        loss_of(batch, wrapped(batch["obs"])[..., 0]).backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@check
def rollouts_of_unequal_length_give_the_gradient_of_one_process(ranks, folder):
    def lengths(rank):
        return [[100, 28], [32], [9, 50, 1], [40]][rank]

    def loss(batch, out):
        errors = batch["advantage"] * out + (out - batch["return"]) ** 2
        real = batch["mask"]["obs"] if "mask" in batch else torch.ones(len(out), dtype=bool)
        return batch["weight"] * us.masked_mean(errors, real, over="steps")

    own, whole = (filled(us.Rollout(), x, lengths) for x in ([ranks.rank], range(ranks.size)))
    options = {"gamma": 0.9, "lam": 0.8, "bootstrap": lambda b: b["next_obs"][:, 0]}
    own.gae(**options, normalize=True, ranks=ranks)
    whole.gae(**options, normalize=True)
    wanted = 8 * gradient(loss, whole.minibatches(1), False)
    for kind in {}, {"by": "sequences", "length": 8}:
        batches = list(own.minibatches(4, epochs=2, ranks=ranks, **kind))
        assert len(batches) == 8
        assert_close(gradient(loss, batches, True), wanted)


@check
def masked_means_give_the_gradient_of_one_batch(ranks, folder):
    def batch_of(some):
        source = filled(us.Buffer(999), some, lambda rank: range(1, 3 + 2 * rank))
        return next(us.Episodes(source).epoch(999))

    for over in "samples", "steps":

        def loss(batch, out, over=over, **options):
            return us.masked_mean(
                (out - batch["value"]) ** 2, batch["mask"]["obs"], over=over, **options
            )

        ours = gradient(lambda *x: loss(*x, ranks=ranks), [batch_of([ranks.rank])], True)
        assert_close(ours, gradient(loss, [batch_of(range(ranks.size))], False))
    assert us.masked_mean(np.ones(2), np.zeros(2, bool), over="steps", ranks=ranks) == 0


def priority_of(batch):
    return np.abs(batch["value"]) + batch["obs"][:, 0] ** 2


@check
def shards_of_a_replay_give_the_expected_gradient_of_one(ranks, folder):
    """A large batch holds every step, so the expectation over draws can be summed exactly."""
    for options in None, us.Prioritized(0.7, 0.5, 0):
        found = []
        for some in [ranks.rank], range(ranks.size):
            buffer = filled(us.Buffer(99), some, lambda rank: [2, 1 + 3 * rank])
            sampler = us.Transitions(buffer, priority=copy.copy(options), seed=0)
            if options:
                everything = next(sampler.epoch(99))
                sampler.update_priorities(everything["id"], priority_of(everything))
            is_shard = not found
            batch = ranks.sample(sampler, 20_000) if is_shard else sampler.sample(20_000)
            rows = np.unique(batch["id"], return_index=True)[1]
            assert len(rows) == len(buffer)
            batch = {key: x[rows] for key, x in batch.items()}
            masses = priority_of(batch) ** (0.7 if options else 0)
            batch["share"] = masses / masses.sum() * batch.get("weight", 1)
            found.append(gradient(lambda b, out: (b["share"] * out**2).sum(), [batch], is_shard))
        assert_close(*found)


@check
def evicted_steps_have_no_weight_and_new_ones_the_largest_priority_of_any_rank(ranks, folder):
    buffer = us.Buffer(40)
    sampler = us.Transitions(buffer, stack=3, priority=us.Prioritized(1, 0, 0), seed=0)
    plain = us.Transitions(buffer, stack=3)
    for turn in range(30):
        add(buffer, range(2 + (turn * 7 + ranks.rank) % 9))
        counts = ranks.gather(len(next(plain.epoch(99))["id"]))
        for one in sampler, plain:
            assert_close(ranks.sample(one, 1)["weight"], counts[ranks.rank] / counts.mean())
    sampler.update_priorities(sampler.sample(1)["id"], [1 + 999_999 * (ranks.rank == 1)])
    ranks.sample(sampler, 1)
    add(buffer, [77, 78])
    assert (sampler.sample(99)["action"] == 77).mean() > 0.3


@check
def each_part_of_a_mixture_is_weighted_apart(ranks, folder):
    own, common = add(us.Buffer(99), range(2 + ranks.rank)), add(us.Buffer(99), range(5))
    mixture = us.Mixture([us.Transitions(own), us.Transitions(common)], [1, 1], exact=True)
    share = (1 + ranks.rank) / ((1 + ranks.size) / 2)
    assert_close(ranks.sample(mixture.map(dict), 4)["weight"], [share, share, 1, 1])


@check
def statistics_are_those_of_the_whole(ranks, folder):
    def source(some):
        buffer = us.Buffer(999, allow_nan="odd", ragged="items")
        for rank in some:
            rng, steps = np.random.default_rng(rank), 5 + 40 * rank
            odd = rng.choice([np.nan, -0.0, 3, -1e300, np.inf][: 2 + rank], (steps, 2))
            fields = {"obs": rng.normal(rank, 9, (steps + 1, 3)), "odd": odd * [1, np.nan]}
            fields["frame"] = rng.integers(60 * rank + 9, size=(steps, 2, 2, 3), dtype=np.uint8)
            fields["items"] = [rng.random(n) for n in rng.integers(1, 4, size=steps)]
            buffer.add_episode(fields, end="cut")
        return buffer

    names, everyone = ["obs", "odd", "frame", "items"], range(ranks.size)
    for own, whole in (
        (source([ranks.rank]), source(everyone)),
        (source(everyone).select(slice(None) if ranks.rank else []), None),
    ):
        ours = us.stats(own, names, ranks=ranks)
        theirs = us.stats(whole or source([*everyone] * (ranks.size - 1)), names)
        for name in names:
            for key, value in theirs[name].items():
                np.testing.assert_allclose(ours[name][key], value, 1e-12, err_msg=f"{name} {key}")


def numbered(count):
    return us.Transitions(add(us.Buffer(999), range(count + 1)))


def everyones(ranks, batches):
    """[R, batches]: lists of steps."""
    return ranks._gather_json("a test", [batch["action"].long().tolist() for batch in batches])


@check
def epochs_are_split_evenly_among_ranks_and_workers(ranks, folder):
    for make in (
        lambda: Loader(numbered(101), 8, ranks=ranks),
        lambda: DataLoader(Batches(numbered(101), 8, ranks=ranks), None, num_workers=2),
    ):
        loader = make()
        epochs = [everyones(ranks, loader) for _ in range(2)]
        assert epochs[0] != epochs[1]
        for epoch in epochs:
            assert {len(own) for own in epoch} == {len(loader)}
            assert sorted(x for own in epoch for batch in own for x in batch) == list(range(101))
    draws = everyones(ranks, Loader(numbered(101), 8, batches=3, ranks=ranks))
    assert len({str(batch) for own in draws for batch in own}) == 3 * ranks.size


@check
def a_loader_resumes_as_an_unbroken_run_and_on_fewer_ranks(ranks, folder):
    loader = Loader(numbered(12), 2, ranks=ranks)
    loop = iter(loader)
    first = everyones(ranks, [next(loop)])
    ranks.save(folder, loader=loader.state_dict(), buffer=us.Buffer(9))
    rest = everyones(ranks, loop)
    ranks.restore(folder, loader=(state := {}))
    (later := Loader(numbered(12), 2, ranks=ranks)).load_state_dict(state)
    assert everyones(ranks, later) == rest

    us.restore(folder, loader=(state := {}))
    (alone := Loader(numbered(12), 2)).load_state_dict(state)
    seen = [x for own in first for x in own[0]] + [x for b in alone for x in b["action"].tolist()]
    assert sorted(seen) == list(range(12))
    with pytest.raises(us.InputError, match="each with its own 'buffer'"):
        us.restore(folder, buffer=us.Buffer(9))


@check
def a_slow_rank_is_pre_empted(ranks, folder):
    for _ in range(2):
        steps = 0
        for _ in ranks.collect(40, quorum=0.5):
            steps += 1
            time.sleep(0.1 * (ranks.rank == 1))
        counts = ranks.gather(steps).tolist()
        assert 10 <= counts[1] < 40 == max(counts)


def shard(ranks, steps):
    buffer = add(us.Buffer(99_999), np.arange(steps + ranks.rank))
    return {"replay": us.Transitions(buffer, priority=us.Prioritized()), "step": {"at": steps}}


@check
def a_checkpoint_commits_as_one_whichever_operation_fails(ranks, folder):
    with pytest.raises(us.MissingError):
        ranks.restore(folder, **shard(ranks, 2))
    ranks.save(folder, **shard(ranks, steps := 20_000))
    outcomes = set()
    for victim in 0, ranks.size - 1:
        for failing in range(99):
            calls = iter(range(99))

            def broken(original, calls=calls, failing=failing):
                def call(*args):
                    if next(calls) == failing:
                        raise OSError(28, "No space left on device")
                    return original(*args)

                return call

            with pytest.MonkeyPatch.context() as patch:
                for name in ("write", "sync", "rename") if ranks.rank == victim else ():
                    patch.setattr(files, name, broken(getattr(files, name)))
                try:
                    ranks.save(folder, **shard(ranks, steps + 1))
                    break
                except (us.DiskError, us.RankError) as error:
                    assert isinstance(error, us.DiskError) == (ranks.rank == victim)  # noqa: PT017
            ranks.restore(folder, **(objects := shard(ranks, 2)))
            (at,) = set(ranks.gather(objects["step"]["at"]))
            assert len(objects["replay"].source) == at + ranks.rank - 1
            outcomes.add(at - steps)
            steps = int(at)
        steps += 1
    assert outcomes == {0, 1}
    assert us.open(folder / "rank-1").lengths.tolist() == [steps]
    with pytest.raises(us.DataError, match=f"saved by {ranks.size} ranks"):
        us.open(folder)


@check
def a_damaged_shard_changes_no_rank(ranks, folder):
    ranks.save(folder, **shard(ranks, 20_000))
    if ranks.rank == 1:
        next((folder / "rank-1").glob("*.npy")).unlink()
    before = contents((objects := shard(ranks, 3))["replay"].source)
    with pytest.raises(us.DataError if ranks.rank == 1 else us.RankError, match="rank-1"):
        ranks.restore(folder, **objects)
    assert (contents(objects["replay"].source), objects["step"]) == (before, {"at": 3})
    ranks.gather(0)
    if ranks.rank == 0:
        us.save(folder, step={})
        assert not list(folder.rglob("*.npy"))


@check
def one_ranks_error_reaches_the_others_and_they_can_go_on(ranks, folder):
    rollout = add(us.Rollout(), range(3 if ranks.rank == 1 else 9))
    with pytest.raises(
        us.InputError if ranks.rank == 1 else us.RankError, match="cannot be filled"
    ):
        rollout.minibatches(4, ranks=ranks)
    with pytest.raises(us.RankError, match="the same count and epochs"):
        rollout.minibatches(1, epochs=1 + ranks.rank, ranks=ranks)
    with pytest.raises(us.RankError, match="the same data"):
        Loader(numbered(5 + ranks.rank), 2, ranks=ranks)
    with pytest.raises(us.RankError, match="must make the same calls"):
        ranks.gather(0) if ranks.rank else us.stats(rollout, ranks=ranks)
    assert ranks.gather([ranks.rank] * 99)[:, -1].tolist() == list(range(ranks.size))


@check
def groups_of_some_ranks_are_apart(ranks, folder):
    groups = [dist.new_group(range(start, ranks.size, 2)) for start in range(2)]
    some = Ranks(groups[ranks.rank % 2])
    assert some.gather(ranks.rank).tolist() == list(range(ranks.rank % 2, ranks.size, 2))


@check
def a_stuck_rank_gives_the_others_an_error(ranks, folder):
    impatient = Ranks(timeout=3)
    if ranks.rank:
        for _ in range(2):
            with pytest.raises(us.RankError, match="over 3 s late"):
                impatient.gather(0)
    ranks.gather(0)


@check
def a_dead_rank_gives_the_others_an_error(ranks, folder):
    """Long before the timeout, and while the others still live."""
    ranks.gather(0)
    if ranks.rank == 1:
        print("passed a_dead_rank_gives_the_others_an_error", flush=True)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    start = time.monotonic()
    with pytest.raises(us.RankError, match="has died"):
        ranks.sample(numbered(3), 2)
    assert time.monotonic() - start < 20
    folder.mkdir(exist_ok=True)
    (folder / str(ranks.rank)).touch()
    while len(list(folder.iterdir())) < ranks.size - 1:
        time.sleep(0.05)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    world = Ranks(timeout=60)
    for name, function in CHECKS.items():
        try:
            function(world, Path(sys.argv[1], name))
            print("passed", name, flush=True)
        except BaseException:
            traceback.print_exc()
            break
    os._exit(0)

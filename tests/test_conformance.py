"""Every sampler gives equal batches from a buffer and from each reader of the same episodes."""

import pickle
from functools import partial

import numpy as np
import pytest
import writers
from helpers import tree_map

import unspool as us
from unspool import nested

EPISODES = writers.episodes_of([9, 1, 14, 2, 23, 6, 5, 3, 4, 7, 8])
LEROBOT = {"observation.state": "obs/state", writers.CAMERA: "obs/camera", "next.reward": "reward"}
# The writer, and whether the format keeps final observations, and how episodes ended.
FORMATS = {
    "lerobot 2.0": (partial(writers.lerobot, version="v2.0"), False, False),
    "lerobot 2.1, images": (partial(writers.lerobot, codec=None), False, False),
    "lerobot 3.0": (partial(writers.lerobot, version="v3.0", per_file=4), False, False),
    "lerobot 3.0, images": (partial(writers.lerobot, version="v3.0", codec=None), False, False),
    "minari hdf5": (writers.minari, True, True),
    "minari arrow": (partial(writers.minari, storage="arrow", batch_rows=4), True, True),
    "minari parquet": (partial(writers.minari, storage="parquet", batch_rows=4), True, True),
    "robomimic": (partial(writers.robomimic, compression="gzip"), True, False),
    "robomimic, no next_obs": (partial(writers.robomimic, has_next=False), False, False),
    "aloha": (writers.aloha, False, False),
    "d4rl": (writers.d4rl, True, True),
    "d4rl, no next_observations": (partial(writers.d4rl, has_next=False), False, True),
    "zarr 2": (writers.diffusion_policy, False, False),
    "zarr 2, zipped": (partial(writers.diffusion_policy, name="x.zarr.zip"), False, False),
    "zarr 3": (partial(writers.diffusion_policy, version=3), False, False),
    "rlds": (writers.rlds, True, True),
    "rlds, real last steps": (partial(writers.rlds, has_final=False), False, True),
}
SAMPLERS = [
    partial(us.Transitions, n_step=3, gamma=0.5),
    partial(us.Transitions, stack=2, priority=us.Prioritized()),
    partial(us.Windows, offsets=range(-2, 3)),
    partial(us.Windows, offsets={"obs": [0, 4], "return_to_go": 0}, pad=7, weigh="episodes"),
    partial(
        us.Chunks,
        offsets={"obs": [0], "action": range(3)},
        size=3,
        max_chunks=3,
        closing="obs/camera",
        relative={"action": "obs/state"},
    ),
    us.Episodes,
    partial(us.Episodes, packed=True),
]


def assert_same(found, expected):
    found, expected = nested.by_name(found), nested.by_name(expected)
    assert found.keys() == expected.keys()
    for name, array in found.items():
        assert array.flags.c_contiguous
        np.testing.assert_array_equal(array, expected[name], name, strict=True)


def buffer_of(episodes, has_final=True, has_ends=True):
    buffer = us.Buffer(1_000)
    for episode in episodes:
        fields = {name: episode[name] for name in ("obs", "action", "reward")}
        fields["obs"] = writers.sliced(fields["obs"], slice(None if has_final else -1))
        buffer.add_episode(
            fields, end=episode["end"] if has_ends else "truncated", final_obs=has_final
        )
    return buffer


def by_id(batches):
    whole = {
        name: np.concatenate([nested.by_name(x)[name] for x in batches])
        for name in nested.by_name(batches[0])
    }
    return tree_map(lambda array: array[whole["id"].argsort()], whole)


@pytest.mark.parametrize("kind", FORMATS)
def test_readers_give_the_batches_of_a_buffer(tmp_path, kind):
    write, has_final, has_ends = FORMATS[kind]
    write(tmp_path / "set", EPISODES)
    buffer = buffer_of(EPISODES, has_final, has_ends)
    # With no memory and no cache, nearly every field is read anew from the files for each batch.
    for options in ({}, {"memory": 0, "cache": 0, "threads": 3}):
        dataset = us.open(tmp_path, **options)
        if "lerobot" in kind:
            dataset = dataset.select(fields=[*LEROBOT, "action"]).rename(LEROBOT)
        assert dict(dataset.schema) == dict(buffer.schema)
        for name in ("lengths", "ends", "final_obs"):
            assert getattr(dataset, name).tolist() == getattr(buffer, name).tolist()
        assert_same(dataset.episode(4), buffer.episode(4))
        chosen = [10, 4, 1, 0, 2]
        views = pickle.loads(pickle.dumps(dataset.select(chosen))), buffer.select(chosen)
        for make in SAMPLERS:
            ours, theirs = (make(view, seed=0) for view in views)
            assert_same(ours.sample(6), theirs.sample(6))
            ours, theirs = make(dataset, seed=0), make(buffer, seed=0)
            for found, expected in zip(ours.epoch(50), theirs.epoch(50), strict=True):
                assert_same(found, expected)
            if isinstance(ours, us.Transitions | us.Chunks):
                pooled = list(ours.epoch(16, memory=600_000))
                assert_same(by_id(pooled), by_id(list(theirs.epoch(16))))


def test_goals_that_are_frames_are_relabelled_from_the_files(tmp_path):
    episodes = writers.episodes_of([5, 8], ends=["truncated"])
    for episode in episodes:
        frames = episode["obs"]["camera"]
        episode["obs"] = {"achieved_goal": frames, "desired_goal": 255 - frames}
    hindsight = us.Hindsight(lambda achieved, desired, _: (achieved == desired).all((1, 2, 3)))
    sources = us.open(writers.minari(tmp_path, episodes)), buffer_of(episodes)
    found, expected = (
        us.Transitions(x.select([0, 1]), hindsight=hindsight, seed=0).sample(40) for x in sources
    )
    assert 0 < found["relabelled"].sum() < 40
    assert_same(found, expected)


def test_a_pool_may_reach_past_the_last_step(tmp_path):
    dataset = us.open(writers.minari(tmp_path, EPISODES), memory=0)
    pooled = us.Windows(dataset, {"action": [5]}).epoch(7, memory=1_000)
    assert_same(
        by_id(list(pooled)), by_id(list(us.Windows(buffer_of(EPISODES), {"action": [5]}).epoch(7)))
    )


def test_muzero_targets_come_from_a_dataset(tmp_path):
    fields = {"obs": np.arange(4.0), "action": np.arange(4) % 2, "reward": np.float32([1, 2, 3, 4])}
    fields |= {"value": np.float32([10, 20, 30, 40]), "policy": np.full((4, 2), 0.5)}
    dataset = us.open(
        writers.zarr_arrays(tmp_path / "x.zarr", fields, [4], config={"write_empty_chunks": True}),
        end="terminated",
    )
    batch = us.Unroll(dataset, steps=3, n_step=2, gamma=0.5, num_actions=2).at([0], [0])
    assert batch["value"].tolist() == [[9.5, 13.5, 5, 4]]

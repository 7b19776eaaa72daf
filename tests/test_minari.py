"""The quirks of Minari's files."""

import shutil

import gymnasium as gym
import minari
import numpy as np
import pytest
import writers
from minari.data_collector import EpisodeBuffer
from writers import episodes_of

import unspool as us
from unspool import nested


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_minari_values_equal_those_of_its_own_library(tmp_path, monkeypatch, storage):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    spaces = gym.spaces
    pair = spaces.Tuple([spaces.Discrete(4), spaces.MultiDiscrete([[2, 3]]), spaces.MultiBinary(3)])
    pictures = {
        "colour": spaces.Box(0, 255, (32, 40, 3), np.uint8),
        "grey": spaces.Box(0, 255, (32, 32), np.uint8),
    }
    observed = spaces.Dict(
        {"pair": pair, "grid": spaces.Box(0, 1, (2, 1)), "text": spaces.Text(5), **pictures}, seed=0
    )
    actions, buffers = spaces.Box(-1, 1, (1,), seed=0), []
    for number, length in enumerate([1, 3, *[2] * 9]):
        steps = [nested.by_name(observed.sample()) for _ in range(length + 1)]
        if number == 1:  # JPEGs of equal length are stored as a plain array
            steps = [step | {"colour": steps[0]["colour"]} for step in steps]
        columns = {name: [step[name] for step in steps] for name in steps[0]}
        last = [False] * (length - 1) + [True]
        buffers.append(
            EpisodeBuffer(
                id=number,
                observations=nested.rebuilt(observed.sample(), columns),
                actions=[actions.sample() for _ in range(length)],
                rewards=list(range(length)),
                terminations=last if number else [False],
                truncations=last,
                infos={
                    "clock": [*range(length + 1)],
                    "inner": {"pose": np.ones((length + 1, 2, 2))},
                },
            )
        )
    options = {"observation_space": observed, "action_space": actions, "data_format": storage}
    theirs, ours = (
        minari.create_dataset_from_buffers("toy-v0", buffers, **options),
        us.open(tmp_path),
    )
    assert ours.ends.tolist() == ["truncated"] + ["terminated"] * 10
    for number, episode in enumerate(theirs):
        found = ours.episode(number)
        assert isinstance(found["obs"]["pair"], tuple)
        infos = nested.map_leaves(lambda values: values[1:], episode.infos)
        expected = {
            "obs": episode.observations,
            "action": episode.actions,
            "reward": episode.rewards,
        }
        expected, found = nested.by_name(expected | {"infos": infos}), nested.by_name(found)
        assert {k: x.tolist() for k, x in found.items()} == {
            k: np.asarray(x).tolist() for k, x in expected.items()
        }


def test_old_minari_has_no_metadata_file_and_may_end_with_no_flag(tmp_path):
    writers.minari(tmp_path, episodes_of([2, 3], ends=["cut", "truncated"]))
    (tmp_path / "data/metadata.json").unlink()
    assert us.open(tmp_path).ends.tolist() == ["cut", "truncated"]


def test_an_unknown_minari_format_is_named(tmp_path):
    writers.minari(tmp_path, episodes_of([2]), "arrow")
    writers.edit_json(tmp_path / "data/metadata.json", data_format="zarr")
    with pytest.raises(us.DataError, match="data_format 'zarr'"):
        us.open(tmp_path)


def test_missing_and_damaged_minari_episodes_are_refused_unless_partial(tmp_path):
    writers.minari(tmp_path, episodes_of([2, 3, 4]), "arrow")
    (tmp_path / "data/0/part-0.arrow").write_bytes(b"ARROW1")
    with pytest.raises(us.DataError, match=r"0/part-0\.arrow: episode 0"):
        us.open(tmp_path)
    shutil.rmtree(tmp_path / "data/1")
    writers.edit_json(tmp_path / "data/metadata.json", total_episodes=10**15)
    with pytest.raises(us.MissingError, match="episodes 1, 3, 4,"):
        us.open(tmp_path)
    assert us.open(tmp_path, partial=True).episode_ids.tolist() == [2]

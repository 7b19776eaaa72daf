"""The quirks of D4RL's flat arrays."""

import numpy as np
import pytest
from helpers import Loud, every, opened
from writers import hdf5

import unspool as us


def flat(tmp_path, rows=6, **more):
    tree = {
        "observations": np.arange(float(rows)),
        "actions": np.zeros(rows),
        "rewards": np.ones((rows, 1)),
    }
    return hdf5(tmp_path / "flat.hdf5", tree | more)


def test_without_next_observations_no_successor_is_invented(tmp_path):
    flags = {
        "terminals": np.float32([[0], [1], [0], [0], [0], [0]]),
        "timeouts": [0, 1, 0, 1, 0, 0],
    }
    dataset = us.open(flat(tmp_path, **flags, metadata={"weights": np.zeros(6)}, infos=np.zeros(6)))
    assert dataset.ends.tolist() == ["terminated", "truncated", "cut"]
    assert list(dataset.schema) == ["action", "infos", "obs", "reward"]
    batch = every(dataset)
    assert (batch["obs"].tolist(), batch["discount"].tolist()) == ([0, 1, 2, 4], [0.5, 0, 0.5, 0.5])


def test_next_observations_reveal_resets_that_have_no_flag(tmp_path):
    dataset = us.open(flat(tmp_path, terminals=np.zeros(6), next_observations=[1, 9, 3, 4, 5, 8.0]))
    assert dataset.lengths.tolist() == [2, 4]
    assert every(dataset)["next_obs"].tolist() == [1, 9, 3, 4, 5, 8]


def test_a_time_limit_cuts_episodes_and_is_no_termination(tmp_path):
    dataset = us.open(flat(tmp_path, 9, terminals=[1, 0, 0, 1, 0, 0, 0, 0, 1]), time_limit=3)
    assert dataset.lengths.tolist() == [1, 3, 3, 2]
    assert dataset.ends.tolist() == ["terminated", "truncated", "truncated", "terminated"]


def test_old_d3rlpy_marks_every_end(tmp_path):
    more = {
        "terminals": [0, 1, 0, 0, 0, 0],
        "episode_terminals": [0, 1, 0, 0, 0, 1],
        "version": "1.0",
    }
    assert us.open(flat(tmp_path, **more, discrete_action=True)).ends.tolist() == [
        "terminated",
        "truncated",
    ]


def test_flat_arrays_of_unequal_length_are_refused(tmp_path):
    with pytest.raises(us.DataError, match="actions has 6 rows, not 5"):
        us.open(flat(tmp_path, terminals=np.zeros(5)))


def test_pickles_in_an_npz_are_never_loaded(tmp_path):
    arrays = {"actions": np.zeros(3), "episode_starts": [1, 0, 1], "infos": np.array([Loud()] * 3)}
    np.savez(tmp_path / "x.npz", obs=np.arange(3.0), **arrays)
    dataset, episode = opened(tmp_path)
    assert (episode["obs"].tolist(), dataset.skipped) == ([0, 1], {"infos": "it holds pickles"})
    np.savez(tmp_path / "x.npz", obs=arrays["infos"], **arrays)
    with pytest.raises(us.DataError, match="obs: it holds pickles"):
        us.open(tmp_path)

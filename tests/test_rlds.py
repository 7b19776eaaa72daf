"""The quirks of RLDS features and records."""

import json
import zlib

import numpy as np
import pytest
import writers
from helpers import opened, plain
from writers import encoded, episodes_of, tensor

import unspool as us


def test_rlds_features_of_every_kind_are_decoded(tmp_path):
    depth = np.float32([[[0.5], [-2]]])
    features = {
        "count": tensor("int32", 2),
        "exact": tensor("float64", encoding="bytes"),
        "cloud": tensor("int16", -1, 2, encoding="zlib"),
        "objects": {"sequence": {"feature": tensor("float32"), "length": "-1"}},
        "depth": tensor("float32", -1, -1, 1, kind="image"),
        "words": {"text": {}},
        "sound": {"audio": {}, "pythonClassName": "Audio"},
        "action": writers.nest(grip=tensor("bool")),
    }
    record = writers.step_flags(2) | {
        "count": np.array([[-1, 300], [2**31 - 1, 0]]),
        "exact": [np.float64(x).tobytes() for x in (0.1, 0.2)],
        "cloud": [zlib.compress(np.int16(x).tobytes()) for x in ([], [[1, 2]])],
        "objects/ragged_flat_values": np.float32([1, 2, 3]),
        "objects/ragged_row_lengths_0": np.array([2, 1]),
        "depth": [encoded(depth.view(np.uint8))] * 2,
        "words": ["é".encode(), b""],
        "action/grip": np.array([0, 1]),
    }
    dataset, episode = opened(writers.tfds(tmp_path, features, [record]))
    assert plain(episode) == {
        "count": ["int32", [[-1, 300], [2**31 - 1, 0]]],
        "exact": ["float64", [0.1, 0.2]],
        "cloud": [["int16", [[1, 2]]], [0, 0, 1]],
        "objects": [["float32", [1, 2, 3]], [0, 2, 3]],
        "depth": ["float32", [depth.tolist()] * 2],
        "words": ["StringDType()", ["é", ""]],
        "action": {"grip": ["bool", [False, True]]},
    }
    assert dataset.skipped == {"steps/sound": "it is a Audio"}


def test_an_old_features_file_reads_the_same(tmp_path):
    def old(kind, **content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    record = writers.step_flags(2) | {"action": np.float32([[1], [2]])}
    writers.tfds(tmp_path, {}, [record])
    steps = old(
        "FeaturesDict",
        action=old("Tensor", shape=[1], dtype="float32"),
        is_first=old("Tensor", shape=[], dtype="bool"),
    )
    (tmp_path / "features.json").write_text(
        json.dumps(old("FeaturesDict", steps=old("Dataset", feature=steps, length=None)))
    )
    assert opened(tmp_path)[1]["action"].tolist() == [[1], [2]]


def test_a_success_reward_on_the_last_rlds_step_is_kept(tmp_path):
    features = {"observation": tensor("float32"), "reward": tensor("float32")}
    record = writers.step_flags(3, True) | {
        "observation": np.arange(3.0),
        "reward": np.float32([0, 0, 1]),
    }
    path = writers.tfds(tmp_path, features, [record])
    assert opened(path)[1]["reward"].tolist() == [0, 0, 1]
    episode = opened(path, final_obs=True)[1]
    assert (episode["obs"].tolist(), episode["reward"].tolist()) == ([0, 1, 2], [0, 0])


def test_missing_and_cut_shards_are_refused_unless_partial(tmp_path):
    shards = sorted(writers.rlds(tmp_path, episodes_of([2, 3, 4, 5, 6])).glob("toy-*"))
    shards[1].write_bytes(shards[1].read_bytes()[:-9])
    with pytest.raises(us.DataError, match=f"{shards[1].name}.*cut short"):
        us.open(tmp_path)
    shards[2].unlink()
    with pytest.raises(us.MissingError, match=shards[2].name):
        us.open(tmp_path)
    assert us.open(tmp_path, partial=True).lengths.tolist() == [2, 3, 4]


def test_any_changed_byte_of_a_record_is_reported(tmp_path):
    (shard,) = writers.rlds(tmp_path, episodes_of([2], camera=False)).glob("toy-*")
    data = shard.read_bytes()
    for place in range(len(data)):
        shard.unlink()
        shard.write_bytes(data[:place] + bytes([data[place] ^ 0x81]) + data[place + 1 :])
        with pytest.raises(us.DataError, match=shard.name):
            opened(tmp_path)

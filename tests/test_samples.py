"""Published datasets, and those that each format's own library wrote, with their known facts."""

import re

import minari
import numpy as np
import pytest
from helpers import ROOT, python
from torch.utils.data import DataLoader
from writers import stamps

import unspool as us
from unspool import nested
from unspool.torch import Batches

DATA = ROOT.parent / "shared/data"
pytestmark = pytest.mark.skipif(
    not DATA.exists(), reason="the sample datasets are not beside the project"
)
STATE = "observation.state"
DOOR = [300] * 5 + [293, 284, 265, 265, 291, 247, 236, 271, 242, 277, 257, 260, 223, 257, 277, 288]
# Options, the first lengths, all episodes and steps, sums by field, and first values by field.
FACTS = {
    "lerobot_v20_gr00t": (
        {},
        [416, 470, 470, 412, 328],
        (5, 2096),
        {"action": -17347.7965, STATE: 6004.0245},
        {"action": [-0.010771, 0.104934, 0.041594]},
    ),
    "lerobot_v21_g1": (
        {"partial": True},
        [221, 277],
        (2, 498),
        {"action": 4302.3566, STATE: 4268.9225},
        {"action": [-0.771912, 0.434365, -0.564258], "index": [10640]},
    ),
    "lerobot_v30_rebot": (
        {},
        [871],
        (1, 871),
        {"action": -67691.6001, STATE: -67867.3087},
        {"action": [2.3, 0, -6.1]},
    ),
    "lerobot_v30_written_video": (
        {},
        [61, 33, 120, 7, 98, 75, 50],
        (7, 444),
        {"action": 3480.3567},
        {"action": [-0.529178, 0.406573, -0.379325]},
    ),
    "lerobot_v21_written_video": ({}, [41, 17, 60], (3, 118), {"action": 931.0464}, {}),
    "lerobot_v21_written_image": ({}, [9, 14, 6], (3, 29), {"action": 227.2591}, {}),
    "minari_door": (
        {},
        [*DOOR, 289, 256, 226, 225],
        (25, 6729),
        {"reward": 20070.3308},
        {"action": [-0.268591, -0.005160, -0.038110], "reward": [-0.209850]},
    ),
    "minari_written/hopper-arrow-v0": (
        {},
        [25, 25, 25, 25, 23, 25, 17, 25, 17, 25, 25, 12],
        (12, 269),
        {"reward": 224.7392},
        {},
    ),
    "minari_written/cartpole-pixels-hdf5-v0": (
        {},
        [22, 16, 25, 16, 21],
        (5, 100),
        {"reward": 100},
        {},
    ),
    "minari_written/cartpole-pixels-arrow-v0": (
        {},
        [22, 16, 25, 16, 21],
        (5, 100),
        {"reward": 100},
        {},
    ),
    "minari_written/blackjack-hdf5-v0": (
        {},
        [2, 1, 1, 2, 1, 2, 1, 1, 1, 1, 1, 3],
        (12, 17),
        {"reward": -10},
        {},
    ),
    "minari_written/cartpole-parquet-v0": ({}, [17, 25, 25, 10], (4, 77), {"reward": 77}, {}),
    "robomimic_isaaclab": (
        {},
        [218, 225, 227, 248, 252, 256, 204, 196, 241, 261],
        (10, 2328),
        {"action": -117.9694},
        {"action": [0.011310, 0.005600, 0.000866]},
    ),
    "robomimic_written": (
        {},
        [482, 510, 392],
        (3, 1384),
        {"action": -955.1, "reward": 36, "dones": 36},
        {},
    ),
    "robosuite_lift": ({}, [412], (1, 412), {"action": -291.3545}, {}),
    "d4rl_maze2d": (
        {},
        [1, 63, 130, 72, 85],
        (137, 10000),
        {"reward": 815},
        {"obs": [2.080254, 3.058316, -0.074957]},
    ),
    "d4rl_style_soccer": ({}, [500] * 10, (10, 5000), {"reward": 2401.2913}, {}),
    "sb_pendulum": (
        {},
        [200] * 100,
        (100, 20000),
        {"reward": -14987.2801},
        {"obs": [0.997229, 0.074399, -0.894999]},
    ),
    "zarr_pusht": (
        {},
        [161, 118, 141, 159, 159],
        (206, 25650),
        {"action": 13395167},
        {"action": [233, 71]},
    ),
    "rlds_bridge": (
        {"split": "train"},
        [10] * 25,
        (25, 250),
        {"action": 179.1919, "reward": 0},
        {"obs/state": [0.233815, 0.112443, 0.175049]},
    ),
    "rlds_written": (
        {"split": "train"},
        [20, 20, 11, 18, 15, 20, 14],
        (7, 118),
        {},
        {"episode_id": [6]},
    ),
}
ENDINGS = {  # terminated, truncated and cut
    "minari_door": (0, 25, 0),
    "minari_written/hopper-arrow-v0": (5, 7, 0),
    "minari_written/cartpole-pixels-hdf5-v0": (4, 1, 0),
    "minari_written/blackjack-hdf5-v0": (12, 0, 0),
    "minari_written/cartpole-parquet-v0": (2, 2, 0),
    "d4rl_maze2d": (136, 0, 1),
    "d4rl_style_soccer": (10, 0, 0),
    "rlds_bridge": (0, 0, 25),
    "rlds_written": (4, 3, 0),
}
STAMPED = [name for name in FACTS if name.startswith("lerobot") and "written" in name]


def opened(name):
    return us.open(DATA / name, **FACTS[name][0])


def values(dataset, field, episode=0):
    return nested.by_name(dataset.episode(episode, field))[field]


@pytest.mark.parametrize("name", FACTS)
def test_lengths_and_values(name):
    dataset, (_, lengths, (episodes, steps), sums, firsts) = opened(name), FACTS[name]
    assert dataset.lengths[: len(lengths)].tolist() == lengths
    assert (len(dataset.lengths), len(dataset)) == (episodes, steps)
    for field, found in us.stats(dataset, list(sums)).items():
        assert found["mean"].sum() * steps == pytest.approx(sums[field], abs=2e-4)
    for field, first in firsts.items():
        assert values(dataset, field)[0].ravel()[: len(first)] == pytest.approx(first, abs=1e-6)
    if name in ENDINGS:
        assert (
            tuple(map(dataset.ends.tolist().count, ("terminated", "truncated", "cut")))
            == ENDINGS[name]
        )


@pytest.mark.parametrize(
    ("name", "camera", "means"),
    [
        ("lerobot_v20_gr00t", "video.ego_view", {0: 97.59, 100: 100.95}),
        ("lerobot_v21_g1", "observation.images.cam_high", {0: 116.26, 100: 117.56}),
        ("zarr_pusht", "img", {0: 249.051}),
        ("rlds_bridge", "obs/image_0", {0: 121.03}),
    ],
)
def test_frames(name, camera, means):
    frames = nested.by_name(us.Windows(opened(name), {camera: list(means)}).at([0], [0]))[camera]
    assert frames[0].mean((1, 2, 3)) == pytest.approx(list(means.values()), abs=0.5)


def test_text_splits_and_precision():
    assert set(values(opened("lerobot_v20_gr00t"), "annotation.human.validity")) == {"valid"}
    assert values(opened("lerobot_v30_rebot"), "task")[0] == "pick and place"
    assert values(opened("rlds_bridge"), "language_instruction")[0].startswith("put cup from")
    assert values(opened(STAMPED[0]), "task", 2)[[0, -1]].tolist() == [
        "reach for the bottle",
        "lift the bottle",
    ]
    assert us.open(DATA / "robomimic_written", split="valid").episode_ids.tolist() == [3]
    assert us.open(DATA / "rlds_written", split="test").lengths.tolist() == [20, 16, 11]
    first = [
        values(opened("rlds_written"), f"obs/{name}")[0, 0] for name in ("state", "state_exact")
    ]
    assert first == [0.0038164351135492325, 0.003816435147194319]


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda: us.open(DATA / "lerobot_v21_g1"), "episodes 0, 1, .* and 88 more"),
        (lambda: us.open(DATA / "rlds_bridge"), "bridge_dataset-val"),
        (lambda: opened("lerobot_v20_gr00t").episode(0), "egoview/episode_000000.mp4"),
        (lambda: opened("zarr_pusht").episode(3), "img/3.0.0.0"),
    ],
)
def test_what_is_absent_is_named(read, message):
    with pytest.raises(us.MissingError, match=message):
        read()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", STAMPED)
def test_every_stamped_frame_matches_its_row(name):
    dataset = opened(name)
    cameras = [name for name, field in dataset.schema.items() if field.is_frame]
    windows = us.Windows(dataset, dict.fromkeys(["index", *cameras], (0, 2)), seed=0)
    pooled = Batches(windows, 9, memory=40_000_000)
    for batches in (windows.epoch(1), pooled, DataLoader(pooled, None, num_workers=2, timeout=60)):
        seen = []
        for batch in batches:
            assert all(
                stamps(batch[camera]).tolist() == batch["index"].tolist() for camera in cameras
            )
            seen += batch["index"][:, 0].tolist()
        assert sorted(seen) == list(range(len(dataset)))


@pytest.mark.parametrize("name", [name for name in FACTS if name.startswith("minari")])
def test_values_equal_those_from_minari(name):
    dataset = opened(name)
    for number, episode in enumerate(minari.MinariDataset(dataset.path)):
        expected = {
            "obs": episode.observations,
            "action": episode.actions,
            "reward": np.float32(episode.rewards),
        }
        expected |= (
            {"infos": nested.map_leaves(lambda x: x[1:], episode.infos)} if episode.infos else {}
        )
        np.testing.assert_equal(dataset.episode(number), expected)


def test_the_example_learns_from_batches_of_unequal_chunk_counts():
    output = python("examples/action_chunks.py", DATA / "lerobot_v20_gr00t", "--updates", 200)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0] / 2
    assert int(re.search(r"(\d+) batches mixed", output)[1]) > 50

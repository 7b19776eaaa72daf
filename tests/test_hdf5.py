"""The quirks of robomimic, LIBERO and ALOHA files."""

import json

import h5py
import numpy as np
import pytest
from helpers import opened, plain
from writers import encoded, hdf5, stamped, stamps

import unspool as us
from unspool import nested


def demo(rows, **more):
    return {"actions": np.arange(float(rows)), "obs": {"x": 10 + np.arange(float(rows))}} | more


def test_demos_are_in_number_order_and_dones_end_nothing(tmp_path):
    demos = {
        f"demo_{n}": demo(n, dones=np.ones(n), states=np.zeros(0), goal=np.zeros((1, 3)))
        for n in (2, 10, 3)
    }
    path = hdf5(
        tmp_path / "x.hdf5",
        {
            "data": demos,
            "mask": {"valid": np.bytes_(["demo_10"]), "stale": np.bytes_(["demo_2", "demo_7"])},
        },
    )
    dataset = us.open(path)
    assert dataset.lengths.tolist() == dataset.episode_ids.tolist() == [2, 3, 10]
    assert (set(dataset.ends), dataset.skipped.keys()) == ({"truncated"}, {"goal", "states"})
    assert us.open(path, split="valid", end="terminated").ends.tolist() == ["terminated"]
    with pytest.raises(us.MissingError, match="episodes demo_7"):
        us.open(path, split="stale")


def test_a_demo_whose_fields_differ_in_length_is_named(tmp_path):
    path = hdf5(
        tmp_path / "x.hdf5",
        {"data": {"demo_0": demo(5), "demo_1": demo(3) | {"obs": {"x": np.zeros(4)}}}},
    )
    with pytest.raises(us.DataError, match=r"'obs/x' of episode 1 .* 4 rows, not 3"):
        us.Windows(us.open(path), 0).sample(1)


def test_a_closed_dataset_lets_its_file_be_written(tmp_path):
    path = hdf5(tmp_path / "x.hdf5", {"data": {"demo_0": demo(2), "demo_1": demo(2)}})
    dataset, _ = opened(path)
    dataset.close()
    with h5py.File(path, "a") as file:
        file["data/demo_1/actions"][0] = 7
    assert dataset.episode(1)["action"].tolist() == [7, 1]


def test_libero_is_realigned_upright_and_has_its_instructions(tmp_path):
    for name in ("close", "open"):
        one = demo(3, rewards=np.uint8([0, 0, 1]), states=np.arange(3.0))
        one["obs"]["agentview_rgb"] = stamped(range(3))[:, ::-1]
        with h5py.File(
            hdf5(tmp_path / f"{name}_demo.hdf5", {"data": {"demo_0": one}}), "a"
        ) as file:
            file["data"].attrs["problem_info"] = json.dumps({"language_instruction": name})
            file["data"].attrs["macros_image_convention"] = "opengl"
    dataset = us.open(tmp_path)
    episode = dataset.episode(1)
    assert stamps(episode["obs"].pop("agentview_rgb")).tolist() == [0, 1, 2]
    assert {name: x.tolist() for name, x in nested.by_name(episode).items()} == {
        "obs/x": [10, 11, 12],
        "action": [1, 2],
        "states": [1, 2],
        "reward": [0, 1],
        "task": ["open"] * 2,
    }


def test_compressed_aloha_frames_have_their_true_colours(tmp_path):
    jpegs = [encoded(frame[..., ::-1], "JPEG") for frame in stamped([5, 4095])]
    padded = np.uint8([list(data.ljust(5_000, b"\0")) for data in jpegs])
    tree = {
        "action": np.zeros((2, 14)),
        "observations": {"images": {"top": padded}},
        "compress_len": np.ones((2, 2)),
    }
    for number in (10, 9):
        with h5py.File(hdf5(tmp_path / f"episode_{number}.hdf5", tree), "a") as file:
            file.attrs["compress"] = True
    (tmp_path / "episode_11.hdf5").write_bytes(b"\x89HDF")
    with pytest.raises(us.DataError, match=r"episode_11\.hdf5"):
        us.open(tmp_path)
    dataset, episode = opened(tmp_path, partial=True)
    assert (dataset.episode_ids.tolist(), list(dataset.schema)) == (
        [9, 10],
        ["action", "obs/images/top"],
    )
    frames = episode["obs"]["images"]["top"]
    assert stamps(frames).tolist() == [5, 4095]
    assert frames[0, 40, 40].tolist() == pytest.approx([200, 120, 40], abs=3)


@pytest.mark.parametrize("chunks", [None, (1, 64, 96, 3)])
def test_frames_that_were_never_written_are_not_zeros(tmp_path, chunks):
    with h5py.File(hdf5(tmp_path / "episode_0.hdf5", {"action": np.zeros(3)}), "a") as file:
        frames = file.create_dataset("observations/top", (3, 64, 96, 3), np.uint8, chunks=chunks)
        if chunks:
            frames[0] = stamped([7])[0]
    windows = us.Windows(us.open(tmp_path), 0)
    assert not chunks or stamps(windows.at([0], [0])["obs"]["top"]) == 7
    with pytest.raises(us.DataError, match=r"episode_0\.hdf5.*never written"):
        windows.at([0], [2])


def test_numbers_that_were_never_written_are_zeros_only_if_declared_sparse(tmp_path):
    with h5py.File(hdf5(tmp_path / "x.hdf5", {"data": {"demo_0": demo(2)}}), "a") as file:
        file.create_dataset("data/demo_0/rewards", (2,), float)
    with pytest.raises(us.DataError, match=r"'reward' of episode 0.*never written.*`sparse=`"):
        opened(tmp_path)
    assert opened(tmp_path, sparse="rewards")[1]["reward"].tolist() == [0, 0]


def test_text_lists_and_soft_links_in_hdf5_are_read(tmp_path):
    with h5py.File(hdf5(tmp_path / "x.hdf5", {"data": {"demo_0": demo(2)}}), "a") as file:
        group = file["data/demo_0"]
        group["alias"], group["note"], group["fixed"] = (
            h5py.SoftLink("obs/x"),
            ["é", ""],
            np.bytes_(["a", "bc"]),
        )
        group.create_dataset("items", (2,), h5py.vlen_dtype(np.int32))[1] = [4, 5]
        group["complex"] = np.zeros(2, complex)
    dataset, episode = opened(tmp_path)
    assert [episode[name].tolist() for name in ("alias", "note", "fixed")] == [
        [10, 11],
        ["é", ""],
        ["a", "bc"],
    ]
    assert plain(episode["items"]) == [["int32", [4, 5]], [0, 0, 2]]
    assert list(dataset.skipped) == ["complex"]


@pytest.mark.parametrize("way", ["link", "linked group", "storage", "virtual"])
def test_hdf5_never_leads_to_another_file(tmp_path, way):
    other = str(hdf5(tmp_path / "other.hdf5", demo(2)))
    path = hdf5(
        tmp_path / "set/x.hdf5", {"data": {"demo_0": demo(3), "demo_1": {"actions": np.zeros(2)}}}
    )
    with h5py.File(path, "a") as file:
        if way == "link":
            file["data/demo_1/obs/x"] = h5py.ExternalLink(other, "obs/x")
        elif way == "linked group":
            file["away"], file["data/demo_1/obs"] = (
                h5py.ExternalLink(other, "/"),
                h5py.SoftLink("/away/obs"),
            )
        elif way == "storage":
            file.create_dataset("data/demo_1/obs/x", (2,), float, external=[(other, 0, 16)])
        else:
            layout = h5py.VirtualLayout((2,), float)
            layout[:] = h5py.VirtualSource(other, "obs/x", (2,))
            file.create_virtual_dataset("data/demo_1/obs/x", layout)
    with pytest.raises(us.DataError, match=r"out of the file|other files"):
        us.open(path).episode(1)


@pytest.mark.parametrize("shape", [(10**13,), (2, 10**13)])
def test_shapes_with_no_data_behind_them_allocate_nothing(tmp_path, shape):
    with h5py.File(tmp_path / "x.hdf5", "w") as file:
        file.create_dataset("data/demo_0/actions", shape, float, chunks=(1,) * len(shape))
    with pytest.raises(us.CapacityError):
        us.open(tmp_path).episode(0)

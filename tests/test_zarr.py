"""The quirks of Diffusion Policy's and UMI's zarr stores."""

import pickle
import shutil

import numpy as np
import pytest
import writers
import zarr
from helpers import Loud, opened
from imagecodecs import numcodecs as picture_codecs
from writers import episodes_of, stamped, stamps

import unspool as us


@pytest.mark.parametrize(("name", "version"), [("x.zarr", 2), ("x.zarr.zip", 2), ("x.zarr", 3)])
def test_an_absent_chunk_is_an_error_unless_the_array_is_sparse(tmp_path, name, version):
    arrays = {"img": np.float32(stamped(range(6))), "contacts": np.float32([1, 1, 1, 0, 0, 0])}
    arrays["img"][3:] = 0  # so zarr leaves these chunks out
    path = writers.zarr_arrays(tmp_path / name, arrays, [2, 2, 6], version, chunk=3)
    dataset, episode = opened(path)
    assert (episode["img"].dtype, stamps(episode["img"]).tolist()) == (np.uint8, [0, 1])
    for field in arrays:
        with pytest.raises(us.MissingError, match=f"data/{field}/(c/)?1.* is missing"):
            dataset.episode(1, field)
    assert us.open(path, sparse="contacts").episode(1, "contacts")["contacts"].tolist() == [
        1,
        0,
        0,
        0,
    ]


def test_a_zip_of_the_folder_itself_opens(tmp_path):
    writers.diffusion_policy(tmp_path / "set", episodes_of([2, 3]))
    path = shutil.make_archive(tmp_path / "replay.zarr", "zip", tmp_path / "set", "replay.zarr")
    assert stamps(us.open(path).episode(1)["obs"]["camera"]).tolist() == [2, 3, 4]


def test_umi_frames_are_decoded(tmp_path):
    picture_codecs.register_codecs(verbose=False)
    codec = picture_codecs.Jpegxl(lossless=True)
    writers.zarr_arrays(
        tmp_path / "x.zarr.zip", {"camera0_rgb": stamped([3, 9])}, [2], chunk=1, compressors=codec
    )
    assert np.array_equal(opened(tmp_path)[1]["camera0_rgb"], stamped([3, 9]))


def test_a_zarr_codec_that_unpickles_is_never_run(tmp_path):
    path = writers.zarr_arrays(tmp_path / "x.zarr", {"action": np.ones(2), "evil": np.ones(2)}, [2])
    writers.edit_json(path / "data/evil/.zarray", compressor={"id": "pickle"})
    (path / "data/evil/0").write_bytes(pickle.dumps(Loud()))
    dataset, episode = opened(path)
    assert (list(episode), "'pickle'" in dataset.skipped["evil"]) == (["action"], True)


def test_episode_ends_beyond_the_arrays_are_missing_episodes(tmp_path):
    path = writers.zarr_arrays(tmp_path / "x.zarr", {"action": np.ones(4)}, [3, 5, 10**15])
    with pytest.raises(us.MissingError, match="episodes 1, 2"):
        us.open(path)
    assert us.open(path, partial=True).lengths.tolist() == [3]
    zarr.open_array(path / "meta/episode_ends")[:] = [3, 2, 4]
    with pytest.raises(us.DataError, match="rising"):
        us.open(path)


def test_videos_beside_a_real_robots_buffer_are_read_at_its_rate(tmp_path):
    arrays = {"timestamp": 1.7e9 + np.array([0, 0.1, 0.2, 9, 9.1])}
    writers.zarr_arrays(tmp_path / "replay_buffer.zarr", arrays, [3, 5])
    for number in (0, 1):
        writers.video(tmp_path / f"videos/{number}/0.mp4", stamped(100 * number + np.arange(9)))
    (batch,) = (us.Episodes(us.open(tmp_path), packed=True).at([0, 1]),)
    assert stamps(batch["camera_0"]).tolist() == [0, 3, 6, 100, 103]

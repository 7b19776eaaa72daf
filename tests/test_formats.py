"""The quirks of Minari, robomimic, ALOHA, D4RL, zarr and RLDS files, and finding datasets."""

import json
import pickle
import shutil
import subprocess
import sys
import zlib

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import writers
import zarr
from helpers import every, plain
from imagecodecs import numcodecs as picture_codecs
from minari.data_collector import EpisodeBuffer
from writers import encoded, episodes_of, hdf5, stamped, stamps, tensor

import unspool as us
from unspool import nested


def opened(path, **options):
    dataset = us.open(path, **options)
    return dataset, dataset.episode(0)


# Finding


def test_a_dataset_is_found_below_the_path_unless_there_are_several(tmp_path):
    writers.minari(tmp_path / "a/b/one-v0", episodes_of([2]))
    assert us.open(tmp_path).path == tmp_path / "a/b/one-v0/data"
    writers.robomimic(tmp_path / "c", episodes_of([2]))
    with pytest.raises(us.DataError, match=r"several datasets; open one of c/demos\.hdf5, a/b/"):
        us.open(tmp_path)


def test_paths_with_no_dataset_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing at"):
        us.open(tmp_path / "lerobot/pusht")
    with pytest.raises(us.DataError, match="no dataset of a known format"):
        us.open(tmp_path)
    (tmp_path / "x.hdf5").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(us.DataError, match=r"x\.hdf5.*Git LFS"):
        us.open(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "train"}, "no split 'train'; it has none"),
        ({"time_limit": 5}, "`time_limit` has no meaning"),
        ({"resize": 64}, r"\(height, width\)"),
        ({"resize": (0, 5)}, "resize must be from 1"),
        ({"parts": {"x": "action"}}, r"must be \(field, slice"),
        ({"parts": {"x": ("action", slice(5, 9))}}, "3 wide"),
        ({"parts": {"obs/x": ("action", slice(1))}}, "cannot be named"),
        ({"allow_nan": "x"}, "allow_nan names 'x'"),
        ({"end": "open"}, "end must be one of"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(us.UnspoolError, match=message):
        us.open(writers.robomimic(tmp_path, episodes_of([2])), **options)


def test_a_missing_library_names_its_extra(tmp_path):
    path = writers.robomimic(tmp_path, episodes_of([2]))
    code = "import sys, unspool; sys.modules['h5py'] = None; unspool.open(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert result.stderr.strip().endswith(
        'None in sys.modules; install the extra "unspool[datasets]"'
    )


# Minari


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


# robomimic, LIBERO and ALOHA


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


# D4RL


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


class Loud:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_pickles_in_an_npz_are_never_loaded(tmp_path):
    arrays = {"actions": np.zeros(3), "episode_starts": [1, 0, 1], "infos": np.array([Loud()] * 3)}
    np.savez(tmp_path / "x.npz", obs=np.arange(3.0), **arrays)
    dataset, episode = opened(tmp_path)
    assert (episode["obs"].tolist(), dataset.skipped) == ([0, 1], {"infos": "it holds pickles"})
    np.savez(tmp_path / "x.npz", obs=arrays["infos"], **arrays)
    with pytest.raises(us.DataError, match="obs: it holds pickles"):
        us.open(tmp_path)


# zarr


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


# RLDS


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

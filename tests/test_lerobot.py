"""LeRobot datasets, with the defects that published ones have."""

import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest
import writers
from hypothesis import given
from hypothesis import strategies as st
from writers import CAMERA, edit_json, edit_parquet, stamps

import unspool as us

LENGTHS = [5, 3, 7, 4]
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
LISTING = "meta/episodes/chunk-000/file-000.parquet"
VERSIONS = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def made(root, version="v2.1", lengths=LENGTHS, camera=True, **options):
    return writers.lerobot(root, writers.episodes_of(lengths, camera=camera), version, **options)


def files(root, suffix):
    return sorted(path for path in root.rglob(f"*.{suffix}") if "meta" not in path.parts[-4:])


def assert_whole(dataset, lengths=LENGTHS):
    assert dataset.lengths.tolist() == lengths
    (batch,) = us.Windows(dataset, {"index": 0, CAMERA: 0}).epoch(1_000)
    assert stamps(batch[CAMERA]).tolist() == batch["index"].tolist()


@VERSIONS
def test_totals_and_splits_that_contradict_the_data_are_ignored(tmp_path, version):
    edit_json(made(tmp_path, version) / "meta/info.json", total_episodes=10**15, total_frames=1)
    assert_whole(us.open(tmp_path))
    assert_whole(us.open(tmp_path, split="test"), [7, 4])
    assert us.open(tmp_path).episode(1, "task")["task"].tolist() == ["lift\u2028é"] * 3
    with pytest.raises(us.DataError, match="its splits are 'train', 'test'"):
        us.open(tmp_path, split="valid")


def test_lengths_come_from_the_data_and_unlisted_episodes_count(tmp_path):
    writers.lines(made(tmp_path) / "meta/episodes.jsonl", [{"episode_index": 1, "length": 10**12}])
    assert_whole(us.open(tmp_path))


def test_files_from_other_systems_read_the_same(tmp_path):
    for path in (made(tmp_path) / "meta").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    (tmp_path / "data/chunk-000/._episode_000007.parquet").write_bytes(b"\0\5\26\7")
    assert_whole(dataset := us.open(str(tmp_path)))
    assert dataset.episode(0, "task")["task"][0] == "reach"


def test_the_links_of_a_download_cache_are_ordinary(tmp_path):
    root, blobs = made(tmp_path / "snapshots/abc"), tmp_path / "blobs"
    blobs.mkdir()
    for number, path in enumerate([path for path in root.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(blobs / str(number)))
    assert_whole(us.open(tmp_path))


@VERSIONS
def test_missing_episodes_are_refused_by_name_unless_partial(tmp_path, version):
    made(tmp_path, version, [2, 3, 4, 5, 6], per_file=1)
    for path in files(tmp_path, "parquet")[2:4]:
        path.unlink()
    with pytest.raises(us.MissingError, match=r"lacks the episodes 2, 3; .*`partial=True`"):
        us.open(tmp_path)
    assert_whole(us.open(tmp_path, split="train"), [2, 3])
    assert_whole(dataset := us.open(tmp_path, partial=True), [2, 3, 6])
    assert dataset.episode_ids.tolist() == [0, 1, 4]
    assert dataset.select_ids([4]).episode(0)["episode_index"].tolist() == [4] * 6
    with pytest.raises(us.RangeError, match="no episodes have the id 2"):
        dataset.select_ids([2])


@VERSIONS
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-20], "footer"),
        (lambda _: POINTER.encode(), "Git LFS pointer"),
        (lambda _: b"", "empty"),
    ],
)
def test_a_damaged_table_is_named_when_it_is_needed(tmp_path, version, damage, cause):
    broken = files(made(tmp_path, version, per_file=1), "parquet")[0]
    broken.write_bytes(damage(broken.read_bytes()))
    dataset = us.open(tmp_path)
    assert_whole(dataset.select([1, 2, 3]), LENGTHS[1:])
    for _ in range(2):
        with pytest.raises(us.DataError, match=f"{broken.name}: .*{cause}"):
            us.Windows(dataset, {"action": 0}).sample(1)
    assert_whole(us.open(tmp_path, partial=True), LENGTHS[1:])


def test_a_crashed_recording_opens_only_as_partial(tmp_path):
    (made(tmp_path, "v3.0") / "data/chunk-000/file-002.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(us.DataError, match=r"file-002\.parquet.*`partial=True`"):
        us.open(tmp_path)
    assert_whole(us.open(tmp_path, partial=True))


def test_lengths_that_nothing_bears_out_allocate_nothing(tmp_path):
    files(made(tmp_path), "parquet")[0].write_text(POINTER)
    writers.lines(tmp_path / "meta/episodes.jsonl", [{"episode_index": 0, "length": 2 * 10**9}])
    with pytest.raises(us.DataError, match="Git LFS pointer"):
        us.open(tmp_path)


def test_tasks_are_needed_only_for_their_text(tmp_path):
    writers.lines(made(tmp_path) / "meta/tasks.jsonl", [{"task_index": 0, "task": "reach"}])
    with pytest.raises(us.DataError, match=r"tasks\.jsonl has no task 1"):
        us.open(tmp_path).episode(1, "task")
    (tmp_path / "meta/tasks.jsonl").write_text(POINTER)
    assert_whole(dataset := us.open(tmp_path))
    with pytest.raises(us.DataError, match=r"tasks\.jsonl: .*Git LFS"):
        dataset.episode(0, "task")


def test_wrong_row_and_file_numbers_in_the_listing_are_not_used(tmp_path):
    wrong = {"data/file_index": [0, 0, 0, 1], "dataset_from_index": [9, 0, 3, 1], "length": [1] * 4}
    edit_parquet(made(tmp_path, "v3.0") / LISTING, **wrong)
    assert_whole(us.open(tmp_path))


def test_a_number_that_a_resumed_recording_repeats_is_two_episodes(tmp_path):
    made(tmp_path, "v3.0", per_file=4)
    edit_parquet(files(tmp_path, "parquet")[0], episode_index=np.repeat([0, 1, 1, 2], LENGTHS))
    edit_parquet(tmp_path / LISTING, episode_index=[0, 1, 1, 2])
    assert_whole(us.open(tmp_path))


def test_hand_made_version_3_needs_no_places_in_its_listing(tmp_path):
    edit_parquet(made(tmp_path, "v3.0") / LISTING, lambda table: table.select(["episode_index"]))
    template = "videos/{video_key}/chunk-{episode_chunk:03d}/file-{episode_file:03d}.mp4"
    edit_json(tmp_path / "meta/info.json", video_path=template)
    assert_whole(us.open(tmp_path))
    writers.video(files(tmp_path, "mp4")[0], writers.stamped(range(9)))
    with pytest.raises(us.DataError, match="9 frames, for 8 rows"):
        us.open(tmp_path).episode(0)


def test_episodes_that_claim_the_same_frames_are_refused(tmp_path):
    edit_parquet(made(tmp_path, "v3.0") / LISTING, **{f"videos/{CAMERA}/file_index": [0, 0, 0, 1]})
    with pytest.raises(us.DataError, match=r"file-000\.mp4: .* episodes 2 and 1 the same frames"):
        us.open(tmp_path).episode(2)


def test_columns_are_as_stored_whatever_is_declared(tmp_path):
    for path, length in zip(files(made(tmp_path), "parquet"), LENGTHS, strict=True):
        columns = {
            "one": [[0.5]] * length,
            "grid": [[[1, 2], [3, 4]]] * length,
            "points": [[[1.0, 2.0]] * (step % 3) for step in range(length)],
            "note": pa.array(["a"] * length).dictionary_encode(),
            "weight": np.ones(length),
            "blob": [pickle.dumps(print)] * length,
            "events": [[{"role": "user"}]] * length,
            "timestamp": (1 + np.arange(length)) / 30,
        }
        edit_parquet(path, lambda table: table.drop_columns("frame_index"), **columns)
    features = {
        "grid": {"dtype": "float32", "shape": []},
        CAMERA: {"dtype": "video", "shape": [3, 9, 9]},
    }
    edit_json(tmp_path / "meta/info.json", features=features)
    assert_whole(dataset := us.open(tmp_path))
    episode = dataset.episode(1)
    assert (episode["one"].shape, episode["grid"].shape, episode["note"][0]) == (
        (3,),
        (3, 2, 2),
        "a",
    )
    assert episode["points"].offsets.tolist() == [0, 0, 1, 3]
    assert episode["raw"]["weight"].tolist() == [1] * 3
    assert dataset.skipped.keys() == {"blob", "events"}
    assert "skipped 'blob': it holds binary" in repr(dataset)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([[0.0, np.nan, 0.0]] * 3, r"nan \(at index \[0, 1\]\).*allow_nan"),
        ([[0.0] * 3, None, [0.0] * 3], "nulls"),
        ([[0.0] * 4] * 3, r"shape \(3, 3\), got \(3, 4\)"),
        ([[0.0] * 3, [0.0] * 2, [0.0] * 4], "lists differ in length"),
        (["a", "b", "c"], "shape"),
    ],
)
def test_bad_values_are_refused_by_file_field_and_episode(tmp_path, action, message):
    edit_parquet(files(made(tmp_path, camera=False), "parquet")[1], action=action)
    with pytest.raises(us.DataError, match=f"000001.parquet: 'action' of episode 1 .*{message}"):
        us.stats(us.open(tmp_path), "action")


def test_nan_can_be_allowed(tmp_path):
    edit_parquet(files(made(tmp_path), "parquet")[1], action=[[np.nan] * 3] * 3)
    assert np.isnan(us.open(tmp_path, allow_nan="action").episode(1)["action"]).all()


@pytest.mark.parametrize("key", ["data_path", "video_path"])
@pytest.mark.parametrize(
    "template",
    [
        "../other/{episode_index}",
        "/{episode_index}",
        "a\\..\\..\\b",
        "{episode_index.__class__}",
        "{episode_index:9999999999d}",
        "{home}",
    ],
)
def test_paths_in_the_metadata_stay_inside_and_stay_text(tmp_path, key, template):
    edit_json(made(tmp_path, lengths=[2]) / "meta/info.json", **{key: template})
    with pytest.raises(us.DataError, match=r"outside the dataset's folder|path template"):
        us.open(tmp_path)


def test_a_picture_by_path_is_read_only_from_inside(tmp_path):
    table = files(made(tmp_path / "set", lengths=[2], codec=None), "parquet")[0]
    for path in ("set/seven.png", "outside.png"):
        (tmp_path / path).write_bytes(writers.encoded(writers.stamped([7])[0]))
    named = [{"bytes": None, "path": path} for path in ("seven.png", "../outside.png")]
    edit_parquet(
        table, **{CAMERA: pa.array(named, pa.struct({"bytes": pa.binary(), "path": pa.string()}))}
    )
    windows = us.Windows(us.open(tmp_path / "set"), {CAMERA: 0})
    assert stamps(windows.at([0], [0])[CAMERA]) == 7
    with pytest.raises(us.DataError, match="outside the dataset's folder"):
        windows.at([0], [1])


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"codebase_version": "v1.6", "features": {}}'])
def test_a_look_alike_is_refused(tmp_path, text):
    (made(tmp_path, lengths=[2]) / "meta/info.json").write_text(text)
    with pytest.raises(us.DataError, match=r"info\.json"):
        us.open(tmp_path)


def test_a_camera_of_an_unknown_dtype_is_named(tmp_path):
    edit_json(made(tmp_path) / "meta/info.json", features={CAMERA: {"shape": [9, 9, 3]}})
    assert "is None, not 'video'" in us.open(tmp_path).skipped[CAMERA]


def test_broken_json_is_called_that(tmp_path):
    (made(tmp_path, lengths=[2]) / "meta/info.json").write_text('{"fps": 30,}')
    with pytest.raises(us.DataError, match=r"info\.json.*not valid JSON.*line 1"):
        us.open(tmp_path)


def test_modality_names_parts_cameras_and_labels(tmp_path):
    modality = {
        "state": {
            "arm": {"start": 0, "end": 2},
            "clock": {"start": 0, "end": 1, "original_key": "index"},
        },
        "action": {"hand": {"start": 2, "end": 3}},
        "video": {"top": {}, "wrist": {}},
        "annotation": {"goal": {"original_key": "task_index"}},
    }
    (made(tmp_path) / "meta/modality.json").write_text(json.dumps(modality))
    dataset = us.open(tmp_path, parts={"tail": ("action", slice(1, None))})
    episode = dataset.episode(1)
    assert np.array_equal(episode["state.arm"], episode["observation.state"][:, :2])
    assert np.array_equal(episode["action.hand"], episode["action"][:, 2:])
    assert np.array_equal(episode["tail"], episode["action"][:, 1:])
    assert episode["state.clock"].tolist() == [[5], [6], [7]]
    assert stamps(episode["video.top"]).tolist() == [5, 6, 7]
    assert episode["annotation.goal"].tolist() == episode["task"].tolist()
    assert list(dataset.skipped) == ["video.wrist"]
    edit_json(tmp_path / "meta/modality.json", action={"hand": {"start": 2.0, "end": 3.0}})
    assert us.open(tmp_path).schema["action.hand"].shape == (1,)
    edit_json(tmp_path / "meta/modality.json", action={"hand": {"start": "2", "end": 3}})
    with pytest.raises(us.DataError, match=r"the start of action\.hand must be an integer"):
        us.open(tmp_path)
    edit_json(tmp_path / "meta/modality.json", action={"hand": {"start": 2, "end": 9}})
    with pytest.raises(
        us.DataError, match=r"modality\.json.*3 wide, so it has no part from 2 to 9"
    ):
        us.open(tmp_path)


@pytest.fixture(scope="module")
def plain_dataset(tmp_path_factory):
    return made(tmp_path_factory.mktemp("filtered"), camera=False)


@given(
    st.lists(st.sets(st.integers(-1, 8)), min_size=4, max_size=4),
    st.sampled_from([{}, {"weigh": "episodes"}, {"priority": us.Prioritized()}]),
    st.booleans(),
)
def test_filtered_steps_are_read_but_never_drawn(plain_dataset, filters, options, is_view):
    listed = [{"episode_index": i, "step_indices": list(steps)} for i, steps in enumerate(filters)]
    writers.lines(plain_dataset / "meta/step_filter.jsonl", listed)
    dataset = us.open(plain_dataset)
    source = dataset.select([3, 2, 1, 0]) if is_view else dataset
    windows = us.Windows(source, {"episode_index": 0, "frame_index": [0, 1]}, seed=0, **options)
    expected = {
        (i, t, min(t + 1, n - 1)) for i, n in enumerate(LENGTHS) for t in set(range(n)) - filters[i]
    }
    assert sum(us.Episodes(source).at([0, 1, 2, 3])["lengths"]) == sum(LENGTHS)
    for batch in (next(windows.epoch(99)), drawn := windows.sample(3_000)) if expected else ():
        assert (
            set(
                map(tuple, np.column_stack([batch["episode_index"], batch["frame_index"]]).tolist())
            )
            == expected
        )
    if expected and "weigh" in options:
        counts = np.unique(drawn["episode_index"], return_counts=True)[1]
        assert counts.max() < 1.3 * counts.min()


def test_discarded_episodes_are_left_out_and_may_be_absent(tmp_path):
    edit_json(made(tmp_path) / "meta/info.json", discarded_episode_indices=[0, 2])
    files(tmp_path, "parquet")[2].unlink()
    assert_whole(us.open(tmp_path), [3, 4])


def test_action_statistics_open_no_video(tmp_path):
    dataset = us.open(made(tmp_path))
    shutil.rmtree(tmp_path / "videos")
    assert us.stats(dataset)["action"]["count"] == sum(LENGTHS)
    with pytest.raises(us.MissingError, match=r"episode_000000\.mp4 is missing"):
        us.stats(dataset, CAMERA)


def test_a_copy_in_another_process_notices_changed_episodes(tmp_path):
    saved = pickle.dumps(us.open(made(tmp_path)))
    edit_parquet(files(tmp_path, "parquet")[0], lambda table: table[:2])
    with pytest.raises(us.DataError, match="other episodes"):
        pickle.loads(saved)

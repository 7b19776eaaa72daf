"""Frames by number, through draws and pooled epochs, and videos that are faulty."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import writers
from hypothesis import given
from hypothesis import strategies as st
from writers import CAMERA, stamped, stamps

import unspool as us
from unspool.dataset.filed import Filed
from unspool.sample.turns import Turns

FRAME_BYTES = 64 * 96 * 3


def made(root, lengths, version="v2.1", **options):
    writers.lerobot(root, writers.episodes_of(lengths), version, **options)
    return sorted(root.rglob("*.mp4"))


def windows(source, offsets=0, **options):
    return us.Windows(source, {"index": offsets, CAMERA: offsets, "episode_index": 0}, **options)


def assert_matched(batch):
    assert stamps(batch[CAMERA]).tolist() == batch["index"].tolist()


@pytest.fixture
def reads(monkeypatch):
    """How often each frame is read from its file."""
    counts, read_into = Counter(), Filed.read_into

    def counting(self, number, steps, *where):
        counts.update([(number, step) for step in steps.tolist()] * (self.name == CAMERA))
        read_into(self, number, steps, *where)

    monkeypatch.setattr(Filed, "read_into", counting)
    return counts


@pytest.mark.parametrize("codec", writers.CODECS)
def test_every_frame_matches_its_row(tmp_path, codec):
    """Episodes start between keyframes, and packets are not in the order that they are shown."""
    made(tmp_path, [37, 1, 45, 26, 30], "v3.0", codec=writers.CODECS[codec], per_file=3)
    dataset = us.open(tmp_path)
    for offsets, size in ((0, 1), ([-7, 0, 0, 1, 13], 5)):
        for batch in windows(dataset, offsets).epoch(size):
            assert_matched(batch)
    assert_matched(dataset.episode(2))


@pytest.mark.parametrize(
    ("lengths", "per_file", "episode", "step", "frame"),
    [([301] * 50, 50, 49, 0, 14_749), ([3] * 3, 3, 1, 0, 3), ([100] * 2, 1, 1, 30, 130)],
)
def test_an_episode_starts_at_its_own_frame(tmp_path, lengths, per_file, episode, step, frame):
    made(tmp_path, lengths, "v3.0", codec=writers.CODECS["h264"], per_file=per_file)
    batch = windows(us.open(tmp_path), range(3)).at([episode], [step])
    assert batch["index"].tolist() == [[frame, frame + 1, frame + 2]]
    assert stamps(batch[CAMERA]).tolist() == (batch["index"] % 2**12).tolist()


def test_a_far_offset_is_real_in_a_dataset_as_in_a_buffer(tmp_path):
    made(tmp_path, [200])
    assert_matched(batch := windows(us.open(tmp_path), 150).at([0], [0]))
    assert (batch["index"].tolist(), batch["mask"][CAMERA].tolist()) == ([150], [True])


def test_frames_are_found_where_float32_time_is_too_coarse(tmp_path):
    made(tmp_path, [301] * 8, "v3.0", codec=writers.CODECS["h264"], per_file=8, fps=2)
    dataset = us.open(tmp_path)
    assert stamps(windows(dataset).at([7, 7, 6], [0, 300, 300])[CAMERA]).tolist() == [
        2107,
        2407,
        2106,
    ]


@pytest.mark.parametrize("container", [{"use_editlist": "0"}, {"movflags": "frag_keyframe"}])
def test_a_video_that_does_not_start_at_time_zero_matches(tmp_path, container):
    (file,) = made(tmp_path, [40, 9], "v3.0")
    writers.video(file, stamped(range(49)), writers.CODECS["h264"], **container)
    assert_matched(next(windows(us.open(tmp_path)).epoch(99)))


def test_with_more_frames_than_rows_timestamps_decide(tmp_path):
    first, second = made(tmp_path, [4, 3], fps=10)
    writers.video(first, stamped(range(12)), fps=30)
    writers.video(second, stamped(range(4, 8)), fps=10)
    assert [stamps(us.open(tmp_path).episode(i)[CAMERA]).tolist() for i in (0, 1)] == [
        [0, 3, 6, 9],
        [4, 5, 6],
    ]


def cut_short(file):
    writers.video(file, stamped(range(30)), movflags="faststart")
    file.write_bytes(file.read_bytes()[:-200])


def garbled(file):
    data = bytearray(file.read_bytes())
    start, stop = data.index(b"mdat"), data.index(b"moov")
    data[(start + stop) // 2 : stop - 4] = bytes(stop - 4 - (start + stop) // 2)
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "is missing"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
        (lambda file: file.write_bytes(file.read_bytes()[:-900]), "cannot be read"),
        (lambda file: file.write_text("ffconcat version 1.0\nfile episode_000000.mp4"), "Invalid"),
        (lambda file: writers.video(file, stamped(range(29))), "29 frames, for 30 rows"),
        (lambda file: writers.video(file, stamped(range(30), 32)), "32 x 96.*`resize=`"),
        (cut_short, r"\d+ frames, for 30 rows"),
        (garbled, "cannot be read"),
    ],
)
def test_a_faulty_video_is_named_when_it_is_needed(tmp_path, damage, cause):
    damage(made(tmp_path, [30, 30])[1])
    dataset = us.open(tmp_path)
    assert len(dataset.episode(1, "action")["action"]) == 30
    for read in (lambda: dataset.episode(1), lambda: list(windows(dataset).epoch(7, memory=10**6))):
        with pytest.raises(us.DataError, match=f"episode_000001.mp4.*{cause}"):
            read()
    assert_matched(dataset.episode(0))


def test_an_episode_never_borrows_the_frames_of_the_next(tmp_path):
    made(tmp_path, [5, 5], "v3.0")
    times = {
        f"videos/{CAMERA}/from_timestamp": [0, 4 / 30],
        f"videos/{CAMERA}/to_timestamp": [4 / 30, 9 / 30],
    }
    writers.edit_parquet(tmp_path / "meta/episodes/chunk-000/file-000.parquet", **times)
    with pytest.raises(us.DataError, match="4 frames, for 5 rows"):
        us.open(tmp_path).episode(0)


@pytest.mark.parametrize("codec", [writers.LOSSLESS, None])
def test_frames_are_resized_and_keep_their_colours(tmp_path, codec):
    made(tmp_path, [3], codec=codec)
    for resize in ((16, 25), {CAMERA: (16, 25)}):
        frames = us.open(tmp_path, resize=resize).episode(0)[CAMERA]
        assert frames.shape == (3, 16, 25, 3)
        assert np.abs(frames[:, 8:] - np.array([200, 120, 40])).max() <= 2
    with pytest.raises(us.FieldError, match="names 'action'"):
        us.open(tmp_path, resize={"action": (2, 2)})


@pytest.mark.parametrize("use_log", [True, False])
def test_depth_is_given_in_metres(tmp_path, use_log):
    codes = np.arange(2 * 64 * 96, dtype=np.uint16).reshape(2, 64, 96) % 4096
    lossless = "libx265", "gray12le", {"x265-params": "lossless=1:log-level=0:pools=none"}
    writers.video(made(tmp_path, [2])[0], codes, lossless, given="gray12le")
    feature = {"dtype": "video", "info": {"video.depth_max": 5, "video.use_log": use_log}}
    writers.edit_json(tmp_path / "meta/info.json", features={CAMERA: feature})
    share = codes[..., None] / 4095
    metres = 3.51 * (8.5 / 3.51) ** share - 3.5 if use_log else 0.01 + 4.99 * share
    np.testing.assert_allclose(us.open(tmp_path).episode(0)[CAMERA], metres, 1e-6)
    halved = us.open(tmp_path, resize=(32, 48))
    np.testing.assert_allclose(halved.episode(0)[CAMERA], metres[:, 1::2, 1::2], 1e-6)
    assert us.stats(halved, CAMERA)[CAMERA]["mean"] == pytest.approx([metres[:, 1::2, 1::2].mean()])


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads Linux's /proc")
def test_memory_and_open_files_stay_flat_over_ten_thousand_reads_of_a_thousand_files(tmp_path):
    (first,) = made(tmp_path, [6], codec=writers.CODECS["av1"])
    for file in (first, next(tmp_path.rglob("*.parquet"))):
        for number in range(1, 1_000):
            shutil.copy(file, file.with_stem(f"episode_{number:06}"))
    sampler, opened = windows(us.open(tmp_path), seed=0), len(os.listdir("/proc/self/fd"))
    for count in range(10_000):
        batch = sampler.sample(1)
        if count == 100:
            early = resident_bytes()
    assert_matched(batch)
    assert resident_bytes() - early < 10_000_000
    assert len(os.listdir("/proc/self/fd")) <= opened + 16


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    made(root := tmp_path_factory.mktemp("pooled"), [3, 150, 61, 1, 90, 200, 40, 75] * 2)
    return us.open(root)


def test_a_batch_decodes_a_frame_once_and_no_padding(dataset, reads):
    batch = us.Windows(dataset, {CAMERA: [-1, 0, 1, 5]}, pad=9).at([0, 0], [0, 1])
    assert reads == {(0, 0): 1, (0, 1): 1, (0, 2): 1}
    assert (batch[CAMERA][~batch["mask"][CAMERA]] == 9).all()


def test_a_later_batch_never_overwrites_frames_that_are_kept(dataset):
    sampler = windows(dataset, seed=0)
    kept = [sampler.sample(30) for _ in range(12)]
    views = [(batch["index"][3:], batch[CAMERA][3:]) for batch in kept]
    del kept
    list(sampler.epoch(30, memory=10**7))
    assert all(np.array_equal(index, stamps(frames)) for index, frames in views)


@pytest.mark.parametrize(("offsets", "most"), [(0, 1), (range(0, 9, 2), 1.4)])
def test_a_pooled_epoch_decodes_each_frame_about_once_and_mixes(dataset, reads, offsets, most):
    epoch = windows(dataset, offsets, seed=0).epoch(16, memory=400 * FRAME_BYTES)
    batches = [next(epoch) for _ in range(len(epoch))]
    (pool,) = epoch._pools.values()
    assert sum(lanes.frames.nbytes for lanes in pool.lanes.values()) <= 400 * FRAME_BYTES
    assert len(dataset) <= reads.total() <= most * len(dataset)
    assert np.mean([len(set(batch["episode_index"].tolist())) for batch in batches]) > 5


@given(
    st.lists(st.integers(-9, 9), min_size=1, max_size=3),
    st.integers(19, 2_000),
    st.integers(1, 200),
    st.integers(1, 3),
    st.data(),
)
def test_pooled_epochs_give_each_anchor_once_and_resume(
    dataset, offsets, rows, size, workers, data
):
    source = dataset.select([0, 2, 3, 6])
    sampler, options = windows(source, offsets, seed=rows), {"memory": rows * workers * FRAME_BYTES}

    def ids(start):
        epochs = [sampler.epoch(size, number=0, start=start, **options) for _ in range(workers)]
        for worker, epoch in enumerate(epochs):
            epoch._share(Turns(workers=workers), False)
            epoch.position += worker
        for turn in range(len(epochs[0]) - start):
            assert_matched(batch := next(epochs[turn % workers]))
            yield batch["id"].tolist()

    whole = list(ids(0))
    assert sorted(x for some in whole for x in some) == sorted(next(sampler.epoch(999))["id"])
    assert list(ids(start := data.draw(st.integers(0, len(whole))))) == whole[start:]


def test_a_pooled_mixture_decodes_about_once_too(dataset, reads):
    buffer = us.Buffer(100)
    buffer.add_episode(dataset.episode(0, ["index", "episode_index", CAMERA]), end="cut")
    parts = [windows(x).map(dict) for x in (dataset.select([1, 2]), dataset.select([5]), buffer)]
    reads.clear()
    batches = list(us.Mixture(parts, [1, 1, 1]).epoch(32, memory=300 * FRAME_BYTES))
    for batch in batches:
        assert_matched(batch)
    assert set(reads.values()) == {1}
    assert sum(len(batch["id"]) for batch in batches) == 150 + 61 + 200 + 3
    assert all({0, 1} <= set(batch["source"].tolist()) for batch in batches)


def test_a_pool_too_small_for_one_sample_is_refused(dataset):
    with pytest.raises(us.InputError, match=r"one sample spans 571\.4 kB"):
        next(windows(dataset, [0, 30]).epoch(1, memory=500_000))


def test_a_batch_of_frames_that_cannot_fit_is_refused(dataset):
    with pytest.raises(us.CapacityError):
        windows(dataset, range(1_000)).sample(10**5)

"""Recording: durable episodes, discarded takes, carrying on, and video."""

import gc
import signal

import numpy as np
import pytest
import writers
from helpers import add, plain, play
from hypothesis import given
from hypothesis import strategies as st
from test_checkpoints import Player
from writers import stamped, stamps

import unspool as us
from unspool.disk import files


def episodes(source):
    return [[end, plain(source.episode(i))] for i, end in enumerate(source.ends.tolist())]


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=40),
    st.sampled_from([None, 2]),
    st.integers(1, 3),
)
def test_a_recording_holds_what_a_rollout_would(tmp_path_factory, endings, stacked, flush_every):
    path, rollout = tmp_path_factory.mktemp("recorded"), us.Rollout(ragged="items")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "sync", lambda path: None)
        with us.Recorder(path, ragged="items", flush_every=flush_every) as recorder:
            players = Player(recorder, stacked), Player(rollout, stacked)
            for ending in endings:
                for player in players:
                    player.step(ending)
                assert 0 <= rollout.finished - len(recorder.lengths) < flush_every
    players[1].writer.close()
    assert sorted(episodes(us.open(path)), key=str) == sorted(episodes(rollout), key=str)
    assert len(recorder) == len(rollout)


def test_a_reader_sees_each_episode_as_soon_as_it_ends(tmp_path):
    with us.Recorder(tmp_path, fps=10) as recorder:
        writer = recorder.writer()
        play(writer, [0, 1, 2], end="terminated")
        earlier = us.open(tmp_path)
        play(writer, [5, 6])
        assert us.open(tmp_path).lengths.tolist() == [2]
        writer.cut()
        assert us.open(tmp_path).ends.tolist() == ["terminated", "cut"]
    assert (earlier.episode(0)["obs"].tolist(), len(earlier), earlier.info) == (
        [0, 1, 2],
        2,
        {"fps": 10},
    )


def test_agents_are_recorded_too(tmp_path):
    with us.Recorder(tmp_path) as recorder:
        writer = recorder.agent_writer()
        for t in range(3):
            writer.act(["a", "b"], [t, 10 + t], [0, 0])
        writer.end(["a"], [3], end="terminated", reward=[1])
        assert us.open(tmp_path).episode(0)["reward"].tolist() == [0, 0, 1]
    assert us.open(tmp_path).episode(1)["obs"].tolist() == [10, 11, 12]


@pytest.mark.parametrize("video", [(), "obs"])
def test_a_discarded_take_leaves_no_row_and_no_frame(tmp_path, video):
    frames = stamped(range(10))
    with us.Recorder(tmp_path, video=video) as recorder:
        writer = recorder.writer()
        for t in range(5):
            writer.add(frames[t], t, 0, frames[t + 1], False, False)
        assert (recorder.discard(), recorder.discard()) == (5, 0)
        for t in range(5, 8):
            writer.add(frames[t], t, 0, frames[t + 1], t == 7, False)
    (dataset := us.open(tmp_path)).episode(0)
    assert (dataset.lengths.tolist(), stamps(dataset.episode(0)["obs"]).tolist()) == (
        [3],
        [5, 6, 7, 8],
    )


def test_discarding_spares_episodes_that_wait_for_a_flush(tmp_path):
    with us.Recorder(tmp_path, flush_every=9) as recorder:
        play(writer := recorder.writer(), [0, 1], end="terminated")
        play(writer, [5, 6, 7])
        recorder.discard()
        assert len(recorder) == 0
        us.save(tmp_path / "saved", recorder=recorder)  # which flushes it
        assert recorder.lengths.tolist() == [1]


@pytest.mark.parametrize(("crf", "size"), [(0, (65, 97)), (18, (65, 97)), (18, (64, 96))])
def test_cameras_are_stored_as_video(tmp_path, crf, size):
    frames = stamped(range(31), *size)
    with us.Recorder(tmp_path, video=["obs", "wrist"], crf=crf) as recorder:
        recorder.add_episode({"obs": frames, "wrist": frames[:0:-1]}, end="cut")
    episode = us.open(tmp_path).episode(0)
    assert stamps(episode["wrist"]).tolist() == [*range(30, 0, -1)]
    assert np.abs(episode["obs"] - frames.astype(int)).mean() <= (3 if crf else 0)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < frames.nbytes / 10


def test_a_field_that_cannot_be_video_is_refused_at_the_first_step(tmp_path):
    with us.Recorder(tmp_path, video="obs") as recorder:
        with pytest.raises(us.InputError, match=r"video needs uint8 \[H, W, 3\]"):
            play(recorder.writer(), [0, 1])
        assert not recorder.schema


def test_a_recording_is_carried_on_with_its_own_schema(tmp_path):
    add(us.Recorder(tmp_path, flush_every=5), [0, 1])  # and dropping it closes it
    gc.collect()
    with pytest.raises(us.InputError, match=r"'action' is float32 .* on disk, but absent here"):
        us.Recorder(tmp_path, schema={"obs": us.Field()})
    with us.Recorder(tmp_path) as recorder:
        with pytest.raises(us.InputError, match="must have shape"):
            add(recorder, np.zeros((2, 3)))
        writer = add(recorder, [4, 5, 6]).writer()
    assert us.open(tmp_path).lengths.tolist() == [1, 2]
    for write in (lambda: add(recorder, [0, 1]), lambda: play(writer, [0, 1]), recorder.writer):
        with pytest.raises(us.InputError, match="closed"):
            write()


def test_samplers_follow_a_recorder_and_keep_their_priorities(tmp_path):
    with us.Recorder(tmp_path / "recording") as recorder:
        replay = us.Transitions(recorder, priority=us.Prioritized(alpha=1, eps=0))
        with pytest.raises(us.EmptyError):
            replay.sample(1)
        add(recorder, [0, 1, 2])
        replay.update_priorities([0, 1], [0, 1])
        us.save(tmp_path / "saved", replay=replay)
        add(recorder, [7, 8])
        us.restore(
            tmp_path / "saved", replay=(other := us.Transitions(recorder, priority=replay.priority))
        )
        for sampler in (replay, other):
            assert set(sampler.sample(99)["obs"].tolist()) == {1, 7}
        with pytest.raises(us.InputError, match="cannot be changed"):
            recorder.update([0], reward=[1])


def test_memory_holds_only_what_is_not_on_disk(tmp_path):
    with us.Recorder(tmp_path) as recorder:
        for episode in writers.episodes_of([20] * 30):
            recorder.add_episode({"obs": episode["obs"]}, end="cut")
        assert recorder.nbytes < 10**5


def test_ctrl_c_during_a_commit_stores_no_episode_twice(tmp_path, monkeypatch, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    def interrupted(*paths):
        rename(*paths)
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)

    rename, recorder = files.rename, us.Recorder(tmp_path)
    monkeypatch.setattr(files, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt), recorder:
        add(recorder, [0, 1])
    assert us.open(tmp_path).lengths.tolist() == [1]

"""Writing through a handle: as ordinary writers do, at a pace, and whoever dies."""

import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import stat
import threading
import time
from collections import Counter
from pathlib import Path

import acting
import numpy as np
import pytest
from helpers import contents, every, pairs, plain, play
from hypothesis import given, settings
from hypothesis import strategies as st
from machine import BufferMachine

import unspool as us
from unspool.parallel import mailbox

KILLS = int(os.environ.get("KILLS", 12))
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:os.fork")


@pytest.fixture
def tiny_mailboxes(monkeypatch):
    monkeypatch.setattr(mailbox, "MOST_USUAL_CELLS", 1)


def started(target, *args, context=FORK, **options):
    process = context.Process(target=target, args=args, kwargs=options, daemon=True)
    process.start()
    return process


class Flushing:
    """Has the owner store each call at once, so that the order among writers is known."""

    def __init__(self, inner, actors):
        self.inner, self.actors = inner, actors

    def __getattr__(self, name):
        def call(*args, **options):
            result = getattr(self.inner, name)(*args, **options)
            self.actors.flush()
            return result and Flushing(result, self.actors)

        return call


class RemoteMachine(BufferMachine):
    actors = None

    def target(self):
        if self.actors is None:
            self.actors = us.Actors(self.buffer, timeout=20)
        return Flushing(self.actors.handle, self.actors)

    def make_samplers(self, rng):
        pass

    def note_new_anchors(self):
        pass

    def teardown(self):
        if self.actors:
            self.actors.close()


TestAgainstTheModel = pytest.mark.usefixtures("tiny_mailboxes")(RemoteMachine.TestCase)
TestAgainstTheModel.settings = settings(
    max_examples=settings().max_examples // 3, stateful_step_count=25
)


def varied(rng, count, coded):
    obs = {"x": rng.random((count, 2))}
    if coded:
        obs["words"] = [f"wört {n}" for n in rng.integers(900, size=count)]
        obs["things"] = [rng.random((n, 2)) for n in rng.integers(1, 30, size=count) ** 2 // 9]
    return obs


def live(target, seed, coded):
    """Agents that come and go, and whole episodes between them."""
    rng, writer, playing = np.random.default_rng(seed), target.agent_writer(), set()
    for _ in range(25):
        ids = rng.permutation(rng.choice([5, 40]))[: rng.integers(1, 30)].tolist()
        writer.act(ids, varied(rng, len(ids), coded), rng.integers(9, size=len(ids)))
        writer.reward(ids, rng.random(len(ids)))
        playing |= set(ids)
        gone = [agent for agent in sorted(playing) if rng.random() < 0.2]
        playing -= set(gone)
        ends = rng.choice(["terminated", "truncated", "cut"], len(gone[1:])).tolist()
        writer.cut(gone[:1])
        if gone[1:]:
            writer.end(
                gone[1:], varied(rng, len(ends), coded), end=ends, reward=rng.random(len(ends))
            )
        steps = rng.choice([1, 60])
        episode = {
            "obs": varied(rng, steps + 1, coded),
            "action": [3] * steps,
            "reward": [1] * steps,
        }
        target.add_episode(episode, end="truncated", final={"action": 7})
    writer.close()


def unordered(source):
    episodes = range(len(source.lengths))
    return sorted(
        repr((plain(source.episode(i)), source.final(i), source.ends[i])) for i in episodes
    )


@given(st.integers(0, 2**32), st.booleans(), st.booleans())
@settings(max_examples=8)
def test_agents_text_and_ragged_fields_arrive_as_they_would_directly(seed, coded, tiny):
    ours, theirs = (us.Rollout(ragged=["obs/things"] * coded) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, us.Actors(ours) as actors:
        patch.setattr(mailbox, "MOST_USUAL_CELLS", 1 if tiny else 2**16)
        live(actors.handle, seed, coded)
    live(theirs, seed, coded)
    assert unordered(ours) == unordered(theirs)
    assert actors.steps == len(theirs)


@pytest.mark.usefixtures("tiny_mailboxes")
def test_final_observations_of_text_and_items_come_from_info():
    sources = [us.Buffer(10_000, ragged="obs/things") for _ in range(2)]
    with us.Actors(sources[0]) as actors:
        for target in actors.handle, sources[1]:
            rng = np.random.default_rng(0)
            writer, obs = target.writer(num_envs=3, autoreset="same_step"), varied(rng, 3, True)
            for _ in range(400):
                after, ended = varied(rng, 3, True), rng.random(3) < 0.03
                info = {"final_obs": varied(rng, 3, True)}
                writer.add(obs, [0, 1, 2], [1, 1, 1], after, ended, ended, info)
                obs = after
            writer.close()
    assert unordered(sources[0]) == unordered(sources[1])


def test_a_refused_step_raises_in_the_actor_and_changes_nothing():
    buffer = us.Buffer(100)
    with us.Actors(buffer) as actors:
        writer, late = actors.handle.writer(), actors.handle.writer()
        with pytest.raises(us.InputError, match="'reward' holds nan"):
            writer.add(np.zeros(5), 0, np.nan, np.ones(5), False, False)
        assert not buffer.schema
        play(writer, [0, 1])
        with pytest.raises(us.InputError, match=r"'obs' must have shape \(\)"):
            late.add([0, 0], 0, 0, [1, 1], False, False)
        with pytest.raises(us.InputError, match="one kind of stack"):
            actors.handle.writer(stacked=2).add([0, 1], 0, 0, [1, 2], False, False)
        play(late, [5, 6])
    assert sorted(pairs(every(buffer))) == [(0, 1), (5, 6)]


def test_steps_arrive_while_the_actor_is_idle_and_its_episode_stays_open():
    buffer = us.Buffer(100)
    with us.Actors(buffer, timeout=20) as actors:
        play(writer := actors.handle.writer(), range(31))
        actors.wait(30)
        assert (buffer.ends.tolist(), actors.writers) == (["open"], 1)
        del writer
        actors.flush()
        assert (buffer.ends.tolist(), actors.writers) == (["cut"], 0)


@pytest.mark.parametrize("stacked", [None, 3])
def test_open_episodes_go_on_after_a_clear_and_after_a_restore(stacked, tmp_path):
    rollout, frames = us.Rollout(), np.arange(20.0)
    obs = np.lib.stride_tricks.sliding_window_view(frames, stacked) if stacked else frames
    with us.Actors(rollout) as actors:
        writer = Flushing(actors.handle, actors).writer(stacked=stacked)
        for t in range(9):
            writer.add(obs[t], t, 0, obs[t + 1], False, False)
            if t == 2:
                rollout.clear()
            elif t == 5:
                us.save(tmp_path, rollout=rollout)
                us.restore(tmp_path, rollout=rollout)
    assert [rollout.episode(i)["obs"].tolist() for i in (0, 1)] == [
        obs[3:7].tolist(),
        obs[6:10].tolist(),
    ]


def test_each_environment_of_each_actor_is_a_stream_of_a_rollout():
    rollout = us.Rollout()
    with us.Actors(rollout) as actors:
        for actor in range(2):
            acting.act(actors.handle, actor, calls=120)
    (batch,) = rollout.minibatches(1, by="streams")
    assert batch["action"].shape == (6, 120)
    assert (np.ptp(batch["action"] >> 32, axis=1) == 0).all()


def test_a_recorder_makes_its_actors_episodes_durable(tmp_path):
    with us.Recorder(tmp_path) as recorder, us.Actors(recorder) as actors:
        acting.act(actors.handle, 0, envs=1, calls=60)
        actors.flush()
        assert us.open(tmp_path).lengths.tolist() == [50, 10]


def test_what_stops_the_owner_reaches_both_sides(tmp_path):
    with us.Recorder(tmp_path) as recorder:
        actors = us.Actors(recorder)
        play(writer := actors.handle.writer(), [0, 1])
        actors.flush()
    with pytest.raises(us.ClosedError, match="could not store a step: this recorder is closed"):
        play(writer, range(1, 10**6))
    with pytest.raises(us.InputError, match="recorder is closed"):
        actors.close()


def test_spawned_and_pooled_actors_use_a_pickled_handle():
    buffer = us.Buffer(10_000)
    with us.Actors(buffer) as actors, multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.starmap(acting.act, [(actors.handle, actor, 3, 4, 500) for actor in range(2)])
        with pytest.raises(us.InputTypeError, match="its `handle`"):
            pickle.dumps(actors)
    assert len(buffer) == 3_000
    acting.assert_whole(every(buffer))


@pytest.mark.usefixtures("tiny_mailboxes")
def test_a_full_mailbox_holds_an_actor_up_until_the_timeout_and_loses_nothing():
    buffer, busy, done = us.Buffer(1_000), threading.Event(), threading.Event()

    def hold():
        with buffer._store.lock:
            busy.set()
            done.wait()

    with us.Actors(buffer, timeout=20) as actors:
        play(writer := actors.handle.writer(), [0, 1])
        writer._store._timeout = 0.1
        threading.Thread(target=hold).start()
        busy.wait()
        steps = iter(range(1, 100))
        with pytest.raises(us.WaitError, match="was not stored"):  # noqa: PT012
            for t in steps:
                play(writer, [t, t + 1])
        done.set()
        writer._store._timeout = 20
        play(writer, range(t, 101))
    assert buffer.episode(0)["obs"].tolist() == list(range(101))


def test_the_ratio_holds_back_both_sides():
    buffer = us.Buffer(100_000)
    with us.Actors(buffer, ratio=4, warmup=300, lead=30, timeout=20) as actors:
        processes = [started(acting.act_until_closed, actors.handle, actor) for actor in range(2)]
        for batches in range(200):
            actors.pace(40)
            due = 300 + 10 * batches
            assert due <= len(buffer) <= due + 10 + 2 * (30 + 3)
    for process in processes:
        process.join(20)
        assert process.exitcode == 0


def test_waits_end_with_an_error():
    with us.Actors(buffer := us.Buffer(100), ratio=1, lead=2, timeout=20) as actors:
        play(writer := actors.handle.writer(), range(4))
        actors._timeout = writer._store._timeout = 0.05
        with pytest.raises(us.WaitError, match="not calling `pace`"):
            play(writer, [3, 4])
        with pytest.raises(TimeoutError, match="3 of 9 stored and 1 writer"):
            actors.wait(9)
    assert len(buffer) == 3
    for call in (
        lambda: play(writer, [3, 4]),
        actors.handle.writer,
        lambda: actors.pace(1) or actors.wait(4),
    ):
        with pytest.raises(us.ClosedError, match="is closed"):
            call()


def shared_memory():
    """What this process maps or has open, and what has a name."""
    links = [os.path.realpath(x) for x in Path("/proc/self/fd").iterdir()]
    lines = [*Path("/proc/self/maps").read_text().splitlines(), *links]
    return Counter([line for line in lines if "memfd:unspool" in line] + os.listdir("/dev/shm"))


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads Linux's /proc")
def test_killed_actors_tear_no_row_block_nobody_and_leak_nothing():
    gc.collect()
    before, rng, width = shared_memory(), np.random.default_rng(0), 2_000
    buffer = us.Buffer(5_000)
    replay = us.Transitions(buffer)
    with us.Actors(buffer, timeout=20) as actors:
        acting.act(actors.handle, 0, width=width, calls=1)
        steady = started(acting.act, actors.handle, 1, width=width, pause=0.002)
        folder = Path(actors._receiver.address).parent
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        for kill in range(2, KILLS + 2):
            target = acting.act if kill % 4 else acting.add_episodes
            victim = started(target, actors.handle, kill, width=width)
            while kill % 10 and kill not in replay.sample(64)["action"] >> 40:
                time.sleep(0.001)
            time.sleep(rng.random() * 0.02)
            victim.kill()
            victim.join()
            actors.flush()
            with buffer._store.lock:
                acting.assert_whole(every(buffer))
                opened = np.flatnonzero(buffer.ends == "open")
                assert {buffer.episode(i, "action")["action"][0] >> 40 for i in opened} <= {1}
            actors.wait(actors.steps + 3)  # from the steady one
        steady.kill()
        steady.join()
        actors.flush()
        gc.collect()
        assert (actors.writers, shared_memory() - before) == (0, {})
    assert not folder.exists()


def test_an_actors_own_children_neither_write_for_it_nor_hide_its_death():
    buffer, children = us.Buffer(100), FORK.SimpleQueue()
    with us.Actors(buffer) as actors:
        actor = started(acting.act_beside_a_child, actors.handle, children)
        child, message = children.get()
        actor.kill()
        os.waitpid(actor.pid, 0)
        actors.flush()
        os.kill(child, signal.SIGKILL)
        assert "another process's" in message
        assert (buffer.ends.tolist(), pairs(every(buffer))) == (["cut"], [(0, 1)])


def test_an_actor_learns_that_its_owner_was_killed():
    owner = started(acting.own_a_buffer, handles := FORK.SimpleQueue())
    play(writer := (handle := handles.get()).writer(), range(9))
    owner.kill()
    owner.join()
    shutil.rmtree(Path(handle._settings[0]).parent)
    with pytest.raises(us.ClosedError, match="has died"):
        play(writer, range(8, 10**6))


def test_the_schema_of_a_buffer_that_has_one_converts_an_actors_values():
    direct, remote = (
        us.Buffer(9, schema={name: us.Field() for name in ("reward", "action", "obs")})
        for _ in range(2)
    )
    with us.Actors(remote) as actors:
        for target in direct, actors.handle:
            with target.writer() as writer:
                writer.add(0.1, 2, 3, 0.2, True, False)
    assert contents(direct) == contents(remote)


@pytest.mark.parametrize("options", [{"ratio": 0}, {"timeout": None}, {"warmup": 0}, {"lead": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(us.InputError, match=next(iter(options))):
        us.Actors(us.Buffer(9), **options)

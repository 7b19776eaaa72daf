"""Failed operations, power cuts, kills, damage and fuzzing.

KILLS and FUZZED_CASES in the environment make the longer runs.
"""

import errno
import json
import os
import random
import subprocess
import sys
import time
from itertools import count

import numpy as np
import pytest
import writers
from helpers import ROOT, python

import unspool as us
from unspool.disk import files, manifest

OPERATIONS = "make_folder", "write", "sync", "rename", "remove"


def episode(number, length=40):
    """Every value says which episode it belongs to."""
    obs = np.full((length + 1, 200), number, np.float32)
    return {
        "obs": obs,
        "action": obs[1:, :30],
        "reward": obs[1:, 0],
        "task": [str(number)] * length,
    }


def numbers(source):
    found = []
    for one in map(source.episode, range(len(source.lengths))):
        (number,) = {
            *one["obs"].flat,
            *one["action"].flat,
            *one["reward"],
            *map(float, one["task"]),
        }
        found.append(int(number))
    return found


def save(path, last):
    buffer = us.Buffer(200)
    for number in range(last + 1):
        buffer.add_episode(episode(number), end="cut")
    us.save(path, buffer=buffer, progress={"last": last})


def restored(path):
    us.restore(path, buffer=(buffer := us.Buffer(200)), progress=(progress := {}))
    assert numbers(buffer) == [*range(progress["last"] + 1)]
    return progress["last"]


def record(path, last):
    with us.Recorder(path) as recorder:
        for number in range(len(recorder.lengths), last + 1):
            recorder.add_episode(episode(number), end="cut")


def recorded(path):
    with us.Recorder(path) as recorder:
        assert numbers(recorder) == [*range(len(recorder.lengths))]
        return len(recorder.lengths) - 1 if len(recorder) else None


def last_in(path, read):
    """None if nothing was ever committed."""
    return read(path) if (path / manifest.NAME).exists() and manifest.read(path).body else None


BOTH = pytest.mark.parametrize(("write", "read"), [(save, restored), (record, recorded)])
OLD = pytest.mark.parametrize("old", [None, 0])


def watching(patch, watch):
    """Call `watch(name, operation, *arguments)` in place of each operation."""
    for module in ("folder", "matrices"):
        patch.setattr(f"unspool.disk.{module}.THREADS", 1)
    for name in OPERATIONS:
        real = getattr(files, name)
        patch.setattr(files, name, lambda *given, name=name, real=real: watch(name, real, *given))


@BOTH
@OLD
@pytest.mark.parametrize("lasting", [False, True])
def test_failing_each_operation_leaves_the_old_or_the_new(tmp_path, write, read, old, lasting):
    new, outcomes = 0 if old is None else 1, set()
    for failing in count():
        path, calls = tmp_path / str(failing), count()

        def fail(name, real, *given, failing=failing, calls=calls):
            if (call := next(calls)) == failing or (lasting and call > failing):
                if name == "write":  # which gets partway
                    real(given[0], [b"\x93NU"])
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real(*given)

        if old is not None:
            write(path, old)
        with pytest.MonkeyPatch.context() as patch:
            watching(patch, fail)
            try:
                write(path, new)
                allowed = {new}
            except us.DiskError as error:
                allowed, message = {old, new}, str(error)
        assert allowed == {new} or "No space left on device" in message
        found = last_in(path, read)
        assert found in allowed
        outcomes.add(found)
        write(path, 2)
        assert read(path) == 2
        if next(calls) <= failing:
            break
    assert failing > 8
    assert old in outcomes or not lasting  # a recorder tries again as it closes


@BOTH
@OLD
def test_dropping_unsynced_writes_leaves_the_old_or_the_new(tmp_path, write, read, old):
    """After each operation the power fails, and each unsynced change may or may not last."""
    path, new, rng = tmp_path / "folder", 0 if old is None else 1, random.Random(0)
    path.mkdir()
    if old is not None:
        write(path, old)
    # Each file is [its bytes, its synced bytes], and names lead to files.
    named = {file.name: [file.read_bytes()] * 2 for file in path.iterdir()}
    lasting, cuts = dict(named), []

    def follow(name, real, file, *more):
        real(file, *more)
        if name == "write":
            named[file.name] = [file.read_bytes(), b""]
        elif name == "rename":
            named[more[0].name] = named.pop(file.name)
        elif name == "remove":
            del named[file.name]
        elif file == path:
            lasting.clear()
            lasting.update(named)
        else:
            named[file.name][1] = named[file.name][0]
        for kept in (
            (),
            [manifest.NAME],
            [*named, *lasting],
            *(rng.sample([*named, *lasting], len(named)) for _ in range(3)),
        ):
            state = {
                key: (named if key in kept else lasting).get(key) for key in {*named, *lasting}
            }
            cuts.append({key: data[1] for key, data in state.items() if data})

    with pytest.MonkeyPatch.context() as patch:
        watching(patch, follow)
        write(path, new)
    found = []
    for number, state in enumerate(cuts):
        (copy := tmp_path / str(number)).mkdir()
        for name, data in state.items():
            (copy / name).write_bytes(data)
        found.append(last_in(copy, read))
    assert set(found) == {old, new}
    assert set(found[-6:]) == {new}  # once the call has returned


VICTIM = """
import sys, itertools, unspool as us
from test_durability import episode
kind, path = sys.argv[1:]
store, progress = us.Recorder(path) if kind == "record" else us.Buffer(40_000), {"last": -1}
if kind == "save":
    us.restore(path, buffer=store, progress=progress)
writer = store.writer()
for number in itertools.count(progress["last"] + 1 if kind == "save" else len(store.lengths)):
    one = episode(number)
    for t in range(40):
        obs, action = one["obs"][t], one["action"][t]
        writer.add(obs, action, number, obs, t == 39, False, task=str(number))
    if kind == "save":
        us.save(path, buffer=store, progress={"last": number})
    print(number, flush=True)
"""


@pytest.mark.parametrize("kind", ["save", "record"])
def test_a_kill_loses_no_acknowledged_episode_and_mixes_nothing(tmp_path, kind):
    rng, env = random.Random(0), os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    if kind == "save":
        us.save(tmp_path, buffer=us.Buffer(40_000), progress={"last": -1})
    kills, known = int(os.environ.get("KILLS", 4)) // 2, 0
    for kill in range(kills):
        with subprocess.Popen(
            [sys.executable, "-c", VICTIM, kind, tmp_path], env=env, stdout=subprocess.PIPE
        ) as victim:
            first = victim.stdout.readline()
            time.sleep(rng.random() / 30)
            victim.kill()
            acknowledged = int((first + victim.stdout.read()).split()[-1])
        dataset = us.open(tmp_path)
        if kind == "record":  # the last round reads them all
            known = 0 if kill == kills - 1 else known
            found = numbers(dataset.select(slice(known, None)))
            assert found == [*range(known, len(dataset.lengths))]
            known = len(dataset.lengths)
        else:
            found = numbers(dataset)
            assert found == [*range(found[0], found[-1] + 1)]
        assert found[-1] - acknowledged in (0, 1)
        if kind == "save":
            us.restore(tmp_path, buffer=(buffer := us.Buffer(40_000)), progress=(progress := {}))
            assert (numbers(buffer), progress["last"]) == (found, found[-1])


def damages(data):
    """Every byte of a short file, and the header and a few others of a long one."""
    places = (
        range(len(data))
        if len(data) < 3_000
        else [*range(0, 130, 3), *range(130, len(data), 997), len(data) - 1]
    )
    for place in places:
        yield data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]
        yield from [data[:place]] * (place % 50 < 2)
    yield data + b" "


def everything(path):
    dataset = us.open(path)
    return [dataset.episode(i) for i in range(len(dataset.lengths))]


def with_video(path, _):
    with us.Recorder(path, video="obs") as recorder:
        recorder.add_episode({"obs": writers.stamped(range(3))}, end="cut")


@pytest.mark.parametrize(
    ("write", "read"),
    [(save, restored), (save, everything), (record, everything), (with_video, everything)],
)
def test_any_changed_byte_or_truncation_is_reported_by_file(tmp_path, write, read):
    write(tmp_path, 0)
    stored = [file for file in tmp_path.iterdir() if file.suffix != ".lock"]
    assert len(stored) >= 3
    for file in stored:
        data = file.read_bytes()
        for damaged in damages(data):
            file.unlink()
            file.write_bytes(damaged)
            with pytest.raises(us.DataError, match=file.name):
                read(tmp_path)
        file.write_bytes(data)


def test_a_damaged_segment_leaves_the_objects_of_a_restore_as_they_were(tmp_path):
    save(tmp_path, 1)
    max(tmp_path.iterdir(), key=lambda file: file.stat().st_size).unlink()
    (buffer := us.Buffer(200)).add_episode(episode(7), end="cut")
    with pytest.raises(us.DataError, match=r"\.npy is missing") as raised:
        us.restore(tmp_path, progress=(progress := {"last": 7}), buffer=buffer)
    assert (numbers(buffer), progress) == ([7], {"last": 7})
    assert not isinstance(raised.value, FileNotFoundError)  # which means that none was saved


def listing(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.suffix != ".lock"}


@BOTH
@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (
            lambda file: file.write_bytes(file.read_bytes().replace(b": 1,", b": 2,", 1)),
            us.DataError,
            "version 2.*upgrade",
        ),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), us.DataError, "checksum"),
        (
            lambda file: file.rename(file.with_name("notes.txt")),
            us.DiskError,
            "other files, such as 'notes.txt'",
        ),
        (lambda file: file.unlink(), us.DiskError, "no unspool.json"),
    ],
)
def test_a_folder_that_is_newer_damaged_or_not_ours_is_left_alone(
    tmp_path, write, read, spoil, error, message
):
    write(tmp_path, 0)
    spoil(tmp_path / manifest.NAME)
    before = listing(tmp_path)
    with pytest.raises(error, match=message):
        write(tmp_path, 1)
    assert listing(tmp_path) == before


def test_checkpoints_recordings_and_files_are_not_taken_for_each_other(tmp_path):
    save(tmp_path / "saved", 0)
    record(tmp_path / "recorded", 0)
    (tmp_path / "saved/model.pt").write_text("mine")
    for call, message in (
        (lambda: record(tmp_path / "saved", 1), "holds a checkpoint"),
        (lambda: save(tmp_path / "recorded", 1), "holds a recording"),
        (lambda: restored(tmp_path / "recorded"), "holds a recording"),
        (lambda: save(tmp_path / "saved/model.pt", 1), "is a file"),
        (lambda: restored(tmp_path / "nowhere"), "no checkpoint at"),
    ):
        with pytest.raises(us.UnspoolError, match=message):
            call()
    save(tmp_path / "saved", 1)
    assert (tmp_path / "saved/model.pt").read_text() == "mine"


def test_a_second_writer_is_refused(tmp_path):
    with us.Recorder(tmp_path) as recorder:
        with pytest.raises(us.DiskError, match="another save or recorder"):
            us.Recorder(tmp_path)
        recorder.add_episode(episode(0), end="cut")
    assert recorded(tmp_path) == 0


@BOTH
def test_a_read_only_folder_can_be_read_but_not_written(tmp_path, monkeypatch, write, read):
    def refuse(name, real, *given):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    write(tmp_path, 0)
    watching(monkeypatch, refuse)
    with pytest.raises(us.DiskError, match="Read-only file system"):
        write(tmp_path, 1)
    assert numbers(us.open(tmp_path)) == [0]


def test_an_episode_waits_in_memory_until_the_disk_has_room(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    with us.Recorder(tmp_path) as recorder:
        monkeypatch.setattr(files, "write", full)
        with pytest.raises(us.DiskError, match="stay in memory"):
            recorder.add_episode(episode(0), end="cut")
        monkeypatch.undo()
        recorder.add_episode(episode(1), end="cut")
    assert recorded(tmp_path) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it caps memory as Linux does")
@pytest.mark.parametrize("kind", ["checkpoint", "recording", "tfrecord"])
def test_parsers_survive_fuzzing_under_a_cap_on_memory_and_time(tmp_path, kind):
    cases = int(os.environ.get("FUZZED_CASES", 500))
    outcomes = json.loads(python("tests/fuzzing.py", kind, tmp_path, cases))
    assert sum(outcomes.values()) == cases
    assert min(outcomes["read"], outcomes["DataError"]) > cases / 50

"""Saving and restoring: the same batches, only what changed, and refusals that change nothing."""

import json
import math
import shutil
import tracemalloc

import numpy as np
import pytest
import writers
from helpers import ROOT, add, contents, every, plain, play
from hypothesis import given
from hypothesis import strategies as st

import unspool as us
from unspool.dataset.filed import Filed
from unspool.disk import files, matrices


def written(monkeypatch):
    """The sizes of the files that are written from now on."""
    sizes, write = [], files.write

    def noting(path, pieces):
        write(path, pieces)
        sizes.append(path.stat().st_size)

    monkeypatch.setattr(files, "write", noting)
    return sizes


def as_restored(source):
    steps, schema, stacked, ends, episodes = contents(source)
    return steps, schema, stacked, ["cut" if end == "open" else end for end in ends], episodes


class Player:
    """Two environments, whose steps have text, a list, and a field with a block of its own."""

    def __init__(self, store, stacked):
        self.store, self.stacked, self.clock = store, stacked, 0
        self.writer = store.writer(num_envs=2, autoreset="disabled", stacked=stacked)

    def obs(self, t):
        return np.float32([[t - back, 1000 + t - back] for back in (1, 0)]).T[
            :, slice(None) if self.stacked else 1
        ]

    def step(self, ending):
        t, self.clock = self.clock, self.clock + 1
        more = {"task": [f"a{t}", "b"], "items": [np.full((t % 3, 2), t), np.ones((1, 2), int)]}
        more |= {"wide": np.full((2, 600), t % 256, np.uint8), "value": np.zeros(2)}
        self.writer.add(
            self.obs(t),
            [t, t],
            [t, 1],
            self.obs(t + 1),
            np.arange(2) == ending,
            np.arange(2) == ending - 2,
            **more,
        )


def built(capacity, **options):
    store = (
        us.Buffer(capacity, ragged="items", **options) if capacity else us.Rollout(ragged="items")
    )
    ranked = us.Transitions(store, n_step=2, priority=us.Prioritized())
    mixture = us.Mixture([us.Windows(store, [-1, 0, 1], weigh="episodes").map(dict)], [1])
    return {"store": store, "ranked": ranked, "mixture": mixture}


def drawn(objects):
    try:
        return [plain(objects[name].sample(9)) for name in ("ranked", "mixture")]
    except us.EmptyError:
        return None


ACTS = st.lists(
    st.sampled_from(["step"] * 6 + ["end", "update", "rank", "clear", "save", "save", "resume"]),
    max_size=60,
)


@given(
    st.sampled_from([0, 7, 30, 90]), st.sampled_from([None, 2]), ACTS, st.randoms(), st.booleans()
)
def test_a_restored_store_is_the_saved_one_after_any_history(
    tmp_path_factory, capacity, stacked, acts, random, in_files
):
    """Segments are tiny, so that a row which a later save wrongly passes over would show."""
    path, objects = tmp_path_factory.mktemp("saved"), built(capacity)
    player = Player(store := objects["store"], stacked)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "sync", lambda path: None)
        patch.setattr(matrices, "SEGMENT_BYTES", 700)
        patch.setattr(matrices, "LARGEST_INLINE", 100)
        for act in [*acts, "save"]:
            if act in ("step", "end"):
                for _ in range(random.randint(1, 4)):
                    player.step(random.randrange(4) if act == "end" else 9)
            elif act == "update" and len(store):
                ids = store.episode(random.randrange(len(store.lengths)), "id")["id"][:1]
                store.update(ids, value=[random.random()], task=["new"], items=[[[7, 7]]])
            elif act == "rank" and drawn(objects):
                objects["ranked"].update_priorities(objects["ranked"].sample(2)["id"], [0, 5])
            elif act == "clear" and not capacity:
                random.choice([store.clear, store.take_finished])()
            elif act == "resume" and any(path.iterdir()):
                us.restore(path, **objects)
            elif act == "save":
                us.save(path, **objects)
                other = built(capacity, **{"path": path.parent} if in_files and capacity else {})
                us.restore(path, **other)
                assert contents(other["store"]) == as_restored(store)
                assert drawn(other) == drawn(objects)
                if len(store):
                    dataset, numbers = us.open(path), range(len(store.lengths))
                    assert [plain(dataset.episode(i)) for i in numbers] == [
                        plain(store.episode(i)) for i in numbers
                    ]


def filled(capacity=100):
    buffer = us.Buffer(capacity)
    for start in range(0, 60, 10):
        add(buffer, np.arange(start, start + 7))
    return buffer


def test_the_same_writes_and_draws_follow_a_restore(tmp_path):
    buffers = filled(30), us.Buffer(30)
    samplers = [[us.Episodes(x), us.Transitions(x, priority=us.Prioritized())] for x in buffers]
    samplers[0][1].priority.beta = 0.9
    samplers[0][0].epoch(2)
    us.save(tmp_path, whole=samplers[0][0], ranked=samplers[0][1])  # which bring their buffer
    us.restore(tmp_path, whole=samplers[1][0], ranked=samplers[1][1])
    for length in range(2, 40):
        found = []
        for buffer, (whole, ranked) in zip(buffers, samplers, strict=True):
            add(buffer, np.arange(length % 9 + 2))
            ranked.update_priorities((batch := ranked.sample(4))["id"], batch["obs"])
            found.append(plain((batch, whole.sample(3), next(whole.epoch(2)))))
        assert found[0] == found[1]


def test_an_open_episode_is_cut_and_the_writer_goes_on(tmp_path):
    buffer = us.Buffer(100)
    writer, agents, older = buffer.writer(), buffer.agent_writer(), us.Transitions(buffer)
    play(writer, [0, 1, 2])
    us.save(tmp_path, buffer=buffer)
    play(writer, [2, 3, 4, 5])
    agents.act(["a"], np.float32([9]), np.float32([9]))
    older.sample(1)
    us.restore(tmp_path, buffer=buffer)
    assert set(older.sample(50)["obs"].tolist()) == {0, 1}
    assert "a" not in agents
    play(writer, [2, 7, 8, 9], end="terminated")
    assert (buffer.lengths.tolist(), buffer.ends.tolist()) == ([2, 3], ["cut", "terminated"])


def test_a_checkpoint_from_before_the_first_step_empties_a_store_of_stacks(tmp_path):
    us.save(tmp_path, buffer=(buffer := us.Buffer(9, schema={"obs": us.Field()})))
    buffer.add_episode({"obs": [[0, 1], [1, 2]]}, end="cut", stacked=2)
    us.restore(tmp_path, buffer=buffer)
    assert (len(buffer), buffer.stacked) == (0, None)


def test_episodes_that_the_restore_cuts_get_a_priority(tmp_path):
    buffers = filled(), us.Buffer(100)
    saved, restored = (us.Episodes(x, priority=us.Prioritized()) for x in buffers)
    play(writer := buffers[0].writer(), [0, 1, 2])
    saved.sample(1)
    us.save(tmp_path, whole=saved)
    us.restore(tmp_path, whole=restored)
    assert 2 in restored.sample(200)["lengths"]
    writer.close()


def test_priorities_carry_over_to_a_sampler_with_more_anchors(tmp_path):
    saved = us.Windows(
        add(us.Buffer(9), range(5)), {"action": [0, 1]}, full=True, priority=us.Prioritized()
    )
    saved.update_priorities([0, 1], [0, 0])
    us.save(tmp_path, windows=saved)
    us.restore(tmp_path, windows=(other := us.Windows(us.Buffer(9), 0, priority=us.Prioritized())))
    assert set(other.sample(50)["id"].tolist()) == {2, 3}


def test_priorities_draw_alike_after_a_rollout_has_shrunk(tmp_path):
    rollout, restored = add(us.Rollout(), range(40)), ranked(us.Rollout())
    (saved := ranked(rollout)).sample(1)
    rollout.clear()
    add(rollout, range(5))
    us.save(tmp_path, replay=saved)
    us.restore(tmp_path, replay=restored)
    assert plain(restored.sample(20)) == plain(saved.sample(20))


def test_a_rollout_keeps_its_derived_fields_and_final_values(tmp_path):
    rollout, restored = us.Rollout(), us.Rollout()
    fields = {"obs": np.arange(4.0), "action": [0] * 3, "reward": [1] * 3, "value": [0.5] * 3}
    rollout.add_episode(fields, end="truncated", final={"value": 2.0})
    rollout.gae(gamma=0.5, lam=1, bootstrap=lambda batch: batch["next_obs"])
    us.save(tmp_path, rollout=rollout)
    us.restore(tmp_path, rollout=restored)
    assert plain(tuple(restored.minibatches(2, seed=0))) == plain(
        tuple(rollout.minibatches(2, seed=0))
    )
    assert restored.final(0) == us.open(tmp_path).final(0) == {"value": 2}
    stale = restored.minibatches(1)
    us.restore(tmp_path, rollout=restored)
    with pytest.raises(us.InputError):
        list(stale)


def test_views_datasets_mixtures_and_dicts_are_restored(tmp_path):
    path = writers.d4rl(tmp_path / "set", writers.episodes_of([3, 4, 5], camera=False))

    def made(episodes, chosen, weights):
        buffer, dataset = filled() if episodes else us.Buffer(100), us.open(path)
        parts = (
            us.Windows(buffer.select(episodes), 0),
            us.Windows(dataset.select(chosen), 0, priority=us.Prioritized()),
        )
        parts[1].sample(1)
        return {
            "mixture": us.Mixture(parts, weights, fill_missing=True, exact=True),
            "view": parts[1].source,
        }

    saved, restored = made([4, 1], [2], [1, 2]), made([], [0], [1, 1])
    us.save(tmp_path / "saved", **saved, progress={"step": np.int64(5), "best": -math.inf})
    us.restore(tmp_path / "saved", **restored, progress=(progress := {"other": 1}))
    assert progress == {"step": 5, "best": -math.inf}
    assert restored["mixture"].weights.tolist() == saved["mixture"].weights.tolist()
    for first, second in zip(saved["mixture"].samplers, restored["mixture"].samplers, strict=True):
        assert plain(second.sample(20)) == plain(first.sample(20))


def test_a_checkpoint_of_several_stores_opens_by_name(tmp_path):
    us.save(tmp_path, demos=add(us.Buffer(9), [0, 1]), play=filled())
    with pytest.raises(us.DataError, match=r"one of \['demos', 'play'\] as `split`"):
        us.open(tmp_path)
    assert every(us.open(tmp_path, split="play"))["obs"].tolist() == every(filled())["obs"].tolist()


def frames(count, start=0):
    obs = np.random.default_rng(start).integers(256, size=(count + 1, 10_000), dtype=np.uint8)
    return {"obs": obs, "value": np.zeros(count)}


def test_a_later_save_writes_only_what_changed_and_needs_little_memory(tmp_path, monkeypatch):
    buffer, restored, sizes = us.Buffer(10_000), us.Buffer(10_000), written(monkeypatch)
    for start in range(101):
        buffer.add_episode(frames(99, start), end="cut")
    tracemalloc.start()
    us.save(tmp_path, buffer=buffer)
    assert (sum(sizes) > 10**8, tracemalloc.get_traced_memory()[1] < 5 * 10**6) == (True, True)
    tracemalloc.stop()
    us.restore(tmp_path, buffer=restored)
    for store in (buffer, restored):
        store.add_episode(frames(99), end="cut")
        store.update(store.episode(50, "id")["id"], value=np.ones(99))
        sizes.clear()
        us.save(tmp_path, buffer=store)
        assert sum(sizes) < 4.5 * 10**6
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.01 * 10**8


def test_a_save_mends_a_segment_that_was_changed_or_removed(tmp_path):
    (buffer := us.Buffer(2_000)).add_episode(frames(1_000), end="cut")
    us.save(tmp_path, buffer=buffer)
    first, second, *_ = sorted(tmp_path.glob("*.npy"), key=lambda file: -file.stat().st_size)
    first.write_bytes(first.read_bytes()[:-1] + b"?")
    second.unlink()
    us.save(tmp_path, buffer=buffer)
    assert np.array_equal(us.open(tmp_path).episode(0)["obs"], frames(1_000)["obs"])
    assert np.load(first).shape == (400, 10_000)


def test_a_two_by_64_by_64_field_comes_back_exactly(tmp_path):
    pair = np.random.default_rng(0).integers(256, size=(3, 2, 64, 64), dtype=np.uint8)
    (buffer := us.Buffer(9)).add_episode({"pair": pair}, end="cut")
    us.save(tmp_path, buffer=buffer)
    assert np.array_equal(us.open(tmp_path).episode(0)["pair"], pair)


def ranked(buffer, **options):
    return us.Transitions(buffer, priority=us.Prioritized(**options), seed=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"buffer": filled(99), "replay": None}, "capacity 100, but has 99"),
        (
            lambda x: {"buffer": us.Rollout(), "replay": None},
            "has a rollout .* saved with a buffer",
        ),
        (
            lambda x: {"second": add(us.Buffer(9), np.ones((2, 3)))},
            r"'action' is float32 \(\) on disk, but float32 \(3,\) here",
        ),
        (
            lambda x: {"replay": us.Transitions(x["buffer"])},
            "saved with a Transitions with priorities",
        ),
        (lambda x: {"replay": ranked(x["buffer"], alpha=1)}, "alpha=0.6"),
        (lambda x: {"replay": ranked(us.Buffer(100))}, "does not share stores"),
        (lambda x: {"other": {}}, "holds no 'other'"),
        (lambda x: {"progress": [1]}, "must be a source, a sampler or a dict"),
    ],
)
def test_a_failed_restore_leaves_its_objects_as_they_were(tmp_path, change, message):
    us.save(
        tmp_path,
        buffer=(buffer := filled()),
        replay=ranked(buffer),
        second=add(us.Buffer(9), [0, 1]),
        progress={},
    )
    buffer = add(us.Buffer(100), [5, 6, 7])
    objects = {"progress": {"step": 1}, "buffer": buffer, "replay": ranked(buffer)}
    before = contents(buffer)
    with pytest.raises(us.InputError, match=message):
        us.restore(
            tmp_path,
            **{name: x for name, x in (objects | change(objects)).items() if x is not None},
        )
    assert (contents(buffer), objects["progress"]) == (before, {"step": 1})
    assert plain(objects["replay"].sample(5)) == plain(ranked(buffer).sample(5))


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({}, "name the objects"),
        ({"x": {"a": np.zeros(2)}}, "only JSON values"),
        ({"x": {"a": {1: 2}}}, "under strings"),
    ],
)
def test_what_cannot_be_saved_leaves_the_checkpoint(tmp_path, objects, message):
    us.save(tmp_path, buffer=filled())
    with pytest.raises(us.InputError, match=message):
        us.save(tmp_path, **objects)
    assert len(us.open(tmp_path)) == 36


def test_a_buffer_in_files_may_exceed_memory_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("unspool.limits.memory_bytes", lambda: 3 * 10**6)
    with pytest.raises(us.CapacityError, match="`path=`"):
        us.Buffer(1_000).add_episode(frames(9), end="cut")
    buffer = us.Buffer(1_000, path=tmp_path / "rows")
    for start in range(15):
        buffer.add_episode(frames(99, start), end="cut")
    assert np.array_equal(
        us.Windows(buffer, 0, priority=us.Prioritized()).at([-1], [5])["obs"][0],
        frames(99, 14)["obs"][5],
    )
    assert (buffer.nbytes < 10**5, list((tmp_path / "rows").iterdir())) == (True, [])


def test_a_buffer_too_large_for_its_disk_is_refused_at_once(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.posix_fallocate", full, raising=False)
    with pytest.raises(us.DiskError, match="No space left"):
        us.Buffer(10, path=tmp_path, schema={"obs": us.Field()})


@pytest.mark.parametrize("kind", ["checkpoint", "recording"])
def test_files_of_format_version_1_still_open(tmp_path, kind):
    """The fixtures must never be written anew."""
    path = shutil.copytree(ROOT / "tests/version1" / kind, tmp_path / kind)
    expected = json.loads((ROOT / f"tests/version1/{kind}.json").read_text())

    def seen(source):
        episodes = [plain(source.episode(i)) for i in range(len(source.lengths))]
        return json.loads(json.dumps([source.ends.tolist(), episodes]))

    assert seen(us.open(path)) == expected["episodes"]
    if kind == "recording":
        with us.Recorder(path) as recorder:
            recorder.add_episode(recorder.episode(0), end="cut")
        assert len(us.open(path).lengths) == len(expected["episodes"][0]) + 1
    else:
        us.restore(path, **(objects := built(30)), progress=(progress := {}))
        assert (seen(objects["store"]), progress) == (expected["episodes"], {"step": 40})
        assert objects["ranked"].sample(8)["id"].tolist() == expected["ids"]


def test_many_short_episodes_are_read_in_a_few_calls_and_a_fault_names_its_own(
    tmp_path, monkeypatch
):
    buffer, rng = us.Buffer(20_000, allow_nan="value"), np.random.default_rng(0)
    obs, ends = rng.random((4_001, 3)), rng.random((4_000, 3)) < 0.4
    writer = buffer.writer(num_envs=3, autoreset="disabled")
    writer.extend(obs[:-1], obs[1:], ends, obs[1:], ends, ends, value=obs[:-1])
    us.save(tmp_path, buffer=buffer)
    with monkeypatch.context() as patch:
        patch.setattr(Filed, "read_into", None)
        batches = [
            next(us.Windows(x, [0, 1], seed=0).epoch(10**5)) for x in (us.open(tmp_path), buffer)
        ]
    assert plain(batches[0] | {"id": obs}) == plain(batches[1] | {"id": obs})
    buffer.update(buffer.episode(77, "id")["id"][:1], value=[np.nan])
    us.save(tmp_path, buffer=buffer)
    dataset = us.open(tmp_path)
    dataset._store.schema.allow_nan = frozenset()
    with pytest.raises(us.DataError, match="'value' of episode 77 cannot be read"):
        us.stats(dataset)

"""The `unspool` command, and its report in a browser."""

import json
import shutil
import subprocess
import sys

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import writers
from helpers import ROOT, plain
from playwright.sync_api import sync_playwright
from test_samples import DATA, FACTS
from writers import CAMERA, edit_parquet, episodes_of, stamps

import unspool as us
from unspool import nested
from unspool.cli.main import main

EVIL = '<img src=x onerror="document.title=1"><script>document.title=1</script>\x1b[2J'
has_samples = pytest.mark.skipif(
    not DATA.exists(), reason="the sample datasets are not beside the project"
)


@pytest.fixture
def run(capsys):
    def command(*arguments, code=0):
        assert main(list(map(str, arguments))) == code
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return command


def robot(root, lengths=(5, 3, 7), **options):
    writers.edit_json(
        writers.lerobot(root, episodes_of(lengths), **options) / "meta/info.json", splits={}
    )
    return root


def faults(run, path):
    found = run("check", path, "--json", code=1)["findings"]
    return {
        (x["kind"], x["episode"], x["step"], x["field"]) for x in found if x["level"] == "fault"
    }


def test_info_gives_fields_sizes_endings_and_lengths(tmp_path, run):
    writers.minari(tmp_path, episodes_of([2, 2, 30]))
    found = run("info", tmp_path, "--json")
    assert (found["steps"], found["ends"]) == (34, {"terminated": 2, "truncated": 1})
    assert found["fields"]["obs/state"] == {"dtype": "float32", "shape": [3], "bytes": 37 * 12}
    assert found["lengths"][0] == {"from": 2, "to": 4, "episodes": 2}
    assert "2 to 4    2         " + "#" * 40 in run("info", tmp_path)


def test_the_installed_command_gives_no_traceback_for_a_mistake(tmp_path):
    command = shutil.which("unspool", path=ROOT / sys.executable.rpartition("/")[0])
    result = subprocess.run([command, "info", tmp_path / "none"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith("unspool: there is nothing at")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info"], "or pass --partial to use the rest"),
        (["check", "--split", "x"], "no split 'x'"),
        (["stats", "--partial", "--fields", "actoin"], "names 'actoin'"),
        (["stats", "--partial", "--every", 0], "every must be"),
        (["report", "notes.txt"], "must end in .html"),
        (["convert", ".", "--partial"], "is not empty"),
        (["convert", "out", "--partial", "--rename", "action"], "takes pairs"),
        (["convert", "out", "--partial", "--to", "minari", "--fields", "action"], "needs `obs`"),
    ],
)
def test_mistakes_are_explained_and_leave_nothing(tmp_path, monkeypatch, run, arguments, message):
    next(robot(tmp_path / "set").rglob("*01.parquet")).unlink()
    monkeypatch.chdir(tmp_path)
    assert message in run(arguments[0], "set", *arguments[1:], code=2)
    assert message in run(arguments[0], "set", *arguments[1:], "--json", code=2)["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


def test_stats_are_read_by_a_normalizer(tmp_path, run):
    saved = json.dumps(
        run("stats", robot(tmp_path), "--fields", "action", "--mode", "mean_std", "--json")
    )
    batch = us.Normalizer.from_json(saved)(
        us.Episodes(us.open(tmp_path), packed=True).at([0, 1, 2])
    )
    assert batch["action"].std(0) == pytest.approx([1] * 3)
    assert "action, over 15" in run("stats", tmp_path)


def test_check_names_episode_step_and_field(tmp_path, run):
    assert run("check", robot(tmp_path)) == "no faults\n"
    tables, videos = sorted(tmp_path.rglob("*.parquet")), sorted(tmp_path.rglob("*.mp4"))
    edit_parquet(tables[0], timestamp=np.float32([0, 1, 2, 4, 5]) / 30, frame_index=[0, 1, 2, 3, 9])
    edit_parquet(
        tables[1],
        action=[[0.0] * 3, [0.0] * 3, [0, np.nan, 0]],
        **{"next.reward": np.float32([0, np.inf, 0])},
    )
    writers.video(videos[1], writers.stamped(range(4)))
    writers.video(videos[2], writers.stamped(range(6)))
    writers.lines(tmp_path / "meta/episodes.jsonl", [{"episode_index": 2, "length": 8}])
    writers.edit_json(tmp_path / "meta/info.json", total_frames=16)
    assert faults(run, tmp_path) == {
        ("timestamp gap", 0, 3, "timestamp"),
        ("frame index", 0, 4, "frame_index"),
        ("NaN", 1, 2, "action"),
        ("infinity", 1, 1, "next.reward"),
        ("frame count", 1, None, CAMERA),
        ("unreadable", 2, None, CAMERA),
        ("listed length", 2, None, None),
        ("metadata", None, None, None),
    }
    assert "fault: NaN (episode 1, step 2, field action): in dimension 1" in run(
        "check", tmp_path, code=1
    )


def test_a_dataset_of_which_nothing_was_fetched_is_a_fault(tmp_path, run):
    for file in robot(tmp_path).rglob("*.parquet"):
        file.write_text("version https://git-lfs.github.com/spec/v1")
    assert "Git LFS pointer" in run("check", tmp_path, code=1)


def test_a_report_does_not_tell_where_the_dataset_lies(tmp_path, run):
    next(robot(tmp_path / "set").rglob("*02.mp4")).unlink()
    run("report", tmp_path / "set", report := tmp_path / "report.html")
    assert " set/videos/" in report.read_text()
    assert str(tmp_path) not in report.read_text()


def test_check_finds_unequal_lengths_and_notes_constant_dimensions(tmp_path, run):
    episodes = episodes_of([4, 3], camera=False)
    for episode in episodes:
        episode["action"][:, 1] = 7
    with h5py.File(writers.robomimic(tmp_path, episodes, has_next=False), "a") as file:
        assert "note: constant (field action): 1 of 3 dimension(s) never change: 1" in run(
            "check", shutil.copy(file.filename, tmp_path / "sound.hdf5")
        )
        del file["data/demo_1/rewards"]
        file["data/demo_1/rewards"] = np.ones(2)
    assert faults(run, tmp_path / "demos.hdf5") == {("unreadable", 1, None, "reward")}


@pytest.mark.parametrize("autoreset", ["next_step", "disabled"])
def test_check_finds_the_fillers_of_a_wrong_autoreset_mode(tmp_path, run, autoreset):
    envs = gym.make_vec("CartPole-v1", num_envs=3, vectorization_mode="sync")
    obs, _ = envs.reset(seed=0)
    envs.action_space.seed(0)
    with us.Recorder(tmp_path, flush_every=99) as recorder:
        writer = recorder.writer(num_envs=3, autoreset=autoreset)
        for _ in range(200):
            after, reward, *ends, _ = envs.step(action := envs.action_space.sample())
            writer.add(obs, action, reward, obs := after, *ends)
    printed = run("check", tmp_path, code=int(autoreset == "disabled"))
    assert ("fault: autoreset filler (episode 3, step 0)" in printed) == (autoreset == "disabled")


def test_check_finds_a_bad_checksum_even_outside_the_fields(tmp_path, run):
    (buffer := us.Buffer(2_000)).add_episode({"x": np.zeros(1_000, np.uint8)}, end="cut")
    (windows := us.Windows(buffer, 0, priority=us.Prioritized())).sample(1)
    us.save(tmp_path, windows=windows)
    for file in (*tmp_path.glob("*.npy"), tmp_path / "unspool.json"):
        file.write_bytes((data := file.read_bytes())[:-1] + b"!")
        assert f"{file.name}: it cannot be read: it fails its checksum" in run(
            "check", tmp_path, code=1
        )
        file.write_bytes(data)


PUBLISHED = {
    "lerobot_v20_gr00t": [
        "egoview/episode_000000.mp4 is missing",
        "no column frame_index",
        "0.05 s, not 0",
        "splits",
        "total_videos",
        "total_chunks",
    ],
    "lerobot_v21_g1": ["lacks the episodes 0, 1"],
    "zarr_pusht": ["img/3.0.0.0 is missing"],
    "rlds_bridge": ["bridge_dataset-val", "is_last is not set"],
}


@has_samples
@pytest.mark.parametrize("name", FACTS)
def test_check_finds_the_published_faults_and_no_others(run, name):
    printed = run("check", DATA / name, code=int(name in PUBLISHED))
    assert all(fault in printed for fault in PUBLISHED.get(name, ["no faults"]))


def episodes(source):
    return [[end, plain(source.episode(i))] for i, end in enumerate(source.ends.tolist())]


def test_convert_to_our_format_loses_nothing(tmp_path, run):
    buffer = us.Buffer(99, ragged="items", allow_nan="value")
    fields = {
        "obs": (np.arange(3), writers.stamped(range(3))),
        "items": [[1], []],
        "value": [np.nan, 1],
    }
    buffer.add_episode(fields | {"task": ["a", EVIL]}, end="truncated", final={"value": 5})
    us.save(tmp_path / "saved", buffer=buffer)
    run("convert", tmp_path / "saved", tmp_path / "deep/copy")
    assert str(episodes(copy := us.open(tmp_path / "deep/copy"))) == str(episodes(buffer))
    assert copy.final(0) == {"value": 5}


@pytest.mark.parametrize("options", [[], ["--video"]])
def test_convert_decodes_resizes_and_renames(tmp_path, run, options):
    chosen = "--fields", CAMERA, "index", "--rename", f"{CAMERA}=obs", "--resize", 64, 192
    run("convert", robot(tmp_path / "set"), tmp_path / "copy", *chosen, *options)
    episode = (copy := us.open(tmp_path / "copy")).episode(2)
    assert (episode["obs"].shape, copy.info) == ((7, 64, 192, 3), {"fps": 30})
    assert stamps(episode["obs"][:, :, ::2]).tolist() == episode["index"].tolist()


@pytest.mark.parametrize("options", [[], ["--video", "--crf", 0]])
def test_convert_to_lerobot_keeps_values_and_passes_the_audit(tmp_path, run, options):
    source = us.open(writers.minari(tmp_path / "set", episodes_of([4, 1, 6])))
    assert "final observations are left out" in run(
        "convert", source.path, tmp_path / "copy", "--to", "lerobot", *options
    )
    assert run("check", tmp_path / "copy") == "no faults\n"
    names = {
        "observation.images.camera": "obs/camera",
        "observation.state": "obs/state",
        "next.reward": "reward",
        "action": "action",
    }
    for number, length in enumerate([4, 1, 6]):
        found, expected = (
            us.open(tmp_path / "copy").episode(number),
            nested.by_name(source.episode(number)),
        )
        assert all(np.array_equal(found[new], expected[old][:length]) for new, old in names.items())
        assert found["next.done"].sum() == (number != 1)


def test_minari_loads_what_convert_writes(tmp_path, run):
    buffer = us.Buffer(99)
    for length, end in ((3, "terminated"), (1, "cut")):
        obs = {
            "pair": (np.arange(length + 1), np.ones((length + 1, 2), bool)),
            "camera": writers.stamped(range(length + 1)),
        }
        fields = {
            "obs": obs | {"text": ["go"] * (length + 1)},
            "action": np.ones((length, 2), np.float32),
        }
        buffer.add_episode(
            fields | {"reward": np.arange(length), "info": {"x": np.ones(length)}}, end=end
        )
    us.save(tmp_path / "saved", buffer=buffer)
    run("convert", tmp_path / "saved", tmp_path / "my copy", "--to", "minari")
    theirs = minari.MinariDataset(tmp_path / "my copy/data")
    assert (theirs.spec.dataset_id, theirs.total_steps) == ("my_copy-v0", 4)
    for number, episode in enumerate(theirs):
        found = {
            "obs": episode.observations,
            "action": episode.actions,
            "reward": episode.rewards,
            "info": episode.infos,
        }
        found, expected = nested.by_name(found), nested.by_name(buffer.episode(number))
        assert {k: np.asarray(x).tolist() for k, x in found.items()} == {
            k: x.tolist() for k, x in expected.items()
        }
        assert (episode.terminations[-1], episode.truncations[-1]) == (number == 0, number == 1)
        assert (
            nested.map_leaves(lambda values: values[0], episode.observations)
            in theirs.observation_space
        )


@pytest.mark.parametrize(("end", "lengths"), [("truncated", [4, 2, 6]), ("terminated", [5, 3, 7])])
def test_minari_is_given_no_successor_that_a_learner_would_use(tmp_path, run, end, lengths):
    run("convert", robot(tmp_path / "set"), tmp_path / "copy", "--to", "minari", "--end", end)
    copy = us.open(tmp_path / "copy")
    assert copy.lengths.tolist() == lengths
    assert stamps(copy.episode(1)["obs"]["images.top"])[:3].tolist() == [5, 6, 7]


def test_a_conversion_that_fails_leaves_nothing(tmp_path, run):
    next(robot(tmp_path / "set").rglob("*02.mp4")).unlink()
    for format in ("unspool", "lerobot", "minari"):
        assert "02.mp4 is missing" in run(
            "convert", tmp_path / "set", tmp_path / "copy", "--to", format, code=2
        )
        assert [path.name for path in tmp_path.iterdir()] == ["set"]


def with_evil_text(root):
    with us.Recorder(root, allow_nan=EVIL) as recorder:
        for episode in episodes_of([9, 30, 12]):
            more = {EVIL: np.ones(len(episode["reward"])), "reward": episode["reward"]}
            recorder.add_episode(
                {"obs": episode["obs"], "action": episode["action"]} | more, end=episode["end"]
            )
    return root


def test_a_datasets_text_cannot_steer_the_terminal(tmp_path, run):
    for command in ("info", "check", "stats"):
        printed = run(command, with_evil_text(tmp_path / command))
        assert ("\x1b" in printed, "\\x1b[2J" in printed) == (False, True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="it needs Chromium on the PATH")
def test_the_report_shows_in_a_browser_and_runs_none_of_the_datasets_text(tmp_path, run):
    run("report", with_evil_text(tmp_path / "<b>set"), report := tmp_path / "report.html")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        # Without the page's own policy, so that the escaping alone is tested.
        page, requests = (
            browser.new_page(bypass_csp=True, viewport={"width": 400, "height": 800}),
            [],
        )
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert page.title() == page.inner_text("h1") == "<b>set"
        assert page.locator("h2").all_inner_texts() == [
            "Lengths",
            "Returns",
            "Frames",
            "Audit",
            "Ranges",
            "Fields",
        ]
        assert EVIL[:20] in page.inner_text("#audit")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [96] * 6
        assert page.locator("#lengths .bar").first.bounding_box()["width"] > 100
        rows = page.locator("details", has_text="obs/state").locator("tr")
        assert not rows.last.is_visible()
        page.get_by_text("obs/state").first.click()
        assert (rows.count(), rows.last.is_visible()) == (4, True)
        assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [
            0,
            400,
        ]
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]

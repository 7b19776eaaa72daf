"""The loader, and datasets for torch's DataLoader with forked and spawned workers."""

import io
import json
import sys
import threading
from itertools import islice

import numpy as np
import pytest
import torch
import writers
from torch.utils.data import DataLoader
from writers import CAMERA, stamps

import unspool as us
from unspool import progress
from unspool.torch import Batches, Loader, Samples, tensors

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
POOL = 3_000_000


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    episodes = writers.episodes_of([40, 7, 33, 21])
    return us.open(
        writers.lerobot(tmp_path_factory.mktemp("set"), episodes, "v3.0", writers.CODECS["h264"])
    )


def windows(source, seed=0):
    return us.Windows(source, {"index": [0, 2], CAMERA: [0, 2], "task": 0}, seed=seed)


def ids(batches):
    found = []
    for batch in batches:
        assert stamps(batch[CAMERA]).tolist() == batch["index"].tolist()
        found.append(batch["id"].tolist())
    return found


def flat(lists):
    return sorted(x for some in lists for x in some)


def test_tensors_share_memory_and_text_becomes_lists(dataset):
    batch = windows(dataset).at([0, 1], [0, 0])
    converted = tensors(batch | {"flipped": batch["id"][::-1], "other": 3})
    assert converted[CAMERA].data_ptr() == batch[CAMERA].ctypes.data
    assert converted["mask"]["index"].dtype == torch.bool
    assert (converted["task"][0], converted["flipped"].tolist(), converted["other"]) == (
        "reach",
        [40, 0],
        3,
    )


@pytest.mark.parametrize("prefetch", [0, 3])
def test_each_loop_is_the_next_epoch_of_the_sampler(dataset, prefetch):
    loader = Loader(windows(dataset), 16, prefetch=prefetch, drop_last=True)
    for number in range(2):
        assert (loader.epoch, len(loader)) == (number, 6)
        assert ids(loader) == ids(windows(dataset).epoch(16, drop_last=True, number=number))


def noisy(batch, rng):
    return batch | {"id": batch["id"] + 1_000 * rng.integers(9)}


@pytest.mark.parametrize("options", [{}, {"memory": POOL}, {"batches": 7}])
@pytest.mark.parametrize("stop", [0, 3, 7])
def test_a_resumed_loader_gives_the_batches_that_it_would_have(dataset, options, stop):
    def made():  # with no seeds
        parts = [windows(dataset.select(some), None) for some in ([0, 1], [2, 3])]
        return Loader(us.Mixture(parts, [1, 2]).map(noisy, random=True).map(dict), 16, **options)

    loader = made()
    list(loader)
    loop = iter(loader)
    assert len(list(islice(loop, stop))) == stop
    resumed = made()
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert ids(resumed) == ids(loop)
    assert ids(resumed) == ids(loader)


def test_a_state_from_other_data_or_options_is_refused(dataset):
    state = Loader(windows(dataset), 16).state_dict()
    for other in (Loader(windows(dataset, 5), 15), Loader(windows(dataset.select([0]), 5), 16)):
        before = other.state_dict()
        with pytest.raises(us.InputError, match="same data and options"):
            other.load_state_dict(state)
        assert other.state_dict() == before


def test_batches_are_built_ahead_by_another_thread_and_its_errors_arrive(dataset):
    threads, third = [], threading.Event()

    def note(batch):
        threads.append(threading.current_thread())
        if len(threads) == 3:
            third.set()
            raise KeyError("mine")
        return batch

    loader = Loader(windows(dataset).map(note), 16)
    loop = iter(loader)
    next(loop)
    assert third.wait(30)
    next(loop)
    with pytest.raises(KeyError, match="mine"):
        next(loop)
    assert threading.current_thread() not in threads
    assert len(list(loader)) == len(loader) - 2  # from the batch that failed
    threads[0].join(30)
    assert not threads[0].is_alive()


def test_batches_move_to_the_device(dataset):
    assert next(iter(Loader(windows(dataset), 2, device="meta")))["mask"]["index"].is_meta
    with pytest.raises(us.InputError, match="device 'gpu'"):
        Loader(windows(dataset), 2, device="gpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_batches_reach_a_gpu_whole(dataset):
    for moved, batch in zip(
        Loader(windows(dataset), 8, device="cuda"), windows(dataset).epoch(8), strict=True
    ):
        assert moved[CAMERA].is_cuda
        assert np.array_equal(moved[CAMERA].cpu(), batch[CAMERA])


def test_long_work_shows_a_bar_on_a_terminal(dataset, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    list(Loader(windows(us.open(dataset.path)), 50, progress=True))
    assert all(f"{doing}:" in sys.stderr.getvalue() for doing in ("opening", "loading", "epoch 0"))


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ("fork", {}),
        ("fork", {"memory": POOL}),
        ("fork", {"batches": 7}),
        ("spawn", {"memory": POOL}),
    ],
)
def test_workers_share_an_epoch_and_resume_it(dataset, start, options):
    sampler = windows(dataset).map(dict)
    ids([sampler.sample(8)])  # decoders and threads exist before the workers do
    batches = Batches(sampler, 16, **options)
    loader = DataLoader(
        batches,
        None,
        num_workers=2,
        multiprocessing_context=start,
        persistent_workers=True,
        timeout=120,
    )
    first, second = ids(loader), ids(loader)
    assert (len(first), len(loader), first != second) == (7, 7, True)
    if "batches" not in options:
        assert flat(first) == flat(second) == list(range(101))
    if "memory" not in options:
        assert first == ids(Loader(sampler, 16, **options))
    batches.set_epoch(0, start=3)
    assert (ids(loader), ids(loader)) == (first[3:], second)


def test_workers_that_start_anew_go_on_to_the_next_epoch(dataset):
    batches = Batches(windows(dataset), 50)
    found = [
        ids(DataLoader(batches, None, num_workers=count, timeout=60 * bool(count)))
        for count in (1, 2, 0)
    ]
    assert found == [ids(windows(dataset).epoch(50, number=number)) for number in range(3)]


@pytest.mark.parametrize("is_hdf5", [False, True])
def test_a_fork_waits_for_a_thread_that_is_reading(dataset, tmp_path, is_hdf5):
    if is_hdf5:
        tree = {"action": np.zeros(101), "index": np.arange(101), "task": np.zeros(101)}
        tree |= {CAMERA: writers.stamped(range(101)), "observations": {}}
        dataset = us.open(writers.hdf5(tmp_path / "episode_0.hdf5", tree), cache=0)
    busy = iter(Loader(windows(dataset), 16, batches=300, prefetch=300))
    next(busy)
    loader = DataLoader(Samples(windows(dataset)), 25, shuffle=True, num_workers=2, timeout=60)
    assert flat(ids(loader)) == list(range(101))
    busy.close()


@pytest.mark.parametrize(
    "write",
    [writers.aloha, writers.rlds, lambda *given: writers.diffusion_policy(*given, "x.zarr.zip")],
)
def test_forked_workers_read_files_that_the_parent_has_open(tmp_path, write):
    source = us.open(write(tmp_path, writers.episodes_of([30, 30])), cache=0)
    samples = Samples(us.Windows(source, {"obs/camera": 0}))
    assert stamps(samples[-1]["obs"]["camera"]) == 59
    loader = DataLoader(samples, 5, num_workers=2, timeout=60)
    assert flat(stamps(batch["obs"]["camera"]) for batch in loader) == list(range(60))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda source: Loader(source, 4), "sampler must be"),
        (lambda source: Loader(windows(source)), "batch_size must be"),
        (lambda source: Loader(windows(source), 4, shuffle=True), "no option 'shuffle'"),
        (lambda source: Loader(windows(source), 4, batches=2, memory=9), "makes no epochs"),
        (lambda source: Loader(windows(source), 4, steps=9), "no option 'steps'"),
        (lambda source: Loader(windows(source), 4).load_state_dict({}), "not what"),
        (lambda source: Batches(windows(source), 50).set_epoch(0, 4), "start must be"),
        (lambda source: Samples(us.Episodes(source, packed=True)), "no batch axis"),
        (lambda source: Samples(windows(source))[101], "no sample 101"),
    ],
)
def test_mistakes_are_named(dataset, call, message):
    with pytest.raises(us.InputError, match=message):
        call(dataset)

"""Writing while sampling, and sharing large copies between threads."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import unspool as us


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def frames(times, width):
    goal = times.astype(np.float64)
    return {
        "pixels": np.repeat(goal[:, None], width, 1),
        "achieved_goal": goal,
        "desired_goal": goal,
    }


@pytest.mark.usefixtures("eager_switching")
@pytest.mark.parametrize("width", [2, 400])
def test_no_row_is_torn_while_another_thread_writes(width):
    buffer, starts = us.Buffer(300), 10**6 * np.arange(4)
    writer = buffer.writer(num_envs=4, autoreset="disabled")

    def write(times):
        for t in times:
            now, ends = starts + t, (t + np.arange(4)) % 9 == 0
            writer.add(frames(now, width), now, np.ones(4), frames(now + 1, width), ends, ends)

    def read(replay):
        draws = 0
        while not writing.done() or not draws:
            batch = replay.sample(64)
            now, steps = batch["action"], batch["reward"]
            assert (batch["obs"]["pixels"][:, -1] == now[:, None]).all()
            assert (batch["next_obs"]["pixels"][:, -1] == (now + steps)[:, None]).all()
            assert (abs(batch["obs"]["desired_goal"][:, -1] - now) <= 9).all()
            if replay.priority:
                replay.update_priorities(batch["id"], steps)
                assert (np.diff(buffer.episode(-1)["action"]) == 1).all()
            draws += 1
        return draws

    hindsight = us.Hindsight(lambda achieved, desired, info: achieved * 0 + 1, terminated="stored")
    options = [{}, {"priority": us.Prioritized(), "hindsight": hindsight}]
    samplers = [us.Transitions(buffer, n_step=3, gamma=1, stack=2, **more) for more in options]
    write(range(10))
    for replay in samplers:
        replay.sample(64)  # compiles, so that the threads really overlap
    with ThreadPoolExecutor(3) as pool:
        writing = pool.submit(write, range(10, 4000))
        assert min(pool.map(read, samplers)) >= 1
        writing.result()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:.*JAX is multithreaded:RuntimeWarning")  # the child uses none
def test_large_batches_are_the_same_in_a_forked_process():
    buffer = us.Buffer(100)
    buffer.add_episode({"obs": np.arange(99_000).reshape(99, -1), "reward": [0] * 98}, end="cut")
    expected = us.Transitions(buffer, seed=0).sample(500)["obs"]

    def check():
        sys.exit(int((us.Transitions(buffer, seed=0).sample(500)["obs"] != expected).any()))

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    assert child.exitcode == 0

"""Many steps in one call."""

import numpy as np
import pytest
from helpers import contents, tree_map
from hypothesis import given
from hypothesis import strategies as st
from machine import Environments

import unspool as us


class Tape:
    """Stands in for a machine, its store and a writer, and keeps the calls of `add`."""

    def __init__(self, stacked):
        self.stacked, self.episodes, self.written, self.calls = stacked, [], 0, []

    def target(self):
        return self

    def writer(self, **options):
        self.options = options
        return self

    def add(self, *step, note):
        self.calls.append((*step[:6], note))


def stacked_up(values):
    if isinstance(values[0], dict):
        return {key: stacked_up([x[key] for x in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(map(stacked_up, zip(*values, strict=True)))
    return np.stack(values)


@given(
    st.sampled_from([None, 1, 3]),
    st.sampled_from(["disabled", "next_step"]),
    st.sampled_from([None, 3]),
    st.sampled_from([20, 999]),
    st.lists(st.integers(1, 30), min_size=1, max_size=5),
    st.integers(0, 2**32),
)
def test_blocks_equal_single_steps(num_envs, mode, stacked, capacity, sizes, seed):
    rng, tape = np.random.default_rng(seed), Tape(stacked)
    environments = Environments(tape, num_envs, mode, rng)
    buffers = us.Buffer(capacity), us.Buffer(capacity)
    mixed, single = (buffer.writer(**tape.options) for buffer in buffers)
    for size in sizes:
        tape.calls.clear()
        for _ in range(size):
            environments.step(rng, 0.2)
            if rng.random() < 0.1:
                environments.reset(0, rng)
        for *step, note in tape.calls:
            for writer in [single] if size % 3 else [single, mixed]:
                writer.add(*step, note=note)
        if size % 3:
            *block, note = stacked_up(tape.calls)
            mixed.extend(*block, note=note)
    assert contents(buffers[0]) == contents(buffers[1])


def block(steps):
    obs = np.arange(steps + 2.0)
    stacks = np.lib.stride_tricks.sliding_window_view(obs, 2).copy()
    flags = dict.fromkeys(["terminated", "truncated"], np.zeros(steps, bool))
    return {
        "obs": stacks[:-1],
        "action": obs[2:],
        "reward": obs[2:],
        "next_obs": stacks[1:],
        **flags,
    }


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0, 0, np.inf]}, r"extend: 'reward' must be finite, got inf \(at index \[2\]"),
        ({"action": [0.0, 0.0]}, r"extend: 'action' must have shape \(3,\)"),
        ({"next_obs": [[1, 2], [2, 3], [0, 4]]}, "at step 2, environment 0's next observation"),
        ({"terminated": False}, "first axis of time"),
        ({"task": ["a"] * 3}, "only numbers|'task' is not a field"),
    ],
)
def test_a_bad_block_is_refused_whole(first, change, message):
    writer = (buffer := us.Buffer(99)).writer(stacked=2)
    if not first:
        writer.extend(**block(5))
    before = contents(buffer)
    with pytest.raises(us.InputError, match=message):
        writer.extend(**block(3) | change)
    assert contents(buffer) == before


def test_blocks_of_any_size_go_through_a_handle_into_a_rollout():
    with us.Actors(rollout := us.Rollout()) as actors:
        writer = actors.handle.writer(stacked=2)
        writer.extend(**tree_map(lambda x: x[:0], block(1)))
        writer.extend(**block(300_000))
    np.testing.assert_equal(rollout["obs"], block(300_000)["obs"])


def test_a_writer_that_needs_info_refuses_blocks():
    with pytest.raises(us.InputError, match="takes no `info`"):
        us.Buffer(9).writer(autoreset="same_step").extend(**block(2))

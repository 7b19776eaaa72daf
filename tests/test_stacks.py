"""Frame stacks, made when sampling or taken apart when writing."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import add, every, play

import unspool as us


def test_stack_does_not_leak_across_episodes():
    batch = every(add(add(us.Buffer(20), [1, 2], end="truncated"), [7, 8]), stack=2)
    assert batch["obs"].tolist() == [[1, 1], [7, 7]]
    assert batch["next_obs"].tolist() == [[1, 2], [7, 8]]
    assert batch["mask"]["obs"].tolist() == [[False, True]] * 2
    assert batch["mask"]["next_obs"].all()


def test_stacking_invents_no_rows():
    batch = every(add(us.Buffer(20), range(6)), stack=3)
    assert batch["terminated"].tolist() == [False] * 4 + [True]


def test_evicted_frames_are_not_mistaken_for_padding():
    buffer = add(us.Buffer(5), range(8))
    assert every(buffer, stack=3)["obs"].tolist() == [[3, 4, 5], [4, 5, 6]]
    with pytest.raises(us.RangeError, match="steps 2 to 3, not step 1"):
        us.Transitions(buffer, stack=3).at([0], [1])
    with pytest.raises(us.EmptyError, match="4 frames before it"):
        us.Transitions(buffer, stack=5).sample(1)


@pytest.mark.parametrize(("padding", "frames"), [("reset", 101), ("zero", 102)])
def test_gymnasium_stacks_are_stored_once_and_come_back_exactly(padding, frames):
    env = gym.make("Pendulum-v1", max_episode_steps=100)
    env = gym.wrappers.FrameStackObservation(env, 4, padding_type=padding)
    buffer = us.Buffer(1000)
    writer = buffer.writer(env, stacked=4)
    seen = [env.reset(seed=0)[0]]
    for _ in range(100):
        obs, *outcome = env.step([0.5])
        writer.add(seen[-1], 0.5, outcome[0], obs, *outcome[1:])
        seen.append(obs)
    assert buffer.observations == frames
    assert buffer.schema["obs"] == us.Field(3, np.float32)
    np.testing.assert_equal(buffer.episode(0)["obs"], seen)
    for batch in (every(buffer), every(buffer, stack=4)):
        np.testing.assert_equal([batch["obs"], batch["next_obs"]], [seen[:-1], seen[1:]])

    copy = us.Buffer(1000)
    copy.add_episode(buffer.episode(0), end="truncated", stacked=4)
    assert copy.observations == frames
    np.testing.assert_equal(copy.episode(0), buffer.episode(0))


def test_observations_that_are_not_stacks_are_refused():
    buffer, stacks = us.Buffer(50), np.array([[0, 1], [1, 2], [9, 3]])
    writer = buffer.writer(num_envs=2, autoreset="disabled", stacked=2)
    with pytest.raises(us.InputError, match=r"environment 1's next observation.*first axis"):
        writer.add(stacks[:2], [0, 0], [0, 0], stacks[1:], [False] * 2, [False] * 2)
    with pytest.raises(us.InputError, match="'obs' is not a run of frame stacks"):
        buffer.add_episode({"obs": stacks, "reward": [0, 0]}, end="cut", stacked=2)
    assert (len(buffer), buffer.stacked, dict(buffer.schema)) == (0, None, {})


def test_a_buffer_holds_one_kind_of_stack():
    writer = add(us.Buffer(50), [0, 1]).writer(stacked=2)
    with pytest.raises(us.InputError, match="stacked=2, but the first had stacked=None"):
        writer.add([0, 1], 0, 0, [1, 2], False, False)


def test_single_frames_that_resume_after_eviction_wait_for_a_whole_stack():
    buffer = us.Buffer(10)
    buffer.add_episode(
        {"obs": [[0, 0, 0], [0, 0, 1]], "action": [0.0], "reward": [0]}, end="cut", stacked=3
    )
    writer = buffer.writer()
    play(writer, [1, 2, 3, 4])
    add(buffer, 100 + np.arange(30))
    play(writer, [4, 5, 6, 7, 8])
    assert buffer.episode(0)["obs"].tolist() == [[4, 5, 6], [5, 6, 7], [6, 7, 8]]

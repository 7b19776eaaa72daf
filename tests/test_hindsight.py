"""Hindsight relabelling, with episodes that end early."""

import numpy as np
import pytest
from helpers import contents, every, plain

import unspool as us

LENGTHS = [21, 2, 34, 1, 50]


def success(achieved, desired, info):
    return achieved == desired


def sparse(achieved, desired, info):
    return success(achieved, desired, info) - 1.0


def add_goals(buffer, achieved, end="truncated", **fields):
    achieved = np.asarray(achieved, np.float32)
    obs = {"achieved_goal": achieved, "desired_goal": np.full_like(achieved, -1)}
    steps = len(achieved) - 1
    buffer.add_episode(
        {"obs": obs, "action": achieved[:-1], "reward": [-1] * steps, **fields}, end=end
    )
    return buffer


@pytest.fixture
def buffer():
    """Episode e achieves the goals 100e, 100e + 1, ..."""
    buffer = us.Buffer(113)
    for e, steps in enumerate(LENGTHS):
        add_goals(buffer, 100 * e + np.arange(steps + 1))
    return buffer


def draw(source, n=200_000, n_step=1, **options):
    hindsight = us.Hindsight(sparse, **options)
    return us.Transitions(source, n_step=n_step, gamma=0.5, hindsight=hindsight, seed=0).sample(n)


def test_episodes_of_any_length_are_drawn_by_their_steps(buffer):
    assert (len(buffer), buffer.observations) == (108, 113)
    batch = draw(buffer)
    assert (batch["action"] < 100).mean() == pytest.approx(21 / 108, abs=0.003)
    assert batch["relabelled"].mean() == pytest.approx(0.8, abs=0.003)


def test_future_goals_succeed_exactly_when_they_are_the_next_one(buffer):
    before, batch = contents(buffer), draw(buffer)
    chosen, goal = batch["relabelled"], batch["obs"]["desired_goal"]
    assert (batch["reward"][chosen] == 0).mean() == pytest.approx(0.1367, abs=0.003)
    assert ((batch["reward"] == 0) == (goal == batch["action"] + 1)).all()
    assert (goal == batch["next_obs"]["desired_goal"]).all()
    assert (goal[~chosen] == -1).all()
    assert contents(buffer) == before


@pytest.mark.parametrize(
    ("strategy", "goals"), [("future", range(6, 22)), ("final", [21]), ("episode", range(1, 22))]
)
def test_goals_are_uniform_over_the_strategy_s_range(buffer, strategy, goals):
    hindsight = us.Hindsight(sparse, strategy=strategy, ratio=1)
    batch = us.Transitions(buffer, hindsight=hindsight, seed=0).at([0] * 60_000, [5] * 60_000)
    drawn, counts = np.unique(batch["obs"]["desired_goal"], return_counts=True)
    assert drawn.tolist() == list(goals)
    np.testing.assert_allclose(counts, 60_000 / len(goals), rtol=0.07)


def test_final_goal_is_the_last_one_achieved():
    batch = draw(add_goals(us.Buffer(9), [5, 6, 7]), 50, strategy="final", ratio=1)
    assert set(batch["obs"]["desired_goal"]) == {7}


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize(("capacity", "lengths"), [(9, [2, 2]), (6, [3, 3]), (50, [60])])
def test_goals_come_from_live_steps_of_the_same_episode(strategy, capacity, lengths):
    buffer = us.Buffer(capacity)
    for e, steps in enumerate(lengths):
        add_goals(buffer, 100 * e + np.arange(steps + 1))
    batch = draw(buffer, 5000, strategy=strategy, ratio=1)
    live = [buffer.episode(i)["obs"]["achieved_goal"] for i in range(len(lengths))]
    assert set(batch["action"]) == {step for goals in live for step in goals[:-1]}
    assert set(batch["obs"]["desired_goal"]) <= {goal for goals in live for goal in goals[1:]}
    assert (batch["obs"]["desired_goal"] // 100 == batch["action"] // 100).all()


def test_goals_are_found_in_long_open_episodes_of_many_runs():
    buffer, starts, never = us.Buffer(2000), 10_000 * np.arange(8.0), np.zeros(8, bool)
    writer = buffer.writer(num_envs=8, autoreset="next_step")
    for t in range(700):
        obs, after = ({"achieved_goal": starts + k, "desired_goal": starts} for k in (t, t + 1))
        writer.add(obs, starts + t, starts, after, never, never)
    batch = draw(buffer, 50_000, ratio=1)
    ahead = batch["obs"]["desired_goal"] - batch["action"]
    left = 700 - batch["action"] % 10_000
    assert ((ahead >= 1) & (ahead <= left)).all()
    assert ((ahead - 0.5) / left).mean() == pytest.approx(0.5, abs=0.005)


def test_terminated_episodes_need_a_decision():
    buffer = add_goals(us.Buffer(4), [5, 6, 7], "terminated")
    with pytest.raises(us.InputError, match=r'`terminated=` a function.*terminated="stored"'):
        draw(buffer, 1)
    add_goals(buffer, [1, 2, 3])
    assert set(draw(buffer, 50)["action"]) == {1, 2}


def test_callback_decides_where_a_relabelled_row_ends():
    buffer = add_goals(us.Buffer(9), [5, 6, 7, 8], "terminated")
    batch = draw(buffer, 500, terminated=success, strategy="episode", ratio=1)
    reached = batch["obs"]["desired_goal"] == batch["action"] + 1
    assert (batch["terminated"] == reached).all()
    assert (batch["discount"] == np.where(reached, 0, 0.5)).all()
    stored = draw(buffer, 500, terminated="stored", strategy="episode", ratio=1)
    assert (stored["terminated"] == (stored["action"] == 7)).all()


def test_sum_is_relabelled_throughout_and_stops_at_the_new_termination():
    buffer = add_goals(us.Buffer(9), [0, 1, 9, 3, 4, 9])
    hindsight = us.Hindsight(sparse, terminated=success, strategy="final", ratio=1)
    batch = every(buffer, n_step=3, hindsight=hindsight)
    assert batch["reward"].tolist() == [-1, 0, -1.5, -1, 0]
    assert batch["next_obs"]["achieved_goal"].tolist() == [9] * 5
    assert batch["terminated"].all()


def test_relabelled_row_keeps_its_id_and_weight():
    buffer, priority = add_goals(us.Buffer(9), [0, 1, 2]), us.Prioritized(1, 1, eps=0)
    replay = us.Transitions(buffer, priority=priority, hindsight=us.Hindsight(sparse), seed=0)
    replay.update_priorities([0, 1], [1, 4])
    batch = replay.sample(200)
    assert (batch["id"] == batch["action"]).all()
    assert (batch["weight"] == np.where(batch["id"], 0.25, 1)).all()


def test_reward_function_gets_stored_info_and_extra_fields():
    buffer = add_goals(us.Buffer(9), [0, 1, 2], info={"cost": [10, 20]}, bonus=[1, 2])
    hindsight = us.Hindsight(lambda achieved, desired, info: info["bonus"] - info["cost"], ratio=1)
    assert every(buffer, hindsight=hindsight)["reward"].tolist() == [-9, -18]


def test_nested_goals_under_other_names():
    buffer, steps = us.Buffer(9), np.arange(3.0)
    obs = {"at": {"x": steps, "y": -steps}, "to": {"y": steps * 0, "x": steps * 0}}
    buffer.add_episode({"obs": obs, "reward": [0, 0]}, end="cut")
    view = buffer.rename({"obs/at": "obs/achieved_goal", "obs/to": "obs/desired_goal"})
    hindsight = us.Hindsight(lambda at, to, info: at["x"] + to["y"], strategy="final", ratio=1)
    batch = every(view, hindsight=hindsight)
    assert plain(batch["obs"]["desired_goal"]) == plain({"x": steps[[2, 2]], "y": -steps[[2, 2]]})
    assert batch["reward"].tolist() == [-1, 0]
    with pytest.raises(us.FieldError, match="needs the fields 'obs/achieved_goal'"):
        every(buffer, hindsight=hindsight)


def test_resumed_epoch_gives_the_same_batches(buffer):
    def replay():
        return us.Transitions(buffer, hindsight=us.Hindsight(sparse), seed=3)

    running = replay()
    list(running.epoch(10))
    epoch = running.epoch(10)
    next(epoch)
    running.sample(5)
    resumed = replay().epoch(10, number=epoch.number, start=epoch.position)
    rest = [plain(batch) for batch in epoch]
    assert len(rest) == 10
    assert rest == [plain(batch) for batch in resumed]


@pytest.mark.parametrize(
    ("reward", "terminated", "message"),
    [
        (lambda a, d, i: 0.0, None, r"reward function.*shape \(8,\), got \(\)"),
        (lambda a, d, i: a[:, None], None, r"reward function.*got \(8, 1\)"),
        (lambda a, d, i: a * np.nan, None, "reward function.*finite, got nan"),
        (sparse, lambda a, d, i: a * 0 + 0.5, "terminated function.*cannot hold 0.5"),
    ],
)
def test_bad_callback_results_are_refused(buffer, reward, terminated, message):
    hindsight = us.Hindsight(reward, terminated=terminated, ratio=1)
    with pytest.raises(us.InputError, match=message):
        us.Transitions(buffer, hindsight=hindsight).sample(8)


def test_callback_that_writes_to_the_buffer_is_refused(buffer):
    def reward(achieved, desired, info):
        add_goals(buffer, range(200))
        return achieved

    with pytest.raises(us.InputError, match="must not write"):
        us.Transitions(buffer, hindsight=us.Hindsight(reward, ratio=1)).sample(8)


def test_goals_of_different_shapes_are_refused():
    buffer = us.Buffer(9)
    obs = {"achieved_goal": np.zeros((2, 3)), "desired_goal": np.zeros((2, 2))}
    buffer.add_episode({"obs": obs, "reward": [0]}, end="cut")
    with pytest.raises(us.InputError, match=r"float64 \(3,\).*float64 \(2,\)"):
        draw(buffer)

"""MuZero's targets: worked games, and a plain loop over random ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool as us

ACTIONS = 5


def game(
    reward, value, end="terminated", final=None, buffer=None, actions=ACTIONS, obs=(), **fields
):
    moves, buffer = len(reward), us.Buffer(5000) if buffer is None else buffer
    boards = np.arange(moves + 1.0).reshape(-1, *[1] * len(obs)) * np.ones(obs)
    usual = {
        "obs": boards,
        "action": np.arange(moves) % actions,
        "policy": np.ones((moves, actions)),
    }
    buffer.add_episode(usual | {"reward": reward, "value": value} | fields, end=end, final=final)
    return buffer


def unroll(source, steps=5, n_step=10, gamma=1, num_actions=ACTIONS, **options):
    return us.Unroll(
        source, steps=steps, n_step=n_step, gamma=gamma, num_actions=num_actions, **options
    )


def test_a_batch_for_nine_by_nine_go():
    buffer = game(np.zeros(60), np.zeros(60), actions=82, obs=(6, 9, 9))
    batch = unroll(buffer, num_actions=82, flatten=True).sample(2048)
    shapes = [batch[key].shape for key in ("obs", "action", "value", "reward", "policy", "id")]
    assert shapes == [(2048, 486), (2048, 5), (2048, 6), (2048, 6), (2048, 6, 82), (2048, 6)]


def test_the_first_player_wins_on_the_third_move():
    batch = unroll(game([0, 0, 1], [9, 9, 9], player=["x", "o", "x"])).at([0], [1])
    assert batch["value"].tolist() == [[-1, 1, 0, 0, 0, 0]]
    assert batch["reward"].tolist() == [[0, 0, 1, 0, 0, 0]]
    assert batch["mask"]["value"].all()
    assert batch["mask"]["reward"].tolist() == [[0, 1, 1, 1, 1, 1]]
    assert batch["mask"]["policy"].tolist() == [[1, 1, 0, 0, 0, 0]]
    assert batch["id"].tolist() == [[1, 2, -1, -1, -1, -1]]


@pytest.mark.parametrize(
    ("end", "final", "values", "mask"),
    [
        ("terminated", None, [9.5, 13.5, 5, 4, 0, 0], [1, 1, 1, 1, 1, 1]),
        ("truncated", {"value": 50}, [9.5, 13.5, 17.5, 29, 50, 0], [1, 1, 1, 1, 1, 0]),
        ("truncated", None, [9.5, 13.5, 23, 40, 0, 0], [1, 1, 1, 1, 0, 0]),
    ],
)
def test_one_player_by_hand(end, final, values, mask):
    batch = unroll(game([1, 2, 3, 4], [10, 20, 30, 40], end, final), 5, 2, 0.5).at([0], [0])
    assert (batch["value"].tolist(), batch["mask"]["value"].tolist()) == ([values], [mask])


def test_rows_past_a_truncation_are_masked_and_the_policy_fill_is_chosen():
    buffer = game([1, 2], [3, 4], "truncated", {"value": 5})
    batch = unroll(buffer, 3, pad={"policy": 0.25}).at([0], [1])
    assert (batch["reward"].tolist(), batch["value"].tolist()) == ([[0, 2, 0, 0]], [[7, 5, 0, 0]])
    assert batch["mask"]["reward"].tolist() == [[0, 1, 0, 0]]
    assert batch["policy"][0, :, 0].tolist() == [1, 0.25, 0.25, 0.25]


def test_absorbing_actions_are_uniform_and_new_in_each_draw():
    sampler = unroll(game([1], [0]), seed=0)
    first, second = (sampler.sample(5000)["action"] for _ in "ab")
    assert (first[:, 0] == 0).all()
    assert (first != second).any()
    for column in first.T[1:]:
        np.testing.assert_allclose(np.bincount(column), 1000, rtol=0.12)


def test_reanalysed_values_policies_and_priorities_take_effect():
    buffer = game([0, 0, 0], [1.0, 2.0, 3.0])
    sampler = unroll(buffer, 2, 1, priority=us.Prioritized(1, 1, 0))
    batch = sampler.at([0], [1])
    assert batch["value"].tolist() == [[3, 0, 0]]
    buffer.update(batch["id"], value=[[7, 8, 9]], policy=np.full((1, 3, ACTIONS), 0.5))
    sampler.update_priorities(batch["id"], [[2, 4, 100]])
    batch = sampler.at([0, 0, 0], [0, 1, 2])
    assert (batch["value"][0].tolist(), batch["policy"][0, :, 0].tolist()) == (
        [7, 8, 0],
        [1, 0.5, 0.5],
    )
    assert batch["weight"].tolist() == [1, 0.5, 0.25]


def test_stacked_history_at_every_position_flattened():
    buffer = game([0, 0], [0, 0], obs=(2,))
    batch = unroll(buffer, 3, stack=2, every_obs=True, flatten=True).at([0], [0])
    assert batch["obs"].tolist() == [[[0, 0, 0, 0], [0, 0, 1, 1], [1, 1, 2, 2], [0, 0, 0, 0]]]
    assert batch["mask"]["obs"].tolist() == [[True, True, True, False]]
    batch = unroll(buffer, stack=3).at([0], [1])
    assert (batch["obs"][0, :, 0].tolist(), batch["mask"]["obs"].tolist()) == (
        [0, 0, 1],
        [[0, 1, 1]],
    )


def plain_targets(played, t, steps, n_step, gamma):
    """For each position: the action leading there, value, reward and policy; None if masked."""
    reward, value, player, length = (
        played["reward"],
        played["value"],
        played["player"],
        len(played["reward"]),
    )
    over, rows = played["end"] == "terminated", []
    last = length if over or len(value) > length else length - 1
    for i in range(t, t + steps + 1):
        target = 0 if over else None
        if i < length or (i == last and not over):
            moves = min(n_step, last - i)
            terms = reward[i : i + moves] + value[i + moves : length if over else None][:1]
            target = sum(
                gamma**j * x * (1 if player[i + j] == player[i] else -1)
                for j, x in enumerate(terms)
            )
        led = None if i == t else reward[i - 1] if i <= length else 0 if over else None
        rows.append(
            (
                played["action"][i - 1] if t < i <= length else None,
                target,
                led,
                played["obs"][i] if i < length else None,
            )
        )
    return rows


@given(
    seed=st.integers(0, 999),
    capacity=st.sampled_from([9, 40, 300]),
    steps=st.integers(0, 6),
    n_step=st.sampled_from([0, 1, 3, 10**9]),
    players=st.sampled_from([0, 2, 3]),
    dtype=st.sampled_from(["f4", "f8", "i1", "i2", "i4", "i8"]),
)
def test_targets_equal_a_plain_loop_in_a_buffer_that_wraps(
    seed, capacity, steps, n_step, players, dtype
):
    rng, buffer, where, numbers = (
        np.random.default_rng(seed),
        us.Buffer(capacity),
        {},
        iter(range(10**6)),
    )
    writer, live = buffer.agent_writer(), {}
    sampler = unroll(buffer, steps, n_step, 0.5, seed=0)

    def move(played):
        """One more move of a game, as fields with one row."""
        row = {"obs": next(numbers), "action": rng.integers(ACTIONS), "reward": rng.integers(-3, 4)}
        row |= {"value": rng.integers(-9, 9), "player": rng.integers(max(players, 1)) - 1}
        where[row["obs"]] = played, len(played.get("obs", ()))
        for key, number in row.items():
            played.setdefault(key, []).append(int(number))
        fields = {
            key: np.array([row[key]], dtype)
            for key in ["action", "value"] + ["player"] * bool(players)
        }
        return fields | {"obs": np.array([row["obs"]]), "policy": np.full((1, ACTIONS), row["obs"])}

    for _ in range(rng.integers(1, 120)):
        if rng.random() < 0.1:
            played = {"end": rng.choice(["terminated", "truncated"])}
            rows = [move(played) for _ in range(rng.integers(1, 12))]
            fields = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
            final = {"value": 7, **({"player": 0} if players else {})}
            final_obs, has_final = rng.random(2) < 0.6
            fields["obs"] = np.append(fields["obs"], [-1])[: len(rows) + final_obs]
            options = {"final_obs": final_obs, "final": final if final_obs and has_final else None}
            buffer.add_episode(fields | {"reward": played["reward"]}, end=played["end"], **options)
            if options["final"]:
                played["value"].append(7)
                played["player"].append(0 if players else -1)
            continue
        table = rng.integers(3)
        played = live.setdefault(table, {"end": "open"})
        writer.act([table], **move(played))
        writer.reward([table], played["reward"][-1:])
        if rng.random() < 0.08:
            played["end"] = rng.choice(["terminated", "cut"])
            writer.end([table], [-1], end=live.pop(table)["end"])
    for played in live.values():  # their last moves are still pending
        played |= {key: played[key][:-1] for key in played if key != "end"}

    for batch in [sampler.sample(9), *sampler.epoch(999)] if len(buffer) else ():
        assert ((batch["action"] >= 0) & (batch["action"] < ACTIONS)).all()
        for row, obs in enumerate(batch["obs"]):
            actions, *targets = zip(*plain_targets(*where[obs], steps, n_step, 0.5), strict=True)
            assert all(
                a in (None, b) for a, b in zip(actions[1:], batch["action"][row], strict=True)
            )
            for key, expected in zip(["value", "reward", "policy"], targets, strict=True):
                assert batch["mask"][key][row].tolist() == [x is not None for x in expected]
                found = batch[key][row].reshape(steps + 1, -1)[:, 0]
                assert found.tolist() == pytest.approx([x or 0 for x in expected], abs=1e-5)


def test_a_final_value_with_no_player_to_see_it_is_not_used():
    buffer = game([1, 1], [2, 3], "cut", {"value": 50}, player=[0, 1])
    assert unroll(buffer, 2).at([0], [0])["value"].tolist() == [[-2, 3, 0]]


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({}, {"num_actions": 4}, r"'policy' must have an entry for each of the 4 actions"),
        ({"action": [0, 5]}, {}, "a stored action is not an integer from 0 to 4"),
        ({"action": [0, -1]}, {}, "a stored action is not an integer"),
        ({"action": [0, 0.5]}, {}, "a stored action is not an integer"),
        ({"action": np.zeros((2, 1))}, {}, r"'action' is float64 \(1,\)"),
        ({"player": {"id": [0, 1]}}, {}, "'player' is a nest"),
        ({}, {"steps": -1}, "steps must be from 0"),
        ({}, {"gamma": 2}, "gamma must be"),
    ],
)
def test_bad_games_and_options_name_their_cause(fields, options, message):
    with pytest.raises(us.InputError, match=message):
        unroll(game([0, 0], [0, 0], **fields), **options).sample(50)


@pytest.mark.parametrize("name", ["value", "policy", "obs"])
def test_a_missing_field_is_named(name):
    with pytest.raises(us.FieldError, match=f"Unroll needs the field.*'{name}'"):
        unroll(game([0], [0]).rename({name: "other"})).sample(1)

"""The buffer for TorchRL, between its real collectors and losses."""

import io
import multiprocessing

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl import collectors, envs, modules, objectives
from torchrl.data import Categorical

import unspool as us
from unspool.torchrl import ReplayBuffer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def episode(rewards, end, start=0):
    """Observations count on from `start`. `end` is "terminated", "truncated" or "open"."""
    steps = torch.arange(len(rewards))[:, None]
    last, obs = steps == len(rewards) - 1, steps.float() + start
    flags = {name: last & (end == name) for name in ("terminated", "truncated")}
    after = {"observation": obs + 1, "reward": torch.tensor(rewards).float()[:, None], **flags}
    after |= {"done": last & (end != "open"), "cost": obs * 10}
    root = {
        "observation": obs,
        "action": torch.zeros(len(rewards), dtype=int),
        "done": last & False,
    }
    return TensorDict(root | {"next": after}, [len(rewards)])


def dqn_loss(value):
    layer = torch.nn.Linear(1, 2)
    layer.weight.data[:], layer.bias.data[:] = 0, value
    actor = modules.QValueActor(layer, in_keys=["observation"], spec=Categorical(2))
    loss = objectives.DQNLoss(actor, action_space="categorical", delay_value=False)
    loss.make_value_estimator(gamma=0.5)
    return loss


@pytest.mark.parametrize(
    ("end", "targets"), [("terminated", [4.5, 5, 4]), ("truncated", [17, 30, 54])]
)
def test_dqn_loss_gives_the_three_step_target_with_the_last_steps_flags(end, targets):
    buffer = ReplayBuffer(100, n_step=3, gamma=0.5, seed=0)
    buffer.extend(episode([2, 3, 4], end))
    sample = buffer.sample(50)
    dqn_loss(100)(sample)
    wanted = torch.tensor(targets)[sample["observation"].long()]
    torch.testing.assert_close(100 - sample["td_error"].sqrt(), wanted.float())
    assert sample["next", end].all()


ENDS = st.sampled_from(["terminated", "truncated", "open"])


@given(
    st.lists(st.tuples(st.integers(1, 6), ENDS), min_size=1, max_size=5),
    st.integers(1, 4),
    st.integers(1, 7),
)
@settings(max_examples=40)
def test_samples_match_a_plain_model_however_batches_are_split(episodes, n_step, size):
    parts = [episode([*range(1, n + 1)], end, 100 * i) for i, (n, end) in enumerate(episodes)]
    buffer = ReplayBuffer(1_000, n_step=n_step, gamma=0.5, seed=0)
    for batch in torch.cat(parts).split(size):
        buffer.extend(batch)
    assert len(buffer) == buffer.write_count == sum(map(len, parts))
    for row in buffer.sample(12):
        number, t = divmod(int(row["observation"]), 100)
        summed = parts[number][t : t + n_step]
        wanted = summed[0].clone()
        wanted["next"] = summed["next"][-1].clone()
        wanted["next", "reward"] = sum(0.5**k * r for k, r in enumerate(summed["next", "reward"]))
        if n_step > 1:
            wanted["steps_to_next_obs"] = torch.tensor([len(summed)])
        assert (row.exclude("index") == wanted).all()


def make_env():
    return envs.TransformedEnv(envs.GymEnv("CartPole-v1"), envs.StepCounter(12))


def assert_sums_stay_in_their_episodes(buffer, steps):
    assert len(buffer) == buffer.write_count == steps
    sample = buffer.sample(500)
    summed = sample["next", "step_count"] - sample["step_count"]
    assert torch.equal(summed, sample["steps_to_next_obs"])
    assert set(summed.flatten().tolist()) == {1, 2, 3}
    assert torch.equal(sample["next", "reward"], 2 - 2 * 0.5**summed)
    assert torch.equal(sample["next", "truncated"], sample["next", "step_count"] == 12)


@pytest.mark.parametrize("count", [None, 3])
@pytest.mark.parametrize("way", ["given", "extended", "flattened", "padded"])
def test_collectors_extend_it(count, way):
    buffer = ReplayBuffer(1_000, n_step=3, gamma=0.5, seed=0)
    options = {"replay_buffer": buffer} if way == "given" else {"split_trajs": way == "padded"}
    env = envs.SerialEnv(count, make_env) if count else make_env()
    for data in collectors.Collector(env, frames_per_batch=30, total_frames=120, **options):
        if data is not None:
            buffer.extend(data.reshape(-1) if way == "flattened" else data)
    assert_sums_stay_in_their_episodes(buffer, 120)
    assert ("cut" in buffer.buffer.ends) == bool(count and way in ("flattened", "padded"))


def test_collectors_in_other_processes_extend_it():
    buffer = ReplayBuffer(1_000, n_step=3, gamma=0.5, seed=0)
    options = {"frames_per_batch": 40, "total_frames": 120, "init_random_frames": 40}
    collector = collectors.MultiSyncCollector([make_env] * 2, replay_buffer=buffer, **options)
    try:
        assert len(list(collector)) == 3
        assert_sums_stay_in_their_episodes(buffer, 120)
    finally:
        collector.shutdown()


def test_a_forked_copy_writes_to_the_owner_or_says_that_it_cannot():
    buffer, codes = ReplayBuffer(100), []
    for _ in range(2):
        child = multiprocessing.get_context("fork").Process(
            target=buffer.extend, args=[episode([1, 2], "open")]
        )
        child.start()
        child.join()
        codes.append((child.exitcode, len(buffer.share())))
    assert codes == [(1, 0), (0, 2)]


def test_trajectories_part_even_where_observations_follow_on():
    data = episode([1, 1, 1, 1], "open").set(("collector", "traj_ids"), torch.tensor([0, 0, 1, 1]))
    (buffer := ReplayBuffer(100)).extend(data)
    assert buffer.buffer.ends.tolist() == ["cut", "open"]


def test_losses_weigh_by_priority_and_write_it_back():
    buffer = ReplayBuffer(100, batch_size=400, priority=us.Prioritized(1, 1, 0), seed=0)
    buffer.extend(episode([1, 3], "open"))
    dqn_loss(0)(sample := buffer.sample())
    buffer.update_tensordict_priority(sample)
    sample = next(iter(buffer))
    second = sample["observation"][:, 0] == 1
    assert 0.85 < second.float().mean() < 0.95
    torch.testing.assert_close(sample["priority_weight"], torch.where(second, 1 / 9, 1))


def test_the_distributional_loss_takes_sums():
    buffer = ReplayBuffer(100, n_step=3, gamma=0.5)
    buffer.extend(episode([0, 0, 1, 1], "terminated"))
    net = torch.nn.Sequential(torch.nn.Linear(1, 10), torch.nn.Unflatten(-1, (5, 2)))
    net = TensorDictModule(net, ["observation"], ["action_value"])
    actor = modules.DistributionalQValueActor(net, support=torch.arange(5.0), spec=Categorical(2))
    loss = objectives.DistributionalDQNLoss(actor, gamma=0.5, delay_value=False)
    assert loss(buffer.sample(7))["loss"].isfinite()


def test_agents_keep_their_batch_axes_and_rewards():
    data = episode([1, 2, 3], "terminated").exclude("action", ("next", "reward"))
    seen = torch.arange(8.0).reshape(4, 2, 1)
    data["agents"] = TensorDict({"seen": seen[:-1], "action": seen[:-1] * 2}, [3, 2])
    data["next", "agents"] = TensorDict({"seen": seen[1:], "reward": -seen[1:]}, [3, 2])
    (buffer := ReplayBuffer(100)).extend(data)
    sample = buffer.sample(5)
    assert sample["agents"].batch_size == sample["next", "agents"].batch_size == (5, 2)
    assert (sample.exclude("index") == data[sample["observation"][:, 0].long()]).all()
    with pytest.raises(us.InputError, match="only one reward a step"):
        ReplayBuffer(100, n_step=2, gamma=1).extend(data)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (
            ("next", "observation"),
            torch.tensor([[1], [2], [np.nan]]),
            "'next_obs/observation'.* nan",
        ),
        (("next", "reward"), torch.tensor([[1], [2], [np.inf]]), "'reward'.* must be finite"),
        ("action", torch.tensor([0, 0, 0.5]), "'action'.* cannot hold 0.5"),
        ("action", torch.zeros(3, 2, dtype=int), "'action' must have shape"),
        ("action", torch.zeros(3, dtype=torch.bfloat16), "'action' is not a tensor that NumPy"),
        ("more", torch.zeros(3), "'root/more' is not a field"),
    ],
)
def test_a_bad_batch_is_refused_whole(key, value, message):
    (buffer := ReplayBuffer(100)).extend(episode([1], "terminated"))
    with pytest.raises(us.InputError, match=message):
        buffer.extend(episode([1, 2, 3], "open").set(key, value))
    assert len(buffer) == buffer.write_count == 1


def test_it_is_saved_loaded_and_emptied(tmp_path):
    buffer, *others = (ReplayBuffer(100, batch_size=9, priority=us.Prioritized()) for _ in range(3))
    buffer.add(episode([1], "terminated")[0])
    buffer.extend(episode([1, 2, 3], "open", 5))
    buffer.dumps(tmp_path)
    torch.save(buffer.state_dict(), file := io.BytesIO())
    others[0].loads(tmp_path)
    others[1].load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    sample = buffer.sample()
    assert all((other.sample() == sample).all() and other.write_count == 4 for other in others)
    buffer.empty()
    buffer.extend(episode([1, 2], "open"))
    assert len(buffer) == buffer.write_count == 2

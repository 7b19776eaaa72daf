"""The buffers for Stable-Baselines3, beside its own."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_contrib import RecurrentPPO
from stable_baselines3.common import buffers
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import unspool as us
from unspool.sb3 import HerReplayBuffer, ReplayBuffer, RolloutBuffer, contrib

torch.set_num_threads(1)
VECTOR = spaces.Box(-1e6, 1e6, (3,))
PICTURE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
MIXED = spaces.Dict({"picture": PICTURE, "vector": VECTOR})
QUICK = {"learning_starts": 10**6, "buffer_size": 2_000, "seed": 0, "device": "cpu"}


class Noise(gym.Env):
    """Random observations and rewards, in short episodes that end in both ways."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space or spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        reward, end = self.np_random.normal() * 5, self.np_random.random()
        return self.observation_space.sample(), reward, end < 0.15, end > 0.85, {}


def noise(space, count=3, actions=None):
    return DummyVecEnv([lambda: Noise(space, actions)] * count)


def policy_for(env):
    return "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"


def leaves(samples):
    for part in samples:
        if isinstance(part, dict):
            yield from (part[key] for key in sorted(part))
        elif isinstance(part, tuple):
            yield from leaves(part)
        elif part is not None:
            yield part


def distinct(samples):
    """The different rows, as a matrix sorted by what tells them apart."""
    if getattr(samples, "discounts", None) is not None:
        samples = samples._replace(discounts=samples.discounts * (1 - samples.dones))
    columns = [x.reshape(len(x), -1)[:, :: x[0].numel() // 40 + 1] for x in leaves(samples)]
    return np.unique(torch.cat([x.double() for x in columns], 1).numpy(), axis=0)


def assert_same_samples(ours, theirs, **close):
    assert type(ours) is type(theirs)
    kinds = [[(x.shape, x.dtype) for x in leaves(samples)] for samples in (ours, theirs)]
    assert kinds[0] == kinds[1]
    np.testing.assert_allclose(distinct(ours), distinct(theirs), **({"rtol": 0} | close))


def drawn(make_env, algorithm=sb3.DQN, ours=None, theirs=None):
    """Samples that hold every step of the same play, from our buffer and from SB3's."""
    found = []
    for options in (
        {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": ours},
        theirs or {},
    ):
        env = make_env()
        model = algorithm(policy_for(env), env, **QUICK, **options).learn(45)
        found.append(model.replay_buffer.sample(700, model.get_vec_normalize_env()))
    return found


@pytest.mark.parametrize(
    "space",
    [
        VECTOR,
        PICTURE,
        MIXED,
        spaces.Box(0, 1, (2, 3), np.float64),
        spaces.Discrete(1_000),
        spaces.MultiDiscrete([50, 60]),
        spaces.MultiBinary(20),
        spaces.Dict({"a": spaces.Discrete(100), "b": VECTOR}),
    ],
    ids=str,
)
def test_samples_equal_those_of_sb3(space):
    assert_same_samples(*drawn(lambda: noise(space)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_continuous_actions_equal_those_of_sb3(dtype):
    actions = spaces.Box(-2, 2, (2,), dtype)
    assert_same_samples(*drawn(lambda: noise(VECTOR, 1, actions), sb3.SAC))


@pytest.mark.parametrize("name", ["n_step", "n_steps"])
@pytest.mark.parametrize("normalised", [False, True])
def test_rewards_are_normalised_and_clipped_before_the_sum(name, normalised):
    def make_env():
        return VecNormalize(noise(VECTOR), clip_reward=0.5) if normalised else noise(VECTOR)

    samples = drawn(make_env, ours={name: 3, "gamma": 0.99}, theirs={"n_steps": 3})
    assert_same_samples(*samples, atol=1e-5)


@pytest.mark.parametrize("keys", [None, ["a"]], ids=["box", "dict"])
def test_vec_normalize_applies_when_sampling(keys):
    space = spaces.Dict({"a": VECTOR, "b": VECTOR}) if keys else VECTOR
    samples = drawn(lambda: VecNormalize(noise(space), norm_obs_keys=keys, clip_obs=1.2))
    assert_same_samples(*samples, atol=1e-5)


@pytest.mark.parametrize(
    ("space", "order"),
    [(VECTOR, None), (PICTURE, None), (MIXED, None), (spaces.Box(0, 1, (5, 2)), None),
     (spaces.Box(0, 1, (5, 2)), "first")],
    ids=str,
)  # fmt: skip
def test_frame_stacks_come_back_exactly(space, order):
    options = {"stacked": 4, "channels_order": order}
    assert_same_samples(*drawn(lambda: VecFrameStack(noise(space), 4, order), ours=options))


def test_gymnasium_stacks_come_back_exactly():
    def make_env():
        return DummyVecEnv([lambda: gym.wrappers.FrameStackObservation(Noise(VECTOR), 3)])

    assert_same_samples(*drawn(make_env, ours={"stacked": 3}))


def test_normalised_stacks_keep_their_older_frames_at_an_end():
    def make_env():
        return VecNormalize(VecFrameStack(noise(VECTOR), 4), clip_obs=50)

    assert_same_samples(*drawn(make_env, ours={"stacked": 4}), atol=1e-4)


@pytest.mark.parametrize("frugal", [False, True])
@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_a_new_learn_cuts_the_open_episodes(frugal):
    options = {"replay_buffer_class": ReplayBuffer, "optimize_memory_usage": frugal}
    model = sb3.DQN("MlpPolicy", "MountainCar-v0", train_freq=1, **QUICK, **options)
    buffer = model.learn(5).learn(3).learn(4, reset_num_timesteps=False).replay_buffer
    assert (buffer.buffer.lengths.tolist(), buffer.buffer.ends.tolist()) == (
        [5, 7],
        ["cut", "open"],
    )
    assert (buffer.size(), buffer.pos, buffer.full) == (12, 12, False)
    buffer.reset()
    assert buffer.size() == 0


def test_sb3_saves_and_loads_the_model_and_the_buffer(tmp_path):
    options = {"n_step": 3, "gamma": 0.99, "stacked": 2}
    kinds = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": options}
    model = sb3.DQN("MultiInputPolicy", VecFrameStack(noise(MIXED), 2), **QUICK, **kinds).learn(60)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    later = sb3.DQN.load(tmp_path / "model", VecFrameStack(noise(MIXED, 2), 2), learning_starts=0)
    assert len(later.replay_buffer.buffer) == 0
    later.load_replay_buffer(tmp_path / "buffer")
    assert_same_samples(later.replay_buffer.sample(9), model.replay_buffer.sample(9))
    assert len(later.learn(16).replay_buffer.buffer) == 76


def test_a_loop_in_the_style_of_cleanrl_needs_no_infos():
    buffer = ReplayBuffer(100, VECTOR, spaces.Discrete(2), "cpu", handle_timeout_termination=False)
    for obs, done in ((0, False), (5, True)):
        buffer.add(np.full((1, 3), obs), np.full((1, 3), obs + 1.0), [1], [2.0], [done], {})
    assert buffer.buffer.ends.tolist() == ["cut", "terminated"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_step": 3}, "needs the learner's `gamma`"),
        ({"n_step": 3, "n_steps": 2}, "one option"),
        ({"stacked": 2}, "cannot be 2 frames"),
        ({"stacked": 3, "channels_order": "middle"}, "channels_order"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(us.InputError, match=message):
        ReplayBuffer(100, VECTOR, spaces.Discrete(2), **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [np.nan, 0]}, "'reward' holds nan"),
        ({"reward": [1.0]}, "'reward' must have shape"),
        ({"obs": np.zeros(3)}, "'obs' must have shape"),
        ({"action": np.zeros((1, 2))}, "'action' must have shape"),
    ],
)
def test_bad_steps_are_refused_by_name(change, message):
    step = {"obs": np.zeros((2, 3)), "action": np.zeros(2), "reward": np.zeros(2)} | change
    replay = ReplayBuffer(100, VECTOR, spaces.Discrete(2), n_envs=2)
    rollout = RolloutBuffer(4, VECTOR, spaces.Discrete(2), n_envs=2)
    no, zeros = np.zeros(2, bool), torch.zeros(2)
    with pytest.raises(us.InputError, match=message):
        replay.add(**step, next_obs=np.zeros((2, 3)), done=no, infos=[{}, {}])
    with pytest.raises(us.InputError, match=message):
        rollout.add(**step, episode_start=no, value=zeros, log_prob=zeros)
    assert replay.size() == rollout.size() == 0


class Costly(BitFlippingEnv):
    """Its reward reads `info`."""

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        cost = float(action) / 8 or 0
        return obs, reward - cost, terminated, truncated, info | {"cost": cost}

    def compute_reward(self, achieved, desired, infos):
        costs = np.array([info["cost"] for info in infos]) if infos else 0
        return super().compute_reward(achieved, desired, None) - costs


def her(env, **options):
    kinds = {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": options}
    return sb3.DQN("MultiInputPolicy", env, **QUICK, **kinds).learn(200)


@pytest.mark.parametrize("info", [{"copy_info_dict": True}, {"keep_info": "cost"}])
def test_hindsight_recomputes_rewards_and_endings_after_loading(info, tmp_path):
    model = her(Costly(6), terminated=lambda a, b, _: (a == b).all(1), ratio=1, **info)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    samples = model.learn(20).replay_buffer.sample(500)
    after = samples.next_observations
    reached = (after["achieved_goal"] == after["desired_goal"]).all(1, keepdim=True).float()
    assert 0.2 < reached.mean() < 0.8
    assert torch.equal(samples.dones, reached)
    assert torch.equal(samples.rewards, reached - 1 - samples.actions / 8)
    assert torch.equal(samples.observations["desired_goal"], after["desired_goal"])


def test_hindsight_takes_sb3s_names_and_asks_about_terminations():
    strategy = sb3.her.GoalSelectionStrategy.FINAL
    buffer = her(
        BitFlippingEnv(3), n_sampled_goal=1, goal_selection_strategy=strategy
    ).replay_buffer
    assert "strategy='final', ratio=0.5" in repr(buffer._sampler)
    with pytest.raises(us.InputError, match='terminated="stored"'):
        buffer.sample(4)


def collected(algorithm, env, policy=None, **options):
    model = algorithm(policy or policy_for(env), env, n_steps=12, batch_size=36, seed=0, **options)
    _, callback = model._setup_learn(36)
    for _ in range(2):
        model.collect_rollouts(model.env, callback, model.rollout_buffer, 12)
    return model


@pytest.mark.parametrize("space", [VECTOR, MIXED, spaces.Discrete(999)], ids=str)
@pytest.mark.parametrize(
    "actions",
    [spaces.Discrete(3), spaces.Box(-1, 1, (2, 2)), spaces.MultiDiscrete([2, 3]),
     spaces.MultiBinary(2)],
    ids=str,
)  # fmt: skip
def test_rollouts_equal_those_of_sb3_with_one_bootstrap_at_time_limits(space, actions):
    ours, theirs = (
        next(collected(sb3.PPO, noise(space, 3, actions), **options).rollout_buffer.get())
        for options in ({"rollout_buffer_class": RolloutBuffer}, {})
    )
    assert_same_samples(ours, theirs, rtol=1e-5, atol=1e-5)


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 40))
@settings(max_examples=30)
def test_an_epoch_has_each_step_once_in_even_minibatches(steps, envs, size):
    buffer = RolloutBuffer(steps, spaces.Discrete(99), spaces.Discrete(2), "cpu", n_envs=envs)
    for row in np.arange(steps * envs).reshape(steps, envs):
        buffer.add(row, row * 0, row, row < 0, torch.tensor(row)[:, None], torch.zeros(envs))
    buffer.compute_returns_and_advantage(torch.zeros(envs), np.zeros(envs, bool))
    buffer.advantages[:] = 2 * buffer.values  # as a callback may
    batches = list(buffer.get(size))
    sizes = [len(batch.returns) for batch in batches]
    assert len(sizes) == -(-steps * envs // size)
    assert max(sizes) <= min(size, min(sizes) + 1)
    seen = torch.cat([batch.observations[:, 0] for batch in batches])
    assert sorted(seen.tolist()) == list(range(steps * envs))
    assert torch.equal(torch.cat([batch.advantages for batch in batches]), 2.0 * seen)


@pytest.mark.parametrize("space", [VECTOR, MIXED], ids=["box", "dict"])
@pytest.mark.parametrize("size", [1, 7, 36])
def test_recurrent_minibatches_replay_what_the_policy_computed(space, size):
    policy = "MultiInputLstmPolicy" if space is MIXED else "MlpLstmPolicy"
    options = {"policy_kwargs": {"lstm_hidden_size": 8, "n_lstm_layers": 2}}
    model = collected(contrib.RecurrentPPO, noise(space), policy, **options)
    theirs = collected(RecurrentPPO, noise(space), policy, **options).rollout_buffer
    advantages = []
    for batch in model.rollout_buffer.get(size):
        given = batch.observations, batch.actions.long().flatten(), batch.lstm_states
        values, log_prob, _ = model.policy.evaluate_actions(*given, batch.episode_starts)
        real = batch.mask > 0
        torch.testing.assert_close(values.flatten()[real], batch.old_values[real])
        torch.testing.assert_close(log_prob[real], batch.old_log_prob[real])
        advantages += batch.advantages[real].tolist()
    np.testing.assert_allclose(sorted(advantages), np.sort(theirs.advantages, None), atol=1e-5)


def test_on_policy_algorithms_train_and_reload(tmp_path):
    options = {"n_steps": 16, "rollout_buffer_class": RolloutBuffer}
    for model in (
        sb3.A2C("MlpPolicy", "Pendulum-v1", **options),
        sb3.PPO("MlpPolicy", "CartPole-v1", batch_size=8, **options),
        contrib.RecurrentPPO("MlpLstmPolicy", "CartPole-v1", n_steps=16, batch_size=8, n_epochs=2),
    ):
        model.learn(32).save(tmp_path / "model")
        later = type(model).load(tmp_path / "model", model.get_env()).learn(16)
        assert isinstance(later.rollout_buffer, RolloutBuffer)
        assert later._n_updates > model._n_updates
    assert type(RecurrentPPO.load(tmp_path / "model")) is RecurrentPPO


def test_sb3s_own_base_classes_are_kept():
    assert issubclass(ReplayBuffer, buffers.ReplayBuffer)
    assert not issubclass(ReplayBuffer, sb3.HerReplayBuffer)
    assert issubclass(HerReplayBuffer, sb3.HerReplayBuffer)

"""What a GPU changes. These are skipped without one."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from helpers import add, launch
from test_torchrl import dqn_loss, episode

import unspool as us
import unspool.sb3.contrib
import unspool.torchrl

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def test_sb3_trains_on_the_gpu_and_loads_its_buffer_there(tmp_path):
    options = {"replay_buffer_class": unspool.sb3.ReplayBuffer, "learning_starts": 20}
    options["replay_buffer_kwargs"] = {"n_step": 3, "gamma": 0.99}
    on_cpu = sb3.SAC("MlpPolicy", "Pendulum-v1", device="cpu", **options).learn(30)
    on_cpu.save_replay_buffer(tmp_path / "buffer")
    model = sb3.SAC("MlpPolicy", "Pendulum-v1", device="cuda", **options)
    model.load_replay_buffer(tmp_path / "buffer")
    for ours, theirs in zip(
        model.replay_buffer.sample(9), on_cpu.replay_buffer.sample(9), strict=True
    ):
        assert ours.is_cuda
        assert torch.equal(ours.cpu(), theirs)
    for algorithm in (
        model,
        sb3.PPO(
            "MlpPolicy", "CartPole-v1", n_steps=64, rollout_buffer_class=unspool.sb3.RolloutBuffer
        ),
        unspool.sb3.contrib.RecurrentPPO("MlpLstmPolicy", "CartPole-v1", n_steps=64, batch_size=16),
    ):
        assert algorithm.learn(64)._n_updates > 0
        assert algorithm.device.type == "cuda"


def test_torchrl_takes_and_gives_tensors_on_the_gpu():
    options = {"n_step": 3, "gamma": 0.5, "priority": us.Prioritized(), "device": "cuda"}
    buffer = unspool.torchrl.ReplayBuffer(100, **options)
    buffer.extend(episode([2, 3, 4], "terminated").cuda())
    dqn_loss(100).cuda()(sample := buffer.sample(50))
    buffer.update_tensordict_priority(sample)
    assert set((100 - sample["td_error"].sqrt()).flatten().tolist()) == {4.5, 5, 4}


def test_losses_equal_those_on_the_cpu():
    logits, x = torch.randn(6, 4, 21), 9 * torch.randn(6, 4)
    mask, support, found = np.tri(6, 4, dtype=bool), us.Support(-10, 10, 21), []
    for device in "cpu", "cuda":
        own = logits.to(device, copy=True).requires_grad_()
        us.masked_mean(support.cross_entropy(own, x.to(device)), mask, over="samples").backward()
        found.append((own.grad.cpu(), support.decode(support.encode(x.to(device))).cpu()))
    torch.testing.assert_close(*found)


def test_a_tensor_on_the_gpu_is_refused_with_the_remedy():
    buffer = add(us.Buffer(9), range(3))
    with pytest.raises(us.InputTypeError, match=r"'action'.*\.cpu\(\)"):
        buffer.writer().add(0.0, torch.zeros((), device="cuda"), 0, 1.0, False, False)


def test_ranks_work_beside_nccl():
    program = """
import torch, torch.distributed as dist, unspool as us, unspool.distributed
dist.init_process_group("nccl")
ranks = unspool.distributed.Ranks()
values = torch.full((1 + 2 * ranks.rank,), 4.0 * ranks.rank, device="cuda")
print(ranks.gather(us.masked_mean(values, values >= 0, over="steps", ranks=ranks)).mean())
"""
    assert [output.split()[-1:] for _, output, _ in launch(2, "-c", program)] == [["3.0"]] * 2

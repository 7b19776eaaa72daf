"""RSL-RL, the legged-robot PPO library, on the CPU. Batches are torch tensors."""

import torch
import workloads as w
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict

PACKAGES = ("rsl-rl-lib", "torch")


def rec(sizes):
    """Only observations are padded; the other fields are views, and nothing is shuffled."""

    def epoch(envs):
        data = {k: torch.from_numpy(v) for k, v in w.recurrent_rollout(envs).items()}
        obs = TensorDict({"obs": data["obs"][:-1]}, [w.REC_STEPS, envs])
        storage = RolloutStorage("rl", envs, w.REC_STEPS, obs[0], [w.ACT])
        for t in range(w.REC_STEPS):
            step = RolloutStorage.Transition()
            step.observations, step.actions, step.dones = obs[t], data["act"][t], data["done"][t]
            step.rewards, step.values = data["ret"][t], data["value"][t, :, None]
            step.actions_log_prob, step.distribution_params = data["logp"][t], ()
            step.hidden_states = tuple(
                (data[f"{net}_h"][t, None], data[f"{net}_c"][t, None]) for net in ("pi", "vf")
            )
            storage.add_transition(step)
        return lambda: w.drain(storage.recurrent_mini_batch_generator(w.MINIBATCHES, num_epochs=1))

    return {n: epoch(n) for n in sizes}

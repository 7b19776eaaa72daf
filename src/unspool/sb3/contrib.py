"""sb3-contrib's RecurrentPPO, which has no `rollout_buffer_class`."""

from collections.abc import Generator
from itertools import pairwise
from typing import Any

import numpy as np
import sb3_contrib
import torch
from sb3_contrib.common.recurrent import buffers, type_aliases

from ..schema import Field
from .replay import tensor_maker
from .rollout import RolloutBuffer

__all__ = ["RecurrentPPO", "RecurrentRolloutBuffer"]


class RecurrentPPO(sb3_contrib.RecurrentPPO):
    """sb3-contrib's algorithm, on `RecurrentRolloutBuffer`. Each loads the other's files."""

    def _setup_model(self) -> None:
        super()._setup_model()
        theirs: Any = self.rollout_buffer
        self.rollout_buffer = RecurrentRolloutBuffer(
            self.n_steps,
            self.observation_space,
            self.action_space,
            theirs.hidden_state_shape,
            self.device,
            self.gae_lambda,
            self.gamma,
            self.n_envs,
        )


class RecurrentRolloutBuffer(RolloutBuffer, buffers.RecurrentRolloutBuffer):
    """Minibatches of adjoining steps, as padded sequences that are split at episode starts.

    A sequence that starts an episode has a state of zeros, and `episode_starts` is all false, which
    lets the policy run its LSTM over whole sequences rather than step by step.
    """

    def _more_fields(self) -> list[tuple[tuple[str], Field]]:
        _, layers, _, width = self.hidden_state_shape
        return [(("lstm_states",), Field((4, layers, width)))]

    def add(  # type: ignore[override]
        self,
        obs: Any,
        action: Any,
        reward: Any,
        episode_start: Any,
        value: Any,
        log_prob: Any,
        *,
        lstm_states: type_aliases.RNNStates,
    ) -> None:
        states = torch.stack([*lstm_states.pi, *lstm_states.vf]).numpy(force=True)
        step = action, states.transpose(2, 0, 1, 3), reward, episode_start, value, log_prob
        self._add(obs, step)

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        """An epoch: each environment's steps in turn, from a random one."""
        bounds, columns, tensor = (
            self._bounds(batch_size),
            self._columns(),
            tensor_maker(self.device),
        )
        steps, starts = bounds[-1], self.episode_starts.ravel() != 0
        rows = np.roll(
            np.arange(steps).reshape(-1, self.n_envs).T, self._rng.integers(steps)
        ).ravel()
        states = self._arrays["lstm_states"].reshape(steps, *self._schema["lstm_states"].shape)
        begins = starts[rows] | (rows < self.n_envs)
        begins[bounds[:-1]] = True
        kind: Any = type_aliases.RecurrentRolloutBufferSamples
        if self._keys:
            kind = type_aliases.RecurrentDictRolloutBufferSamples
        for low, high in pairwise(bounds):
            firsts = low + begins[low:high].nonzero()[0]
            lengths = np.diff(firsts, append=high)
            times = np.arange(lengths.max())
            real = (times < lengths[:, None]).ravel()
            # Padding repeats a sequence's last step, so whatever is computed of it is finite.
            cells = rows[firsts[:, None] + np.minimum(times, lengths[:, None] - 1)].ravel()
            leaves = [tensor(column.take(cells, 0)) for column in columns]
            state = states[rows[firsts]]
            state[starts[rows[firsts]]] = 0
            pi_h, pi_c, vf_h, vf_c = tensor(np.ascontiguousarray(state.transpose(1, 2, 0, 3)))
            yield kind(
                self._nested(leaves),
                *leaves[self._observed :],
                type_aliases.RNNStates((pi_h, pi_c), (vf_h, vf_c)),
                tensor(np.zeros(len(cells), np.float32)),
                tensor(real.astype(np.float32)),
            )

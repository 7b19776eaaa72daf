"""Writing the steps of Unity ML-Agents. Its package is not imported."""

from typing import Any

import numpy as np

from .errors import InputError, InputTypeError
from .store.writing import Writing

__all__ = ["BehaviorWriter"]


class BehaviorWriter:
    """Writes the agents of one behaviour: `observe` after `get_steps`, `act` with `set_actions`.

    `obs` is a tuple with an array per sensor, and `action` has "continuous" and "discrete".
    Steps also have `group_id`, `group_reward` and, with discrete actions, `legal`: a tuple with
    an array per branch, true where an action is available.
    """

    def __init__(self, store: Writing) -> None:
        if not isinstance(store, Writing):
            raise InputTypeError(f"store must be a Buffer, a Rollout or a Handle, got {store!r}")
        self._writer = store.agent_writer()
        self._decisions: Any = None
        self._has_acted = False

    def observe(self, decision_steps: Any, terminal_steps: Any) -> None:
        """Take what `env.get_steps` returned: rewards, and the ends of episodes."""
        if hasattr(decision_steps, "interrupted") or not hasattr(terminal_steps, "interrupted"):
            raise InputTypeError("observe takes DecisionSteps and then TerminalSteps")
        if decision_steps is self._decisions:  # `get_steps` repeats itself until `env.step`
            return
        self._cut_unanswered()
        ids, rows, rewards = self._pending(terminal_steps)
        ends = np.where(terminal_steps.interrupted[rows], "truncated", "terminated").tolist()
        self._writer.end(ids, tuple(obs[rows] for obs in terminal_steps.obs), end=ends, **rewards)
        ids, _, rewards = self._pending(decision_steps)
        self._writer.reward(ids, **rewards)
        self._decisions, self._has_acted = decision_steps, False

    def act(self, action: Any, **fields: Any) -> None:
        """Take the `ActionTuple` for the observed decisions. Further keywords are stored."""
        steps = self._decisions
        if steps is None or self._has_acted:
            raise InputError("act: there are no new decisions; call `observe` after each step")
        if not hasattr(action, "discrete"):
            raise InputTypeError(f"act: action must be an ActionTuple, got {type(action).__name__}")
        own = {"group_id": steps.group_id, "group_reward": np.zeros(len(steps), np.float32)}
        if steps.action_mask is not None:
            own["legal"] = tuple(~unavailable for unavailable in steps.action_mask)
        parts = {"continuous": action.continuous, "discrete": action.discrete}
        self._writer.act(steps.agent_id, tuple(steps.obs), parts, **own, **fields)
        self._has_acted = True

    def cut(self) -> None:
        """End every episode at its newest decision. Call it with `env.reset`."""
        self._cut_unanswered()
        self._writer.cut()

    def _cut_unanswered(self) -> None:
        """End the episodes of agents whose last decision was not recorded."""
        steps = self._decisions
        if steps is not None and not self._has_acted:
            ids, rows, _ = self._pending(steps)
            self._writer.end(ids, tuple(obs[rows] for obs in steps.obs), end="cut")
            self._has_acted = True

    def _pending(self, steps: Any) -> tuple[list[int], list[int], dict[str, Any]]:
        """The agents that have a step to complete, their rows and their rewards.

        One that ends twice between decisions is listed twice, and its first row is the step's.
        """
        first_rows: dict[int, int] = {}
        for row, agent in enumerate(steps.agent_id.tolist()):
            if agent in self._writer:
                first_rows.setdefault(agent, row)
        rows = list(first_rows.values())
        rewards = {"reward": steps.reward[rows], "group_reward": steps.group_reward[rows]}
        return list(first_rows), rows, rewards

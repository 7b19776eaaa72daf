"""A slow, plain model of a buffer: lists of episodes, and transitions worked out in loops.

Every frame is a number that occurs once, so any sampled row says where it came from.
"""

from dataclasses import dataclass, field
from itertools import count

import numpy as np

DESIRED = -1.0  # the stored goal, which no frame achieves
_numbers = count(1)


def fresh():
    return float(next(_numbers))


def observation(frames):
    frames = np.asarray(frames, np.float64)
    return {
        "observation": np.stack([frames, -frames], axis=-1),
        "achieved_goal": frames,
        "desired_goal": np.full_like(frames, DESIRED),
    }


def goal_reward(achieved, desired, info):
    return (achieved - desired) % 7 + info["note"] % 3


def goal_reached(achieved, desired, info):
    return (achieved - desired) % 4 == 0


@dataclass
class Step:
    action: float
    reward: float
    note: float
    id: int | None = None


@dataclass
class Episode:
    lead: list  # the frames before the first, oldest first
    frames: list
    steps: list = field(default_factory=list)
    end: str = "open"
    first: int = 0  # steps before it are evicted

    def frame(self, t):
        earlier = self.lead + self.frames[:1]
        return self.frames[t] if t >= 0 else earlier[max(len(self.lead) + t, 0)]

    def stack(self, t, size):
        """The observation at step t: one frame, or a list of `size`."""
        return self.frame(t) if size is None else [self.frame(t - k) for k in range(size)][::-1]

    def transitions(self):
        """The steps that have a successor, or need none."""
        has_final = len(self.frames) > len(self.steps)
        return range(self.first, len(self.steps) - (not has_final and self.end != "terminated"))

    def goals(self, t, strategy):
        newest = len(self.frames) - 1
        earliest = {"future": t + 1, "final": newest, "episode": self.first + 1}[strategy]
        return self.frames[earliest:] if t < newest else []

    def transition(self, t, n_step, gamma, goal=None, stored_endings=True):
        """The reward, discount, flag and successor step of the transition from step t."""
        total, discount, ended, k = 0.0, 1.0, False, t
        stop = self.transitions().stop if goal is None else len(self.frames) - 1
        while k < min(t + n_step, stop) and not ended:
            reward = self.steps[k].reward
            ended = k == len(self.steps) - 1 and self.end == "terminated"
            if goal is not None:
                arguments = self.frames[k + 1], goal, {"note": self.steps[k].note}
                reward = goal_reward(*arguments)
                ended = ended if stored_endings else goal_reached(*arguments)
            total, discount, k = total + discount * reward, discount * gamma, k + 1
        return total, 0.0 if ended else discount, ended, min(k, len(self.frames) - 1)

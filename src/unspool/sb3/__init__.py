"""Buffers for Stable-Baselines3's `replay_buffer_class` and `rollout_buffer_class`."""

from ..checks import needing_extra

with needing_extra("sb3"):
    from .her import HerReplayBuffer
    from .replay import ReplayBuffer
    from .rollout import RolloutBuffer

__all__ = ["HerReplayBuffer", "ReplayBuffer", "RolloutBuffer"]

"""A replay buffer that TorchRL's collectors extend and its losses consume."""

from ..checks import needing_extra

with needing_extra("torchrl"):
    from .buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]

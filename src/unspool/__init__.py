"""An experience store and batcher for reinforcement learning and robot learning."""

from .errors import (
    CapacityError,
    EmptyError,
    FieldError,
    InputError,
    InputTypeError,
    RangeError,
    UnspoolError,
)
from .learn.advantages import gae
from .learn.collate import collate, uncollate
from .learn.masking import masked_mean
from .learn.support import Support
from .ragged import Ragged
from .rollout.minibatches import Minibatches
from .rollout.rollout import Rollout
from .sample.batcher import Epoch
from .sample.builder import Batch
from .sample.episodes import Episodes
from .sample.hindsight import Hindsight
from .sample.mixture import Mixture
from .sample.prioritized import Prioritized
from .sample.transitions import Transitions
from .sample.unroll import Unroll
from .sample.windows import Windows
from .schema import Field, Schema
from .store.agents import AgentWriter
from .store.buffer import Buffer
from .store.source import Source
from .store.writer import Writer

__all__ = [
    "AgentWriter",
    "Batch",
    "Buffer",
    "CapacityError",
    "EmptyError",
    "Episodes",
    "Epoch",
    "Field",
    "FieldError",
    "Hindsight",
    "InputError",
    "InputTypeError",
    "Minibatches",
    "Mixture",
    "Prioritized",
    "Ragged",
    "RangeError",
    "Rollout",
    "Schema",
    "Source",
    "Support",
    "Transitions",
    "Unroll",
    "UnspoolError",
    "Windows",
    "Writer",
    "collate",
    "gae",
    "masked_mean",
    "uncollate",
]

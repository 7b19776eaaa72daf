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
from .ragged import Ragged
from .rollout.minibatches import Minibatches
from .rollout.rollout import Rollout
from .sample.hindsight import Hindsight
from .sample.prioritized import Prioritized
from .sample.sampler import Batch, Epoch
from .sample.transitions import Transitions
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
    "Epoch",
    "Field",
    "FieldError",
    "Hindsight",
    "InputError",
    "InputTypeError",
    "Minibatches",
    "Prioritized",
    "Ragged",
    "RangeError",
    "Rollout",
    "Schema",
    "Source",
    "Transitions",
    "UnspoolError",
    "Writer",
    "gae",
]

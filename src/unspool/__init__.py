"""An experience store and batcher for reinforcement learning and robot learning."""

from .dataset.dataset import Dataset
from .durable.checkpoints import restore, save
from .durable.recorder import Recorder
from .errors import (
    CapacityError,
    ClosedError,
    DataError,
    DiskError,
    EmptyError,
    FieldError,
    InputError,
    InputTypeError,
    MissingError,
    RangeError,
    RankError,
    UnspoolError,
    WaitError,
)
from .formats.opening import open as open  # not in `__all__`, where it would hide the built-in
from .learn.advantages import gae
from .learn.collate import collate, uncollate
from .learn.concatenate import Concatenate
from .learn.masking import masked_mean
from .learn.normalizer import Normalizer
from .learn.padding import pad_to
from .learn.support import Support
from .parallel.actors import Actors
from .parallel.handle import Handle
from .ragged import Ragged
from .rollout.minibatches import Minibatches
from .rollout.rollout import Rollout
from .sample.batcher import Epoch
from .sample.builder import Batch
from .sample.chunks import Chunks
from .sample.episodes import Episodes
from .sample.hindsight import Hindsight
from .sample.mixture import Mixture
from .sample.prioritized import Prioritized
from .sample.stats import stats
from .sample.transitions import Transitions
from .sample.unroll import Unroll
from .sample.windows import Windows
from .schema import Field, Schema
from .store.agents import AgentWriter
from .store.buffer import Buffer
from .store.source import Source
from .store.writer import Writer

__all__ = [
    "Actors",
    "AgentWriter",
    "Batch",
    "Buffer",
    "CapacityError",
    "Chunks",
    "ClosedError",
    "Concatenate",
    "DataError",
    "Dataset",
    "DiskError",
    "EmptyError",
    "Episodes",
    "Epoch",
    "Field",
    "FieldError",
    "Handle",
    "Hindsight",
    "InputError",
    "InputTypeError",
    "Minibatches",
    "MissingError",
    "Mixture",
    "Normalizer",
    "Prioritized",
    "Ragged",
    "RangeError",
    "RankError",
    "Recorder",
    "Rollout",
    "Schema",
    "Source",
    "Support",
    "Transitions",
    "Unroll",
    "UnspoolError",
    "WaitError",
    "Windows",
    "Writer",
    "collate",
    "gae",
    "masked_mean",
    "pad_to",
    "restore",
    "save",
    "stats",
    "uncollate",
]

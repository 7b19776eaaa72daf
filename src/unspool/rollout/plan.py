"""The options of `Rollout.minibatches`, checked."""

import secrets
from typing import Any, NamedTuple

from .. import checks
from ..errors import InputError
from ..sample.batcher import checked_seed, key_of

KINDS = ("steps", "streams", "sequences")
MOST_EPOCHS = 2**31 - 1


class Plan(NamedTuple):
    parts: int  # minibatches per epoch
    epochs: int
    by: str
    length: int | None
    state: tuple[str, ...]
    key: int
    fields: tuple[str, ...] | None
    pad: Any
    time_major: bool
    packing: bool


def make_plan(
    count: Any,
    epochs: Any,
    by: Any,
    length: Any,
    state: Any,
    seed: Any,
    fields: Any,
    pad: Any,
    time_major: Any,
    packing: Any,
) -> Plan:
    timed = checks.choice("by", by, KINDS) != "steps"
    if length is not None and by != "sequences":
        raise InputError(f'length splits sequences, so it needs by="sequences", not {by!r}')
    for option, given in (("time_major", time_major), ("packing", packing)):
        if checks.flag(option, given) and not timed:
            raise InputError(f'{option} needs a time axis: by="streams" or by="sequences"')
    return Plan(
        checks.integer("count", count, 1),
        checks.integer("epochs", epochs, 1, MOST_EPOCHS),
        by,
        None if length is None else checks.integer("length", length, 1, 2**40),
        checks.names("state", state),
        secrets.randbits(63) if seed is None else key_of(checked_seed(seed)),
        None if fields is None else checks.names("fields", fields),
        pad,
        bool(time_major),
        bool(packing),
    )

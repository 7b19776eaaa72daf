"""The options of `Rollout.minibatches`, checked."""

from typing import Any, NamedTuple

from .. import checks
from ..checks import Array
from ..errors import InputError
from ..sample.sampler import checked_seed, key_of
from ..store.outputs import pad_values
from .store import GrowingStore

KINDS = ("steps", "streams", "sequences")


class Plan(NamedTuple):
    parts: int  # minibatches per epoch
    epochs: int
    by: str
    length: int | None
    time_major: bool
    packing: bool
    key: int
    fields: tuple[str, ...]
    state: tuple[str, ...]  # none unless there is a time axis
    pads: dict[str, Array]


def make_plan(
    store: GrowingStore,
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
    store.steps()
    schema, states = store.readable, store.expand(checks.names("state", state), "state")
    names = store.expand(None if fields is None else checks.names("fields", fields), "fields")
    names = [name for name in names if name not in states]
    padded = names * timed + [name for name in names + states if schema[name].ragged]
    return Plan(
        parts=checks.integer("count", count, 1),
        epochs=checks.integer("epochs", epochs, 1, 2**31),
        by=by,
        length=None if length is None else checks.integer("length", length, 1, 2**40),
        time_major=bool(time_major),
        packing=bool(packing),
        key=key_of(checked_seed(seed), store.clears),
        fields=tuple(names if timed else names + states),
        state=tuple(states if timed else ()),
        pads=pad_values(schema, pad, padded),
    )

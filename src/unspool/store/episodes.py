"""Writing a whole episode at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..checks import Array
from ..errors import FieldError, InputError
from ..kernels.ring import link_episode, reserve
from ..nested import is_under
from ..ragged import as_ragged
from ..schema import infer
from .index import ENDS
from .store import Store


class Given(NamedTuple):
    """The arguments of `add_episode`."""

    fields: Any
    end: str
    final_obs: bool
    final: Any
    stacked: int | None


class Checked(NamedTuple):
    """An episode as columns hold it."""

    arrays: dict[str, Array]
    finals: dict[str, Array]
    lead: int  # frames before step 0
    length: int
    final_obs: bool
    end: str


@contextmanager
def checking(store: Store, where: str, episode: Given) -> Iterator[Checked]:
    """Check an episode in full, for the caller to store inside."""
    fields, end, final_obs, final, stacked = episode
    with store.writing(partial(infer, fields, 1, bool(stacked), where), stacked):
        observed = store.schema.under("obs")
        if stacked and not observed:
            raise FieldError(f"{where}: stacked={stacked} needs an `obs` field")
        final_obs = final_obs and bool(observed)
        arrays, length = _checked(store, fields, final_obs, stacked, where)
        finals = _checked_finals(store, final, final_obs, where)
        lead = _unstack(arrays, observed, where) if stacked else 0
        yield Checked(arrays, finals, lead, length, final_obs, end)


def place(store: Store, episode: Checked) -> None:
    """Store an episode. The caller is `writing`."""
    arrays, finals, lead, length, final_obs, end = episode
    held = tuple(sorted(finals))
    if held not in store.finals:
        store.finals.append(held)
    # Positions count rows from the episode's first. Only its tail may fit.
    total = lead + length + final_obs
    store.make_room(episodes=1, runs=2, rows=total)
    capacity = store.index.capacity
    placed = [(name, 0 if is_under(name, "obs") else lead, array) for name, array in arrays.items()]
    placed += [(name, total - 1, array[None]) for name, array in finals.items()]
    start = first = max(total - capacity, 0)
    while start < total:
        stop = min(total, start + capacity - store.index.issued % capacity)
        shift = reserve(store.tables.address, stop - start) - start
        for name, offset, array in placed:
            low = max(start, offset)
            part = array[low - offset : max(stop - offset, 0)]
            store.columns.arrays[name][low + shift : low + shift + len(part)] = part
        start = stop
    ending = ENDS.index(end), final_obs, store.finals.index(held)
    stream = store.number_streams(1)
    link_episode(store.tables.address, total - first, stream, -lead, length, *ending)


def _checked(
    store: Store, fields: Any, final_obs: bool, stacked: int | None, where: str
) -> tuple[dict[str, Array], int]:
    """Each field as it is stored, and the number of steps."""
    schema = store.schema
    arrays = schema.match(fields, where, schema)
    for name, value in arrays.items():
        label, field = f"{where}: {name!r}", schema[name]
        if field.ragged:
            arrays[name] = as_ragged(label, value, (None,), (field.shape[1:], field.dtype))
        elif not (array := checks.as_array(label, value)).ndim:
            raise InputError(f"{label} must have a row per step, but its shape is ()")
        else:
            arrays[name] = array
    guide = min(arrays, key=lambda name: (is_under(name, "obs"), name != "action"))
    length = len(arrays[guide]) - (final_obs and is_under(guide, "obs"))
    if length < 1:
        raise InputError(f"{where} has no steps: {guide!r} has {len(arrays[guide])} rows")
    for name, array in arrays.items():
        label, observed = f"{where}: {name!r}", is_under(name, "obs")
        rows = length + (final_obs and observed)
        if len(array) != rows:
            hint = ""
            if observed:
                hint = (
                    "; an episode has one more observation than steps, "
                    "unless it is written with `final_obs=False`"
                )
            raise InputError(
                f"{label} has {len(array)} rows, but the {length} steps of {guide!r} "
                f"need {rows}{hint}"
            )
        lead = (rows, stacked) if stacked and observed else (rows,)
        arrays[name] = store.checked(name, array, lead, label)
    return arrays, length


def _checked_finals(store: Store, final: Any, final_obs: bool, where: str) -> dict[str, Array]:
    values = {} if final is None else store.schema.match(final, f"{where}, final", ())
    if values and not final_obs:
        raise InputError(f"{where}: `final=` needs the final observation that it belongs to")
    if any(is_under(name, "obs") for name in values):
        raise FieldError(f"{where}: the final observation is the last row of `obs`, not `final=`")
    return {
        name: store.checked(name, value, (), f"{where}: final {name!r}")
        for name, value in values.items()
    }


def _unstack(arrays: dict[str, Array], observed: list[str], where: str) -> int:
    """Replace [T, S, ...] stacks by their frames. Returns how many come before step 0."""
    for name in observed:
        if not checks.same_bytes(arrays[name][1:, :-1], arrays[name][:-1, 1:]):
            raise InputError(
                f"{where}: {name!r} is not a run of frame stacks: along axis 1, each must be "
                "the one before without its oldest frame and with one new frame last"
            )
    firsts = [arrays[name][0] for name in observed]
    lead = len(firsts[0]) - 1
    while lead and all(
        checks.same_bytes(stack[-lead - 1 :][:1], stack[-lead:][:1]) for stack in firsts
    ):
        lead -= 1
    for name, stack in zip(observed, firsts, strict=True):
        arrays[name] = np.concatenate([stack[-lead - 1 : -1], arrays[name][:, -1]])
    return lead

"""Joining fields side by side, to one width for all robots."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import checks, nested
from ..checks import TEXT
from ..errors import FieldError, InputError, InputTypeError
from ..limits import require_memory
from ..schema import Schema


class Concatenate:
    """Replaces groups of fields by one float32 field each, padded with zeros to `width`.

    `groups` maps each new name to its parts, which are vectors or single numbers in `schema`.
    `width` is one for all groups, or a map by group. The new field's mask has its whole shape:
    it is true for real dimensions of real steps.
    """

    def __init__(
        self,
        schema: Schema,
        groups: Mapping[str, str | Iterable[str]],
        *,
        width: int | Mapping[str, int] | None = None,
    ) -> None:
        if not isinstance(schema, Schema) or not isinstance(groups, Mapping):
            raise InputTypeError("Concatenate takes a source's `schema`, and a dict of groups")
        checks.names("groups", list(groups))
        widths = width if isinstance(width, Mapping) else dict.fromkeys(groups, width)
        if unknown := [name for name in widths if name not in groups]:
            raise FieldError(f"width names {unknown[0]!r}, but the groups are {list(groups)}")
        self._paths = schema.paths
        self._groups: dict[str, tuple[dict[str, int | slice], int]] = {}
        for name, parts in groups.items():
            places, real = _places(
                schema, schema.expand(checks.names(name, parts), f"group {name!r}")
            )
            if not places:
                raise FieldError(f"group {name!r} has no parts")
            padded = real if widths.get(name) is None else checks.integer("width", widths[name], 1)
            if padded < real:
                raise InputError(f"{name!r} is {real} wide, more than its width of {padded}")
            self._groups[name] = places, padded

    def __repr__(self) -> str:
        return f"Concatenate({ {name: list(group[0]) for name, group in self._groups.items()} })"

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A new batch of NumPy arrays, with the groups in place of their parts."""
        arrays, masks = nested.by_name(batch), batch.get("mask", {})
        joined, joined_masks = {}, {}
        for name, (places, width) in self._groups.items():
            parts = {part: checks.as_numbers(part, _present(arrays, part)) for part in places}
            leads = {x.shape[: x.ndim - isinstance(places[p], slice)] for p, x in parts.items()}
            if len(leads) > 1:
                found = ", ".join(f"{part!r} is {x.shape}" for part, x in parts.items())
                raise InputError(f"the parts of {name!r} need the same offsets, but {found}")
            shape = *leads.pop(), width
            require_memory(5 * int(np.prod(shape, dtype=object)), repr(name), "lower its width")
            joined[name], mask = np.zeros(shape, np.float32), np.zeros(shape, bool)
            for part, place in places.items():
                joined[name][..., place] = parts[part]
                own = masks.get(part, np.True_)
                mask[..., place] = own.reshape(own.shape + (1,) * (parts[part].ndim - own.ndim))
            joined_masks[name] = mask
        gone = {part for places, _ in self._groups.values() for part in places}
        rest = _replaced(nested.without(batch, gone), joined)
        left = arrays.keys() - gone
        kept = {n: x for n, x in masks.items() if any(nested.is_under(leaf, n) for leaf in left)}
        return rest | {"mask": kept | joined_masks}

    def invert(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The parts of the groups that a dict has, as views of its arrays or tensors."""
        parts: dict[nested.Path, Any] = {}
        for name in self._groups.keys() & batch.keys():
            places, width = self._groups[name]
            if tuple(getattr(batch[name], "shape", ()))[-1:] != (width,):
                raise InputError(f"{name!r} must be an array whose last axis has {width} entries")
            parts |= {self._paths[part]: batch[name][..., place] for part, place in places.items()}
        if not parts:
            raise FieldError(f"the batch has none of the groups, {list(self._groups)}")
        return dict(nested.fill(nested.template(list(parts)), list(parts.values())))


def _places(schema: Schema, parts: list[str]) -> tuple[dict[str, int | slice], int]:
    """Where each part lies along the last axis, and their total width."""
    places: dict[str, int | slice] = {}
    start = 0
    for part in parts:
        field = schema[part]
        if len(field.shape) > 1 or field.ragged or field.dtype == TEXT:
            raise InputError(f"{part!r} is {field}, but a part must be a vector or one number")
        places[part] = slice(start, start + field.shape[0]) if field.shape else start
        start += field.shape[0] if field.shape else 1
    return places, start


def _present(arrays: Mapping[str, Any], part: str) -> Any:
    if part not in arrays:
        raise FieldError(f"the batch has no {part!r} to concatenate; give it offsets")
    return arrays[part]


def _replaced(rest: dict[str, Any], joined: dict[str, Any]) -> dict[str, Any]:
    if clashes := rest.keys() & joined.keys():
        raise FieldError(f"the batch has a {min(clashes)!r} that is not a part; rename the group")
    return rest | joined

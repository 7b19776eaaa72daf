"""Turning many nests of one form into one nest of lists."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from .errors import FieldError
from .nested import DEEPEST

BARE = "0"  # the name of a value that is no nest and has no name
MOST_LISTED = 64  # values in a message


class Transposed:
    """`columns` has each leaf's values by name, and `shape` is the nest with names as its leaves.

    `who` names a value by its place, for messages. A plain tuple in a ragged field is a leaf.
    """

    def __init__(
        self,
        values: list[Any],
        name: str = "",
        who: Callable[[int], str] = "sample {}".format,
        is_ragged: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self._who, self._is_ragged = who, is_ragged
        self.columns: dict[str, list[Any]] = {}
        self.shape = self._split(name, values)

    def _split(self, name: str, values: list[Any]) -> Any:
        first: Any = values[0]
        is_nest = not isinstance(first, np.ndarray) and isinstance(first, Mapping | tuple)
        if not is_nest or (type(first) is tuple and self._is_ragged(name)):
            if (name := name or BARE) in self.columns:
                raise FieldError(f"two fields are named {name!r}")
            self.columns[name] = values
            return name
        if name.count("/") > DEEPEST:
            raise FieldError(f"{name.split('/')[0]!r} is nested more than {DEEPEST} deep")
        kind, keys = tuple if isinstance(first, tuple) else Mapping, list(_keys(first))
        kinds = set(map(type, values))
        alike = all(issubclass(own, kind) for own in kinds) and len(set(map(len, values))) == 1
        if alike and not kinds <= {dict, tuple}:  # some mappings invent what they lack
            alike = all(set(_keys(value)) == set(keys) for value in values)
        try:
            children = [list(map(itemgetter(key), values)) for key in keys] if alike else None
        except KeyError:
            children = None
        if children is None:
            raise FieldError(self._difference(name, values))
        nests = [
            self._split(f"{name}/{key}" if name else str(key), child)
            for key, child in zip(keys, children, strict=True)
        ]
        return dict(zip(keys, nests, strict=True)) if kind is Mapping else tuple(nests)

    def _difference(self, name: str, values: list[Any]) -> str:
        """What is wrong with nests that are not alike."""
        for key in dict.fromkeys(key for value in values for key in _keys(value)):
            held = [key in _keys(value) for value in values]
            if not all(held):
                shown = sorted(
                    {*range(len(held))[:MOST_LISTED], held.index(True), held.index(False)}
                )
                states = (
                    f"{self._who(i)} has {getattr(values[i][key], 'shape', 'it')}"
                    if held[i]
                    else f"{self._who(i)} lacks it"
                    for i in shown
                )
                return f"{f'{name}/{key}' if name else key!r} is not in all: {', '.join(states)}"
        kinds = ", ".join(sorted({type(value).__name__ for value in values}))
        return f"{repr(name) if name else 'a sample'} must be one kind of nest, got {kinds}"


def _keys(value: Any) -> Any:
    if isinstance(value, tuple):
        return range(len(value))
    return value if isinstance(value, Mapping) else ()

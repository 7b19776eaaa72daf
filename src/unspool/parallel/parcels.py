"""What has no fixed size, as bytes: whole episodes, and the text and items behind codes."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..checks import TEXT, Array
from ..kernels.index import Ints
from ..ragged import Ragged
from ..store.columns import Columns

Glossary = list[list[Any]]  # for each coded field: its name, some sorted codes, and their values


def packed(tree: list[Any]) -> list[Array]:
    """Lists of JSON values and arrays of numbers, as pieces of bytes."""
    pieces: list[Array] = []

    def note(array: Array) -> dict[str, Any]:
        pieces.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return {"dtype": array.dtype.str, "shape": array.shape}

    text = json.dumps(tree, default=note).encode()
    return [np.frombuffer(len(text).to_bytes(8) + text, np.uint8), *pieces]


def unpacked(data: Array) -> Any:
    """The inverse of `packed`. Arrays are views of `data`."""
    place = stop = 8 + int.from_bytes(data[:8].tobytes())

    def array(note: dict[str, Any]) -> Array:
        nonlocal place
        found = np.frombuffer(data, note["dtype"], math.prod(note["shape"]), place)
        place += found.nbytes
        return found.reshape(note["shape"])

    return json.loads(data[8:stop].tobytes(), object_hook=array)


def glossary(columns: Columns, used: Iterable[tuple[str, Array]]) -> Glossary:
    """What the codes of some fields stand for."""
    by_name: dict[str, list[Array]] = {}
    for name, codes in used:
        by_name.setdefault(name, []).append(codes.ravel())
    entries: Glossary = []
    for name, parts in by_name.items():
        codes = np.unique(np.concatenate(parts))
        if name in columns.items:
            items = columns.items[name].decode(codes)
            entries.append([name, codes, items.values, items.offsets])
        else:
            entries.append([name, codes, columns.texts.decode(codes).tolist()])
    return entries


def translators(columns: Columns, entries: Glossary) -> dict[str, Callable[[Array], Ints]]:
    """By field, a function from another process's codes to those of `columns`."""

    def translator(name: str, codes: Ints, *values: Any) -> Callable[[Array], Ints]:
        if name in columns.items:
            own = columns.items[name].encode(Ragged(*values), repr(name))
        else:
            own = columns.texts.encode(np.array(values[0], TEXT))
        return lambda theirs: np.append(own, 0)[codes.searchsorted(theirs)]

    return {entry[0]: translator(*entry) for entry in entries}

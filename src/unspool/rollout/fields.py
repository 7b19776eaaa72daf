"""Setting and dropping a field of every step of a rollout. Callers hold the lock."""

from typing import Any

import numpy as np

from ..errors import FieldError, InputTypeError
from ..kernels.index import Ints
from ..nested import is_under
from ..ragged import as_ragged
from ..schema import Field, Options, conform, infer
from .store import GrowingStore

SCALAR = Field((), np.float32)
_ALWAYS_SCALAR = ("advantage", "return")
_WHERE = "rollout[...] = ..."


def field_name(name: Any) -> str:
    if not isinstance(name, str):
        raise InputTypeError(f"a rollout's fields are named by strings, got {name!r}")
    return name


def set_field(store: GrowingStore, name: str, value: Any) -> None:
    """Overwrite a field or a nest of them, or derive it, from [S, ...]."""
    if is_under(name, "obs"):
        raise FieldError(
            f"{name!r} cannot be set by step, as final observations would keep their old "
            "values; set a field of another name"
        )
    rows, schema = store.steps().rows, store.readable
    store.sweep()
    if known := schema.under(name):
        arrays = {
            leaf: store.checked(leaf, given, rows.shape, _label(leaf, rows))
            for leaf, given in schema.match({name: value}, _WHERE, known).items()
        }
        for leaf, array in arrays.items():
            store.overwrite(leaf, rows, array)
    else:
        _derive(store, {name: value}, rows)


def _derive(store: GrowingStore, nest: dict[str, Any], rows: Ints) -> None:
    schema = infer(nest, 1, False, _WHERE, Options())
    fields = {leaf: SCALAR if leaf in _ALWAYS_SCALAR else schema[leaf] for leaf in schema}
    store.check_derived({schema.paths[leaf]: field for leaf, field in fields.items()})
    values = schema.match(nest, _WHERE, ())
    for leaf, field in fields.items():
        label = _label(leaf, rows)
        if field.ragged:
            numbers = as_ragged(label, values[leaf], rows.shape).values
        else:
            numbers = conform(label, values[leaf], rows.shape + field.shape, field.dtype)
        store.schema.check_values(leaf, numbers, label)
    for leaf, field in fields.items():
        store.derive(schema.paths[leaf], field)
        store.overwrite(leaf, rows, store.checked(leaf, values[leaf], rows.shape, leaf))


def drop_field(store: GrowingStore, name: str) -> None:
    """Drop a derived field or a nest of them, outdated or not."""
    outdated = [leaf for leaf in store.outdated() if is_under(leaf, name)]
    names = outdated + store.readable.under(name) if outdated else store.expand([name], "del")
    if written := [leaf for leaf in names if leaf in store.schema]:
        raise FieldError(f"{written[0]!r} is written with every step, so it must stay")
    for leaf in names:
        store.drop(leaf)


def _label(name: str, rows: Ints) -> str:
    return f"rollout[{name!r}], with a row for each of {len(rows):,} steps,"

"""The fields that a sampler needs of its source."""

import numpy as np

from ..checks import TEXT
from ..errors import FieldError, InputError
from ..schema import Schema
from ..store.source import Source


def require_fields(schema: Schema, who_needs: str, *names: str) -> None:
    """Refuse a source that lacks some fields or nests."""
    if not all(map(schema.under, names)):
        raise FieldError(
            f"{who_needs} the field{'s' * (len(names) > 1)} {' and '.join(map(repr, names))}, "
            f"but they are {', '.join(map(repr, schema))}; `rename` gives a view under other names"
        )


def number_field(source: Source, name: str, user: str, may_be_text: bool = False) -> str:
    """The stored name of a field that must be one number per step."""
    schema, stored = source._fields()
    require_fields(schema, f"{user} needs", name)
    field = schema.get(name)
    refused = (np.float16,) if may_be_text else (np.float16, TEXT)
    if field is None or field.shape != () or field.dtype in refused:
        raise InputError(
            f"{user} needs one integer, float32 or float64 per step, but {name!r} is "
            f"{field or 'a nest'}"
        )
    source._load([name])
    return stored[name]


def label_field(source: Source, name: str, user: str) -> str:
    """The stored name of a field whose values are compared between steps."""
    schema, stored = source._fields()
    if schema[name].ragged or stored[name] in source._store.fetched:
        raise InputError(
            f"{user} needs text or a few numbers per step, but {name!r} is {schema[name]}"
        )
    source._load([name])
    return stored[name]

"""Fields that kernels calculate with."""

import numpy as np

from ..checks import TEXT
from ..errors import FieldError, InputError
from ..store.source import Source


def number_field(source: Source, name: str, user: str, may_be_text: bool = False) -> str:
    """The stored name of a field that must be one number per step."""
    schema, stored = source._fields()
    if not schema.under(name):
        raise FieldError(
            f"{user} needs the field {name!r}, but they are {', '.join(map(repr, schema))}; "
            "`rename` gives a view under other names"
        )
    field = schema.get(name) if name in schema else None
    refused = (np.float16,) if may_be_text else (np.float16, TEXT)
    if field is None or field.shape != () or field.dtype in refused:
        raise InputError(
            f"{user} needs one integer, float32 or float64 per step, but {name!r} is "
            f"{field or 'a nest'}"
        )
    return stored[name]

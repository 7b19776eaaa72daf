"""Every use of a raw pointer: shared structs, spans, and intrinsics on their bytes.

Passing an array to a kernel costs more than storing a step, so a kernel takes the address of one
`Struct` and reaches the rest through it. With NUMBA_BOUNDSCHECK=1, every access is checked.
"""

from .arguments import dtype_code, point_at
from .buffers import FINDER, Place, find_arrays
from .intrinsics import (
    at,
    bytes_at,
    call,
    clear,
    copy,
    equal,
    fetch_add,
    greater,
    lesser,
    load,
    part,
    prefetch,
    records,
    span,
    store,
    variable,
)
from .lanes import Lanes, load_lanes, spread, store_lanes, unless
from .structs import Bytes, Float32, Int32, Span, Struct, share

__all__ = [
    "FINDER",
    "Bytes",
    "Float32",
    "Int32",
    "Lanes",
    "Place",
    "Span",
    "Struct",
    "at",
    "bytes_at",
    "call",
    "clear",
    "copy",
    "dtype_code",
    "equal",
    "fetch_add",
    "find_arrays",
    "greater",
    "lesser",
    "load",
    "load_lanes",
    "part",
    "point_at",
    "prefetch",
    "records",
    "share",
    "span",
    "spread",
    "store",
    "store_lanes",
    "unless",
    "variable",
]

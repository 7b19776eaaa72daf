"""Reading the numbers and arrays that a user passes, whatever their types."""

import ctypes
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from .structs import (
    I64,
    StructType,
    intrinsic,
    locate,
    make_span,
    member,
    read,
    typed,
)

_DTYPE, _IS_NATIVE = "dtype", "isnative"


def dtype_code(dtype: Any) -> int:
    """A number that kernels compare in place of a dtype."""
    return ord(np.dtype(dtype).kind) * 100 + int(np.dtype(dtype).itemsize)


def _is_native(context: Any, builder: Any, array: Any, dtype: np.dtype[Any]) -> Any:
    """Ask Python for an array's byte order, which Numba's dispatcher overlooks."""
    python = context.get_python_api(builder)

    def lasting(value: Any) -> Any:
        return builder.inttoptr(I64(id(value)), python.pyobj)

    actual = python.object_getattr(array, lasting(_DTYPE))
    native = cgutils.alloca_once_value(builder, cgutils.true_bit)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned("!=", actual, lasting(dtype))):
        answer = python.object_getattr(actual, lasting(_IS_NATIVE))
        builder.store(builder.icmp_unsigned("==", answer, lasting(True)), native)
        python.decref(answer)
    python.decref(actual)
    return builder.load(native)


def _copy_in_order(context: Any, builder: Any, kind: Any, view: Any, to: Any) -> None:
    """Copy a strided array's items to consecutive addresses."""
    shape = cgutils.unpack_tuple(builder, view.shape, kind.ndim)
    cursor = cgutils.alloca_once_value(builder, builder.bitcast(to, view.data.type))
    with cgutils.loop_nest(builder, shape, I64) as position:
        value = builder.load(
            cgutils.get_item_pointer(context, builder, kind, view, position), align=1
        )
        builder.store(value, builder.load(cursor))
        builder.store(builder.gep(builder.load(cursor), [I64(1)]), cursor)


@intrinsic
def point_at(typing: Any, inputs: Any, values: Any) -> Any:
    """`point_at(inputs, values)`: aim each input's `data` at one number or array of a tuple.

    An input is a struct with `shape`, `data`, `given` (set to the dtype code), `array` (set to the
    array's address, or 0) and `ordered` (where numbers and strided arrays are copied). Returns
    whether every value has its input's shape and this machine's byte order. It needs the GIL.
    """
    numbers = (types.Boolean, types.Integer, types.Float)
    if not all(isinstance(getattr(value, "dtype", value), numbers) for value in values):
        return None
    owner, size = StructType(inputs.item), ctypes.sizeof(inputs.item)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fits = cgutils.alloca_once_value(builder, cgutils.false_bit)
        done = builder.append_basic_block("checked")

        def expect(first: Any, second: Any) -> None:
            with builder.if_then(builder.icmp_signed("!=", first, second)):
                builder.branch(done)

        def aim(entry: Any, kind: Any, value: Any) -> None:
            is_array, dtype = isinstance(kind, types.Array), as_dtype(getattr(kind, "dtype", kind))
            view: Any = context.make_array(kind)(context, builder, value) if is_array else None
            shape = cgutils.unpack_tuple(builder, view.shape, kind.ndim) if is_array else []
            expected = read(context, builder, *member(builder, owner, entry, "shape"))
            expect(builder.extract_value(expected, 1), I64(len(shape)))
            for axis, length in enumerate(shape):
                wanted = locate(context, builder, expected, I64(axis), I64(1), 8)
                expect(length, read(context, builder, int, wanted))
            if is_array and dtype.itemsize > 1:
                expect(_is_native(context, builder, view.parent, dtype), cgutils.true_bit)

            nbytes = builder.mul(view.nitems if is_array else I64(1), I64(dtype.itemsize))
            ordered = read(context, builder, *member(builder, owner, entry, "ordered"))
            pointer = locate(context, builder, ordered, I64(0), nbytes)
            if not is_array:
                cell = typed(builder, pointer, context.get_data_type(kind))
                context.pack_value(builder, kind, value, cell)
            elif kind.layout == "C":
                pointer = view.data
            else:
                _copy_in_order(context, builder, kind, view, pointer)
            members = {
                "data": make_span(builder, pointer, nbytes),
                "given": I64(dtype_code(dtype)),
                "array": builder.ptrtoint(view.data, I64) if is_array else I64(0),
            }
            for name, content in members.items():
                field = member(builder, owner, entry, name)[1]
                builder.store(content, typed(builder, field, content.type))

        for position, kind in enumerate(values):
            entry = locate(context, builder, args[0], I64(position), I64(1), size)
            aim(entry, kind, builder.extract_value(args[1], position))
        builder.store(cgutils.true_bit, fits)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(fits)

    return types.boolean(inputs, values), generate

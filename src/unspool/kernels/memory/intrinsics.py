"""What kernels can do with addresses and bytes."""

import ctypes
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .structs import (
    I8,
    I32,
    I64,
    Byte,
    Float32,
    SpanType,
    c_type,
    intrinsic,
    item,
    locate,
    make_span,
    typed,
)

# Numba compiles a helper anew for each literal that it is passed, unless it is wrapped in this.
variable = cast(Callable[[int], int], np.int64)


@intrinsic
def at(typing: Any, cls: Any, address: Any) -> Any:
    """`at(cls, address)`: the struct of that class at that address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], cgutils.voidptr_t)

    return cls.instance_type(cls, types.int64), generate


@intrinsic
def span(typing: Any, array: Any) -> Any:
    """`span(array)`: the items of a contiguous array, flattened."""
    kinds = {types.int64: int, types.uint8: Byte, types.float64: float, types.boolean: bool}
    kind = Float32 if array.dtype == types.float32 else kinds[array.dtype]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        return make_span(builder, view.data, view.nitems)

    return (SpanType(kind)(array), generate) if array.layout == "C" else None


@intrinsic
def bytes_at(typing: Any, address: Any, count: Any) -> Any:
    """`bytes_at(address, count)`: a span of memory that the caller keeps alive."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return make_span(builder, builder.inttoptr(args[0], cgutils.voidptr_t), args[1])

    return SpanType(Byte)(types.int64, types.int64), generate


@intrinsic
def part(typing: Any, items: Any, start: Any, count: Any) -> Any:
    """`part(items, start, count)`: a span of some of a span's items."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = ctypes.sizeof(c_type(items.item))
        return make_span(
            builder, locate(context, builder, args[0], args[1], args[2], size), args[2]
        )

    return items(items, types.int64, types.int64), generate


@intrinsic
def records(typing: Any, cls: Any, array: Any) -> Any:
    """`records(cls, array)`: the rows of a contiguous array, each as a struct of that class."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[1])
        nbytes, size = builder.mul(view.nitems, view.itemsize), ctypes.sizeof(cls.instance_type.cls)
        return make_span(builder, view.data, builder.udiv(nbytes, I64(size)))

    return (SpanType(cls.instance_type.cls)(cls, array), generate) if array.layout == "C" else None


@intrinsic
def load(typing: Any, data: Any, offset: Any, scalar: Any) -> Any:
    """`load(data, offset, np.float32)`: the number at a byte offset, aligned or not."""
    kind = scalar.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = locate(context, builder, args[0], args[1], I64(kind.bitwidth // 8))
        return builder.load(typed(builder, pointer, context.get_value_type(kind)), align=1)

    return kind(data, types.int64, scalar), generate


@intrinsic
def store(typing: Any, data: Any, offset: Any, scalar: Any, value: Any) -> Any:
    """`store(data, offset, np.float32, value)`: write a number at a byte offset."""
    kind = scalar.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = locate(context, builder, args[0], args[1], I64(kind.bitwidth // 8))
        builder.store(args[3], typed(builder, pointer, args[3].type), align=1)

    return types.none(data, types.int64, scalar, kind), generate


@intrinsic
def prefetch(typing: Any, items: Any, position: Any) -> Any:
    """`prefetch(items, position)`: start loading an item. Any position is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        offset = builder.mul(args[1], I64(ctypes.sizeof(c_type(items.item))))
        pointer = builder.gep(builder.extract_value(args[0], 0), [offset])
        shape = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], shape)
        builder.call(function, [pointer, I32(0), I32(3), I32(1)])

    return types.none(items, types.int64), generate


@intrinsic
def fetch_add(typing: Any, counters: Any, position: Any, amount: Any) -> Any:
    """`fetch_add(counters, position, amount)`: add atomically, and return the old value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = typed(builder, item(context, builder, signature, args)[1], I64)
        return builder.atomic_rmw("add", pointer, args[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), generate


@intrinsic
def call(typing: Any, function: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """`call(function, a, b, c, d)`: call the C function of four integers at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(I64, [I64] * 4)
        return builder.call(builder.inttoptr(args[0], shape.as_pointer()), args[1:])

    return types.int64(*[types.int64] * 5), generate


def _extreme(comparison: str) -> Callable[..., Any]:
    def typer(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.icmp_signed(comparison, *args), *args)

        integers = isinstance(left, types.Integer) and isinstance(right, types.Integer)
        return (types.int64(types.int64, types.int64), generate) if integers else None

    return intrinsic(typer)


# `min` and `max` of two integers. Numba compiles the built-ins anew for each pair of types.
lesser, greater = _extreme("<"), _extreme(">")


def _both(context: Any, builder: Any, args: Any) -> tuple[Any, Any, Any]:
    """Two addresses and a size, from (span, offset, span, offset, size)."""
    first, second = (locate(context, builder, args[i], args[i + 1], args[4]) for i in (0, 2))
    return first, second, args[4]


@intrinsic
def equal(typing: Any, left: Any, left_at: Any, right: Any, right_at: Any, size: Any) -> Any:
    """`equal(left, offset, right, offset, size)`: whether `size` bytes are the same."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(I32, [cgutils.voidptr_t, cgutils.voidptr_t, I64])
        memcmp = cgutils.get_or_insert_function(builder.module, shape, "memcmp")
        return cgutils.is_null(builder, builder.call(memcmp, _both(context, builder, args)))

    return types.boolean(left, types.int64, right, types.int64, types.int64), generate


@intrinsic
def clear(typing: Any, data: Any, offset: Any, size: Any) -> Any:
    """`clear(data, offset, size)`: set bytes to zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, locate(context, builder, *args), args[2], 0)

    return types.none(data, types.int64, types.int64), generate


@intrinsic
def copy(typing: Any, to: Any, to_at: Any, source: Any, source_at: Any, size: Any) -> Any:
    """`copy(to, offset, source, offset, size)`: copy bytes that do not overlap.

    Small sizes are two inline moves of a power of two, one from each end.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, source, size = _both(context, builder, args)
        done = builder.append_basic_block("copied")
        for width in (4, 8, 16, 32, 64):
            beyond_least = builder.sub(size, I64(width))
            with builder.if_then(builder.icmp_unsigned("<=", beyond_least, I64(width))):
                block = ir.VectorType(I8, width)
                for offset in (0, beyond_least):
                    value = builder.load(typed(builder, source, block, offset), align=1)
                    builder.store(value, typed(builder, to, block, offset), align=1)
                builder.branch(done)
        cgutils.raw_memcpy(builder, to, source, size, 1)
        builder.branch(done)
        builder.position_at_end(done)

    return types.none(to, types.int64, source, types.int64, types.int64), generate

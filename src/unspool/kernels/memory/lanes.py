"""Adjoining floats that are worked on as one value, where the compiler would not dare to."""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types

from .structs import I8, I32, I64, intrinsic, locate, typed

Lanes = Any  # in a kernel, they take +, - and *


class LanesType(types.Type):
    def __init__(self, item: Any, count: int) -> None:
        self.item, self.count = item, count
        super().__init__(f"Lanes[{item}, {count}]")


@extending.register_model(LanesType)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        item = manager.lookup(kind.item).get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, kind.count))


def _pointer(context: Any, builder: Any, args: Any, vector: Any, size: int) -> Any:
    """The address of a vector of items of `size` bytes, from (span, position, ...)."""
    return typed(
        builder, locate(context, builder, args[0], args[1], I64(vector.count), size), vector
    )


@intrinsic
def spread(typing: Any, number: Any, count: Any) -> Any:
    """`spread(number, 8)`: that float in each of a constant number of lanes."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = LanesType(number, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(context.get_value_type(kind)(None), args[0], I32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(I32, kind.count)(None))

    return kind(number, count), generate


@intrinsic
def load_lanes(typing: Any, floats: Any, position: Any, like: Any) -> Any:
    """`load_lanes(floats, position, like)`: the floats from a position of a span."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, args, args[2].type, like.item.bitwidth // 8)
        return builder.load(pointer, align=1)

    return like(floats, types.int64, like), generate


@intrinsic
def store_lanes(typing: Any, floats: Any, position: Any, lanes: Any) -> Any:
    """`store_lanes(floats, position, lanes)`: write from a position of a span."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, args, args[2].type, lanes.item.bitwidth // 8)
        builder.store(args[2], pointer, align=1)

    return types.none(floats, types.int64, lanes), generate


@intrinsic
def unless(typing: Any, flags: Any, position: Any, lanes: Any) -> Any:
    """`unless(flags, position, lanes)`: 0 where the flags from that position are set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(I8, lanes.count)
        loaded = builder.load(_pointer(context, builder, args, vector, 1), align=1)
        is_clear = builder.icmp_unsigned("==", loaded, vector(None))
        return builder.select(is_clear, args[2], args[2].type(None))

    return lanes(flags, types.int64, lanes), generate


def _define(function: Any, instruction: str) -> None:
    @extending.type_callable(function)
    def typer(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, LanesType) and left == right else None

    @extending.lower_builtin(function, LanesType, LanesType)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=["contract"])  # products may be fused


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

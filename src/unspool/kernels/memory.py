"""Every use of a raw pointer: shared structs, spans, and intrinsics on their bytes.

Passing an array to a kernel costs more than storing a step, so a kernel takes the address of one
`Struct` and reaches the rest through it. With NUMBA_BOUNDSCHECK=1, every access is checked.
"""

import ctypes
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, cast, get_args, get_origin

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.np.numpy_support import as_dtype
from numpy.typing import NDArray

T = TypeVar("T")

Int32 = Annotated[int, "int32"]
Byte = Annotated[int, "uint8"]
Float32 = Annotated[float, "float32"]

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
# Annotation: (C type, type in memory, type in a kernel).
_SCALARS: dict[Any, tuple[Any, Any, Any]] = {
    int: (ctypes.c_int64, types.int64, types.int64),
    Int32: (ctypes.c_int32, types.int32, types.int64),
    Byte: (ctypes.c_uint8, types.uint8, types.int64),
    float: (ctypes.c_double, types.float64, types.float64),
    Float32: (ctypes.c_float, types.float32, types.float64),
    bool: (ctypes.c_bool, types.uint8, types.boolean),
}


class _StructClass(type(ctypes.Structure)):  # type: ignore[misc]
    """Lays out a struct from its annotations."""

    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        if members := cls.__annotations__:
            cls._fields_ = [(name, _c_type(kind)) for name, kind in members.items()]


class Struct(ctypes.Structure, metaclass=_StructClass):
    """A record that Python and kernels share.

    The annotations are the layout: `int`, `Int32`, `float`, `bool`, or a `Span` of those or of
    structs. ctypes keeps whatever is assigned to a span field alive as long as the struct.
    """

    @property
    def address(self) -> int:
        return ctypes.addressof(self)


class Span(ctypes.Structure, Generic[T]):
    """A pointer and a count. Only kernels index it; Python keeps using the array behind it."""

    _fields_ = (
        ("pointer", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("owner", ctypes.py_object),
    )

    if TYPE_CHECKING:

        def __len__(self) -> int: ...
        def __getitem__(self, position: int) -> T: ...
        def __setitem__(self, position: int, value: T) -> None: ...


Bytes = Span[Byte]


def share(items: "NDArray[Any] | ctypes.Array[Any]") -> Span[Any]:
    """A span of the items of a contiguous one-dimensional array."""
    pointer = items.ctypes.data if isinstance(items, np.ndarray) else ctypes.addressof(items)
    return Span(pointer, len(items), [items])


def _c_type(kind: Any) -> Any:
    return _SCALARS[kind][0] if kind in _SCALARS else get_origin(kind) or kind


class _StructType(types.Type):
    def __init__(self, cls: Any) -> None:
        self.cls = cls
        super().__init__(cls.__name__)


class _SpanType(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Span[{_c_type(item).__name__}]")


extending.register_model(_StructType)(extending.models.OpaqueModel)
extending.typeof_impl.register(_StructClass, lambda cls, _: types.TypeRef(_StructType(cls)))


@extending.register_model(_SpanType)
class _SpanModel(extending.models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("pointer", types.voidptr), ("count", types.int64)])


def _kernel_type(kind: Any) -> Any:
    if kind in _SCALARS:
        return _SCALARS[kind][2]
    return _SpanType(*get_args(kind)) if get_origin(kind) is Span else _StructType(kind)


def _typed(builder: Any, pointer: Any, llvm_type: Any, offset: Any = 0) -> Any:
    offset = _I64(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(pointer, [offset]), llvm_type.as_pointer())


def _read(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    wanted = _kernel_type(kind)
    if isinstance(wanted, _StructType):
        return pointer
    stored = _SCALARS[kind][1] if kind in _SCALARS else wanted
    value = builder.load(_typed(builder, pointer, context.get_value_type(stored)))
    return context.cast(builder, value, stored, wanted)


def _write(context: Any, builder: Any, kind: Any, pointer: Any, value: Any, given: Any) -> None:
    stored = _SCALARS[kind][1] if kind in _SCALARS else _kernel_type(kind)
    value = context.cast(builder, value, given, stored)
    builder.store(value, _typed(builder, pointer, value.type))


def _member(builder: Any, owner: _StructType, pointer: Any, name: str) -> tuple[Any, Any]:
    offset = _I64(getattr(owner.cls, name).offset)
    return owner.cls.__annotations__[name], builder.gep(pointer, [offset])


def _locate(context: Any, builder: Any, span: Any, start: Any, count: Any, size: int = 1) -> Any:
    """The address of `count` items of `size` bytes, from item `start` of a span."""
    if numba.config.BOUNDSCHECK:
        beyond = builder.icmp_signed(">", builder.add(start, count), builder.extract_value(span, 1))
        negative = builder.icmp_signed("<", builder.or_(start, count), _I64(0))
        with cgutils.if_unlikely(builder, builder.or_(beyond, negative)):
            context.call_conv.return_user_exc(builder, IndexError, ("outside the span",))
    return builder.gep(builder.extract_value(span, 0), [builder.mul(start, _I64(size))])


def _item(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    kind = signature.args[0].item
    position = context.cast(builder, args[1], signature.args[1], types.int64)
    return kind, _locate(context, builder, args[0], position, _I64(1), ctypes.sizeof(_c_type(kind)))


@extending.infer_getattr
class _Members(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, owner: _StructType, name: str) -> Any:
        return _kernel_type(owner.cls.__annotations__[name])


@extending.lower_getattr_generic(_StructType)
def _get_member(context: Any, builder: Any, owner: Any, pointer: Any, name: str) -> Any:
    return _read(context, builder, *_member(builder, owner, pointer, name))


@extending.lower_setattr_generic(_StructType)
def _set_member(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, pointer = _member(builder, signature.args[0], args[0], name)
    _write(context, builder, kind, pointer, args[1], signature.args[1])


@extending.type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    return lambda span, at: _kernel_type(span.item) if isinstance(span, _SpanType) else None


@extending.type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    return lambda span, at, value: types.none if isinstance(span, _SpanType) else None


@extending.type_callable(len)
def _type_len(context: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, _SpanType) else None


@extending.lower_builtin(operator.getitem, _SpanType, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _read(context, builder, *_item(context, builder, signature, args))


@extending.lower_builtin(operator.setitem, _SpanType, types.Integer, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, args: Any) -> None:
    _write(context, builder, *_item(context, builder, signature, args), args[2], signature.args[2])


@extending.lower_builtin(len, _SpanType)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


def _intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], extending.intrinsic(typer))


@_intrinsic
def at(typing: Any, cls: Any, address: Any) -> Any:
    """`at(cls, address)`: the struct of that class at that address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], cgutils.voidptr_t)

    return cls.instance_type(cls, types.int64), generate


@_intrinsic
def span(typing: Any, array: Any) -> Any:
    """`span(array)`: the items of a contiguous array, flattened."""
    kinds = {types.int64: int, types.uint8: Byte, types.float64: float, types.boolean: bool}
    kind = Float32 if array.dtype == types.float32 else kinds[array.dtype]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        return _make_span(builder, view.data, view.nitems)

    return (_SpanType(kind)(array), generate) if array.layout == "C" else None


def _make_span(builder: Any, pointer: Any, count: Any) -> Any:
    return cgutils.pack_struct(builder, [builder.bitcast(pointer, cgutils.voidptr_t), count])


@_intrinsic
def load(typing: Any, data: Any, offset: Any, scalar: Any) -> Any:
    """`load(data, offset, np.float32)`: the number at a byte offset, aligned or not."""
    kind = scalar.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _locate(context, builder, args[0], args[1], _I64(kind.bitwidth // 8))
        return builder.load(_typed(builder, pointer, context.get_value_type(kind)), align=1)

    return kind(data, types.int64, scalar), generate


@_intrinsic
def store(typing: Any, data: Any, offset: Any, scalar: Any, value: Any) -> Any:
    """`store(data, offset, np.float32, value)`: write a number at a byte offset."""
    kind = scalar.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _locate(context, builder, args[0], args[1], _I64(kind.bitwidth // 8))
        builder.store(args[3], _typed(builder, pointer, args[3].type), align=1)

    return types.none(data, types.int64, scalar, kind), generate


@_intrinsic
def prefetch(typing: Any, items: Any, position: Any) -> Any:
    """`prefetch(items, position)`: start loading an item. Any position is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        offset = builder.mul(args[1], _I64(ctypes.sizeof(_c_type(items.item))))
        pointer = builder.gep(builder.extract_value(args[0], 0), [offset])
        shape = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], shape)
        builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.none(items, types.int64), generate


@_intrinsic
def fetch_add(typing: Any, counters: Any, position: Any, amount: Any) -> Any:
    """`fetch_add(counters, position, amount)`: add atomically, and return the old value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _typed(builder, _item(context, builder, signature, args)[1], _I64)
        return builder.atomic_rmw("add", pointer, args[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), generate


@_intrinsic
def call(typing: Any, function: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """`call(function, a, b, c, d)`: call the C function of four integers at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(_I64, [_I64] * 4)
        return builder.call(builder.inttoptr(args[0], shape.as_pointer()), args[1:])

    return types.int64(*[types.int64] * 5), generate


def _extreme(comparison: str) -> Callable[..., Any]:
    def typer(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.icmp_signed(comparison, *args), *args)

        integers = isinstance(left, types.Integer) and isinstance(right, types.Integer)
        return (types.int64(types.int64, types.int64), generate) if integers else None

    return _intrinsic(typer)


# `min` and `max` of two integers. Numba compiles the built-ins anew for each pair of types.
lesser, greater = _extreme("<"), _extreme(">")


def _both(context: Any, builder: Any, args: Any) -> tuple[Any, Any, Any]:
    """Two addresses and a size, from (span, offset, span, offset, size)."""
    first, second = (_locate(context, builder, args[i], args[i + 1], args[4]) for i in (0, 2))
    return first, second, args[4]


@_intrinsic
def equal(typing: Any, left: Any, left_at: Any, right: Any, right_at: Any, size: Any) -> Any:
    """`equal(left, offset, right, offset, size)`: whether `size` bytes are the same."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(_I32, [cgutils.voidptr_t, cgutils.voidptr_t, _I64])
        memcmp = cgutils.get_or_insert_function(builder.module, shape, "memcmp")
        return cgutils.is_null(builder, builder.call(memcmp, _both(context, builder, args)))

    return types.boolean(left, types.int64, right, types.int64, types.int64), generate


@_intrinsic
def copy(typing: Any, to: Any, to_at: Any, source: Any, source_at: Any, size: Any) -> Any:
    """`copy(to, offset, source, offset, size)`: copy bytes that do not overlap.

    Small sizes are two inline moves of a power of two, one from each end.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, source, size = _both(context, builder, args)
        done = builder.append_basic_block("copied")
        for width in (4, 8, 16, 32, 64):
            beyond_least = builder.sub(size, _I64(width))
            with builder.if_then(builder.icmp_unsigned("<=", beyond_least, _I64(width))):
                block = ir.VectorType(_I8, width)
                for offset in (0, beyond_least):
                    value = builder.load(_typed(builder, source, block, offset), align=1)
                    builder.store(value, _typed(builder, to, block, offset), align=1)
                builder.branch(done)
        cgutils.raw_memcpy(builder, to, source, size, 1)
        builder.branch(done)
        builder.position_at_end(done)

    return types.none(to, types.int64, source, types.int64, types.int64), generate


def dtype_code(dtype: Any) -> int:
    """A number that kernels compare in place of a dtype."""
    return ord(np.dtype(dtype).kind) * 100 + int(np.dtype(dtype).itemsize)


@_intrinsic
def point_at(typing: Any, inputs: Any, values: Any) -> Any:
    """`point_at(inputs, values)`: aim each input's `data` at one number or array of a tuple.

    An input is a struct with `data`, `given` (set to the dtype code), `array` (set to the
    address, or 0 for a number), `scalar` (holds a number) and `shape`. Returns whether every
    value has its input's shape.
    """
    numbers = (types.Boolean, types.Integer, types.Float)
    if not all(isinstance(getattr(value, "dtype", value), numbers) for value in values):
        return None
    owner = _StructType(inputs.item)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if any(getattr(kind, "layout", "C") != "C" for kind in values):
            return cgutils.false_bit
        fits = cgutils.alloca_once_value(builder, cgutils.false_bit)
        done = builder.append_basic_block("checked")

        def expect(first: Any, second: Any) -> None:
            with builder.if_then(builder.icmp_signed("!=", first, second)):
                builder.branch(done)

        for position, kind in enumerate(values):
            value = builder.extract_value(args[1], position)
            size = ctypes.sizeof(inputs.item)
            entry = _locate(context, builder, args[0], _I64(position), _I64(1), size)
            if isinstance(kind, types.Array):
                view = context.make_array(kind)(context, builder, value)
                dtype, pointer, count = as_dtype(kind.dtype), view.data, view.nitems
                shape = cgutils.unpack_tuple(builder, view.shape, kind.ndim)
                array = builder.ptrtoint(pointer, _I64)
            else:
                dtype, count, shape, array = as_dtype(kind), _I64(1), [], _I64(0)
                pointer = _member(builder, owner, entry, "scalar")[1]
                cell = _typed(builder, pointer, context.get_data_type(kind))
                context.pack_value(builder, kind, value, cell)
            data = _make_span(builder, pointer, builder.mul(count, _I64(dtype.itemsize)))
            for name, member in (
                ("data", data),
                ("given", _I64(dtype_code(dtype))),
                ("array", array),
            ):
                field = _member(builder, owner, entry, name)[1]
                builder.store(member, _typed(builder, field, member.type))
            expected = _read(context, builder, *_member(builder, owner, entry, "shape"))
            expect(builder.extract_value(expected, 1), _I64(len(shape)))
            for axis, length in enumerate(shape):
                wanted = _locate(context, builder, expected, _I64(axis), _I64(1), 8)
                expect(length, _read(context, builder, int, wanted))
        builder.store(cgutils.true_bit, fits)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(fits)

    return types.boolean(inputs, values), generate

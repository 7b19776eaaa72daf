"""Structs and spans, and how Numba types and reaches their members."""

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
from numpy.typing import NDArray

T = TypeVar("T")

Int32 = Annotated[int, "int32"]
Byte = Annotated[int, "uint8"]
Float32 = Annotated[float, "float32"]

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
# Annotation: (C type, type in memory, type in a kernel).
_SCALARS: dict[Any, tuple[Any, Any, Any]] = {
    int: (ctypes.c_int64, types.int64, types.int64),
    Int32: (ctypes.c_int32, types.int32, types.int64),
    Byte: (ctypes.c_uint8, types.uint8, types.int64),
    float: (ctypes.c_double, types.float64, types.float64),
    Float32: (ctypes.c_float, types.float32, types.float32),
    bool: (ctypes.c_bool, types.uint8, types.boolean),
}


if TYPE_CHECKING:
    from _ctypes import _PyCStructType
else:
    _PyCStructType = type(ctypes.Structure)


class _StructClass(_PyCStructType):
    """Lays out a struct from its annotations."""

    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        if members := cls.__annotations__:
            cls._fields_ = [(name, c_type(kind)) for name, kind in members.items()]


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


def c_type(kind: Any) -> Any:
    return _SCALARS[kind][0] if kind in _SCALARS else get_origin(kind) or kind


class StructType(types.Type):
    def __init__(self, cls: Any) -> None:
        self.cls = cls
        super().__init__(cls.__name__)


class SpanType(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Span[{c_type(item).__name__}]")


extending.register_model(StructType)(extending.models.OpaqueModel)
extending.typeof_impl.register(_StructClass, lambda cls, _: types.TypeRef(StructType(cls)))


@extending.register_model(SpanType)
class _SpanModel(extending.models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("pointer", types.voidptr), ("count", types.int64)])


def _kernel_type(kind: Any) -> Any:
    if kind in _SCALARS:
        return _SCALARS[kind][2]
    return SpanType(*get_args(kind)) if get_origin(kind) is Span else StructType(kind)


def typed(builder: Any, pointer: Any, llvm_type: Any, offset: Any = 0) -> Any:
    offset = I64(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(pointer, [offset]), llvm_type.as_pointer())


def read(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    wanted = _kernel_type(kind)
    if isinstance(wanted, StructType):
        return pointer
    stored = _SCALARS[kind][1] if kind in _SCALARS else wanted
    value = builder.load(typed(builder, pointer, context.get_value_type(stored)))
    return context.cast(builder, value, stored, wanted)


def _write(context: Any, builder: Any, kind: Any, pointer: Any, value: Any, given: Any) -> None:
    stored = _SCALARS[kind][1] if kind in _SCALARS else _kernel_type(kind)
    value = context.cast(builder, value, given, stored)
    builder.store(value, typed(builder, pointer, value.type))


def member(builder: Any, owner: StructType, pointer: Any, name: str) -> tuple[Any, Any]:
    offset = I64(getattr(owner.cls, name).offset)
    return owner.cls.__annotations__[name], builder.gep(pointer, [offset])


def locate(context: Any, builder: Any, span: Any, start: Any, count: Any, size: int = 1) -> Any:
    """The address of `count` items of `size` bytes, from item `start` of a span."""
    if numba.config.BOUNDSCHECK:
        beyond = builder.icmp_signed(">", builder.add(start, count), builder.extract_value(span, 1))
        negative = builder.icmp_signed("<", builder.or_(start, count), I64(0))
        with cgutils.if_unlikely(builder, builder.or_(beyond, negative)):
            context.call_conv.return_user_exc(builder, IndexError, ("outside the span",))
    return builder.gep(builder.extract_value(span, 0), [builder.mul(start, I64(size))])


def item(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    kind = signature.args[0].item
    position = context.cast(builder, args[1], signature.args[1], types.int64)
    return kind, locate(context, builder, args[0], position, I64(1), ctypes.sizeof(c_type(kind)))


@extending.infer_getattr
class _Members(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        return _kernel_type(owner.cls.__annotations__[name])


@extending.lower_getattr_generic(StructType)
def _get_member(context: Any, builder: Any, owner: Any, pointer: Any, name: str) -> Any:
    return read(context, builder, *member(builder, owner, pointer, name))


@extending.lower_setattr_generic(StructType)
def _set_member(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, pointer = member(builder, signature.args[0], args[0], name)
    _write(context, builder, kind, pointer, args[1], signature.args[1])


@extending.type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    return lambda span, at: _kernel_type(span.item) if isinstance(span, SpanType) else None


@extending.type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    return lambda span, at, value: types.none if isinstance(span, SpanType) else None


@extending.type_callable(len)
def _type_len(context: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, SpanType) else None


@extending.lower_builtin(operator.getitem, SpanType, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return read(context, builder, *item(context, builder, signature, args))


@extending.lower_builtin(operator.setitem, SpanType, types.Integer, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, args: Any) -> None:
    _write(context, builder, *item(context, builder, signature, args), args[2], signature.args[2])


@extending.lower_builtin(len, SpanType)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


def make_span(builder: Any, pointer: Any, count: Any) -> Any:
    return cgutils.pack_struct(builder, [builder.bitcast(pointer, cgutils.voidptr_t), count])


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], extending.intrinsic(typer))

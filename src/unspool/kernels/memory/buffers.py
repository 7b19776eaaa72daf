"""Finding the bytes of many arrays in one call, through Python's buffer protocol."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from .intrinsics import at, bytes_at, call, equal, greater, load, records
from .structs import Int32, Struct

_CONTIGUOUS_WITH_FORMAT = 0x3C  # PyBUF_C_CONTIGUOUS | PyBUF_FORMAT


class View(Struct):
    """`Py_buffer`, whose layout is part of the stable ABI."""

    buf: int
    obj: int
    len: int
    itemsize: int
    readonly: Int32
    ndim: Int32
    format: int
    shape: int
    strides: int
    suboffsets: int
    internal: int


class Finder(Struct):
    """Functions of Python's C API, and room for views. The GIL guards it."""

    get_item: int
    get_buffer: int
    release: int
    clear_error: int
    first: int  # the addresses of two `View`s
    other: int


class Place(Struct):
    address: int
    length: int  # of axis 0


_VIEWS = View(), View()
_FUNCTIONS = "PyList_GetItem", "PyObject_GetBuffer", "PyBuffer_Release", "PyErr_Clear"
FINDER = Finder(
    *(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _FUNCTIONS),
    *(view.address for view in _VIEWS),
)


@kernel
def find_arrays(address: int, arrays: int, places: NDArray[np.int64]) -> int:
    """Fill `places` [B, 2] from the list of NumPy arrays whose `id` is `arrays`.

    Returns the longest length, or -1 unless all are contiguous and differ only in that.
    """
    finder, out, longest, held = at(Finder, address), records(Place, places), 0, False
    first = at(View, finder.first)
    for i in range(len(out)):
        target = finder.other if i else finder.first
        item, view = call(finder.get_item, arrays, i, 0, 0), at(View, target)
        if np.int32(call(finder.get_buffer, item, target, _CONTIGUOUS_WITH_FORMAT, 0)):
            call(finder.clear_error, 0, 0, 0, 0)
            longest = -1
            break
        held, size = True, 8 * view.ndim
        alike = view.ndim == first.ndim and view.ndim > 0
        # A native number's format is one letter, so compare two bytes: that and the end.
        alike = alike and equal(bytes_at(view.format, 2), 0, bytes_at(first.format, 2), 0, 2)
        shape = bytes_at(view.shape, size)
        alike = alike and equal(shape, 8, bytes_at(first.shape, size), 8, size - 8)
        if alike and bytes_at(view.format, 2)[1] == 0:
            out[i].address, out[i].length = view.buf, load(shape, 0, np.int64)
            longest = greater(longest, out[i].length)
        else:
            longest = -1
        if i:
            call(finder.release, target, 0, 0, 0)
        if longest < 0:
            break
    if held:
        call(finder.release, finder.first, 0, 0, 0)
    return longest

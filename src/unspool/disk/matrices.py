"""Matrices of bytes, stored as segments of rows or, if tiny, in the JSON that lists them."""

import base64
import math
import mmap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..checks import Array
from ..dataset.reading import reading
from ..dataset.threads import run_all
from ..kernels.index import Ints
from ..limits import cores, require_memory
from . import manifest
from .folder import THREADS, Folder
from .manifest import Json

SEGMENT_BYTES, LARGEST_INLINE, HEADER_BYTES = 4_000_000, 4_096, 128


def rows_per_segment(width: int) -> int:
    return max(SEGMENT_BYTES // max(width, 1), 1)


def header(rows: int, width: int) -> bytes:
    """That of NumPy's `.npy` format, version 1.0."""
    text = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({rows}, {width}), }}"
    return b"\x93NUMPY\x01\x00\x76\x00" + text.encode().ljust(HEADER_BYTES - 11) + b"\n"


def as_bytes(array: Array) -> Array:
    """[N, bytes per row] of an array [N, ...]."""
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return (
        array.reshape(-1)
        .view(np.uint8)
        .reshape(len(array), math.prod(array.shape[1:]) * array.itemsize)
    )


def write(
    folder: Folder, block: Array, rows: Ints | None = None, known: Sequence[str | None] = ()
) -> Json:
    """Store a matrix of bytes, or some `rows` of it. `known` names segments that are unchanged."""
    count, width = len(block if rows is None else rows), block.shape[1]
    described: Json = {"rows": count, "width": width}
    if count * width <= LARGEST_INLINE:
        data = (block if rows is None else block[rows]).tobytes()
        return described | {"inline": base64.b64encode(data).decode()}
    each = rows_per_segment(width)
    names = [""] * -(-count // each)

    def put(k: int) -> None:
        some = slice(k * each, (k + 1) * each)
        part = block[some if rows is None else rows[some]]
        names[k] = folder.put(
            [header(*part.shape), part], "npy", known[k] if k < len(known) else None
        )

    run_all([partial(put, k) for k in range(len(names))], min(cores(), THREADS))
    return described | {"each": each, "segments": names}


def whole_number(value: Any, least: int = 0, most: int = 2**62) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{value!r} stands where an integer from {least:,} to {most:,} belongs")
    return value


class Matrix:
    """One that is stored. No byte of it is given out before its checksum is tested."""

    def __init__(self, folder: Path, described: Json) -> None:
        self.rows, self.width = whole_number(described["rows"]), whole_number(described["width"])
        self._folder = folder
        self._inline: Array | None = None
        self.names: list[str] = []
        self._verified: set[int] = set()
        if "inline" in described:
            data = np.frombuffer(base64.b64decode(described["inline"], validate=True), np.uint8)
            self._inline = data.reshape(self.rows, self.width)
            self.each = max(self.rows, 1)
            return
        self.each, self.names = whole_number(described["each"], 1), list(described["segments"])
        if len(self.names) != -(-self.rows // self.each) or not self.width:
            raise ValueError("a matrix lacks some of its segments")
        if not all(map(manifest.SEGMENT.fullmatch, self.names)):
            raise ValueError("a matrix names a file that is no segment")

    def __len__(self) -> int:
        """The number of its pieces."""
        return -(-self.rows // self.each)

    def span(self, k: int) -> slice:
        return slice(k * self.each, min((k + 1) * self.each, self.rows))

    def check_sizes(self) -> None:
        """Call this before memory is set aside on the manifest's word."""
        for k in range(len(self.names)):
            with reading(self._folder / self.names[k]):
                self._checked(k)

    def _checked(self, k: int) -> Path:
        file, span = self._folder / self.names[k], self.span(k)
        size, expected = file.stat().st_size, HEADER_BYTES + (span.stop - span.start) * self.width
        if size != expected:
            raise ValueError(f"it has {size:,} bytes, not {expected:,}")
        return file

    def read_into(self, k: int, out: Array) -> None:
        """Piece k, into a contiguous matrix of its shape."""
        if self._inline is not None:
            out[:] = self._inline
            return
        with reading(self._folder / self.names[k]), (file := self._checked(k)).open("rb") as opened:
            start = opened.read(HEADER_BYTES)
            opened.readinto(out.data)
            manifest.verify(file, [start, out])

    def whole(self, dtype: DTypeLike = np.uint8, width: int | None = None) -> Array:
        """[rows, width / itemsize]"""
        if width not in (None, self.width):
            raise ValueError(f"a matrix is {self.width} bytes wide, not {width}")
        if self._inline is not None:
            return self._inline.copy().view(dtype)
        self.check_sizes()
        require_memory(self.rows * self.width, "a table", "use a larger machine")
        out = np.empty((self.rows, self.width), np.uint8)
        run_all([partial(self.read_into, k, out[self.span(k)]) for k in range(len(self))], cores())
        return out.view(dtype)

    def mapped(self, k: int, keep: Callable[[Any, Callable[[], Array]], Array]) -> Array:
        """Piece k, without reading more of it than its first test. `keep` holds open files."""
        return (
            self._inline if self._inline is not None else keep(self.names[k], partial(self._map, k))
        )

    def _map(self, k: int) -> Array:
        with reading(self._folder / self.names[k]), (file := self._checked(k)).open("rb") as opened:
            data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
            if k not in self._verified:
                manifest.verify(file, [data])
                self._verified.add(k)
        return np.frombuffer(data, np.uint8, offset=HEADER_BYTES).reshape(-1, self.width)

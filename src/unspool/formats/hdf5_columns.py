"""Columns of HDF5 files."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from ..checks import TEXT, Array
from ..dataset.layout import Column, Values
from ..kernels.index import Ints
from ..limits import require_memory
from ..schema import Field
from . import pictures
from .columns import LARGE_ROW, block_rows, from_blocks
from .hdf5 import array_at, opened
from .request import Request


class Place(NamedTuple):
    """An episode's array has `rows` rows, and its step 0 is row `start`."""

    file: Path
    name: str
    rows: int
    start: int = 0
    spare: bool = False  # it may have one more row, before those


class Hdf5:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.skipped: dict[str, str] = {}

    def file(self, path: Path) -> Any:
        return self._request.handle(path, partial(opened, path))

    def column(
        self, name: str, sample: int, place_of: Callable[[int], Place], required: bool = False
    ) -> Column | None:
        """The column that one episode shows, or None if it is not one value per step."""
        place = place_of(sample)
        array = h5py.Dataset(array_at(self.file(place.file), place.name))
        try:
            if not required:
                _spare_rows(array, place)
            field, is_encoded = _field_of(array)
        except ValueError as error:
            if required:
                raise ValueError(f"{place.name}: {error}") from None
            self.skipped[name] = str(error)
            return None
        chunk = array.chunks[0] if array.chunks else 1
        size = chunk if is_encoded else block_rows(field, chunk)
        stored = partial(
            self._read, place_of, field, size, is_encoded, name in self._request.sparse
        )
        if is_encoded:
            return pictures.picture_column(field, lambda *at: map(bytes, stored(*at)), size)
        return Column(field, stored, stride=size, is_serial=True)

    def _read(
        self,
        place_of: Callable[[int], Place],
        field: Field,
        size: int,
        is_encoded: bool,
        is_sparse: bool,
        episode: int,
        steps: Ints,
    ) -> Values:
        place, lazily = place_of(episode), is_encoded or field.nbytes > LARGE_ROW
        array = h5py.Dataset(array_at(self.file(place.file), place.name), readonly=True)
        rows = steps + (place.start + _spare_rows(array, place))
        if not is_encoded and array.shape[1:] != field.stored_shape and not field.is_frame:
            raise ValueError(f"its rows have shape {array.shape[1:]}, but {field.shape} elsewhere")
        if array.dtype.hasobject or field.dtype == TEXT:
            return _objects(array, rows, field)

        is_whole = self._request.blocks.get(place[:2], partial(_is_whole, array))

        def read(k: int) -> Array:
            start, stop = k * size, min((k + 1) * size, len(array))
            needed = (stop - start) * math.prod(array.shape[1:]) * array.dtype.itemsize
            require_memory(4 * needed, "a chunk of it", "it must be damaged")
            if not (is_sparse or is_whole):
                _check_written(array, start, stop)
            return np.asarray(array[start:stop])

        def kept(k: int) -> Array:
            return self._request.blocks.get((place.file, place.name, k), partial(read, k))

        is_shared = size > 1 and len(steps) < place.rows - 1
        return from_blocks(rows, size, kept if is_shared else read, lazily)


def _objects(array: Any, rows: Ints, field: Field) -> Values:
    """Rows of text, of lists, or of encoded pictures, which are read one by one."""
    if field.dtype == TEXT:
        return np.asarray(array.asstr("utf-8")[rows[0] : rows[-1] + 1][rows - rows[0]])
    if field.ragged:
        return list(array[rows[0] : rows[-1] + 1][rows - rows[0]])
    return (array[row] for row in rows.tolist())


def _spare_rows(array: Any, place: Place) -> int:
    spare = (array.shape or (0,))[0] - place.rows
    if not 0 <= spare <= place.spare:
        raise ValueError(f"it has {spare + place.rows:,} rows, not {place.rows:,}")
    return int(spare)


def _field_of(array: Any) -> tuple[Field, bool]:
    """An array's field, and whether its rows are encoded pictures."""
    dtype, shape = array.dtype, array.shape[1:]
    item = h5py.check_vlen_dtype(dtype)
    is_text = h5py.check_string_dtype(dtype) is not None
    is_bytes = (len(shape) == 1 and dtype == np.uint8) or (
        not shape and (is_text or item == np.uint8)
    )
    is_readable = len(array) and math.prod(shape) * dtype.itemsize < pictures.MOST_PIXELS
    if is_bytes and is_readable and pictures.is_picture(first := bytes(array[0])):
        return pictures.field_of(first), True
    if is_text or item is None:
        return Field(shape, TEXT if is_text else dtype), False
    return Field((None, *shape), item), False


def _is_whole(array: Any) -> np.bool_:
    """HDF5 gives zeros for what a crashed recording never wrote."""
    if array.chunks is None:
        return np.bool_(array.id.get_storage_size() or not array.size)
    counts = (-(-size // each) for size, each in zip(array.shape, array.chunks, strict=True))
    return np.bool_(array.id.get_num_chunks() >= math.prod(counts))


def _check_written(array: Any, start: int, stop: int) -> None:
    """Refuse rows of an array that is not whole, unless all their chunks are there."""
    chunks = array.chunks or ()
    grid = [range(0, size, each) for size, each in zip(array.shape[1:], chunks[1:], strict=False)]
    if not chunks or not all(
        array.id.get_chunk_info_by_coord(corner).size
        for corner in product(range(start - start % chunks[0], stop, chunks[0]), *grid)
    ):
        raise ValueError(
            f"rows between {start:,} and {stop:,} were never written; if they stand for zeros, "
            "give the array's name in the file as `sparse=`"
        )

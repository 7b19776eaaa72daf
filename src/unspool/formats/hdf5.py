"""Columns of HDF5 files. h5py's low-level calls take a fraction of the time of its objects."""

import math
import posixpath
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5f, h5g, h5l, h5o, h5s, h5t

from ..checks import TEXT, Array
from ..dataset.layout import Column, Values
from ..kernels.index import Ints
from ..limits import require_memory
from ..schema import Field
from . import pictures
from .columns import LARGE_ROW, block_rows, from_blocks
from .files import HDF5_SUFFIXES, children
from .request import Request

MOST_LINKS, MOST_ARRAYS, DEEPEST = 8, 10_000, 16


class Place(NamedTuple):
    """An episode's array has `rows` rows, and its step 0 is row `start`."""

    file: Path
    name: str
    rows: int
    start: int = 0
    spare: bool = False  # it may have one more row, before those


def opened(path: Path) -> Any:
    return h5f.open(bytes(path), h5f.ACC_RDONLY)


def find(file: Any, name: str, links: int = MOST_LINKS) -> Any:
    """The low-level object at a path from the root, or None. It stays within the file."""
    parts, walked, info = name.strip("/").split("/"), b"", file.links.get_info
    for depth, part in enumerate(parts):
        parent, walked = walked, walked + b"/" + part.encode()
        try:
            kind = info(walked).type
        except (KeyError, RuntimeError):
            return None
        if kind == h5l.TYPE_SOFT and links:
            target = posixpath.join(parent.decode() + "/", file.links.get_val(walked).decode())
            return find(file, "/".join([target, *parts[depth + 1 :]]), links - 1)
        if kind != h5l.TYPE_HARD:
            raise ValueError(f"{walked.decode()} is a link that leads out of the file")
    return h5o.open(file, walked)


def array_at(file: Any, name: str) -> Any:
    """A low-level dataset, whose data is in this file."""
    if not isinstance(found := find(file, name), h5d.DatasetID):
        raise ValueError(f"it has no array {name!r}")
    if found.get_offset() is None:  # as it is for all that are not plain and contiguous
        options = found.get_create_plist()
        if options.get_external_count() or options.get_layout() == h5d.VIRTUAL:
            raise ValueError(f"{name!r} takes its data from other files")
    return found


def whole(file: Any, name: str) -> Array:
    array = array_at(file, name)
    shape, dtype = array.shape, array.dtype
    require_memory(8 * math.prod(shape) * dtype.itemsize, repr(name), "it must be damaged")
    if dtype.hasobject:
        return np.asarray(h5py.Dataset(array)[()])
    array.read(h5s.ALL, h5s.ALL, values := np.empty(shape, dtype))
    return values


def last_flag(file: Any, name: str) -> tuple[int, bool]:
    """An array's length, and whether it ends on a true value. Its bytes are not converted."""
    array = array_at(file, name)
    shape, kind = array.shape, array.get_type()
    if kind.get_class() not in (h5t.ENUM, h5t.INTEGER, h5t.FLOAT) or not shape:
        raise ValueError(f"{name!r} must hold flags")
    require_memory(64 * math.prod(shape), repr(name), "it must be damaged")
    array.read(h5s.ALL, h5s.ALL, flags := np.empty(shape, f"u{kind.get_size()}"), kind)
    return shape[0], bool(flags.size and flags.item(-1))


def row_count(file: Any, name: str) -> int | None:
    """Of an array, or of the first in a group; None if there is none."""
    if isinstance(found := find(file, name), h5d.DatasetID):
        return int(found.shape[0])
    inner = arrays_under(file, name)
    return row_count(file, "/".join([name, *inner[0]])) if inner else None


def files_in(folder: Path) -> list[Path]:
    return [child for child in children(folder) if child.suffix in HDF5_SUFFIXES]


def members(file: Any, name: str) -> list[str]:
    """The names in a group, or none if it is not one."""
    group = find(file, name) if name else h5g.open(file, b"/")
    found: list[bytes] = []
    if isinstance(group, h5g.GroupID):
        group.links.iterate(found.append)
    return [member.decode() for member in found]


def arrays_under(file: Any, name: str) -> list[tuple[str, ...]]:
    """The path below a group of each array in it."""
    found: list[tuple[str, ...]] = []
    paths: list[tuple[str, ...]] = [(member,) for member in members(file, name)]
    for path in paths:
        full = "/".join([name, *path]).lstrip("/")
        if len(path) > DEEPEST or len(paths) > MOST_ARRAYS:
            raise ValueError(f"{name or '/'} has over {MOST_ARRAYS:,} arrays or {DEEPEST} levels")
        if isinstance(find(file, full), h5d.DatasetID):
            found.append(path)
        paths += [(*path, member) for member in members(file, full)]
    return sorted(found)


def attributes(file: Any, name: str = "") -> dict[str, Any]:
    group = h5py.Group(find(file, name) if name else h5g.open(file, b"/"))
    return {key: x.decode() if isinstance(x, bytes) else x for key, x in group.attrs.items()}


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

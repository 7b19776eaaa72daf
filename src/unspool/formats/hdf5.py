"""Finding things in HDF5 files, by h5py's low-level calls, which are several times as quick."""

import math
import posixpath
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5f, h5g, h5l, h5o, h5s, h5t

from ..checks import Array
from ..limits import require_memory
from .files import HDF5_SUFFIXES, children

MOST_LINKS, MOST_ARRAYS, DEEPEST = 8, 10_000, 16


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

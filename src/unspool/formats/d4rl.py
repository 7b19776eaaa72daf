"""Flat arrays whose flags mark the ends: D4RL, d3rlpy and Stable-Baselines."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from zipfile import ZipFile

import numpy as np

from .. import nested
from ..checks import Array
from ..dataset.layout import Column, Episode, Layout, at_once
from ..kernels.index import Ints
from ..limits import require_memory
from ..progress import tracked
from ..schema import Field
from . import hdf5
from .columns import BLOCK_BYTES, USUAL_NAMES, as_reward, with_final
from .hdf5_columns import Hdf5, Place
from .request import Request

_FLAGS = "terminals", "timeouts", "episode_terminals", "episode_starts"
_NEXT = "next_observations"

Flat = dict[tuple[str, ...], Column]  # columns in which the whole file is episode 0


def read(request: Request) -> Layout:
    request.check_split(())
    return _from_npz(request) if request.path.suffix == ".npz" else _from_hdf5(request)


def _from_hdf5(request: Request) -> Layout:
    files, path = Hdf5(request), request.path
    file = files.file(path)
    flags = {name: hdf5.whole(file, name) for name in _FLAGS if hdf5.find(file, name)}
    rows, flat = len(flags["terminals"]), {}
    for place in hdf5.arrays_under(file, ""):
        if place[0] not in (*_FLAGS, "metadata"):
            name, required = "/".join(place), place[0] in (*USUAL_NAMES, _NEXT)
            if required and hdf5.row_count(file, name) != rows:
                raise ValueError(f"{name} has {hdf5.row_count(file, name):,} rows, not {rows:,}")
            found = Place(path, name, rows)
            if column := files.column(name, 0, lambda _, found=found: found, required):  # type: ignore[misc]
                flat[place] = column
    return _layout("D4RL", request, flat, flags, rows, files.skipped)


def _from_npz(request: Request) -> Layout:
    def member(name: str) -> Array:
        with np.load(request.path, allow_pickle=False) as arrays:
            size = arrays.zip.getinfo(f"{name}.npy").file_size
            require_memory(2 * size, repr(name), "save it as HDF5")
            return np.asarray(arrays[name])

    def rows_of(name: str, _: int, steps: Ints) -> Array:
        return request.blocks.get((request.path, name), partial(member, name))[steps]

    with np.load(request.path, allow_pickle=False) as arrays:
        headers = {name: _header(arrays.zip, name) for name in arrays.files}
    if not (flags := {name: member(name) for name in _FLAGS if name in headers}):
        raise ValueError(
            f"it has none of {', '.join(_FLAGS)}, so its episodes cannot be told apart"
        )
    rows, skipped = len(next(iter(flags.values()))), {}
    flat: Flat = {}
    for name, (shape, dtype) in headers.items():
        if name in flags:
            continue
        if dtype.hasobject or shape[:1] != (rows,):
            skipped[name] = "it holds pickles" if dtype.hasobject else f"it has no {rows:,} rows"
            if name in (*USUAL_NAMES, "obs", _NEXT):
                raise ValueError(f"{name}: {skipped[name]}")
        else:
            flat[name,] = Column(Field(shape[1:], dtype), partial(rows_of, name))
    return _layout("npz", request, flat, flags, rows, skipped)


def _header(archive: ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    with archive.open(f"{name}.npy") as file:
        is_first = np.lib.format.read_magic(file) == (1, 0)
        parse = (
            np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = parse(file)
    return shape, dtype


def _layout(
    title: str,
    request: Request,
    flat: Flat,
    given: Mapping[str, Array],
    rows: int,
    skipped: dict[str, str],
) -> Layout:
    flags = {name: np.zeros(rows, bool) for name in _FLAGS}
    for name, values in given.items():
        if values.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"{name} must have a flag for each of {rows:,} rows, not {values.shape}"
            )
        flags[name] = values.reshape(rows) != 0
    if not rows:
        return Layout(title, [], {})
    observed = [path for path in flat if USUAL_NAMES.get(path[0], path[0]) == "obs"]
    pairs = {path: flat[_NEXT, *path[1:]] for path in observed if (_NEXT, *path[1:]) in flat}
    has_next = bool(pairs) and len(pairs) == len(observed)
    jumps = np.zeros(rows, bool)
    for path, successors in pairs.items():
        jumps[:-1] |= _jumps(flat[path], successors, rows)
    ends = _ends(flags, jumps, request.time_limit)
    lasts = np.flatnonzero(ends != "")
    starts = np.append(0, lasts[:-1] + 1)
    episodes = [
        Episode(number, request.path, length, None if end == "?" else end, has_next)
        for number, (length, end) in enumerate(
            zip((lasts + 1 - starts).tolist(), ends[lasts].tolist(), strict=True)
        )
    ]

    def by_episode(column: Column) -> Column:
        return replace(column, read=lambda number, steps: column.read(0, steps + starts[number]))

    columns: dict[nested.Path, Column] = {}
    for path, whole in flat.items():
        if path[0] != _NEXT:
            column, name = by_episode(whole), USUAL_NAMES.get(path[0], path[0])
            if has_next and path in pairs:
                column = with_final(column, by_episode(pairs[path]), episodes)
            columns[name, *path[1:]] = as_reward(column) if name == "reward" else column
    return Layout(title, episodes, columns, skipped=skipped)


def _jumps(observations: Column, successors: Column, rows: int) -> Array:
    """[rows - 1]: where the next row's observation is not this row's successor."""
    found, field = np.zeros(rows - 1, bool), observations.field
    each = BLOCK_BYTES // max(field.nbytes, 8) + 1
    for start in tracked(range(0, rows - 1, each), "finding episodes"):
        steps = np.arange(start, min(start + each, rows - 1))
        later, next_ = at_once(observations.read(0, steps + 1)), at_once(successors.read(0, steps))
        differs = (later != next_) & ((later == later) | (next_ == next_))
        found[steps] = differs.reshape(len(steps), -1).any(1)
    return found


def _ends(flags: Mapping[str, Array], jumps: Array, time_limit: int | None) -> Array:
    """[rows]: how an episode ends on each row; "" if none does, and "?" if that is not recorded."""
    ends = np.full(len(jumps), "", "U10")
    ends[jumps] = "cut"
    ends[:-1][flags["episode_starts"][1:]] = "?"
    ends[-1] = "?" if flags["episode_starts"].any() else "cut"
    ends[flags["timeouts"] | flags["episode_terminals"]] = "truncated"
    ends[flags["terminals"]] = "terminated"
    if time_limit:
        rows = np.arange(len(ends))
        starts = np.maximum.accumulate(np.where(np.roll(ends != "", 1), rows, 0))
        at_limit = (rows - starts + 1) % time_limit == 0
        ends[at_limit & ~(flags["terminals"] & flags["timeouts"].any())] = "truncated"
    return ends

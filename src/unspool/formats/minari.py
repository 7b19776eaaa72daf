"""Minari, stored as HDF5, Arrow or parquet."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .. import nested
from ..dataset.layout import Column, Episode, Layout
from ..dataset.reading import reading
from ..errors import DataError, MissingError
from ..kernels.index import Ints
from ..schema import Field
from . import arrow, hdf5, pictures
from .columns import USUAL_NAMES, as_reward
from .files import children, read_json
from .hdf5_columns import Hdf5, Place
from .request import Request

_SPACES = {"observations": "observation_space", "actions": "action_space"}
_FLAGS = "terminations", "truncations"

Columns = dict[nested.Path, Column]


def read(request: Request) -> Layout:
    """`request.path` is the folder `data`, or its HDF5 file."""
    request.check_split(())
    path = request.path
    main = path if path.is_file() else path / "main_data.hdf5"
    described = main.with_name("metadata.json")
    if main.exists():  # which says all that is needed, whatever became of the metadata
        layout = _from_hdf5(request, main)
        with suppress(DataError):
            layout.info |= read_json(described)
    elif (info := read_json(described)).get("data_format", "hdf5") == "hdf5":
        raise MissingError(f"{main} is missing; download it")
    else:
        layout = _from_tables(request, info)
    if ("reward",) in layout.columns:
        layout.columns["reward",] = as_reward(layout.columns["reward",])
    return layout


def _episode(number: int, file: Path, length: int, terminated: Any, truncated: Any) -> Episode:
    end = "terminated" if terminated else "truncated" if truncated else "cut"
    return Episode(number, file, length, end, final_obs=True)


def _from_hdf5(request: Request, path: Path) -> Layout:
    files = Hdf5(request)
    with reading(path):
        file = files.file(path)
    names = [name for name in hdf5.members(file, "") if re.fullmatch("episode_[0-9]+", name)]

    def describe(_: Path, number: int) -> Episode:
        length, terminated = hdf5.last_flag(file, f"episode_{number}/terminations")
        truncated = terminated or hdf5.last_flag(file, f"episode_{number}/truncations")[1]
        return _episode(number, path, length, terminated, truncated)

    places = [(path, number) for number in sorted(int(name[8:]) for name in names)]
    episodes = [
        episode for episode in request.survey(places, describe, "episode") if episode.length
    ]
    if not episodes:
        return Layout("Minari", [], {})

    def place(name: str, top: str, number: int) -> Place:
        rows = episodes[number].length + (top == "observations")
        # Of infos there is usually one more, from the reset, which belongs to no step.
        return Place(path, f"episode_{episodes[number].id}/{name}", rows, spare=top == "infos")

    sample = max(range(len(episodes)), key=lambda number: episodes[number].length)
    columns: Columns = {}
    for top, *rest in hdf5.arrays_under(file, f"episode_{episodes[sample].id}"):
        name = "/".join([top, *rest])
        keys = [int(key[7:]) if re.fullmatch("_index_[0-9]+", key) else key for key in rest]
        found = top not in _FLAGS and files.column(
            name, sample, partial(place, name, top), top in USUAL_NAMES
        )
        if found:
            columns[USUAL_NAMES.get(top, top), *keys] = found
    return Layout("Minari", episodes, columns, hdf5.attributes(file), skipped=files.skipped)


def _from_tables(request: Request, info: dict[str, Any]) -> Layout:
    if (suffix := info["data_format"]) not in ("arrow", "parquet"):
        raise ValueError(
            f"metadata.json has the data_format {suffix!r}, not hdf5, arrow or parquet"
        )
    folders = [child for child in children(request.path) if re.fullmatch("[0-9]+", child.name)]
    places = [(folder / f"part-0.{suffix}", int(folder.name)) for folder in folders]
    listed, present = range(int(info.get("total_episodes", 0))), {number for _, number in places}
    missing = (number for number in listed if number not in present)
    request.refuse_missing("episodes", missing, len(listed) - sum(n in listed for n in present))

    def describe(file: Path, number: int) -> Episode:
        table = arrow.read_table(file, list(_FLAGS))
        length = max(len(table) - 1, 0)  # the last row holds only the final observation
        flags = (length and table[name][length - 1].as_py() for name in _FLAGS)
        return _episode(number, file, length, *flags)

    episodes = [
        episode for episode in request.survey(places, describe, "episode", True) if episode.length
    ]
    if not episodes:
        return Layout("Minari", [], {})
    tables = arrow.Tables(request)

    def stored(top: str, keys: nested.Path, number: int, steps: Ints) -> Any:
        file, rows = episodes[number].file, steps + (top == "infos")
        if suffix == "parquet":
            column = tables.rows(file, top, rows, episodes[number].length + 1)
        else:
            table = request.handle(file, partial(arrow.read_table, file))
            column = table[top].slice(rows[0], rows[-1] + 1 - rows[0])
        for key in keys:
            column = arrow.plain(column).field(str(key))
        return column

    columns: Columns = {}
    skipped, table = {}, arrow.read_table(episodes[0].file).slice(0, episodes[0].length + 1)
    for top in table.column_names:
        space = json.loads(info.get(_SPACES.get(top, "")) or "{}")
        for keys, shape in () if top in _FLAGS else _leaves(table.field(top), space, ()):
            read = partial(stored, top, keys)
            try:
                column = _column(read, read(0, np.arange(episodes[0].length)), shape)
                columns[USUAL_NAMES.get(top, top), *keys] = column
            except ValueError as error:
                if top in USUAL_NAMES:
                    raise
                skipped[nested.name_of((top, *keys))] = str(error)
    return Layout("Minari", episodes, columns, info, skipped=skipped)


def _leaves(
    stored: Any, space: dict[str, Any], keys: nested.Path
) -> Iterator[tuple[nested.Path, tuple[int, ...] | None]]:
    """The keys of each leaf of a column, and its shape before it was flattened, if known."""
    if pa.types.is_struct(stored.type):
        for member in stored.type:
            key = int(member.name) if space.get("type") == "Tuple" else member.name
            inner = space["subspaces"][key] if space else {}
            yield from _leaves(member, inner, (*keys, key))
    elif "shape" in space:
        yield keys, tuple(space["shape"])
    elif "nvec" in space:
        yield keys, np.shape(space["nvec"])
    elif space.get("type") == "MultiBinary":
        yield keys, tuple(np.ravel(space["n"]).tolist())
    elif b"shape" in (stored.metadata or {}):
        yield keys, tuple(int(n) for n in stored.metadata[b"shape"].split(b",") if n)
    else:
        yield keys, None


def _column(
    stored: Callable[[int, Ints], Any], sample: Any, shape: tuple[int, ...] | None
) -> Column:
    if arrow.is_binary(sample.type) and pictures.is_picture(first := sample[0].as_py() or b""):
        field = pictures.field_of(first)
        return pictures.picture_column(
            field, lambda n, steps: arrow.items_at(stored(n, steps), steps), len(sample)
        )
    field = arrow.field_of(sample)
    if shape is not None and not field.ragged and math.prod(shape) == math.prod(field.shape):
        field = Field(shape, field.dtype)
    return Column(
        field, lambda n, steps: arrow.values_at(stored(n, steps), steps, field), stride=len(sample)
    )

"""Diffusion Policy's replay buffers, and UMI's."""

from contextlib import suppress
from functools import partial

import numpy as np

from .. import checks, nested
from ..checks import Array
from ..dataset.layout import Column, Episode, Layout, Values, at_once
from ..errors import InputError, MissingError
from ..kernels.index import Ints
from ..schema import Field
from .clips import Clip
from .columns import LARGE_ROW, from_blocks
from .files import children
from .request import Request
from .video import Camera
from .zarr import Group

_ENDS = "meta/episode_ends"


def read(request: Request) -> Layout:
    request.check_split(())
    group = Group(request)
    ends = checks.integers(_ENDS, group.rows(_ENDS, group.check(_ENDS), 0, 2**62))
    if ends.ndim != 1 or ((lengths := np.diff(ends, prepend=0)) < 0).any():
        raise ValueError(f"{_ENDS} must be a list of rising row numbers")
    episodes = [Episode(i, request.path, n) for i, n in enumerate(lengths.tolist()) if n]
    if not episodes:
        return Layout("zarr", [], {})
    starts, skipped = (ends - lengths)[lengths > 0], {}
    columns: dict[nested.Path, Column] = {}
    most = 0
    for key in group.arrays():
        try:
            version = group.check(key)
            array = group.array(key, version)
            if not array.shape:
                raise ValueError("it has no rows")
            columns[tuple(key.split("/")[1:])] = _column(request, group, key, version, starts)
            most = max(most, array.shape[0])
        except ValueError as error:
            skipped[key.removeprefix("data/")] = str(error)
    if columns and most < ends[-1]:
        lacking = [
            e.id for e, start in zip(episodes, starts, strict=True) if start + e.length > most
        ]
        request.refuse_missing("episodes", lacking, len(lacking))
        del episodes[-len(lacking) :]
    if request.path.name == "replay_buffer.zarr" and episodes:
        columns = _cameras(request, episodes, columns.get(("timestamp",))) | columns
    return Layout("zarr", episodes, columns, skipped=skipped)


def _column(request: Request, group: Group, key: str, version: int, starts: Ints) -> Column:
    array = group.array(key, version)
    field, count = Field(array.shape[1:], array.dtype), array.shape[0]
    size = array.chunks[0]

    def stored(k: int) -> Array:
        return group.rows(key, version, k * size, (k + 1) * size)

    # Push-T keeps its frames as float32 from 0 to 255.
    if field.dtype.kind == "f" and Field(field.shape, np.uint8).is_rgb:
        with suppress(MissingError, InputError):
            if checks.cast(key, group.rows(key, version, 0, 1), np.dtype(np.uint8)).max() > 1:
                field = Field(field.shape, np.uint8)

    def block(k: int) -> Array:
        return request.blocks.get((key, k), lambda: checks.cast("it", stored(k), field.dtype))

    def read(episode: int, steps: Ints) -> Values:
        if (rows := steps + starts[episode])[-1] >= count:
            raise ValueError(f"it has {count:,} rows, not {rows[-1] + 1:,}")
        return from_blocks(rows, size, block, field.nbytes > LARGE_ROW)

    return Column(field, read, stride=size)


def _cameras(
    request: Request, episodes: list[Episode], timestamps: Column | None
) -> dict[nested.Path, Column]:
    """The videos beside the buffer of a real robot, whose rate can be higher than the steps'."""
    folder = request.path.with_name("videos")

    def times(timestamps: Column, number: int) -> Array:
        seconds = at_once(timestamps.read(number, np.arange(episodes[number].length))).ravel()
        return seconds - seconds[:1]

    def clip(name: str, number: int) -> tuple[Clip, int]:
        file = folder / str(episodes[number].id) / name
        seconds = partial(times, timestamps, number) if timestamps else None
        return Clip(file, episodes[number].length, times=seconds), 0

    first = next((x for x in children(folder) if x.is_dir()), None) if folder.is_dir() else None
    return {
        (f"camera_{file.stem}",): Camera(partial(clip, file.name), request.blocks).column(
            len(episodes), Field((1, 1, 3), np.uint8)
        )
        for file in (children(first) if first else ())
        if file.suffix == ".mp4"
    }

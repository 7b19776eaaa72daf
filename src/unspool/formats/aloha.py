"""ALOHA and ACT recordings, with one file per episode."""

import re
from functools import partial
from pathlib import Path

from .. import nested
from ..dataset.layout import Column, Episode, Layout
from . import hdf5
from .columns import converted
from .hdf5_columns import Hdf5, Place
from .request import Request


def read(request: Request) -> Layout:
    """One file, or a folder of them."""
    request.check_split(())
    files = Hdf5(request)
    paths = hdf5.files_in(request.path) if request.path.is_dir() else [request.path]
    numbers = [re.findall("[0-9]+", path.stem) for path in paths]
    places = [
        (path, int(found[-1]) if found else 0) for path, found in zip(paths, numbers, strict=True)
    ]

    def describe(path: Path, number: int) -> Episode:
        return Episode(number, path, hdf5.array_at(files.file(path), "action").shape[0])

    episodes = [
        episode for episode in request.survey(places, describe, "episode") if episode.length
    ]
    if not episodes:
        return Layout("ALOHA", [], {})
    sample = max(range(len(episodes)), key=lambda number: episodes[number].length)
    file = files.file(episodes[sample].file)
    info = hdf5.attributes(file)

    def place(name: str, number: int) -> Place:
        return Place(episodes[number].file, name, episodes[number].length)

    columns: dict[nested.Path, Column] = {}
    for path in hdf5.arrays_under(file, ""):
        name, is_observed = "/".join(path), path[0] == "observations"
        if name == "compress_len":  # decoders ignore the padding that it measures
            continue
        if column := files.column(name, sample, partial(place, name), is_observed):
            if info.get("compress") and column.field.is_rgb:
                # The recorder gave RGB frames to OpenCV, which took them for BGR.
                column = converted(column, column.field, lambda frames: frames[..., ::-1])
            columns[("obs", *path[1:]) if is_observed else path] = column
    return Layout("ALOHA", episodes, columns, info, skipped=files.skipped)

"""Which format a path holds."""

import re
from contextlib import suppress
from pathlib import Path

from ..dataset.reading import reading
from ..errors import DataError, MissingError
from .files import HDF5_SUFFIXES, children

DEEPEST, MOST_SEARCHED, MOST_NAMED = 5, 2_000, 8
_MARKS = {
    "unspool.json": "native",
    "meta/info.json": "lerobot",
    "main_data.hdf5": "minari",
    "dataset_info.json": "rlds",
    "meta/episode_ends": "diffusion_policy",
}


def locate(path: Path) -> tuple[str, Path]:
    """The reader's name, and the dataset that is at a path, or is the only one below it."""
    if not path.exists():
        raise MissingError(f"there is nothing at {path}; datasets are read from a local path")
    found, level, searched = [], [path], 0
    for _ in range(DEEPEST + 1):
        readers = {place: _reader_of(place) for place in level[: MOST_SEARCHED - searched]}
        found += [(reader, place) for place, reader in readers.items() if reader]
        searched += len(readers)
        folders = [place for place, reader in readers.items() if not reader and place.is_dir()]
        level = [child for folder in folders for child in children(folder) if _may_hold(child)]
    if len(found) > 1:
        listed = ", ".join(str(place.relative_to(path)) for _, place in found[:MOST_NAMED])
        more = " and more" * (len(found) > MOST_NAMED)
        raise DataError(f"{path} holds several datasets; open one of {listed}{more}")
    if not found:
        raise DataError(
            f"{path} holds no dataset of a known format: LeRobot, Minari, robomimic, ALOHA, D4RL, "
            "Diffusion Policy's zarr, RLDS or unspool's own"
        )
    return found[0]


def _may_hold(path: Path) -> bool:
    return path.name.endswith((*HDF5_SUFFIXES, ".npz", ".zarr.zip")) or path.is_dir()


def _reader_of(path: Path) -> str | None:
    if path.is_file():
        if path.suffix in (".npz", ".zip"):
            return "d4rl" if path.suffix == ".npz" else "diffusion_policy"
        return _reader_of_hdf5(path) if path.suffix in HDF5_SUFFIXES else None
    for mark, reader in _MARKS.items():
        if (path / mark).exists():
            return reader
    if path.name == "data" and (path / "metadata.json").exists():
        return "minari"
    files = [child for child in children(path) if child.suffix in HDF5_SUFFIXES]
    if len(files) < 2:
        return None
    # A suite's files are of one kind, so the first that can be read speaks for all.
    for file in files:
        with suppress(DataError):
            return {"aloha": "aloha", "libero": "libero"}.get(_reader_of_hdf5(file) or "")
    return _reader_of_hdf5(files[0])


def _reader_of_hdf5(path: Path) -> str | None:
    from . import hdf5, robomimic

    with reading(path):
        file = hdf5.opened(path)
        names = hdf5.members(file, "")
        if "data" in names and robomimic.demos_of(file):
            return "libero" if "problem_info" in hdf5.attributes(file, "data") else "robomimic"
        if {"action", "observations"}.issubset(names):
            return "aloha"
        if {"observations", "terminals"}.issubset(names):
            return "d4rl"
        return "minari" if any(re.fullmatch("episode_[0-9]+", name) for name in names) else None

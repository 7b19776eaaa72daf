"""robomimic and its relatives: robosuite, LIBERO, Isaac Lab and MimicGen."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import nested
from ..checks import TEXT
from ..dataset.layout import Column, Episode, Layout
from ..schema import Field
from . import hdf5
from .columns import as_reward, converted, with_final
from .files import by_number
from .hdf5_columns import Hdf5, Place
from .request import Request

_NAMES = {"actions": "action", "rewards": "reward"}
_AFTER_THE_ACTION = "obs", "robot_states"  # in LIBERO


class _File(NamedTuple):
    path: Path
    info: dict[str, Any]
    demos: list[str]
    splits: dict[str, list[str]]


class _Demo(NamedTuple):
    file: Path
    group: str
    rows: int
    has_next: bool


def demos_of(file: Any) -> list[str]:
    names = [name for name in hdf5.members(file, "data") if re.fullmatch("demo_[0-9]+", name)]
    return sorted(names, key=by_number)


def read(request: Request) -> Layout:
    """One file, or the folder of a LIBERO suite."""
    files = Hdf5(request)
    paths = hdf5.files_in(request.path) if request.path.is_dir() else [request.path]
    listed = request.survey([(path, "demos") for path in paths], partial(_listed, files), "its")
    splits = tuple(dict.fromkeys(name for file in listed for name in file.splits))
    request.check_split(splits)
    places = []
    for file in listed:
        chosen = set(file.demos if request.split is None else file.splits.get(request.split, ()))
        lacking = sorted(chosen - set(file.demos), key=by_number)
        request.refuse_missing("episodes", lacking, len(lacking))
        places += [(file.path, name) for name in file.demos if name in chosen]

    infos = {file.path: file.info for file in listed}
    # LIBERO took each observation after the action in its row, so the first action has none.
    late = any("problem_info" in info for info in infos.values())
    demos = [d for d in request.survey(places, partial(_demo, files), "episode") if d.rows > late]
    if not demos:
        return Layout("robomimic", [], {})
    sample = max(range(len(demos)), key=lambda number: demos[number].rows)
    arrays = hdf5.arrays_under(files.file(demos[sample].file), demos[sample].group)
    observed = [path[1:] for path in arrays if path[0] == "obs"]
    has_next = bool(observed) and all(("next_obs", *path) in arrays for path in observed)
    episodes = [
        Episode(
            number if len(paths) > 1 else int(demo.group.rpartition("_")[2]),
            demo.file,
            demo.rows - late,
            final_obs=bool(observed) and (late or (has_next and demo.has_next)),
        )
        for number, demo in enumerate(demos)
    ]

    def column(path: tuple[str, ...]) -> Column | None:
        name, start = "/".join(path), late and path[0] not in _AFTER_THE_ACTION

        def place(number: int) -> Place:
            file, group, rows, _ = demos[number]
            return Place(file, f"{group}/{name}", rows, start)

        return files.column(name, sample, place, path[0] in ("obs", "next_obs", *_NAMES))

    columns: dict[nested.Path, Column] = {}
    for path in arrays:
        if path[0] == "next_obs" or not (found := column(path)):
            continue
        if path[0] == "obs" and has_next and not late:
            found = with_final(found, column(("next_obs", *path[1:])) or found, episodes)
        columns[_NAMES.get(path[0], path[0]), *path[1:]] = found
    if ("reward",) in columns:
        columns["reward",] = as_reward(columns["reward",])
    if late:
        columns = _as_libero(columns, episodes, infos)
    return Layout("robomimic", episodes, columns, listed[0].info, splits, files.skipped)


def _listed(files: Hdf5, path: Path, _: str) -> _File:
    file = files.file(path)
    splits = {
        name: hdf5.whole(file, f"mask/{name}").astype(bytes).astype(str).tolist()
        for name in hdf5.members(file, "mask")
    }
    return _File(path, hdf5.attributes(file, "data"), demos_of(file), splits)


def _demo(files: Hdf5, path: Path, name: str) -> _Demo:
    """Its length is that of its actions or, in recordings with none, of its states."""
    file, group = files.file(path), f"data/{name}"
    for guide in ("actions", "states", "obs"):
        if (rows := hdf5.row_count(file, f"{group}/{guide}")) is not None:
            return _Demo(path, group, rows, file.links.exists(f"{group}/next_obs".encode()))
    raise ValueError("it has no actions, states or observations")


def _as_libero(
    columns: dict[nested.Path, Column], episodes: list[Episode], infos: dict[Path, dict[str, Any]]
) -> dict[nested.Path, Column]:
    """With upright frames, and each file's instruction as `task`."""
    conventions = {info.get("macros_image_convention") == "opengl" for info in infos.values()}
    if len(conventions) > 1:
        raise ValueError("its files differ in `macros_image_convention`; open them one by one")
    for path, column in columns.items():
        if True in conventions and path[0] == "obs" and len(column.field.shape) == 3:
            columns[path] = converted(column, column.field, lambda frames: np.flip(frames, -3))

    def task(episode: int, steps: Any) -> Any:
        problem = json.loads(infos[episodes[episode].file]["problem_info"])
        return np.full(len(steps), "".join(problem["language_instruction"]), TEXT)

    return {("task",): Column(Field((), TEXT), task)} | columns

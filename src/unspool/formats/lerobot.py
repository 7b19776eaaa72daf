"""LeRobot, versions 2.0, 2.1 and 3.0, with the additions of GR00T and DreamZero."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .. import checks
from ..checks import TEXT, Array
from ..dataset.layout import Column, Episode, Layout, at_once
from ..dataset.reading import reading
from ..kernels.index import Ints
from ..schema import Field
from . import arrow, pictures
from .columns import block_rows, converted, sliced
from .files import inside, read_json, read_json_lines
from .lerobot_cameras import Videos, declared_frame
from .lerobot_episodes import Rows, chooser, one_file_each, shared_files
from .request import Request

_SLICED = {"state": "observation.state", "action": "action"}


def read(request: Request) -> Layout:
    root = request.path
    info = read_json(root / "meta/info.json")
    if not isinstance(info.get("splits"), dict):
        info["splits"] = {}
    version, wanted = str(info.get("codebase_version")), chooser(request, info)
    if not version.lstrip("v").startswith(("2.", "3.")) or "features" not in info:
        raise ValueError(
            f"meta/info.json must have `features`, and a `codebase_version` of v2.0, v2.1 or v3.0, "
            f"not {version}"
        )
    everything = shared_files(request, wanted) if "3." in version[:3] else None
    found = one_file_each(request, info, wanted) if everything is None else everything
    episodes = [rows for rows in found if wanted(rows.id)]
    layout = Layout(f"LeRobot {version}", [], {}, info, tuple(info["splits"]))
    if not episodes:
        return layout

    sample = next(rows.file for rows in (*episodes, *found) if not rows.error)
    columns = _Table(request, episodes, sample).columns(info["features"], layout.skipped)

    def times(number: int) -> Array:
        steps = np.arange(episodes[number].length)
        if "timestamp" not in columns:
            return steps / float(info["fps"])
        return at_once(columns["timestamp"].read(number, steps)).ravel()

    for key, feature in info["features"].items():
        kind = feature.get("dtype")
        if kind == "video" and not (key in columns and columns[key].field.is_frame):
            columns[key] = Videos(request, info, key, episodes, everything, times).column()
            layout.skipped.pop(key, None)
        elif key not in columns and kind != "image" and np.size(feature.get("shape")) == 3:
            why = f"it has no column, and its dtype in meta/info.json is {kind!r}, not 'video'"
            layout.skipped.setdefault(key, why)
    tasks = cache(partial(_tasks, root))
    if "task_index" in columns and "task" not in columns:
        columns["task"] = _as_text(columns["task_index"], tasks)
    if (modality := root / "meta/modality.json").exists():
        with reading(modality):
            layout.info["modality"] = described = read_json(modality)
            columns |= _parts(described, columns, tasks, layout.skipped)
    layout.episodes = [
        Episode(rows.id, rows.file, rows.length, listed_length=rows.listed.get("length"))
        for rows in episodes
    ]
    layout.columns = {tuple(name.split("/")): column for name, column in columns.items()}
    layout.excluded = _excluded(root / "meta/step_filter.jsonl", episodes)
    return layout


class _Table:
    """The columns that the parquet files have, as one of them shows."""

    def __init__(self, request: Request, episodes: list[Rows], sample: Path) -> None:
        self._root, self._episodes, self._sample = request.path, episodes, sample
        self._tables, self._group_rows = arrow.Tables(request), 1

    def columns(self, features: dict[str, Any], skipped: dict[str, str]) -> dict[str, Column]:
        found = {}
        with reading(self._sample):
            file = arrow.open_parquet(self._sample)
            self._group_rows = max(file.metadata.row_group(0).num_rows, 1)
            for stored in file.schema_arrow:
                name, kind = stored.name, stored.type
                if pa.types.is_struct(kind) and "bytes" in kind.names:
                    found[name] = self._pictures(name, features.get(name, {}))
                elif arrow.is_binary(kind) and features.get(name, {}).get("dtype") == "image":
                    found[name] = self._pictures(name, features[name])
                elif not name.startswith("__index_level_"):
                    rows = arrow.first_rows(self._sample, name)
                    try:
                        found[name] = self._numbers(name, arrow.field_of(rows))
                    except ValueError as error:
                        skipped[name] = str(error)
        return found

    def _stored(self, name: str, number: int, steps: Ints, together: int) -> Any:
        rows = self._episodes[number]
        return self._tables.rows(rows.file, name, steps + rows.start, together)

    def _numbers(self, name: str, field: Field) -> Column:
        if field.shape == (1,):  # some writers store single numbers as lists of one
            field = Field((), field.dtype)
        together = block_rows(field, 1)
        return Column(
            field,
            lambda n, steps: arrow.values_at(self._stored(name, n, steps, together), steps, field),
            stride=max(together, self._group_rows),
        )

    def _pictures(self, name: str, feature: dict[str, Any]) -> Column:
        def encoded(number: int, steps: Ints) -> Iterator[bytes]:
            return map(self._bytes, arrow.items_at(self._stored(name, number, steps, 1), steps))

        try:
            first = self._bytes(arrow.first_rows(self._sample, name, 1)[0].as_py())
            field = pictures.field_of(first, grey_axis=True)
        except (OSError, ValueError):
            field = declared_frame(feature)
        return pictures.picture_column(field, encoded, self._group_rows)

    def _bytes(self, item: bytes | dict[str, Any] | None) -> bytes:
        if isinstance(item, dict):
            if item["bytes"] or not item.get("path"):
                return self._bytes(item["bytes"])
            with reading(file := inside(self._root, item["path"])):
                return file.read_bytes()
        if item is None:
            raise ValueError("it has nulls")
        return item


def _tasks(root: Path) -> tuple[Path, dict[int, str]]:
    """The table of texts, which also holds the labels of annotations."""
    lines, table = root / "meta/tasks.jsonl", root / "meta/tasks.parquet"
    with reading(file := lines if lines.exists() and not table.exists() else table):
        listed = read_json_lines(file) if file == lines else arrow.read_table(file).to_pylist()
        # In older tables the text is pandas' unnamed index.
        texts = {int(x["task_index"]): x.get("task", x.get("__index_level_0__")) for x in listed}
        if lacking := [number for number, text in texts.items() if not isinstance(text, str)]:
            raise ValueError(f"task {lacking[0]} has no text")
        return file, texts


def _as_text(column: Column, tasks: Callable[[], tuple[Path, dict[int, str]]]) -> Column:
    def texts(numbers: Array) -> Array:
        (file, known), (distinct, owners) = tasks(), np.unique(numbers, return_inverse=True)
        if unknown := [number for number in distinct.tolist() if number not in known]:
            raise ValueError(f"{file.name} has no task {unknown[0]}")
        return np.array([known[number] for number in distinct.tolist()], TEXT)[owners]

    if column.field.dtype == TEXT or column.field.ragged:
        return column
    return converted(column, Field(column.field.shape, TEXT), texts)


def _parts(
    modality: dict[str, Any],
    columns: dict[str, Column],
    tasks: Callable[[], tuple[Path, dict[int, str]]],
    skipped: dict[str, str],
) -> dict[str, Column]:
    """The fields that `modality.json` names, such as "state.left_arm"."""
    found = {}
    for kind in ("state", "action", "video", "annotation"):
        for short, entry in (modality.get(kind) or {}).items():
            name = f"{kind}.{short}"
            usual = _SLICED.get(kind, f"observation.images.{short}" if kind == "video" else name)
            if (origin := entry.get("original_key") or usual) not in columns:
                skipped[name] = f"there is no column {origin!r}"
            elif kind in _SLICED:
                part = slice(*(_bound(name, entry, key) for key in ("start", "end")))
                found[name] = sliced(columns[origin], origin, part)
            else:
                found[name] = (
                    columns[origin] if kind == "video" else _as_text(columns[origin], tasks)
                )
    return found


def _bound(name: str, entry: dict[str, Any], key: str) -> int | None:
    given = entry[key]
    return None if given is None else checks.integer(f"the {key} of {name}", given, -(2**31))


def _excluded(file: Path, episodes: list[Rows]) -> dict[int, Ints]:
    if not file.exists():
        return {}
    with reading(file):
        steps: dict[int, list[int]] = defaultdict(list)
        for line in read_json_lines(file):
            steps[line["episode_index"]] += line["step_indices"]
        return {
            number: checks.integers("step_indices", steps[rows.id])
            for number, rows in enumerate(episodes)
            if steps.get(rows.id)
        }

"""The videos of a LeRobot dataset."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..checks import Array
from ..dataset.layout import Column
from ..errors import DataError
from ..schema import Field
from .clips import Clip
from .files import filled, inside
from .lerobot_episodes import Rows, numbers_in, placeholders
from .pictures import check_size
from .request import Request
from .video import Camera

_V2 = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
_V3 = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
DEPTH_CODES = 4096


class Videos:
    """One camera's clips for some `episodes`, among `everything` that shares their files."""

    def __init__(
        self,
        request: Request,
        info: dict[str, Any],
        key: str,
        episodes: list[Rows],
        everything: list[Rows] | None,
        times: Callable[[int], Array],
    ) -> None:
        self._request, self._info, self._key = request, info, key
        self._episodes, self._everything, self._times = episodes, everything, times
        self._template = info.get("video_path") or (_V2 if everything is None else _V3)
        self._file(0, 0, 0)  # a path that leads elsewhere is refused at once

    def column(self) -> Column:
        feature = self._info["features"][self._key]
        details = feature.get("info") or feature.get("video_info") or {}
        camera = Camera(cache(self._clip), self._request.blocks, _depths(details))
        is_depth = details.get("video.pix_fmt") == "gray12le"
        column = camera.column(len(self._episodes), declared_frame(feature, is_depth))
        return replace(column, surplus=camera.surplus)

    def _file(self, episode: int, chunk: int | None = None, number: int = 0) -> Path:
        values = placeholders(self._info, episode, chunk, number) | {"video_key": self._key}
        return inside(self._request.path, filled(self._template, values))

    def _clip(self, number: int) -> tuple[Clip, int]:
        rows, times = self._episodes[number], partial(self._times, number)
        if self._everything is None or "episode_index" in self._template:
            return Clip(self._file(rows.id), rows.length, times=times), 0
        if not (place := self._place(rows)):
            # With no word of where it is, a video must match the whole of its data file.
            file = self._file(rows.id, *numbers_in(rows.file))
            return Clip(file, self._rows_by_file[rows.file]), rows.start
        chunk, index, start, stop = place
        file = self._file(rows.id, chunk, index)
        if (other := self._overlaps.get(place)) is not None:
            raise DataError(
                f"{file}: the metadata gives episodes {other[0]} and {other[1]} the same frames"
            )
        return Clip(file, rows.length, start, stop, times), 0

    def _place(self, rows: Rows) -> tuple[int, int, float, float] | None:
        names = "chunk_index", "file_index", "from_timestamp", "to_timestamp"
        chunk, index, start, stop = (rows.listed.get(f"videos/{self._key}/{x}") for x in names)
        if chunk is None or index is None or start is None:
            return None
        stop = start + rows.length / self._info["fps"] if stop is None else stop
        return int(chunk), int(index), float(start), float(stop)

    @cached_property
    def _rows_by_file(self) -> Counter[Path]:
        counts: Counter[Path] = Counter()
        for rows in self._everything or ():
            counts[rows.file] += rows.length
        return counts

    @cached_property
    def _overlaps(self) -> dict[tuple[int, int, float, float], tuple[int, int]]:
        """Places that share frames, as merges have left them, and the two episodes concerned."""
        placed = sorted((place, x.id) for x in self._everything or () if (place := self._place(x)))
        found, slack = {}, 0.5 / self._info.get("fps", 30)
        furthest, owner = (-1, -1, 0.0, 0.0), 0
        for place, episode in placed:
            if place[:2] == furthest[:2] and place[2] < furthest[3] - slack:
                found[place] = found[furthest] = owner, episode
            if place[:2] != furthest[:2] or place[3] > furthest[3]:
                furthest, owner = place, episode
        return found


def declared_frame(feature: dict[str, Any], is_depth: bool = False) -> Field:
    """For a camera none of whose frames can be read, so that its error waits until they are."""
    shape = [int(size) for size in feature.get("shape") or ()]
    height, width = (
        (shape[1:] if shape[:1] in ([1], [3]) else shape[:2]) if len(shape) == 3 else (1, 1)
    )
    check_size(height, width)
    return Field((height, width, 1)) if is_depth else Field((height, width, 3), np.uint8)


def _depths(details: dict[str, Any]) -> Array:
    """[4096]: the metres that each code stands for."""
    near, far = details.get("video.depth_min", 0.01), details.get("video.depth_max", 10.0)
    if not details.get("video.use_log", True):
        return np.linspace(near, far, DEPTH_CODES).astype(np.float32)
    shift = details.get("video.shift", 3.5)
    return np.asarray(np.geomspace(near + shift, far + shift, DEPTH_CODES) - shift, np.float32)

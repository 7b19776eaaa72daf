"""What a dataset's metadata says that its data does not bear out."""

import re
from collections.abc import Iterator
from typing import Any

from ..checks import TEXT
from ..dataset.dataset import Dataset
from ..disk import manifest
from ..errors import DataError

Problems = Iterator[tuple[str, str]]  # the kind of each, and a message


def contradictions(dataset: Dataset, is_whole: bool) -> Problems:
    """Totals count only if the dataset `is_whole`, rather than a split or a partial copy."""
    info, episodes = dataset.info, len(dataset.lengths)
    totals = {"total_episodes": episodes, "total_frames": len(dataset), "total_steps": len(dataset)}
    if dataset.format == "robomimic" and "problem_info" not in info:
        totals["total"] = len(dataset)
    if dataset.format.startswith("LeRobot"):
        from ..formats.lerobot_episodes import placeholders  # which needs pyarrow

        is_whole &= not info.get("discarded_episode_indices")
        yield from (("metadata", message) for message in _lerobot(dataset, is_whole))
        if "v2" in dataset.format:
            cameras = [x for x in info["features"].values() if x.get("dtype") == "video"]
            chunks = {placeholders(info, x)["episode_chunk"] for x in dataset.episode_ids.tolist()}
            totals |= {"total_videos": episodes * len(cameras), "total_chunks": len(chunks)}
    for key, actual in totals.items() if is_whole else ():
        if key in info and str(info[key]) != str(actual):
            yield "metadata", f"{key} is {info[key]}, but the data has {actual}"
    if dataset.format == "RLDS" and (unmarked := int((dataset.ends == "cut").sum())):
        yield "metadata", f"is_last is not set on the last step of {unmarked:,} episode(s)"
    if dataset.format.startswith("unspool"):
        yield from (("checksum", message) for message in _damaged(dataset))


def _lerobot(dataset: Dataset, is_whole: bool) -> Iterator[str]:
    schema, info, last = dataset.schema, dataset.info, int(dataset.episode_ids.max())
    for name in ("timestamp", "frame_index", "episode_index", "index", "task_index"):
        if name not in schema:
            yield f"there is no column {name}"
    for name, bounds in info["splits"].items() if is_whole else ():
        if (stop := re.search(r":([0-9]{1,18})$", str(bounds))) and int(stop[1]) > last + 1:
            yield f"splits gives {name} the episodes {bounds}, but the last is {last}"
    for name, feature in info["features"].items():
        if name not in schema:
            if name not in dataset.skipped and f"raw/{name}" not in schema:
                yield f"{name} is declared, but there is no such column"
        elif not (field := schema[name]).ragged and field.dtype != TEXT:
            declared: Any = feature.get("dtype"), feature.get("shape")
            kinds = ("video", "image") if field.is_camera else ()
            if declared[0] not in (field.dtype.name, *kinds) or declared[1] != list(
                field.shape or (1,)
            ):
                yield f"{name} is declared as {declared[0]} {declared[1]}, but is {field}"


def _damaged(dataset: Dataset) -> Iterator[str]:
    """Segments that fail their checksums, even those that no field is read from."""
    kind, body = manifest.read(dataset.path)
    held = [part for _, part in manifest.parts(dataset.path, body)] if kind == "recording" else body
    for name in dict.fromkeys(manifest.segments_in(held)):
        try:
            manifest.verify_file(manifest.segment(dataset.path, name))
        except (DataError, ValueError) as error:
            yield str(error)

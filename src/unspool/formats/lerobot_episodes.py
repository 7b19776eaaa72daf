"""Where the episodes of a LeRobot dataset lie, by its data rather than by its metadata."""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..dataset.reading import reading
from ..errors import DataError
from . import arrow
from .files import files_under, filled, inside, read_json_lines
from .request import Request

MOST_UNSEEN = 10**8  # steps that only the metadata vouches for
_USED = "episode_index", "length", "data/", "videos/"  # the rest of a line is mostly statistics
_NUMBER = re.compile(r"[0-9]+")
_V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"


class Rows(NamedTuple):
    """An episode's rows of a parquet file."""

    id: int
    file: Path
    start: int
    length: int
    listed: dict[str, Any]  # its line of the metadata, if it has one
    error: DataError | None = None  # why its file cannot be read


def placeholders(
    info: dict[str, Any], episode: int, chunk: int | None = None, file: int = 0
) -> dict[str, Any]:
    chunk = episode // max(int(info.get("chunks_size") or 1000), 1) if chunk is None else chunk
    chunks, files = ("episode_chunk", "chunk_index"), ("episode_file", "file_index")
    return {"episode_index": episode} | dict.fromkeys(chunks, chunk) | dict.fromkeys(files, file)


def numbers_in(file: Path) -> tuple[int, int]:
    """The chunk and the file number that a data file's path shows."""
    chunk, number = (_NUMBER.findall(name) or [0] for name in (file.parent.name, file.stem))
    return int(chunk[-1]), int(number[-1])


def chooser(request: Request, info: dict[str, Any]) -> Callable[[int], bool]:
    splits = info["splits"]
    request.check_split(splits)
    discarded = set(info.get("discarded_episode_indices") or ())
    if request.split is None:
        return lambda episode: episode not in discarded
    if not (bounds := re.fullmatch(r"([0-9]*):([0-9]*)", str(splits[request.split]))):
        raise ValueError(f"its split {request.split!r} is not a range such as '0:50'")
    chosen = range(int(bounds[1] or 0), int(bounds[2] or 2**63))
    return lambda episode: episode in chosen and episode not in discarded


def one_file_each(
    request: Request, info: dict[str, Any], wanted: Callable[[int], bool]
) -> list[Rows]:
    """Versions 2.0 and 2.1."""
    root, template = request.path, info.get("data_path") or _V2_DATA
    listed: dict[int, dict[str, Any]] = {}
    if (listing := root / "meta/episodes.jsonl").exists():
        try:
            with reading(listing):
                listed = {int(line["episode_index"]): line for line in read_json_lines(listing)}
        except DataError as error:
            request.refuse_damaged(error)
    present = {numbers_in(file)[1]: file for file in files_under(root / "data", ".parquet")}
    files = {}
    for episode in sorted(filter(wanted, listed.keys() | present.keys())):
        file = inside(root, filled(template, placeholders(info, episode)))
        if file == present.get(episode) or file.exists():
            files[episode] = file
        elif episode in present:
            files[episode] = present[episode]
    missing = sorted(filter(wanted, listed.keys() - files.keys()))
    request.refuse_missing("episodes", missing, len(missing))
    found, places = [], [(file, episode) for episode, file in files.items()]
    counts = request.attempts(places, lambda file, _: arrow.row_count(file), "episode", True)
    for (file, episode), count in zip(places, counts, strict=True):
        line = listed.get(episode, {})
        if isinstance(count, DataError):
            found += _unseen(request, count, file, [line])
        else:
            found.append(Rows(episode, file, 0, count, line))
    return _checked(found)


def shared_files(request: Request, wanted: Callable[[int], bool]) -> list[Rows]:
    """Version 3.0. Its metadata's row numbers are often wrong. Unwanted episodes are listed too."""
    lines, found, damaged = _lines(request), [], {}
    places = [(file, "episodes") for file in files_under(request.path / "data", ".parquet")]
    scanned = request.attempts(places, lambda file, _: _runs(file), "its", True)
    for (file, _), runs in zip(places, scanned, strict=True):
        if isinstance(runs, DataError):
            damaged[numbers_in(file)] = file, runs
            continue
        for episode, start, length in runs:
            # After a resumed recording, a number can stand for several episodes in turn.
            found.append(
                Rows(
                    episode, file, start, length, lines[episode].popleft() if lines[episode] else {}
                )
            )
    left = defaultdict(list)
    for line in (line for queue in lines.values() for line in queue):
        left[line.get("data/chunk_index"), line.get("data/file_index")].append(line)
    for numbers, (file, fault) in damaged.items():
        found += _unseen(request, fault, file, left.pop(numbers, [{}]))
    missing = sorted(filter(wanted, (x["episode_index"] for some in left.values() for x in some)))
    request.refuse_missing("episodes", missing, len(missing))
    return _checked(sorted(found, key=lambda rows: rows.id))


def _lines(request: Request) -> dict[int, deque[dict[str, Any]]]:
    def read(file: Path, _: str) -> list[dict[str, Any]]:
        names = [x for x in arrow.open_parquet(file).schema_arrow.names if x.startswith(_USED)]
        lines: list[dict[str, Any]] = arrow.read_table(file, names).to_pylist()
        return [line | {"episode_index": int(line["episode_index"])} for line in lines]

    files = files_under(request.path / "meta/episodes", ".parquet")
    lines: dict[int, deque[dict[str, Any]]] = defaultdict(deque)
    for some in request.survey([(file, "episodes") for file in files], read, "its"):
        for line in some:
            lines[line["episode_index"]].append(line)
    return lines


def _runs(file: Path) -> list[tuple[int, int, int]]:
    """The number, first row and length of each episode in a file."""
    table = arrow.read_table(file, ["episode_index", "frame_index"])
    columns = {name: arrow.numbers_of(table[name]) for name in table.column_names}
    numbers = columns["episode_index"].astype(np.int64)
    is_first = np.diff(numbers, prepend=numbers[:1] - 1) != 0
    if "frame_index" in columns:
        is_first[1:] |= (columns["frame_index"][1:] == 0) & (columns["frame_index"][:-1] != 0)
    starts = np.flatnonzero(is_first)
    lengths = np.diff(starts, append=len(numbers))
    return list(zip(numbers[starts].tolist(), starts.tolist(), lengths.tolist(), strict=True))


def _unseen(
    request: Request, error: DataError, file: Path, lines: list[dict[str, Any]]
) -> list[Rows]:
    """The episodes of a damaged file, which raise its error once they are read."""
    if request.partial or not all(type(line.get("length")) is int for line in lines):
        request.refuse_damaged(error)
        return []
    return [
        Rows(int(line["episode_index"]), file, 0, line["length"], line, error) for line in lines
    ]


def _checked(found: list[Rows]) -> list[Rows]:
    found = [rows for rows in found if rows.length > 0]
    unseen = [(rows.error, rows.length) for rows in found if rows.error]
    if unseen and (len(unseen) == len(found) or sum(n for _, n in unseen) > MOST_UNSEEN):
        raise unseen[0][0]
    return found

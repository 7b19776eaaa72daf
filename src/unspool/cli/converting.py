"""Copying a source to a new folder, which appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from .. import nested
from ..checks import needing_extra
from ..disk import files
from ..durable.recorder import Recorder
from ..errors import DiskError, InputError, writing_to
from ..progress import tracked
from ..store.source import Source

FLUSHED_BYTES = 64_000_000


class Target(NamedTuple):
    path: Path
    fps: float | None
    crf: int | None  # None keeps frames as they are
    allow_nan: list[str]


def episodes_of(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each episode's number, and its fields by name."""
    for number in tracked(range(len(source.lengths)), "converting"):
        yield number, nested.by_name(source.episode(number))


def refuse_ragged(source: Source, format: str) -> None:
    if ragged := [name for name, field in source.schema.items() if field.ragged]:
        raise InputError(
            f"{format} cannot hold the ragged {ragged[0]!r}; leave it out with --fields"
        )


def convert(source: Source, format: str, target: Target) -> list[str]:
    """Gives notes on what the format could not keep as it was."""
    path = target.path
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise DiskError(f"{path} is not empty; give a new folder")
    with writing_to(path.parent):
        files.make_folders(path.parent)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
        try:
            files.make_folder(draft := scratch / path.name)
            with needing_extra("datasets"):
                write = (
                    _to_unspool
                    if format == "unspool"
                    else import_module(f".to_{format}", __package__).write
                )
            notes: list[str] = write(source, target._replace(path=draft))
            for folder, _, names in os.walk(draft):
                for name in (*names, ""):
                    files.sync(Path(folder, name))
            files.rename(draft, path)
            files.sync(path.parent)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return notes


def _to_unspool(source: Source, target: Target) -> list[str]:
    schema, ends, finals = source.schema, source.ends.tolist(), source.final_obs.tolist()
    cameras = [name for name in schema if schema[name].is_rgb] if target.crf is not None else []
    longest = int(source.lengths.max() + 1) * sum(field.nbytes for field in schema.values())
    with Recorder(
        target.path,
        schema=schema,
        allow_nan=target.allow_nan,
        flush_every=FLUSHED_BYTES // (longest + 1) + 1,
        video=cameras,
        fps=target.fps,
        crf=target.crf or 0,
    ) as recorder:
        for number, fields in episodes_of(source):
            final = source.final(number) if finals[number] and schema.under("obs") else None
            recorder.add_episode(fields, end=ends[number], final_obs=finals[number], final=final)
    return []

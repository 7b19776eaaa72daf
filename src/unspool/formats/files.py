"""Finding and reading the small files of a dataset, without leaving its folder."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from ..dataset.reading import reading

HDF5_SUFFIXES = ".hdf5", ".h5", ".hdf"
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0?\d{0,2}d))?\}")


def inside(root: Path, relative: str) -> Path:
    """A path that metadata gives. Links on the way are followed, as download caches use them."""
    parts = re.split(r"[/\\]", relative)
    if not parts[0] or ".." in parts or (":" in relative and PureWindowsPath(relative).drive):
        raise ValueError(f"the path {relative!r} leads outside the dataset's folder")
    return root.joinpath(*parts)


def filled(template: str, values: Mapping[str, Any]) -> str:
    """A path template with its values. Unlike `str.format`, it reaches no attribute."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise ValueError(f"the path template {template!r} has an unknown {{{match[1]}}}")
        return format(values[match[1]], match[2] or "")

    if "{" in _PLACEHOLDER.sub("", template):
        raise ValueError(f"the path template {template!r} has a placeholder that is not plain")
    return _PLACEHOLDER.sub(value, template)


def children(folder: Path) -> list[Path]:
    """What a folder holds, less hidden files, with numbers in names in their order."""
    names = [name for name in os.listdir(folder) if not name.startswith(".")]
    return [folder / name for name in sorted(names, key=by_number)]


def by_number(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def files_under(folder: Path, suffix: str, depth: int = 3) -> list[Path]:
    found = []
    for child in children(folder) if depth and folder.is_dir() else ():
        found += [child] if child.name.endswith(suffix) else files_under(child, suffix, depth - 1)
    return found


def read_json(file: Path) -> dict[str, Any]:
    with reading(file):
        if not isinstance(found := json.loads(file.read_bytes()), dict):
            raise ValueError("it must hold a JSON object")
        return found


def read_json_lines(file: Path) -> list[Any]:
    with reading(file):
        found = []
        for number, line in enumerate(file.read_bytes().splitlines(), 1):
            try:
                found += [json.loads(line)] if line.strip() else []
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number} is not one JSON value: {error.msg}") from None
        return found

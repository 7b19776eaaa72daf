"""A checkpoint as a dict of its files, for libraries that save objects in their own way."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..checks import Array
from ..disk import manifest
from ..errors import DataError
from .checkpoints import restore, save


def bundle(**objects: Any) -> dict[str, Array]:
    """The bytes of each file. They are mapped from nameless files, so they take no memory."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        save(folder, **objects)
        files = [file for file in Path(folder).iterdir() if _is_part(file.name)]
        return {file.name: np.asarray(np.memmap(file, mode="c")) for file in files}


def unbundle(files: Mapping[str, Any], /, **objects: Any) -> None:
    """`restore` from what `bundle` gave."""
    if manifest.NAME not in files or not all(map(_is_part, files)):
        raise DataError(f"this is not the state of one of unspool's buffers: {list(files)[:5]}")
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            np.asarray(data).tofile(Path(folder, name))
        restore(folder, **objects)


def _is_part(name: str) -> bool:
    return name == manifest.NAME or bool(manifest.SEGMENT.fullmatch(name))

"""Saving buffers and samplers as one, and restoring them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from .. import checks
from ..disk import manifest
from ..disk.folder import Folder
from ..errors import DataError, FieldError, InputError, MissingError
from .states import Restoration, Snapshot, stores_of


def save(path: str | os.PathLike[str], /, **objects: Any) -> None:
    """Write one checkpoint to a folder, in place of any that is there.

    Objects are sources, samplers, and dicts of plain JSON values. A sampler brings its source.
    Whenever this stops, the folder holds the old checkpoint or the new one. Only what has changed
    is written. Other threads wait for the stores meanwhile.
    """
    with _holding(objects), closing(Folder(checks.path(path), "checkpoint")) as folder:
        folder.keep_only(manifest.segments_in(folder.body))
        with folder.changing():
            snapshot = Snapshot(folder)
            states = {name: snapshot.of(name, value) for name, value in objects.items()}
            folder.commit({"objects": states, "stores": snapshot.stores})
        folder.keep_only(manifest.segments_in(folder.body))


def restore(path: str | os.PathLike[str], /, **objects: Any) -> None:
    """Fill objects that were built as the saved ones were. Some of those may be left out.

    The same calls then give the same batches, and episodes that were open are cut. If this fails,
    every object is as it was. `MissingError` means that nothing was ever saved there.
    """
    try:
        kind, body = manifest.read(folder := checks.path(path))
    except MissingError:
        raise MissingError(f"there is no checkpoint at {folder}") from None
    if kind != "checkpoint":
        raise DataError(f"{folder} holds a {kind}; use `open` or `Recorder`")
    if body is None:
        raise MissingError(f"there is no checkpoint at {folder}, as its first save did not end")
    with _holding(objects):
        restoration = Restoration(folder, body)
        for name, value in objects.items():
            if name not in restoration.names:
                raise FieldError(f"{folder} holds no {name!r}, but only {restoration.names}")
            restoration.plan(name, value)
        restoration.carry_out()


@contextmanager
def _holding(objects: dict[str, Any]) -> Iterator[None]:
    """Lock all the stores, in an order that two threads agree on."""
    if not objects:
        raise InputError("name the objects, as in `buffer=buffer, replay=replay`")
    locks = {store.lock for name, value in objects.items() for store in stores_of(name, value)}
    with ExitStack() as stack:
        for lock in sorted(locks, key=id):
            stack.enter_context(lock)
        yield

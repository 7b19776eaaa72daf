"""Saving buffers and samplers as one, and restoring them, on one rank or on many.

Rank 0's shard is the folder's own checkpoint, and its commit is that of all. Until then, each other
rank's folder holds its old shard and the `next`, and a `mark` says which goes with rank 0's.
"""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from .. import checks
from ..disk import manifest
from ..disk.folder import Folder
from ..disk.manifest import Json
from ..errors import DataError, FieldError, InputError, MissingError, UnspoolError
from ..group import ALONE, Group
from .states import Restoration, Snapshot, stores_of


def save(path: str | os.PathLike[str], /, **objects: Any) -> None:
    """Write one checkpoint to a folder, in place of any that is there.

    Objects are sources, samplers, and dicts of plain JSON values. A sampler brings its source.
    Whenever this stops, the folder holds the old checkpoint or the new one. Only what has changed
    is written. Other threads wait for the stores meanwhile.
    """
    save_shard(path, objects, ALONE)


def restore(path: str | os.PathLike[str], /, **objects: Any) -> None:
    """Fill objects that were built as the saved ones were. Some of those may be left out.

    The same calls then give the same batches, and episodes that were open are cut. If this fails,
    every object is as it was. `MissingError` means that nothing was ever saved there.
    """
    restore_shard(path, objects, ALONE)


def save_shard(path: Any, objects: dict[str, Any], group: Group) -> None:
    with group._together("save"), _holding(objects), ExitStack() as stack:
        root, leads = checks.path(path), group.rank == 0
        folder = stack.enter_context(_open_shard(root, 0)) if leads else None
        old = (folder and folder.body) or {}
        news = old.get("mark"), secrets.token_hex(16)
        last_mark, mark = group._gather_json("save", news)[0]
        # Only now, as rank 0 takes a folder that has others in it for someone else's.
        folder = folder or stack.enter_context(_open_shard(root, group.rank))
        folder.keep_only(manifest.segments_in(folder.body))
        with folder.changing():
            snapshot = Snapshot(folder)
            states = {name: snapshot.of(name, value) for name, value in objects.items()}
            body: Json = {"objects": states, "stores": snapshot.stores}
            body |= {"mark": mark} if group.size > 1 else {}
            if not leads:
                last = _marked(folder.body, last_mark) or {"objects": {}, "stores": []}
                folder.commit(last | {"next": body})
            sums = {
                x: manifest.checksum([json.dumps(state).encode()]) for x, state in states.items()
            }
            others = group._gather_json("save", sums)[1:]
            if leads:
                unlike = [x for x in states if any(other.get(x) != sums[x] for other in others)]
                folder.commit(body | ({"ranks": group.size, "unlike": unlike} if others else {}))
        group._exchange("save", b"")
        if not leads:
            with folder.changing():
                folder.commit(body)
        folder.keep_only(manifest.segments_in(folder.body))
        for rank in range(group.size, old.get("ranks", 0)):
            _empty(root, rank)
        group._exchange("save", b"")


def restore_shard(path: Any, objects: dict[str, Any], group: Group) -> None:
    with group._together("restore"), _holding(objects):
        folder = root = checks.path(path)
        body = _body(root) if group.rank == 0 else None
        summary = body and {"ranks": body.get("ranks", 1), "mark": body.get("mark")}
        if not (summary := group._gather_json("restore", summary)[0]):
            raise MissingError(f"there is no checkpoint at {root}, or its first save did not end")
        if summary["ranks"] != group.size:
            body = _for_other_ranks(root, body, list(objects), group, summary["ranks"])
        elif group.rank:
            folder = _shard(root, group.rank)
            body = _marked(_body(folder), summary["mark"])
        if body is None:
            raise DataError(f"{folder} lacks the shard that goes with the checkpoint at {root}")
        restoration = Restoration(folder, body)
        for name, value in objects.items():
            if name not in restoration.names:
                raise FieldError(f"{folder} holds no {name!r}, but only {restoration.names}")
            restoration.plan(name, value)
        restoration.read()
        group._exchange("restore", b"")
        restoration.carry_out()


def _body(folder: Path) -> Json | None:
    try:
        kind, body = manifest.read(folder)
    except MissingError:
        return None
    if kind != "checkpoint":
        raise DataError(f"{folder} holds a {kind}; use `open` or `Recorder`")
    if body == {}:
        raise DataError(f"{folder / manifest.NAME} lists no objects")
    return body


def _shard(root: Path, rank: int) -> Path:
    return root / f"rank-{rank}" if rank else root


def _open_shard(root: Path, rank: int) -> closing[Folder]:
    return closing(Folder(_shard(root, rank), "checkpoint"))


def _marked(body: Json | None, mark: str | None) -> Json | None:
    """Of a rank's old shard and its next, the one that has this mark."""
    for shard in (body, body.get("next")) if body and mark else ():
        if shard and shard.get("mark") == mark:
            return {key: value for key, value in shard.items() if key != "next"}
    return None


def _empty(root: Path, rank: int) -> None:
    """Free the space of a rank that is no more, if its shard can be seen from here."""
    if _shard(root, rank).exists():
        with suppress(UnspoolError, OSError), _open_shard(root, rank) as folder:
            folder.commit(None)
            folder.keep_only(())


def _for_other_ranks(
    root: Path, body: Json | None, names: list[str], group: Group, ranks: int
) -> Json:
    """A body of the objects that need no files and that all ranks had alike, from rank 0's."""
    states = body["objects"] if body else {}
    unlike = body.get("unlike", []) if body else []
    shared = {x: None if x in unlike or _has_data(state) else state for x, state in states.items()}
    shared = group._gather_json("restore", shared)[0]
    if own := [name for name in names if shared.get(name, True) is None]:
        raise InputError(
            f"{root} was saved by {ranks} rank(s), each with its own {own[0]!r}, so {group.size} "
            "cannot restore that; leave it out, or use as many. `open` reads any shard's episodes"
        )
    return {"objects": shared, "stores": []}


def _has_data(state: Json) -> bool:
    is_filed = "store" in state or any(manifest.segments_in(state))
    return is_filed or any(map(_has_data, state["members"]))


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

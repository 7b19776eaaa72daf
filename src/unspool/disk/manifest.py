"""The one file that says what a folder holds. `docs/format.md` specifies it."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..checks import needing_extra
from ..dataset.reading import reading

NAME, VERSION = "unspool.json", 1
SEGMENT = re.compile(r"unspool-([0-9a-f]{32})\.(npy|json|mp4)")
_HEAD = re.compile(
    rb'\{"format": "unspool", "version": ([0-9]{1,9}), "checksum": "([0-9a-f]{32})", '
)

Json = dict[str, Any]


class Manifest(NamedTuple):
    kind: str  # "checkpoint" or "recording"
    body: Json | None  # None until the first commit


def checksum(pieces: Iterable[Any]) -> str:
    with needing_extra("disk"):
        import xxhash
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def encoded(manifest: Manifest) -> bytes:
    rest = json.dumps(manifest._asdict()).encode()[1:]
    return b'{"format": "unspool", "version": %d, "checksum": "%s", %s' % (
        VERSION,
        checksum([rest]).encode(),
        rest,
    )


def read(folder: Path) -> Manifest:
    with reading(file := folder / NAME):
        if not (head := _HEAD.match(data := file.read_bytes())):
            raise ValueError("it is damaged, or is not a manifest")
        if (version := int(head[1])) != VERSION:
            raise ValueError(
                f"it is of format version {version}, and this release reads {VERSION}; "
                "upgrade unspool"
            )
        if checksum([data[head.end() :]]).encode() != head[2]:
            raise ValueError("it fails its checksum")
        found = json.loads(data)
        if found["kind"] not in ("checkpoint", "recording") or not isinstance(
            found["body"], dict | None
        ):
            raise ValueError("it is neither a checkpoint nor a recording")
        return Manifest(found["kind"], found["body"])


def segment(folder: Path, name: str) -> Path:
    if not SEGMENT.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a segment")
    return folder / name


def verify(file: Path, pieces: Iterable[Any]) -> None:
    """Refuse bytes that are not those which a segment is named after."""
    if checksum(pieces) not in file.name:
        raise ValueError("it fails its checksum")


def verify_file(file: Path) -> None:
    with reading(file), file.open("rb") as opened:
        verify(file, iter(lambda: opened.read(1 << 20), b""))


def segments_in(node: Any) -> Iterator[str]:
    """The names that a body or a part lists under any key "segments"."""
    if isinstance(node, dict):
        yield from node["segments"] if isinstance(node.get("segments"), list) else ()
        node = list(node.values())
    for member in node if isinstance(node, list) else ():
        yield from segments_in(member)


def parts(folder: Path, body: Json | None) -> list[tuple[str, Json]]:
    """The name and content of each part of a recording, oldest first."""
    found = []
    with reading(folder / NAME):
        name = body["last"] if body else None
        while name is not None:  # a part cannot hold its own checksum, so there is no loop
            with reading(file := segment(folder, name)):
                verify(file, [data := file.read_bytes()])
                found.append((name, part := json.loads(data)))
                name = part["previous"]
    return found[::-1]

"""A socket between one writer and the owner. It carries signals and files, and tells of deaths."""

import json
import os
import select
import socket
import tempfile
import weakref
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, NamedTuple

from ..schema import Field, Schema

# The writer's signals, of which the owner answers the first two, and the owner's.
DESCRIBE, OPEN, LOOK, WAKE_ME = b"D", b"O", b"L", b"W"
ANSWER, WAKE, GOODBYE = b"a", b"w", b"g"

Json = dict[str, Any]


class Message(NamedTuple):
    signal: bytes  # empty once the other side is gone
    body: Json
    file: BinaryIO | None  # for the receiver to close


def memory_file() -> BinaryIO:
    """A file with no name, so only processes that are handed it have it, and it goes with them."""
    if not hasattr(os, "memfd_create"):
        return tempfile.TemporaryFile()
    os.fchmod(descriptor := os.memfd_create("unspool"), 0o600)
    return open(descriptor, "r+b")


class Link:
    """Each message is one byte, with files for the rest, so none can arrive in part."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        close_in_forks(self)

    @property
    def is_closed(self) -> bool:
        return self.socket.fileno() < 0

    def close(self) -> None:
        self.socket.close()

    def send(self, signal: bytes, body: Json | None = None, file: BinaryIO | None = None) -> bool:
        """Whether the socket took it. It does not if it is full, or the other side is gone."""
        with ExitStack() as stack, suppress(BlockingIOError, ConnectionError):
            if body is None:
                return bool(self.socket.send(signal))
            text = stack.enter_context(memory_file())
            text.write(json.dumps(body).encode())
            text.seek(0)
            socket.send_fds(self.socket, [signal], [x.fileno() for x in (text, file) if x])
            return True
        return False

    def receive(self) -> Message | None:
        """The next message, if one has come."""
        try:
            signal, descriptors, flags, _ = socket.recv_fds(self.socket, 1, 2)
        except BlockingIOError:
            return None
        except ConnectionError:
            return Message(b"", {}, None)
        files: list[BinaryIO] = [open(x, "r+b") for x in descriptors]  # noqa: SIM115
        if flags & socket.MSG_CTRUNC:
            raise OSError("too many files are open; raise `ulimit -n`")
        if not files:
            return Message(signal, {}, None)
        with files[0] as text:
            return Message(signal, json.load(text), files[1] if files[1:] else None)

    def wait(self, seconds: float) -> None:
        """Sleep until a message comes, or for so long."""
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        poll.poll(1000 * seconds)


_OPEN: weakref.WeakSet[Any] = weakref.WeakSet()


def close_in_forks(owner: Any) -> None:
    """A child's copy of a socket would hide its parent's death from the other side."""
    _OPEN.add(owner)


def _close_all() -> None:
    for owner in list(_OPEN):
        owner.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_all)


def described(schema: Schema) -> Json:
    fields = [(schema.paths[name], x.shape, x.dtype_name) for name, x in schema.items()]
    return {"fields": fields, "allow_nan": sorted(schema.allow_nan)}


def schema_in(body: Json) -> Schema:
    fields = ((tuple(path), Field(shape, dtype)) for path, shape, dtype in body["fields"])
    return Schema(fields, body["allow_nan"])

"""The owner's thread, which takes in writers and stores what they send."""

import os
import selectors
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..dataset.forks import hold_over_forks
from ..errors import InputError, UnspoolError
from ..store.writable import Writable
from . import link as links
from .inbox import Inbox
from .link import Link, Message

POLL = 0.005  # seconds; the longest that a step lies in a mailbox while the buffer is free
UNLIMITED = 2**62


class Receiver:
    """Writers may send until it has `limit()` steps. Callers hold `changed`, the store's lock."""

    def __init__(self, source: Writable, limit: Callable[[], int]) -> None:
        if not hasattr(socket, "send_fds"):
            raise InputError("actors need Unix sockets, which Python lacks on this system")
        self._source, self._limit, self._process = source, limit, os.getpid()
        self.changed = threading.Condition(source._writable().lock)
        self.inboxes: set[Inbox] = set()
        self.steps, self.is_closed = 0, False
        self.failure: Exception | None = None
        self._folder = tempfile.mkdtemp(prefix="unspool-")  # which only this user can enter
        self.address = os.path.join(self._folder, "actors")
        self._door = Link(socket.socket(socket.AF_UNIX))
        try:
            self._door.socket.bind(self.address)
        except OSError as error:
            self._door.close()
            os.rmdir(self._folder)
            raise InputError(f"{self.address} cannot be a socket ({error}); set TMPDIR") from None
        self._door.socket.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._door.socket, selectors.EVENT_READ)
        hold_over_forks(source._target, "actors")
        threading.Thread(target=self._serve, name="unspool-actors", daemon=True).start()

    @property
    def is_ours(self) -> bool:
        return os.getpid() == self._process

    def _serve(self) -> None:
        while not self.is_closed:
            with suppress(ValueError, OSError):  # it was closed meanwhile
                events = self._selector.select(POLL if self.inboxes else 1)
                with self.changed:
                    self.turn(events)

    def turn(self, events: list[Any] | None = None) -> None:
        """Deal with all that has come. If that fails, everything stops, with the `failure`."""
        if self.is_closed:
            return
        try:
            for key, _ in self._selector.select(0) if events is None else events:
                self._listen(key.data) if key.data else self._accept()
            for inbox in self.inboxes:
                self._empty(inbox)
            self.allow()
        except Exception as error:
            self.failure = error
            self._shut(f"the buffer's process could not store a step: {error}")
        self.changed.notify_all()

    def allow(self) -> None:
        """Share out the steps that are still wanted."""
        wanted = max(self._limit() - self.steps, 0)
        for inbox in self.inboxes:
            inbox.allow(-(-wanted // len(self.inboxes)), self.steps)

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            inbox = Inbox(self._source, Link(self._door.socket.accept()[0]))
            self._selector.register(inbox.link.socket, selectors.EVENT_READ, inbox)
            self.inboxes.add(inbox)

    def _listen(self, inbox: Inbox) -> None:
        while inbox in self.inboxes and (message := inbox.link.receive()):
            if not message.signal:
                self._empty(inbox)
                self._drop(inbox)
                self._after_writes()
            elif message.signal in (links.DESCRIBE, links.OPEN):
                inbox.link.send(links.ANSWER, self._answer(inbox, message))
            inbox.is_asleep |= message.signal == links.WAKE_ME

    def _answer(self, inbox: Inbox, message: Message) -> links.Json:
        if message.file is None:
            return links.described(self._source._target.schema) | {"total": self.steps}
        with message.file as file:
            self._empty(inbox)
            try:
                inbox.open(message.body, file)
            except UnspoolError as error:
                return {"error": type(error).__name__, "message": str(error)}
        self.allow()
        return {}

    def _empty(self, inbox: Inbox) -> None:
        if (steps := inbox.empty()) is not None:
            self.steps += steps
            self._after_writes()

    def _after_writes(self) -> None:
        if after := self._source._after_writes():
            after()

    def _drop(self, inbox: Inbox) -> None:
        self.inboxes.remove(inbox)
        self._selector.unregister(inbox.link.socket)
        inbox.finish()

    def close(self) -> None:
        """Stop the writers, and store what they had sent."""
        if not self.is_ours:
            return
        with self.changed:
            self._limit = lambda: 0
            self.allow()
            self.turn()
            if not self.is_closed:
                self._shut("the buffer's `Actors` is closed")
                self._after_writes()

    def _shut(self, why: str) -> None:
        self.is_closed = True
        self._door.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        for inbox in list(self.inboxes):
            inbox.allow(0, self.steps)
            with suppress(OSError):
                inbox.link.send(links.GOODBYE, {"message": why})
            self._drop(inbox)
        self._selector.close()

"""An actor's side: a store that checks writes as any does, and then sends them on."""

import os
import socket
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NoReturn

import numpy as np

from .. import errors
from ..checks import Array
from ..errors import ClosedError, WaitError
from ..kernels.index import NONE
from ..kernels.jit import Stage
from ..kernels.mailbox import ALLOWED, TAKEN, TOTAL, Ring, bump, post, post_stops
from ..schema import Options, Schema
from ..store.episodes import Checked
from ..store.staging import Staging
from ..store.store import Store
from . import link as links
from .link import Json, Link, close_in_forks, memory_file
from .mailbox import Mailbox, Shape, fitted
from .parcels import glossary, packed

CHECK_EVERY = 0.01  # seconds, about, between a busy writer's looks at whether the owner lives
LONGEST_SLEEP = 0.05


class Outbox(Store):
    """Serves one writer, or one kind of whole episodes. It keeps no rows."""

    def __init__(self, address: str, options: Options, timeout: float) -> None:
        super().__init__(2, options)
        self._timeout, self._ring, self._process = timeout, Ring(), os.getpid()
        self._mailbox: Mailbox | None = None
        self._staging: Staging | None = None  # which the mailbox is for
        self._stride = self._rang_at = self._total = 0
        self._checked = self._rang = 0.0
        self._goodbye = "the buffer's process has died"
        self._link = Link(_connected(address, timeout))
        weakref.finalize(self, self._link.close)
        close_in_forks(self)
        self._learn_schema()

    @property
    def is_closed(self) -> bool:
        return self._link.is_closed

    @property
    def total(self) -> int:
        """The steps that the owner has from all writers."""
        return self._total if self._mailbox is None else int(self._mailbox.counters[TOTAL])

    def close(self) -> None:
        """The owner then stores what was sent, and cuts the open episodes."""
        self._link.close()
        self._total, self._mailbox = self.total, None
        self._ring.until, self._ring.cleared = 0, False

    def abandon(self, streams: Array) -> None:
        self.close()

    def _learn_schema(self) -> None:
        answer = self._ask(links.DESCRIBE, {})
        self._total = answer["total"]
        if schema := links.schema_in(answer):
            self.adopt(schema)

    @contextmanager
    def writing(self, infer: Callable[[Options], Schema], stacked: int | None) -> Iterator[None]:
        if not self.schema:  # another writer may have given the buffer one by now
            self._learn_schema()
        with super().writing(infer, stacked):
            yield

    def sweep(self) -> None:
        self._ring.cleared = False  # an interrupted call's parcel must not serve this one
        super().sweep()

    def destination(self) -> tuple[Stage, int]:
        return post, self._ring.address

    def expect(self, staging: Staging, count: int) -> None:
        codes, ring = staging.codes(count), self._ring
        parcel = packed([glossary(self.columns, codes)]) if codes and count else []
        mailbox = self._room(staging, Shape(len(staging.active), staging.stacked), parcel)
        ring.cleared, ring.resends = True, bool(codes)
        # The kernel sends a stride of cells on its own, which grows while that goes quickly.
        now, cells = time.monotonic(), mailbox.shape.cells
        is_quick, self._checked = now - self._checked < CHECK_EVERY, now
        self._stride = min(2 * self._stride + 1, cells // 4) if is_quick and not codes else 0
        ring.until = min(ring.position + self._stride, self._limit(mailbox))

    def cut(self, streams: Array) -> None:
        """This never waits, as each step left room for it."""
        if self._mailbox is not None:
            slots = streams["episode"].astype(np.int64)
            post_stops(self._ring.address, slots[slots != NONE])
        streams["episode"], streams["resetting"] = NONE, False

    def send(self, episode: Checked, stacked: int | None) -> None:
        arrays, finals = list(episode.arrays.items()), list(episode.finals.items())
        codes = [(name, x) for name, x in arrays + finals if self.schema[name].is_coded]
        parcel = packed([glossary(self.columns, codes), arrays, finals, *episode[2:]])
        self._room(None, Shape(0, stacked), parcel)
        self._ring.steps += episode.length
        post_stops(self._ring.address, np.zeros(0, np.int64))

    def _room(self, staging: Staging | None, shape: Shape, parcel: list[Array]) -> Mailbox:
        """Wait until a call may be sent, and write its parcel."""
        if self.is_closed:
            self._refuse_closed()
        mailbox, ring, nbytes = self._mailbox, self._ring, sum(map(len, parcel))
        is_new = mailbox is None or staging is not self._staging
        if is_new or nbytes:
            shape = fitted(self.schema, shape, nbytes)
        if mailbox is None or is_new or (nbytes and not _suits(mailbox.shape, shape)):
            mailbox = self._open(staging, shape)
        cells, now = mailbox.cells_for(nbytes), time.monotonic()
        if (
            ring.position - self._rang_at >= mailbox.shape.cells // 4
            or now - self._rang > CHECK_EVERY
        ):
            self._rang_at, self._rang = ring.position, now
            self._link.send(links.LOOK)
            self._listen()

        def is_ready() -> bool:
            has_room = ring.position + cells < self._limit(mailbox)
            return has_room and ring.steps < mailbox.counters[ALLOWED]

        if not is_ready():
            self._wait(is_ready, links.WAKE_ME)
        if parcel:
            mailbox.put_parcel(parcel)
        return mailbox

    def _limit(self, mailbox: Mailbox) -> int:
        """The first position at which a call might not fit."""
        taken = bump(self._ring.address, TAKEN, 0)
        return taken + mailbox.shape.cells - mailbox.shape.most_per_call + 1

    def _open(self, staging: Staging | None, shape: Shape) -> Mailbox:
        with memory_file() as file:
            mailbox = Mailbox(
                file, self.schema, shape, staging.names if staging else (), self._ring
            )
            self._ask(links.OPEN, links.described(self.schema) | {"shape": shape}, file)
        mailbox.start()
        self._mailbox, self._staging, self._rang_at = mailbox, staging, 0
        return mailbox

    def _ask(self, signal: bytes, body: Json, file: BinaryIO | None = None) -> Json:
        if self.is_closed:
            self._refuse_closed()
        self._answer: Json | None = None
        try:
            self._wait(lambda: self._link.send(signal, body, file))
            self._wait(lambda: self._answer is not None)
        except BaseException as error:  # a late answer would be taken for the next one's
            if not isinstance(error, ClosedError):
                self._goodbye = "this writer gave up while it waited for the buffer; get another"
            self.close()
            raise
        assert self._answer is not None
        if "error" in self._answer:
            raise getattr(errors, self._answer["error"])(self._answer["message"])
        return self._answer

    def _wait(self, is_done: Callable[[], bool], signal: bytes | None = None) -> None:
        deadline = time.monotonic() + self._timeout
        while not is_done():
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitError(
                    f"the buffer's process took no steps for {self._timeout:g} s, and this one was "
                    "not stored. It is stuck or, with `ratio=`, is not calling `pace`; "
                    "if it is only slow, raise `timeout`"
                )
            if signal:
                self._link.send(signal)
            self._link.wait(min(left, LONGEST_SLEEP))
            self._listen()

    def _listen(self) -> None:
        while message := self._link.receive():
            if message.signal == links.ANSWER:
                self._answer = message.body
            elif message.signal != links.WAKE:
                self._goodbye = message.body.get("message", self._goodbye)
                self.close()
                self._refuse_closed()

    def _refuse_closed(self) -> NoReturn:
        if os.getpid() != self._process:
            raise ClosedError("this writer is another process's; get one from the handle here")
        raise ClosedError(self._goodbye)


def _suits(present: Shape, wanted: Shape) -> bool:
    """A mailbox that one large parcel made grow does not stay so."""
    return wanted.cells <= present.cells <= 8 * wanted.cells


def _connected(address: str, timeout: float) -> socket.socket:
    connection, deadline = socket.socket(socket.AF_UNIX), time.monotonic() + timeout
    connection.setblocking(False)
    try:
        if Path(address).parent.stat().st_uid != os.getuid():
            raise PermissionError("its folder is another user's")
        while True:
            try:
                connection.connect(address)
                return connection
            except BlockingIOError:  # very many are connecting
                if time.monotonic() > deadline:
                    raise
                time.sleep(CHECK_EVERY)
    except OSError as error:
        connection.close()
        raise ClosedError(
            f"this handle's buffer cannot be reached ({error}): its `Actors` is closed, its "
            "process has died, or it is on another machine"
        ) from None

"""The owner's side of one writer. Callers hold the store's lock."""

from typing import BinaryIO

import numpy as np

from ..checks import Array
from ..errors import InputError
from ..kernels.mailbox import ALLOWED, NUMBERS, SENT, TAKEN, TOTAL, Ring, bump, deliver
from ..kernels.memory import share
from ..schema import Schema
from ..store.episodes import Checked, place
from ..store.staging import Staging
from ..store.store import forget_rows
from ..store.writable import Writable
from . import link as links
from .link import Json, Link
from .mailbox import Mailbox, Shape
from .parcels import translators, unpacked


class Inbox:
    """Stores what comes through a mailbox, as a writer of the store would."""

    def __init__(self, source: Writable, link: Link) -> None:
        self.link, self.is_asleep = link, False
        self._source, self._store = source, source._target
        self._ring, self._streams = Ring(), self._store.take_streams(0)
        self._mailbox: Mailbox | None = None
        self._staging: Staging | None = None
        self._store.dependents.add(self)

    def open(self, body: Json, file: BinaryIO) -> None:
        """Take on a first mailbox, or one in place of the last, which has been emptied."""
        store, schema, shape = (
            self._source._writable(),
            links.schema_in(body),
            Shape(*body["shape"]),
        )
        self._source._checked_stack(shape.stacked, 1)
        with store.writing(lambda _: schema, shape.stacked):
            if difference := schema.difference(store.schema):
                name, given, stored = difference
                raise InputError(
                    f"{name!r} is {given} here, but {stored} in the buffer, whose first write came "
                    "just before this; give all actors the same fields, or declare `schema=`"
                )
            staging = self._staged(shape) if shape.streams else None
            names = staging.names if staging else ()
            mailbox = Mailbox(file, store.schema, shape, names, self._ring)
        self._free()
        self._mailbox = mailbox
        mailbox.start()

    def _staged(self, shape: Shape) -> Staging:
        store, old = self._store, len(self._streams)
        if self._staging is None or shape.streams > old:
            streams = np.concatenate([self._streams, store.take_streams(shape.streams - old)])
            staging = Staging(store, streams, True, "disabled", shape.stacked)
            if self._staging is None:
                self._ring.first_number = store.number_streams(NUMBERS)
            else:
                staging.take_over(self._staging)
            self._staging, self._streams, self._ring.streams = staging, streams, share(streams)
        return self._staging

    def empty(self) -> int | None:
        """Store all that has been sent, if anything has, and count its steps."""
        mailbox, ring, staging = self._mailbox, self._ring, self._staging
        if mailbox is None or mailbox.counters[SENT] == ring.position:
            return None
        stop, before, start = bump(ring.address, SENT, 0), ring.steps, ring.position
        with self._source._writable().writing(lambda _: Schema(), mailbox.shape.stacked):
            while ring.position < stop:
                if (parcel := mailbox.take_parcel()) is not None:
                    self._unpack(mailbox, parcel, stop)
                if staging:
                    staging.make_room(len(self._streams))
                    deliver(ring.address, staging.address, stop)
        bump(ring.address, TAKEN, stop - start)
        return ring.steps - before

    def _unpack(self, mailbox: Mailbox, parcel: Array, stop: int) -> None:
        self._store.sweep()
        entries, *episode = unpacked(parcel)
        translate = translators(self._store.columns, entries)
        if episode:
            arrays, finals = (
                {name: translate[name](x) if name in translate else x for name, x in pairs}
                for pairs in episode[:2]
            )
            place(self._store, checked := Checked(arrays, finals, *episode[2:]))
            self._ring.steps += checked.length
        else:
            cells = mailbox.next_call(stop)
            for name, translated in translate.items():
                mailbox.codes(name)[cells] = translated(mailbox.codes(name)[cells])

    def allow(self, steps: int, total: int) -> None:
        """Let the writer start calls until it has sent so many more. `total` are all writers'."""
        if self._mailbox is not None:
            counters = self._mailbox.counters
            counters[ALLOWED], counters[TOTAL] = self._ring.steps + steps, total
            if steps and self.is_asleep:
                self.is_asleep = False
                self.link.send(links.WAKE)

    def finish(self) -> None:
        """Cut the open episodes, and let go of all that the writer had."""
        self.link.close()
        self._store.dependents.discard(self)
        self._store.abandon(self._streams)
        self._store.close_abandoned()
        self._free()
        self._mailbox, self._ring = None, Ring()

    def _free(self) -> None:
        if self._mailbox is not None:
            self._mailbox.free()

    def _restart(self) -> None:
        forget_rows(self._streams)
        if self._staging:
            self._staging.aim()

    def _give_up(self) -> None:
        self._store.cut(self._streams)

    close = _give_up  # by a recorder, which then refuses the next steps

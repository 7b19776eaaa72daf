"""What an actor is given."""

import threading
from typing import Any

from ..schema import Options
from ..store.episodes import Given, checking
from ..store.store import Store
from ..store.writing import Writing
from .outbox import Outbox


class Handle(Writing):
    """Gives a process on this machine the writers of a buffer. Get one from `Actors.handle`.

    It can be pickled, and any number of processes may use copies of it. A step is checked when it
    is added, and is the owner's once that call returns. A call waits while the owner is behind,
    and raises `WaitError` after the timeout, or `ClosedError` once the owner has stopped.
    """

    def __init__(self, address: str, options: Options, timeout: float) -> None:
        self._settings = address, options, timeout
        self._target = Store(2, options, grows=True)  # only says what the fields are
        self._for_episodes: dict[int | None, Outbox] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, self._settings

    def __repr__(self) -> str:
        return f"Handle({self._settings[0]!r})"

    def _writable(self) -> Outbox:
        outbox = Outbox(*self._settings)
        self._target.schema = outbox.schema
        return outbox

    def _add_episode(self, episode: Given) -> None:
        stacked = episode.stacked
        with self._lock:
            if (outbox := self._for_episodes.get(stacked)) is None or outbox.is_closed:
                outbox = self._for_episodes[stacked] = self._writable()
        with checking(outbox, "new episode", episode) as checked:
            outbox.send(checked, stacked)

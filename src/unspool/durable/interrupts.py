"""Steps that must not be left half done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until the end."""
    if threading.current_thread() is not threading.main_thread() or not (
        earlier := signal.getsignal(signal.SIGINT)
    ):
        yield
        return
    held: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
        if held:
            signal.raise_signal(signal.SIGINT)

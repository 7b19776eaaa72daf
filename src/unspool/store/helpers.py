"""Threads that join in large copies, which one core's memory bandwidth holds back."""

import os
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

from ..limits import cores

MOST_HELPERS = 3


def invite_helpers(job: Callable[[], None], wanted: int) -> None:
    """Offer a job to idle threads. The caller must be able to finish it without them."""
    jobs, helpers = _pool(os.getpid())
    for _ in range(min(wanted, helpers) - jobs.qsize()):
        jobs.put(job)


@cache
def _pool(process: int) -> tuple[SimpleQueue[Callable[[], None]], int]:
    """One per process, as threads do not survive a fork."""
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
    helpers = min(cores() - 1, MOST_HELPERS)

    def serve() -> None:
        while True:
            jobs.get()()

    for _ in range(helpers):
        threading.Thread(target=serve, name="unspool-copy", daemon=True).start()
    return jobs, helpers

"""Threads that read and decode."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache

Job = Callable[[], None]


def run_all(jobs: Sequence[Job], threads: int) -> None:
    """Do jobs on so many threads, this one included. None is still at work when this ends."""
    left = deque(jobs)

    def work() -> None:
        try:
            while True:
                try:
                    job = left.popleft()
                except IndexError:
                    return
                job()
        finally:
            left.clear()

    helpers = []
    try:
        for _ in range(min(threads, len(jobs)) - 1):
            with suppress(RuntimeError):  # no thread starts while Python exits
                helpers.append(_executor(os.getpid(), threads).submit(work))
        work()
    finally:
        left.clear()
        helpers = [helper for helper in helpers if not helper.cancel()]
        if helpers:
            wait(helpers)
    for helper in helpers:
        helper.result()


@cache
def _executor(process: int, threads: int) -> ThreadPoolExecutor:
    """One per process, as threads do not survive a fork."""
    return ThreadPoolExecutor(threads - 1, "unspool-read")

"""Refusing allocations that cannot fit.

The system grants memory lazily, so a buffer that is too large would otherwise start well and be
killed hours later, when it fills.
"""

import os
import sys
from decimal import Decimal
from functools import cache
from pathlib import Path

from .errors import CapacityError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_bytes() -> int:
    """The machine's memory, or its container's share."""
    if sys.platform == "win32":  # Windows refuses an allocation that it cannot back
        return sys.maxsize
    limits = [Path(file).read_text().strip() for file in _CONTAINER_LIMITS if Path(file).exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def cores() -> int:
    """How many this process may use."""
    return (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) or 1


def require_memory(nbytes: int, what: str, remedy: str) -> None:
    if nbytes > memory_bytes():
        raise CapacityError(
            f"{what} needs {format_bytes(nbytes)}, which cannot fit in this machine's "
            f"{format_bytes(memory_bytes())} of memory; {remedy}"
        )


def format_bytes(nbytes: int) -> str:
    power = min((len(str(nbytes)) - 1) // 3, 5)
    return f"{Decimal(nbytes) / 1000**power:.1f} {' kMGTP'[power]}B" if power else f"{nbytes} B"

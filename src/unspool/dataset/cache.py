"""What was read last, up to a size."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
ENTRY_BYTES = 500  # what an entry costs beside its data


class Cache:
    """The newest entry always stays, even if it is larger than `most`."""

    def __init__(self, most: int, size: Callable[[Any], int] | None = None) -> None:
        """By default, sizes are the `nbytes` of values."""
        self._most, self._size = most, size or (lambda value: value.nbytes + ENTRY_BYTES)
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._total, self._lock = 0, threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]  # type: ignore[no-any-return]
        value = make()  # outside the lock, so two threads may both make it
        with self._lock:
            if key not in self._entries:
                self._entries[key] = _, size = value, self._size(value)
                self._total += size
            while self._total > self._most and len(self._entries) > 1:
                self._total -= self._entries.popitem(last=False)[1][1]
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._total = 0

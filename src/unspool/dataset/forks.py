"""A fork waits until no thread is using a store, so that the child inherits no held lock."""

import os
import threading
import weakref
from functools import cache

from ..store.store import Store

_STORES: weakref.WeakSet[Store] = weakref.WeakSet()
_forking = threading.local()


def hold_over_forks(store: Store, format: str) -> None:
    _STORES.add(store)
    _register(format)


@cache
def _register(format: str) -> None:
    """Anew for each format, as the latest hook runs first.

    A reader that is to finish needs the locks that its library's own hook takes, such as h5py's.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)


def _hold() -> None:
    for store in list(_STORES):
        store.lock.acquire()
        vars(_forking).setdefault("held", []).append(store.lock)


def _release() -> None:
    for lock in vars(_forking).pop("held", ()):
        lock.release()

"""Progress bars for long work."""

from collections.abc import Iterable
from typing import TypeVar

from .checks import needing_extra

T = TypeVar("T")
QUIET_SECONDS = 2


def tracked(items: Iterable[T], doing: str, total: int | None = None, done: int = 0) -> Iterable[T]:
    """The items, with a bar that shows on a terminal once the work has taken a while."""
    with needing_extra("datasets"):
        from tqdm import tqdm
    bar: Iterable[T] = tqdm(
        items, doing, total, leave=False, disable=None, delay=QUIET_SECONDS, initial=done
    )
    return bar

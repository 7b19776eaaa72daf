"""The decorators that compile kernels."""

import contextlib
import zlib
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Numba's disk cache notices edits to a kernel's own file only, and ignores the bounds-check
# setting. Naming cache entries after both keeps code built for another layout from running.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_BUILD = f"{zlib.crc32(_SOURCES):08x}{'_checked' if numba.config.BOUNDSCHECK else ''}"


# `_nrt=False` turns off reference counting of arrays. It is private, so a test pins it.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_rewrites": True}


def _compiler(**options: bool) -> Any:
    return numba.njit(no_cfunc_wrapper=True, **_OPTIONS, **options)


def _cached(function: F, **options: bool) -> F:
    function.__qualname__ += f"_{_BUILD}"
    compiled = _compiler(**options)(function)
    with contextlib.suppress(RuntimeError):  # raised when no cache folder is writable
        compiled.enable_caching()
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile a function that Python calls, always with the same types, and cache it on disk."""
    return _cached(function)


def threaded_kernel(function: F) -> F:
    """Compile a kernel that lets other threads run meanwhile."""
    return _cached(function, nogil=True)


class Stage:
    """A function of four integers that kernels call by address. It is compiled on first use."""

    def __init__(self, function: Callable[[int, int, int, int], int]) -> None:
        function.__qualname__ += f"_{_BUILD}"
        self._function = function

    @cached_property
    def _compiled(self) -> Any:
        compiler = partial(numba.cfunc, "int64(int64, int64, int64, int64)", **_OPTIONS)
        try:
            return compiler(cache=True)(self._function)
        except RuntimeError:
            return compiler()(self._function)

    @property
    def address(self) -> int:
        return int(self._compiled.address)


def stage(function: Callable[[int, int, int, int], int]) -> Stage:
    return Stage(function)


def generic_kernel(function: F) -> F:
    """Compile a tiny function that Python calls with many types.

    It is not cached: processes that cache different signatures at once can swap their files.
    """
    return cast(F, _compiler()(function))


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, _compiler(no_cpython_wrapper=True)(function))


def inline(function: F) -> F:
    """Compile a helper that is part of a hot loop."""
    return cast(F, _compiler(no_cpython_wrapper=True, forceinline=True)(function))

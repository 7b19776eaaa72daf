"""Opening a dataset of any format."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import checks, nested
from ..dataset.dataset import Dataset
from ..dataset.layout import Column, Layout, Size
from ..dataset.reading import reading
from ..dataset.store import CACHE_BYTES, Budget, FileStore, budget_of
from ..errors import DataError, FieldError, InputError, InputTypeError
from ..schema import RESERVED, Schema
from .cameras import LONGEST_SIDE
from .columns import sliced
from .finding import locate
from .request import Request

Columns = dict[nested.Path, Column]
_MODULES = {"libero": "robomimic"}
_ONLY_FOR = {"final_obs": "rlds", "time_limit": "d4rl"}


def open(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    partial: bool = False,
    resize: Size | Mapping[str, Size] | None = None,
    parts: Mapping[str, tuple[str, slice]] | None = None,
    end: Literal["terminated", "truncated"] = "truncated",
    allow_nan: str | Iterable[str] = (),
    final_obs: bool | None = None,
    time_limit: int | None = None,
    sparse: str | Iterable[str] = (),
    memory: int | None = None,
    cache: int = CACHE_BYTES,
    threads: int | None = None,
) -> Dataset:
    """The dataset at a path, or the only one below it, read-only and in place.

    `split` picks one that the files name. `partial` leaves out missing and damaged episodes.
    `resize` is (height, width) for all cameras, or a map by camera. `parts` adds fields that are
    slices of others, as in `{"arm": ("action", slice(0, 6))}`. `end` is how episodes ended where
    the format does not say. `final_obs` (RLDS), `time_limit` (D4RL) and `sparse` (zarr and HDF5)
    settle what those formats leave open.

    Small fields are loaded when first used, if they fit in `memory` bytes, by default a quarter of
    the machine's. Others are read for each batch, by `threads` threads, through a `cache` of bytes.
    """
    absolute = checks.path(path)
    with checks.needing_extra("datasets"), reading(absolute):
        reader, found = locate(absolute)
    budget = budget_of(memory, cache, threads)
    request = Request(
        found,
        None if split is None else checks.names("split", [split])[0],
        checks.flag("partial", partial),
        None if final_obs is None else checks.flag("final_obs", final_obs),
        None if time_limit is None else checks.integer("time_limit", time_limit, 1, 2**62),
        checks.names("sparse", sparse),
        budget.cache,
        budget.threads,
    )
    for name, only in _ONLY_FOR.items():
        if getattr(request, name) is not None and reader != only:
            raise InputError(f"`{name}` has no meaning for the format of {found}")
    how = checks.choice("end", end, ("terminated", "truncated"))
    recipe = _Recipe(
        reader, request, budget, parts, resize, how, checks.names("allow_nan", allow_nan)
    )
    return Dataset(recipe.store(), found)


class _Recipe(NamedTuple):
    """All that another process needs to open the same dataset."""

    reader: str
    request: Request
    budget: Budget
    parts: Any
    resize: Any
    end: str
    allow_nan: tuple[str, ...]

    def store(self, expected: int | None = None) -> FileStore:
        request = replace(self.request)  # with caches of its own
        with checks.needing_extra("datasets"):
            module = import_module(f".{_MODULES.get(self.reader, self.reader)}", __package__)
            with reading(request.path):
                layout: Layout = module.read(request)
                columns = _unreserved(layout.columns)
                Schema((path, column.field) for path, column in columns.items())
            if not layout.episodes or not columns:
                causes = [
                    *request.omitted[:1],
                    *(f"{x}: {why}" for x, why in layout.skipped.items()),
                ]
                where = "" if request.split is None else f" in the split {request.split!r}"
                message = "; ".join(
                    [f"{request.path} has no steps that can be read{where}", *causes]
                )
                raise DataError(message) from (DataError(causes[0]) if causes else None)
            layout.columns = _resized(_with_parts(columns, self.parts), self.resize)
        layout.episodes = [e if e.end else e._replace(end=self.end) for e in layout.episodes]
        layout.omitted, caches = request.omitted, (request.blocks, request.handles)
        store = FileStore(layout, self.allow_nan, self.budget, caches, self.store)
        if expected not in (None, store.mark):
            raise DataError(f"{request.path} has other episodes than when it was first opened")
        store.release()
        return store


def _unreserved(columns: Columns) -> Columns:
    return {("raw", *path) if path[0] in RESERVED else path: x for path, x in columns.items()}


def _with_parts(columns: Columns, parts: Any) -> Columns:
    if not isinstance(parts, Mapping | None):
        raise InputTypeError(f"parts must map names to (field, slice), got {parts!r}")
    schema, found = Schema((path, column.field) for path, column in columns.items()), dict(columns)
    for name, given in (parts or {}).items():
        match name, given:
            case str(), (
                str() as origin,
                slice(start=int() | None, stop=int() | None, step=None) as part,
            ):
                schema[origin]
            case _:
                raise InputTypeError(
                    f"the part {name!r} must be (field, slice(start, stop)), got {given!r}"
                )
        if name in schema or (nested.is_under(name, "obs") and not nested.is_under(origin, "obs")):
            raise FieldError(f"a part of {origin!r} cannot be named {name!r}")
        found[tuple(name.split("/"))] = sliced(columns[schema.paths[origin]], origin, part)
    return found


def _resized(columns: Columns, resize: Any) -> Columns:
    if resize is None:
        return columns
    from .pictures import resized

    cameras = {nested.name_of(path): path for path, x in columns.items() if x.field.is_camera}
    sizes = dict.fromkeys(cameras, resize)
    if isinstance(resize, Mapping):
        checks.names("resize", list(resize))
        sizes = nested.most_specific(
            resize, nested.expander(cameras, "resize, which is for cameras,")
        )
    for name, size in sizes.items():
        if np.shape(sides := checks.integers("resize", size)) != (2,):
            raise InputTypeError(f"resize must be (height, width), or a map of those, got {size!r}")
        height, width = (checks.integer("resize", side, 1, LONGEST_SIDE) for side in sides)
        columns[cameras[name]] = resized(columns[cameras[name]], (height, width))
    return columns

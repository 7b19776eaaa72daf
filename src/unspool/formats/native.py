"""Our own checkpoints and recordings, as datasets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..checks import TEXT, Array
from ..dataset.layout import Column, Episode, Layout, Values, at_once
from ..dataset.reading import reading
from ..disk import manifest
from ..disk.contents import Contents, check_handles
from ..disk.matrices import Matrix
from ..errors import DataError
from ..kernels.index import Ints
from ..kernels.items import COUNT_BITS, MOST_ITEMS
from ..limits import require_memory
from ..nested import is_under
from ..ragged import Ragged, offsets_of, stretches
from ..schema import Field
from ..store.index import ENDS
from .columns import from_blocks
from .request import Request


def read(request: Request) -> Layout:
    folder = request.path
    kind, body = manifest.read(folder)
    if kind == "recording":
        request.check_split(())
        return layout_of(request, recorded(folder, manifest.parts(folder, body)), body or {})
    if body and "ranks" in body:
        others = f"the shards of the other ranks, in {folder / 'rank-1'} and so on, open apart"
        request.refuse_damaged(DataError(f"{folder} was saved by {body['ranks']} ranks; {others}"))
    with reading(folder / manifest.NAME):
        stores = (body or {"stores": []})["stores"]
        names = [str(store["name"]) for store in stores]
        # A mixture brings several stores under its one name.
        names = [
            x if names.count(x) == 1 else f"{x}/{names[:i].count(x)}" for i, x in enumerate(names)
        ]
        request.check_split(names)
        if request.split is None and len(names) > 1:
            raise DataError(f"{folder} holds several stores; give one of {names} as `split`")
        chosen = stores if request.split is None else [stores[names.index(request.split)]]
        layout = layout_of(request, [Contents(folder, store) for store in chosen], {})
    layout.format, layout.splits = "unspool checkpoint", tuple(names)
    return layout


def recorded(folder: Path, parts: list[tuple[str, manifest.Json]]) -> list[Contents]:
    found: list[Contents] = []
    for name, part in parts:
        with reading(folder / name):
            found.append(saved := Contents(folder, part))
            is_alike = saved.schema is found[0].schema or saved.schema == found[0].schema
            if not is_alike or saved.stacked != found[0].stacked:
                raise ValueError("its fields are not those of the first part")
    return found


class _Source(NamedTuple):
    """Where an episode is stored."""

    saved: Contents
    number: int
    first: int
    origin: int


def layout_of(request: Request, parts: Sequence[Contents], info: dict[str, Any]) -> Layout:
    """Each episode's steps that were not evicted. Those that were open are cut."""
    episodes: list[Episode] = []
    sources, file = [], request.path / manifest.NAME
    for saved in parts:
        for number, row in enumerate(saved.episodes.tolist()):
            _, origin, first, length, _, end, final_obs, final = row
            if length > first:
                ending = ENDS[end] if end else "cut"
                episodes.append(
                    Episode(
                        len(episodes),
                        file,
                        length - first,
                        ending,
                        bool(final_obs),
                        saved.finals[final],
                    )
                )
                sources.append(_Source(saved, number, first, origin))
    layout = Layout(
        "unspool recording", episodes, {}, {"fps": info["fps"]} if info.get("fps") else {}
    )
    if episodes:
        reader, schema = _Reader(request, sources), parts[0].schema
        layout.columns = {path: reader.column(name, parts) for name, path in schema.paths.items()}
        layout.allow_nan = tuple({name for saved in parts for name in saved.schema.allow_nan})
    return layout


class _Reader:
    def __init__(self, request: Request, sources: list[_Source]) -> None:
        self._request, self._sources = request, sources
        self._numbers, self._firsts = np.array([(x.number, x.first) for x in sources]).T
        self._parts = np.cumsum(
            [a.saved is not b.saved for a, b in pairwise([sources[0], *sources])]
        )
        self._verified: set[Path] = set()
        self._items: dict[tuple[Contents, str], Matrix] = {}

    def column(self, name: str, parts: Sequence[Contents]) -> Column:
        field, frames = parts[0].schema[name], is_under(name, "obs") and parts[0].stacked
        is_video = any(name in saved.videos for saved in parts)
        if not frames:
            many = None if is_video or field.is_coded else partial(self._read_many, name)
            return Column(field, partial(self._read, name), is_video=is_video, read_many=many)
        stack = Field((frames, *field.shape), field.dtype)
        return Column(stack, partial(self._stacks, name, frames), is_video=is_video)

    def _stacks(self, name: str, frames: int, episode: int, steps: Ints) -> Array:
        _, _, first, origin = self._sources[episode]
        wanted = np.maximum(steps[:, None] + np.arange(1 - frames, 1), origin - first)
        distinct, places = np.unique(wanted, return_inverse=True)
        return np.asarray(at_once(self._read(name, episode, distinct))[places])

    def _read(self, name: str, episode: int, steps: Ints) -> Values:
        saved, number, first, _ = self._sources[episode]
        field, steps = saved.schema[name], steps + first
        if name in saved.videos:
            runs = saved.runs[saved.bounds[number] : saved.bounds[number + 1]]
            return self._frames(
                saved.videos[name][number], int(runs["count"].sum()), field, steps - runs["step"][0]
            )
        values = self._stored(saved, name, saved.rows_of(number, steps))
        if field.dtype == TEXT:
            texts = [saved.texts[code] for code in values.ravel().tolist()]
            return np.array(texts, TEXT).reshape(values.shape)
        return self._lists(saved, name, values) if field.ragged else values

    def _read_many(self, name: str, episodes: Ints, steps: Ints) -> Array:
        found = []
        for low, high in stretches(self._parts[episodes]):
            saved, some = self._sources[episodes[low]].saved, episodes[low:high]
            rows = saved.rows_of(self._numbers[some], steps[low:high] + self._firsts[some])
            order = rows.argsort(kind="stable")  # so that each segment is visited once
            found.append(np.empty_like(values := self._stored(saved, name, rows[order])))
            found[-1][order] = values
        return np.concatenate(found)

    def _stored(self, saved: Contents, name: str, rows: Ints) -> Array:
        return self._rows(saved.blocks[saved.places[name].block], rows, partial(saved.values, name))

    def _rows(self, matrix: Matrix, rows: Ints, view: Callable[[Array], Array]) -> Array:
        mapped = partial(matrix.mapped, keep=self._request.handle)
        return at_once(from_blocks(rows, matrix.each, lambda k: view(mapped(k)), lazily=False))

    def _lists(self, saved: Contents, name: str, handles: Ints) -> Ragged:
        if (saved, name) not in self._items:
            self._items[saved, name] = saved.items(name)
        matrix, field, counts = self._items[saved, name], saved.schema[name], handles & MOST_ITEMS
        check_handles(handles, matrix.rows)
        offsets = offsets_of(counts)
        require_memory(int(offsets[-1]) * (matrix.width + 32), "its items", "it must be damaged")
        rows = np.arange(offsets[-1]) + ((handles >> COUNT_BITS) - offsets[:-1]).repeat(counts)
        data = self._rows(matrix, rows, np.asarray) if len(rows) else np.empty(0, np.uint8)
        return Ragged(
            data.reshape(-1).view(field.dtype).reshape(len(rows), *field.shape[1:]), offsets
        )

    def _frames(self, file: Path, rows: int, field: Field, steps: Ints) -> Iterator[Array]:
        from .clips import Clip
        from .video import Camera

        if file not in self._verified:
            manifest.verify_file(file)
            self._verified.add(file)
        camera = Camera(lambda _: (Clip(file, rows), 0), self._request.blocks)
        return camera.read(field, None, 0, steps)

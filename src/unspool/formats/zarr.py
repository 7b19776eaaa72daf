"""Arrays of a zarr folder or zip."""

import json
import math
import zipfile
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from .. import checks
from ..checks import Array
from ..errors import MissingError
from ..limits import require_memory
from .files import children, read_json
from .request import Request

_METADATA = ".zarray", "zarr.json"
# Others, such as `pickle`, run what the data tells them to.
_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "adler32", "crc32", "crc32c"),
    *("fletcher32", "delta", "shuffle", "bitround", "quantize", "fixedscaleoffset", "packbits"),
    *("bytes", "transpose", "sharding_indexed", "vlen-utf8"),
}
_PICTURE_CODECS = frozenset(f"imagecodecs_{x}" for x in ("jpegxl", "jpeg2k", "jpeg", "png", "webp"))
DEEPEST, MOST_METADATA = 8, 10_000_000


class Group:
    """The files of a folder or zip, by their keys."""

    def __init__(self, request: Request) -> None:
        self._request, self.path = request, request.path
        self._zipped: set[str] | None = None
        self._prefix = ""
        if self.path.is_file():
            with zipfile.ZipFile(self.path) as archive:
                self._zipped = set(archive.namelist())
            ends = (f"meta/episode_ends/{name}" for name in _METADATA)
            # Zipping the folder itself puts its name before each key.
            found = [
                key.removesuffix(end) for end in ends for key in self._zipped if key.endswith(end)
            ]
            if len(found) != 1:
                raise ValueError("it must hold one zarr group with `meta/episode_ends`")
            self._prefix = found[0]

    def has(self, key: str) -> bool:
        return (
            (self.path / key).exists()
            if self._zipped is None
            else self._prefix + key in self._zipped
        )

    def arrays(self, group: str = "data") -> Iterator[str]:
        if self._zipped is not None:
            inner = (key.removeprefix(self._prefix).rpartition("/") for key in sorted(self._zipped))
            names = [
                name for name, _, last in inner if last in _METADATA and name.startswith("data/")
            ]
            yield from (name for name in names if self._metadata(name).get("node_type") != "group")
            return
        for child in children(self.path / group) if group.count("/") < DEEPEST else ():
            if child.is_dir():
                name = f"{group}/{child.name}"
                yield from [name] if "shape" in self._metadata(name) else self.arrays(name)

    def _metadata(self, name: str) -> dict[str, Any]:
        for key in (f"{name}/{last}" for last in _METADATA if self.has(f"{name}/{last}")):
            if self._zipped is None:
                return read_json(self.path / key)
            with zipfile.ZipFile(self.path) as archive:
                return dict(json.loads(archive.open(self._prefix + key).read(MOST_METADATA)))
        return {}

    def check(self, name: str) -> int:
        """Refuse an array that is not safe to decode, and give its zarr format."""
        if not (metadata := self._metadata(name)):
            raise MissingError(f"{self.path / name} is missing, or its metadata is")
        codecs = set(_codecs([metadata.get(key) for key in ("compressor", "filters", "codecs")]))
        if refused := codecs - _CODECS - _PICTURE_CODECS:
            raise ValueError(f"its codec {min(refused)!r} is not one that is known to be safe")
        if codecs & _PICTURE_CODECS:
            with checks.needing_extra("umi"):
                from imagecodecs.numcodecs import register_codecs
            register_codecs(sorted(codecs & _PICTURE_CODECS), verbose=False)
        return int(metadata["zarr_format"])

    def array(self, name: str, version: Any) -> Any:
        def opened() -> Any:
            store = self._request.handle(self.path, self._store)
            return zarr.open_array(store, path=self._prefix + name, mode="r", zarr_format=version)

        return self._request.handle((self.path, name), opened)

    def _store(self) -> Any:
        if self._zipped is None:
            return LocalStore(self.path, read_only=True)
        return ZipStore(self.path, mode="r")

    def rows(self, name: str, version: int, start: int, stop: int) -> Array:
        """Unlike zarr, it does not take an absent chunk for one of zeros, unless it is told to."""
        array = self.array(name, version)
        chunk, stop = array.shards or array.chunks, min(stop, array.shape[0])
        largest = max(math.prod(chunk), (stop - start) * math.prod(array.shape[1:]))
        require_memory(4 * largest * array.dtype.itemsize, "a chunk of it", "it must be damaged")
        grid = [range(-(-size // each)) for size, each in zip(array.shape, chunk, strict=True)]
        grid[0] = range(start // chunk[0], -(-stop // chunk[0]))
        is_sparse = name.removeprefix("data/") in self._request.sparse
        for place in () if is_sparse else product(*grid):
            if not self.has(key := f"{name}/{array.metadata.encode_chunk_key(place)}"):
                raise MissingError(
                    f"{self.path / key} is missing, so rows from {place[0] * chunk[0]:,} cannot be "
                    "read; download it or, if its writer left out chunks of zeros, open the "
                    f"dataset with `sparse=[{name.removeprefix('data/')!r}]`"
                )
        return np.asarray(array[start:stop])


def _codecs(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for member in node:
            yield from _codecs(member)
    elif isinstance(node, dict):
        yield from (
            str(node[key]).removeprefix("numcodecs.") for key in ("id", "name") if key in node
        )
        options = node.get("configuration", {})
        yield from _codecs([options.get("codecs"), options.get("index_codecs")])
    elif node is not None:
        yield str(node)

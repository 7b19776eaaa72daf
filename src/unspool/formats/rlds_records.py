"""The values of features in the records of an RLDS dataset."""

import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..checks import TEXT, Array
from ..dataset.layout import Values
from ..kernels.index import Ints
from ..ragged import Ragged, offsets_of
from . import pictures, tfrecord
from .request import Request
from .rlds_features import Feature

MOST_INFLATED = 2**28  # bytes of one step's tensor


class Record(NamedTuple):
    file: Path
    start: int
    stop: int


class _Keys(dict[bytes, tuple[int, int]]):
    @property
    def nbytes(self) -> int:
        return 250 * len(self)

    def __missing__(self, key: bytes) -> tuple[int, int]:
        raise ValueError(f"its record has no {key.decode()!r}")


class Records:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._verified: set[Record] = set()

    def data(self, file: Path) -> tfrecord.Bytes:
        return self._request.handle(file, partial(tfrecord.mapped, file))

    def keys(self, record: Record) -> dict[bytes, tuple[int, int]]:
        def parsed() -> _Keys:
            return _Keys(tfrecord.features(self.data(record.file), record.start, record.stop))

        return self._request.blocks.get(record, parsed)

    def read(self, record: Record, rows: int, feature: Feature, steps: Ints) -> Values:
        """`steps` [N] of the `rows` of a record. Its checksum is tested the first time."""
        if record not in self._verified:
            tfrecord.verify(self.data(record.file), record.start, record.stop)
            self._verified.add(record)
        return self.values(record, rows, feature, steps)

    def values(self, record: Record, rows: int, feature: Feature, steps: Ints) -> Values:
        key, shape = feature.key, feature.shape
        if feature.path[0] != "steps":  # one value for the whole episode
            rows, steps = 1, np.zeros_like(steps)
        if feature.listed:
            lengths = self._numbers(record, key + b"/ragged_row_lengths_0")
            key += b"/ragged_flat_values"
            if len(lengths) != rows:
                raise ValueError(f"it has {len(lengths):,} lists for {rows:,} steps")
        if feature.encoding in ("none", "text"):
            flat = self._texts(record, key) if feature.dtype == TEXT else self._numbers(record, key)
            if feature.dtype == np.uint64:
                flat = flat.view(np.uint64)
            if shape[:1] == (None,) and feature.listed:
                lists = Ragged(flat.reshape(int(lengths.sum()), *shape[1:]), offsets_of(lengths))
                return [lists[step] for step in steps.tolist()]
            return _shaped(flat, (rows, *shape))[steps]
        data, items = self.data(record.file), self._items(record, key)
        if len(items) != rows:
            raise ValueError(f"it has {len(items):,} items for {rows:,} steps")
        decoded = (_decoded(feature, data[start:stop]) for start, stop in items[steps].tolist())
        return list(decoded) if shape[:1] == (None,) and feature.encoding != "image" else decoded

    def _numbers(self, record: Record, key: bytes) -> Array:
        return tfrecord.numbers(self.data(record.file), *self.keys(record)[key])

    def _texts(self, record: Record, key: bytes) -> Array:
        data = self.data(record.file)
        return np.array([data[a:b].decode() for a, b in self._items(record, key).tolist()], TEXT)

    def _items(self, record: Record, key: bytes) -> Ints:
        """[N, 2]: the start and stop of each."""

        def listed() -> Ints:
            kind, found = tfrecord.pieces(self.data(record.file), *self.keys(record)[key])
            if kind != tfrecord.BYTES:
                raise ValueError("it holds numbers, not bytes")
            return np.array(found, np.int64).reshape(-1, 2)

        return self._request.blocks.get((record, key), listed)


def _shaped(flat: Array, shape: tuple[int | None, ...]) -> Array:
    try:
        return flat.reshape([-1 if size is None else size for size in shape])
    except ValueError:
        raise ValueError(f"its {flat.size:,} values do not make the shape {shape}") from None


def _decoded(feature: Feature, data: bytes) -> Array:
    if feature.encoding == "image":
        if feature.dtype == np.float32:  # the four channels of a PNG are a float's bytes
            return pictures.decoded(data, 4).view("<f4")
        return pictures.decoded(data, feature.shape[-1])
    if feature.encoding == "zlib":
        inflater = zlib.decompressobj()
        data = inflater.decompress(data, MOST_INFLATED)
        if not inflater.eof:
            raise ValueError(f"a step of it is cut short, or is over {MOST_INFLATED:,} bytes")
    return _shaped(np.frombuffer(data, feature.dtype.newbyteorder("<")), feature.shape)

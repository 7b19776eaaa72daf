"""Columns of parquet and Arrow files."""

import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..checks import TEXT, Array
from ..kernels.index import Ints
from ..limits import require_memory
from ..ragged import Ragged, offsets_of
from ..schema import Field
from .request import Request

SAMPLED_ROWS = 1024
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def plain(column: Any) -> Any:
    """One array, without extension types and dictionaries."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        return plain(column.storage)
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def values_of(column: Any) -> Array | Ragged:
    """[N, ...]: numbers or text, in lists of any depth, of which only the first may vary."""
    column = plain(column)
    kind = column.type
    if column.null_count:
        raise ValueError("it has nulls")
    if isinstance(kind, pa.FixedSizeListType | pa.ListType | pa.LargeListType):
        if isinstance(items := values_of(column.flatten()), Ragged):
            raise ValueError("its inner lists differ in length")
        if isinstance(kind, pa.FixedSizeListType):
            return items.reshape(len(column), kind.list_size, *items.shape[1:])
        counts = np.diff(column.offsets.to_numpy())
        if (counts != (most := counts.max(initial=0))).any():
            return Ragged(items, offsets_of(counts))
        return items.reshape(len(column), most, *items.shape[1:])
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return np.array(column.to_pylist(), TEXT)
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
        raise ValueError(f"it holds {kind}, not numbers or text")
    return np.asarray(column.to_numpy(zero_copy_only=False))


def numbers_of(column: Any) -> Array:
    """[N]: one for each row, even if that is a list of one."""
    if isinstance(values := values_of(column), Ragged):
        raise ValueError("it must have one number in each row")
    return values.reshape(len(column))


def field_of(sample: Any) -> Field:
    """Of a column's first rows. Raises ValueError for what no field can hold."""
    values = values_of(sample.drop_null())
    if isinstance(values, Ragged):
        return Field((None, *values.values.shape[1:]), values.values.dtype)
    return Field(values.shape[1:], values.dtype)


def values_at(column: Any, steps: Ints, field: Field) -> Array | Ragged:
    """`steps` [N] of a column that runs from the first of them to the last."""
    values = values_of(column if len(steps) == len(column) else column.take(steps - steps[0]))
    if isinstance(values, Ragged):
        if not field.ragged:
            raise ValueError(f"its lists differ in length, but are {field} elsewhere")
        return values
    is_flat = values.ndim <= 2 and values.size == len(steps) * np.prod(field.stored_shape)
    return values.reshape(len(steps), *field.shape) if is_flat and not field.ragged else values


def items_at(column: Any, steps: Ints) -> Iterator[Any]:
    """The same, as Python's objects."""
    return (column[step].as_py() for step in (steps - steps[0]).tolist())


def open_parquet(file: Path) -> Any:
    return pq.ParquetFile(pa.OSFile(str(file)), pre_buffer=False, page_checksum_verification=True)


def read_table(file: Path, columns: list[str] | None = None) -> Any:
    """A parquet file, or an Arrow file, which is mapped rather than read."""
    if file.suffix == ".parquet":
        opened = open_parquet(file)
        require_memory(64 * opened.metadata.num_rows, "its table", "it must be damaged")
        return opened.read(columns, use_threads=False)
    table = pa.ipc.open_file(pa.memory_map(str(file)), options=_ONE_THREAD).read_all()
    table = table.select(columns) if columns else table
    table.validate(full=True)  # or damaged offsets would lead outside the file
    return table


def row_count(file: Path) -> int:
    reader = pq.ParquetReader()  # a `ParquetFile` takes several times as long
    reader.open(pa.OSFile(str(file)))
    return int(reader.metadata.num_rows)


def first_rows(file: Path, name: str, count: int = SAMPLED_ROWS) -> Any:
    return next(open_parquet(file).iter_batches(count, columns=[name], use_threads=False))[name]


class Tables:
    """Reads parquet files by row groups, and keeps those it read last."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def rows(self, file: Path, name: str, rows: Ints, together: int) -> Any:
        """A column, from the first of `rows` [N] to the last. Groups are read `together` rows."""
        start, stop = int(rows[0]), int(rows[-1]) + 1
        get, chunks = self._request.blocks.get, []
        groups, bounds = get((file, together), partial(self._blocks, file, together))
        if stop > bounds[-1]:
            raise ValueError(f"it has {bounds[-1]:,} rows, not {stop:,}")
        for k in range(first := bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)):
            read = partial(self._read, file, name, range(groups[k], groups[k + 1]))
            chunks += get((file, name, together, k), read).chunks
        return pa.chunked_array(chunks).slice(start - bounds[first], stop - start)

    def _file(self, file: Path) -> Any:
        return self._request.handle((file, threading.get_ident()), partial(open_parquet, file))

    def _blocks(self, file: Path, together: int) -> Ints:
        """[2, K + 1]: the first row group and the first row of each block."""
        footer = self._file(file).metadata
        starts = offsets_of([footer.row_group(i).num_rows for i in range(footer.num_row_groups)])
        groups = [*np.flatnonzero(np.diff(starts[:-1] // together, prepend=-1)), len(starts) - 1]
        return np.array([groups, starts[groups]])

    def _read(self, file: Path, name: str, groups: range) -> Any:
        table = self._file(file).read_row_groups(groups, [name], use_threads=False)
        if name not in table.column_names:
            raise ValueError("it has no such column")
        return table.column(name)

"""Where each field's rows lie in memory."""

import copy
import mmap
import os
import tempfile
import weakref
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ..checks import TEXT, Array
from ..errors import writing_to
from ..kernels.index import Column, Ints
from ..kernels.memory import dtype_code, share
from ..limits import memory_bytes, require_memory
from ..nested import is_under
from ..schema import Field, Schema
from .pools import Items, Texts

LARGEST_PACKED = 512  # bytes; a larger field has a block of its own
READ_AHEAD = 65_536  # bytes; drawing a smaller row from a file is not to read its neighbours
LABEL = ""  # the index's label on each row, under a name that no field can have


class Columns:
    """One array per field, `capacity` rows long. Small fields are views of one block of rows."""

    def __init__(self, schema: Schema, capacity: int, folder: Path | None = None) -> None:
        """With a `folder`, rows lie in files there."""
        # A transition is then one stretch of bytes, and a reward adjoins the next observation.
        names = sorted(schema, key=lambda name: (not is_under(name, "obs"), name == "reward"))
        names.insert(len(schema.under("obs")), LABEL)
        self.fields = {name: schema[name] if name else Field((), np.int32) for name in names}
        large = [name for name in names if self.fields[name].nbytes > LARGEST_PACKED]
        packed = {name: self.fields[name] for name in names if name not in large}
        # Files are shared with forked processes, whose copy of the index needs its own labels.
        apart = [{LABEL: packed.pop(LABEL)}] if folder else []
        self._groups = [
            *apart,
            *[packed] * bool(packed),
            *({name: self.fields[name]} for name in large),
        ]
        self._folder, self.sweeps = folder, 0
        self.row_bytes = sum(_lay_out(group)[1] for group in self._groups)
        self.texts = Texts()
        self.items = {name: Items(name, field) for name, field in schema.items() if field.ragged}
        self._pins: weakref.WeakValueDictionary[tuple[str, int], Array] = (
            weakref.WeakValueDictionary()
        )
        self._allocate(capacity)

    @property
    def memory_row_bytes(self) -> int:
        return self.fields[LABEL].nbytes if self._folder else self.row_bytes

    def blocks(self, names: Collection[str]) -> list[tuple[Array, dict[str, int]]]:
        """The matrices of bytes that hold some fields, with the offsets of those, in order."""
        found = []
        for group, block in zip(self._groups, self._blocks, strict=True):
            if offsets := {name: at for name, at in _lay_out(group)[0].items() if name in names}:
                found.append((block, offsets))
        return found

    def _allocate(self, capacity: int) -> None:
        require_memory(
            capacity * self.memory_row_bytes,
            f"capacity {capacity:,} at {self.row_bytes:,} bytes per observation",
            f"at most {memory_bytes() // self.row_bytes:,} would, or store less per step "
            "(`stacked=` keeps each frame of a stack once, and `path=` puts a buffer in files)",
        )
        blocks = [
            _in_a_file(self._folder, shape)
            if self._folder and LABEL not in group
            else np.zeros(shape, np.uint8)
            for group in self._groups
            if (shape := (capacity, _lay_out(group)[1]))
        ]
        self._blocks = blocks
        self.arrays: dict[str, Array] = {}
        self.structs: dict[str, Column] = {}
        for group, block in zip(self._groups, blocks, strict=True):
            self._view(group, block)
        stride = blocks[0].shape[1]
        self.labels = self.structs[LABEL]
        transition = stride + _lay_out(self._groups[0])[0][LABEL]  # a row and the next `obs`
        self.packed = Column(share(blocks[0].ravel()), stride, min(transition, LARGEST_PACKED))

    def _view(self, group: dict[str, Field], block: Array) -> None:
        offsets, stride = _lay_out(group)
        for name, field in group.items():
            values = block[:, offsets[name] :][:, : field.nbytes].view(field.stored_dtype)
            self.arrays[name] = values.reshape(len(block), *field.stored_shape)
            self.structs[name] = Column(
                share(block.ravel()[offsets[name] :]),
                stride,
                field.nbytes,
                dtype_code(field.stored_dtype),
            )

    def add(self, name: str, field: Field) -> None:
        """Give a further field a block of its own."""
        capacity, group = len(self._blocks[0]), {name: field}
        require_memory(capacity * (self.row_bytes + field.nbytes), f"adding {name!r}", "store less")
        self._blocks.append(np.zeros((capacity, field.nbytes), np.uint8))
        self._groups.append(group)
        self._view(group, self._blocks[-1])
        self.fields[name] = field
        self.row_bytes += field.nbytes
        if field.ragged:
            self.items[name] = Items(name, field)

    def remove(self, name: str) -> None:
        """Undo `add`."""
        place = self._groups.index({name: self.fields[name]})
        del self._groups[place], self._blocks[place], self.arrays[name], self.structs[name]
        self.row_bytes -= self.fields.pop(name).nbytes
        self.items.pop(name, None)

    def resize(self, capacity: int, rows: Ints | slice) -> None:
        """Move to new blocks, which start with these rows."""
        old = self._blocks
        self._allocate(capacity)
        for block, source in zip(self._blocks, old, strict=True):
            kept = source[rows]
            block[: len(kept)] = kept

    def keep(self, rows: Ints, used: int) -> None:
        """Move these rows to the front, and forget the others among the first `used`."""
        for block in self._blocks if len(rows) else ():
            block[: len(rows)] = block[rows]
        for name in self.items:
            self.arrays[name][len(rows) : used] = 0

    def extract(self, capacity: int, rows: Ints) -> "Columns":
        """A copy that starts with these rows."""
        other = copy.copy(self)
        other.fields, other._groups = dict(self.fields), list(self._groups)
        other._pins = weakref.WeakValueDictionary()
        other.resize(capacity, rows)
        other.texts = copy.copy(self.texts)
        other.items = {name: copy.copy(items) for name, items in self.items.items()}
        other.sweep(len(rows), always=True)  # which gives each pool memory of its own
        return other

    def pin(self, name: str, codes: Array) -> None:
        """Have sweeps treat an array as rows of a field, for as long as it lives."""
        self._pins[name, id(codes)] = codes

    def sweep(self, used: int, always: bool = False) -> None:
        """Now and then, drop the text and items that none of the first `used` rows holds."""
        if always or self.texts.needs_sweep:
            names = [name for name, field in self.fields.items() if field.dtype == TEXT]
            self.texts.sweep(self._holders(names, used))
        for name, items in self.items.items():
            if always or items.needs_sweep:
                items.sweep(self._holders([name], used))
                self.sweeps += 1

    def _holders(self, names: list[str], used: int) -> list[Array]:
        pinned = [codes.reshape(-1) for (name, _), codes in self._pins.items() if name in names]
        return [*(self.arrays[name][:used] for name in names), *pinned]


def _in_a_file(folder: Path, shape: tuple[int, int]) -> Array:
    """Zeros in a file that has no name, so that it goes when the array or the process does."""
    size = max(shape[0] * shape[1], 1)
    with writing_to(folder), tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # or a full disk would kill the process, much later
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        mapped = mmap.mmap(file.fileno(), size)
    if shape[1] < READ_AHEAD and hasattr(mmap, "MADV_RANDOM"):
        mapped.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(mapped, np.uint8, shape[0] * shape[1]).reshape(shape)


def _lay_out(fields: dict[str, Field]) -> tuple[dict[str, int], int]:
    """The offset of each field in a row, naturally aligned, and the row's size."""
    offsets, size = {}, 0
    for name, field in fields.items():
        offsets[name] = size + -size % field.stored_dtype.itemsize
        size = offsets[name] + field.nbytes
    return offsets, size + -size % max(field.stored_dtype.itemsize for field in fields.values())

"""Where each field's rows lie in memory."""

import numpy as np

from ..checks import TEXT, Array
from ..kernels.index import Column
from ..kernels.memory import share
from ..nested import is_under
from ..schema import Field, Schema
from .limits import memory_bytes, require_memory

LARGEST_PACKED = 512  # bytes; a larger field has a block of its own
_LABEL = ""  # the index's label on each row, under a name that no field can have


class Columns:
    """One array per field, `capacity` rows long. Small fields are views of one block of rows."""

    def __init__(self, schema: Schema, capacity: int) -> None:
        # A transition is then one stretch of bytes, and a reward adjoins the next observation.
        names = sorted(schema, key=lambda name: (not is_under(name, "obs"), name == "reward"))
        names.insert(len(schema.under("obs")), _LABEL)
        fields = {name: schema[name] if name else Field((), np.int32) for name in names}
        packed = {name: field for name, field in fields.items() if field.nbytes <= LARGEST_PACKED}
        groups = [packed, *({name: fields[name]} for name in fields if name not in packed)]
        layouts = [_lay_out(group) for group in groups]

        self.row_bytes = sum(stride for _, stride in layouts)
        require_memory(
            capacity * self.row_bytes,
            f"capacity {capacity:,} at {self.row_bytes:,} bytes per observation",
            f"at most {memory_bytes() // self.row_bytes:,} would, or store less per step "
            "(`stacked=` keeps each frame of a stack once)",
        )
        self.arrays: dict[str, Array] = {}
        self.structs: dict[str, Column] = {}
        blocks = [np.zeros((capacity, stride), np.uint8) for _, stride in layouts]
        for block, (offsets, stride) in zip(blocks, layouts, strict=True):
            for name, offset in offsets.items():
                field = fields[name]
                values = block[:, offset : offset + field.nbytes].view(field.stored_dtype)
                self.arrays[name] = values.reshape(capacity, *field.shape)
                self.structs[name] = Column(share(block.ravel()[offset:]), stride, field.nbytes)
        self.labels = self.structs[_LABEL]
        self.packed = Column(share(blocks[0].ravel()), layouts[0][1], min(layouts[0][1], 512))
        self.texts = Texts([self.arrays[name] for name in schema if schema[name].dtype == TEXT])


def _lay_out(fields: dict[str, Field]) -> tuple[dict[str, int], int]:
    """The offset of each field in a row, naturally aligned, and the row's size."""
    offsets, size = {}, 0
    for name, field in fields.items():
        offsets[name] = size + -size % field.stored_dtype.itemsize
        size = offsets[name] + field.nbytes
    return offsets, size + -size % max(field.stored_dtype.itemsize for field in fields.values())


class Texts:
    """The strings behind the codes in text columns. Each distinct string is kept once."""

    def __init__(self, columns: list[Array]) -> None:
        self._columns = columns
        self._strings: dict[int, str] = {}
        self._slack = self._limit = 256 + sum(column.size for column in columns) // 16

    def __len__(self) -> int:
        return len(self._strings)

    def encode(self, array: Array) -> Array:
        """The codes of a text array. Any other array is returned as it is."""
        if array.dtype != TEXT:
            return array
        codes = [self._code(text) for text in array.ravel().tolist()]
        return np.array(codes, np.int64).reshape(array.shape)

    def _code(self, text: str) -> int:
        code = hash(text) >> 1
        while self._strings.setdefault(code, text) != text:
            code += 1
        return code

    def decode(self, codes: Array) -> Array:
        texts = [self._strings[code] for code in codes.ravel().tolist()]
        return np.array(texts, TEXT).reshape(codes.shape)

    def sweep(self) -> None:
        """Now and then, forget the strings that no row holds. Call it before encoding a write."""
        if len(self._strings) > self._limit:
            held = {code for column in self._columns for code in np.unique(column).tolist()}
            self._strings = {code: text for code, text in self._strings.items() if code in held}
            self._limit = 2 * len(self._strings) + self._slack

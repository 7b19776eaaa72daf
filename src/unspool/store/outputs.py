"""The arrays of a batch: where they lie, how they nest, and what pads and masks them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import checks, nested
from ..checks import TEXT, Array
from ..errors import InputError
from ..kernels.gather import Fill, Fills, Move, Moves
from ..kernels.memory import share
from ..nested import Path, name_of
from ..schema import Field, Schema
from .pools import widest
from .store import Store

SMALL = 16  # bytes per sample. Keeping so small an output must not keep observations alive.


class Take(NamedTuple):
    """An output copied from a column: [B, *axes, *field shape].

    Its rows start at `rows_at * B` of the batch's rows.
    """

    field: str
    rows_at: int = 0
    axes: tuple[int, ...] = ()
    mask: int | None = None  # which of the batch's masks says where it is real


class Outputs:
    """The arrays of a batch, and their places in two blocks of memory.

    They are the `takes`, then the `computed` fields and `masks`, which stages write. An overlay
    copies another take over an output, wherever its rows are not negative. A ragged take is padded
    and masked if it is in `pads`, and is a `Ragged` if not. Other padding is zero by default.
    `masked` gives the masks of computed fields, and takes in `blanks` are padded wherever that mask
    is false.
    """

    def __init__(
        self,
        store: Store,
        takes: Mapping[Path, Take],
        computed: Mapping[Path, Field] = {},
        *,
        masks: Sequence[Field] = (),
        masked: Mapping[Path, int] = {},
        blanks: Mapping[Path, int] = {},
        overlays: Mapping[Path, Take] = {},
        pads: Mapping[Path, Array] = {},
    ) -> None:
        columns, numbers = store.columns, {path: i for i, path in enumerate([*takes, *computed])}
        taken = [_stored(store, take) for take in takes.values()]
        self.fields = [*taken, *computed.values(), *masks]
        self.large = [i < len(takes) and f.nbytes > SMALL for i, f in enumerate(self.fields)]
        self.offsets, self.sizes = [0] * len(self.fields), [0, 0]
        # Widest items first, so that every output is aligned at any batch size.
        for i, field in sorted(enumerate(self.fields), key=lambda f: -f[1].dtype.itemsize):
            self.offsets[i] = self.sizes[self.large[i]]
            self.sizes[self.large[i]] += field.nbytes
        self.places = {path: self.offsets[i] for path, i in numbers.items()}
        self.mask_places = self.offsets[len(numbers) :]

        moves: tuple[list[Move], list[Move]] = [], []
        for path, take in (*takes.items(), *overlays.items()):
            where = math.prod(take.axes), take.rows_at, *self._at(numbers[path])
            moves[take.field in store.fetched].append(Move(columns.structs[take.field], *where))
        self.moves, references = (Moves(share((Move * len(some))(*some))) for some in moves)
        self.references = references if moves[1] else None
        self.fetched = {
            i: t.field for i, t in enumerate(takes.values()) if t.field in store.fetched
        }
        self.sample_bytes = sum(self.sizes) + sum(
            math.prod(taken[i].shape) * columns.fields[name].nbytes
            for i, name in self.fetched.items()
        )
        self._patterns = {numbers[path]: pad for path, pad in pads.items()}

        self._store, self._columns, self._texts = store, columns, []
        self._ragged: list[tuple[int, str, int | None]] = []
        owners = {path: take.mask for path, take in takes.items()} | dict(masked)
        leaves = numbers | {
            ("mask", name): len(numbers) + mask for name, mask in _mask_names(owners)
        }
        for i, (path, take) in enumerate(takes.items()):
            if columns.fields[take.field].dtype == TEXT:
                self._texts.append(i)
            elif take.field in columns.items:
                self._ragged.append(
                    (i, take.field, None if take.mask is None else len(numbers) + take.mask)
                )
                if path in pads:
                    leaves["mask", name_of(path)] = len(self.fields) + len(self._ragged) - 1
        fills = [self._fill(numbers[path], len(numbers) + mask) for path, mask in blanks.items()]
        self.blanks = _table(fills) if fills else None
        self.leaves, self.count = leaves, len(self.fields) + len(self._ragged)
        self.template = nested.template(leaves)
        self.coded = bool(self._texts or self._ragged or self.fetched)

    def _at(self, output: int) -> tuple[int, bool]:
        return self.offsets[output], self.large[output]

    def fills(self) -> Fills:
        """What goes into each output's padding."""
        return _table([self._fill(output) for output in range(len(self.fields))])

    def _fill(self, output: int, mask: int | None = None) -> Fill:
        """How to pad an output's cells, or those that a mask covers."""
        field, axes = self.fields[output], () if mask is None else self.fields[mask].shape
        is_coded = output in (*self._texts, *self.fetched, *(i for i, _, _ in self._ragged))
        value = 0 if is_coded else self._patterns.get(output, 0)
        pattern = np.full(field.shape[len(axes) :], value, field.dtype).reshape(-1).view(np.uint8)
        needed = share(pattern[: len(pattern) * pattern.any()])
        return Fill(
            needed, len(pattern), *self._at(output), self.offsets[mask or 0], math.prod(axes)
        )

    def decode(self, arrays: list[Any]) -> None:
        """Replace codes, references and handles by their values, and append the masks of items."""
        if self.fetched:
            asked = [
                (name, arrays[i], self._patterns.get(i, 0)) for i, name in self.fetched.items()
            ]
            for i, values in zip(self.fetched, self._store.fetch(asked), strict=True):
                arrays[i] = values
        for i in self._texts:
            arrays[i] = self._columns.texts.decode(arrays[i])
        widths: dict[str, int] = {}  # `obs` and `next_obs` get one width
        for i, name, _ in self._ragged:
            widths[name] = max(widest(arrays[i]), widths.get(name, 0))
        for i, name, outer in self._ragged:
            items, mask = self._columns.items[name], None
            if i in self._patterns:
                arrays[i], mask = items.padded(arrays[i], widths[name], self._patterns[i])
                if outer is not None:
                    mask &= arrays[outer][..., None]
            else:
                arrays[i] = items.decode(arrays[i])
            arrays.append(mask)


def _stored(store: Store, take: Take) -> Field:
    field = Field((), np.int64) if take.field in store.fetched else store.columns.fields[take.field]
    return Field(take.axes + field.stored_shape, field.stored_dtype)


def _table(fills: list[Fill]) -> Fills:
    return Fills(share((Fill * len(fills))(*fills)))


def _mask_names(owners: Mapping[Path, int | None]) -> list[tuple[str, int]]:
    """A mask goes by the name of each field that has it, and of each nest whose fields all do."""
    found: dict[str, int | None] = {}
    for path, mask in owners.items():
        for name in (name_of(path[:depth]) for depth in range(1, len(path) + 1)):
            found[name] = mask if found.get(name, mask) == mask else None
    return [(name, mask) for name, mask in found.items() if mask is not None]


def pad_values(
    schema: Schema, pad: Any, names: Iterable[str], edge: bool = False, usual: Any = 0
) -> dict[str, Array]:
    """What pads some fields. `pad` is one value, or a map by field that implies `usual`.

    A value is a number, or an array of the shape of the field, or of one of its items. With
    `edge`, "edge" is a value, and the fields that have it are left out.
    """
    given = dict.fromkeys(names, usual if isinstance(pad, Mapping) else pad)
    if isinstance(pad, Mapping):
        chosen = schema.by_field(nested.by_name(pad), "pad")
        given = {name: chosen.get(name, default) for name, default in given.items()}
    values = {}
    for name, value in given.items():
        field, label = schema[name], f"the pad value of {name!r}"
        if isinstance(value, str) and value == "edge":
            if edge:
                continue
            raise InputError('pad="edge" needs offsets, as in `Windows`; give a number here')
        array = checks.as_array(label, value)
        if field.dtype == TEXT:
            if array.dtype == TEXT and np.any(array != ""):
                raise InputError(f'{label} cannot be chosen: text is padded with ""')
            values[name] = np.zeros((), np.int64)
            continue
        if array.shape not in ((), shape := field.shape[field.ragged :]):
            raise InputError(f"{label} must be a number or have shape {shape}, got {array.shape}")
        values[name] = checks.cast(label, array, field.dtype).copy()
        if not np.isfinite(values[name]).all():
            raise InputError(f"{label} must be finite, got {value!r}")
    return values

"""What a source holds: the name, shape and dtype of each field, and the checks on writes."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from . import checks, nested
from .checks import TEXT, Array
from .errors import FieldError, InputError, InputTypeError
from .nested import Path, is_under, name_of
from .ragged import Ragged, as_ragged

T = TypeVar("T")

# Keys that batches use for their own purposes.
RESERVED = frozenset(
    [
        "id",
        "mask",
        "discount",
        "next_obs",
        "terminated",
        "truncated",
        "weight",
        "relabelled",
        "source",
        "first",
        "packing",
        "lengths",
        "padding",
    ]
)
MOST_AXES = 32


@dataclass(frozen=True, init=False)
class Field:
    """The shape and dtype of one step's value. The dtype `str` declares text.

    A first axis of `None` makes it ragged: each step has any number of items.
    """

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]

    def __init__(
        self, shape: int | Iterable[int | None] | None = (), dtype: DTypeLike = np.float32
    ) -> None:
        axes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        checks.integer("a field's number of axes", len(axes), 0, MOST_AXES)
        try:
            kind = np.dtype(dtype)
        except TypeError as error:
            raise InputTypeError(f"a field's dtype must be a NumPy dtype: {error}") from None
        if kind.kind not in "UT" and (kind.kind not in "biuf" or kind.itemsize > 8):
            raise InputTypeError(f"a field holds booleans, integers, floats or text, not {kind}")
        if any(n is None for n in axes[1:]):
            raise InputError(f"only a field's first axis can be ragged, got {axes}; transpose it")
        if kind.kind in "UT" and axes and axes[0] is None:
            raise InputTypeError("a ragged field holds numbers, not text")
        sizes = tuple(n if n is None else checks.integer("an axis", n, 0) for n in axes)
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", TEXT if kind.kind in "UT" else kind.newbyteorder("="))

    @property
    def ragged(self) -> bool:
        return self.shape[:1] == (None,)

    @property
    def is_coded(self) -> bool:
        """Whether rows hold integers that stand for text, or for a ragged field's items."""
        return self.dtype == TEXT or self.ragged

    @property
    def dtype_name(self) -> str:
        """What `Field` takes back as this dtype."""
        return "str" if self.dtype == TEXT else self.dtype.str

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return () if self.ragged else self.shape

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64) if self.is_coded else self.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.stored_shape) * self.stored_dtype.itemsize

    @property
    def is_frame(self) -> bool:
        """Whether it looks like a picture: bytes, as height x width x channels or a large grid."""
        if self.dtype != np.uint8 or self.ragged:
            return False
        is_grey = len(self.shape) == 2 and min(self.shape) >= 32
        return is_grey or self.shape[2:] in ((1,), (3,), (4,))

    @property
    def is_rgb(self) -> bool:
        return self.is_frame and self.shape[2:] == (3,)

    @property
    def is_camera(self) -> bool:
        """Whether it is a frame or, of another dtype and of some size, a picture or depth map."""
        is_large = len(self.shape) == 3 and not self.ragged and min(self.shape[:2]) >= 16
        return self.is_frame or (is_large and self.shape[2] in (1, 3))

    def __str__(self) -> str:
        return f"{'str' if self.dtype == TEXT else self.dtype} {self.shape}"


class Schema(Mapping[str, Field]):
    """A read-only map from names, such as "obs/goal", to `Field`s. Get one from `source.schema`.

    `paths` keeps how they nest.
    """

    def __init__(self, fields: Iterable[tuple[Path, Field]] = (), allow_nan: Collection[str] = ()):
        self._fields: dict[str, Field] = {}
        self.paths: dict[str, Path] = {}
        for path, field in fields:
            name = name_of(path)
            if path[0] in RESERVED:
                raise FieldError(f"batches use the key {path[0]!r}; give that field another name")
            if name in self._fields:
                raise FieldError(f"two fields are named {name!r}")
            self._fields[name], self.paths[name] = field, path
        for name in self._fields:
            parent = name
            while parent := parent.rpartition("/")[0]:
                if parent in self._fields:
                    raise FieldError(f"{parent!r} cannot be both an array and the home of {name!r}")
        self.allow_nan = frozenset(self.expand(allow_nan, "allow_nan"))

    @classmethod
    def of_store(cls, fields: Iterable[tuple[Path, Field]], allow_nan: Collection[str]) -> "Schema":
        """The schema of a store, in which `reward` is one float32 per step."""
        listed = list(fields)
        if not listed:
            raise FieldError("there are no fields to store")
        for place, (path, field) in enumerate(listed):
            if path[0] == "reward":
                if path != ("reward",) or field.shape != () or field.dtype == TEXT:
                    raise InputError(
                        f"reward must be one number per step, but {name_of(path)!r} is {field}; "
                        "drop the extra axis, or store further signals as other fields"
                    )
                listed[place] = path, Field((), np.float32)
        return cls(listed, allow_nan)

    def __getitem__(self, name: str) -> Field:
        if name not in self._fields:
            raise FieldError(f"there is no field {name!r}; {nested.listing(self)}")
        return self._fields[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Schema({', '.join(f'{name}: {field}' for name, field in self.items())})"

    def listed(self) -> list[tuple[Path, Field]]:
        """What a schema is made from."""
        return [(self.paths[name], field) for name, field in self.items()]

    def allowing_nan(self, more: Collection[str]) -> "Schema":
        return Schema(self.listed(), [*self.allow_nan, *more])

    def difference(self, other: "Schema") -> tuple[str, Field | str, Field | str] | None:
        """A field that the two do not share, if there is one, and what it is in each."""
        for name in sorted({*self, *other}):
            if (self.get(name), self.paths.get(name)) != (other.get(name), other.paths.get(name)):
                return name, self.get(name) or "absent", other.get(name) or "absent"
        return None

    def under(self, parent: str) -> list[str]:
        """The fields that are `parent` or lie inside it."""
        return [name for name in self if is_under(name, parent)]

    def expand(self, parents: Iterable[str], option: str) -> list[str]:
        """The fields under any of `parents`, each of which must exist."""
        expand = nested.expander(self, option)
        found = ([parent] if parent in self else expand(parent) for parent in parents)
        return list(dict.fromkeys(chain.from_iterable(found)))

    def by_field(self, given: Mapping[str, T], option: str) -> dict[str, T]:
        """An option's values by field, from values by field or nest."""
        return nested.most_specific(given, lambda name: self.expand([name], option))

    def match(self, fields: Any, where: str, required: Iterable[str]) -> dict[str, Any]:
        """The leaves of `fields` by name. All must be known, and the `required` ones present."""
        values: dict[str, Any] = {}
        for path, value in nested.leaves(fields, lambda path, _: name_of(path) in self):
            if name_of(path) in values:
                raise FieldError(f"{where}: field {name_of(path)!r} is given twice")
            values[name_of(path)] = value
        faults = [f"{name!r} is missing" for name in required if name not in values]
        faults += [f"{name!r} is not a field" for name in values if name not in self]
        if faults:
            raise FieldError(f"{where}: {', and '.join(faults)}; {nested.listing(self)}")
        return values

    def check_values(self, name: str, array: Array, label: str) -> None:
        """Refuse NaN, unless the field allows it, and infinite rewards."""
        if array.dtype.kind != "f" or array.size == 0:
            return
        if name not in self.allow_nan and math.isnan(array.item(array.argmax())):  # NaN wins
            raise InputError(
                f"{label} holds {checks.first_of(array, np.isnan(array))}; "
                f"if NaN is meant, make or open the store with `allow_nan=[{name!r}]`"
            )
        if name == "reward" and (infinite := np.isinf(array)).any():
            raise InputError(f"{label} must be finite, got {checks.first_of(array, infinite)}")


class Options(NamedTuple):
    """What a user says of fields that are still to be inferred."""

    allow_nan: tuple[str, ...] = ()
    ragged: tuple[str, ...] = ()


def conform(label: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`value` as an array of exactly this shape and dtype."""
    array = checks.as_array(label, value)
    if array.shape != shape:
        raise InputError(
            f"{label} must have shape {shape}, got {array.shape}; "
            "nothing is broadcast or reshaped, so fix its axes first"
        )
    return checks.cast(label, array, dtype)


def declare(schema: Any, allow_nan: Collection[str]) -> Schema:
    """The schema that a user's `schema=` describes."""
    if isinstance(schema, Schema):
        return Schema.of_store(schema.listed(), allow_nan)
    fields = []
    for path, leaf in nested.leaves(_without_spaces(schema), lambda path, value: False):
        if getattr(leaf, "shape", None) is None or not hasattr(leaf, "dtype"):
            raise InputTypeError(
                f"schema: {name_of(path)!r} must be a Field(shape, dtype) or a Gymnasium space "
                f"with a shape, got {leaf!r}"
            )
        fields.append((path, Field(leaf.shape, leaf.dtype)))
    return Schema.of_store(fields, allow_nan)


def _without_spaces(node: Any) -> Any:
    """Gymnasium's Dict and Tuple as dicts and tuples, and its Sequence and Graph as ragged."""
    if hasattr(node, "node_space"):
        edges = Field() if node.edge_space is None else node.edge_space
        return _many(node.node_space), _many(edges), Field((None, 2), np.int32)
    if getattr(item := getattr(node, "feature_space", None), "shape", None) is not None:
        return _many(item)
    if isinstance(node, Mapping):
        return {key: _without_spaces(value) for key, value in node.items()}
    if isinstance(node, tuple) or (hasattr(node, "spaces") and isinstance(node, Iterable)):
        return tuple(map(_without_spaces, node))
    return node


def _many(item: Any) -> Field:
    return Field((None, *item.shape), item.dtype)


def infer(fields: Any, lead: int, stacked: bool, where: str, options: Options) -> Schema:
    """The schema of a first write whose arrays have `lead` leading axes.

    Stacked observations have one more. In a ragged field an unnamed tuple is a list rather than
    a nest, and under a leading axis so is a tuple of plain numbers or strings.
    """

    def is_ragged(path: Path) -> bool:
        return any(is_under(name_of(path), name) for name in options.ragged)

    def is_leaf(path: Path, value: Any) -> bool:
        batched = lead > 0 or (stacked and path[0] == "obs")
        is_list = isinstance(value, tuple) and batched and all(map(np.isscalar, value))
        return is_list or (type(value) is tuple and is_ragged(path))

    found = []
    for path, value in nested.leaves(fields, is_leaf):
        label, axes = f"{where}: {name_of(path)!r}", lead + (stacked and path[0] == "obs")
        if is_ragged(path) or isinstance(value, Ragged):
            items = as_ragged(label, value, (None,) * lead).values
            found.append((path, Field((None, *items.shape[1:]), items.dtype)))
        else:
            hint = ", which `ragged=` does not name," * isinstance(value, list)
            array = checks.as_array(label + hint, value)
            found.append((path, Field(array.shape[axes:], array.dtype)))
    schema = Schema.of_store(found, options.allow_nan)
    schema.expand(options.ragged, "ragged")
    return schema

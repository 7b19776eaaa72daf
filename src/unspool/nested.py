"""Nested dicts and tuples, and the paths to their leaves.

A path is a tuple of dict keys (strings) and tuple positions (integers). Its name joins them
with slashes: `("obs", "goal")` is "obs/goal".
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from operator import itemgetter
from typing import Any, TypeVar

from .errors import FieldError, InputTypeError

T = TypeVar("T")
Path = tuple[str | int, ...]
# Dicts and tuples whose leaves are positions in a list.
Template = dict[str, Any] | tuple[Any, ...]
DEEPEST = 32


def name_of(path: Path) -> str:
    return "/".join(map(str, path))


def is_under(name: str, parent: str) -> bool:
    """Whether `name` is `parent` or lies inside it."""
    return name == parent or name.startswith(parent + "/")


def below(path: Path, parent: str) -> Path:
    """The rest of a path that lies under the name `parent`."""
    for depth in range(1, len(path) + 1):
        if name_of(path[:depth]) == parent:
            return path[depth:]
    return (name_of(path)[len(parent) + 1 :],)  # `parent` ends inside a key that has slashes


def leaves(fields: Any, is_leaf: Callable[[Path, Any], bool]) -> Iterator[tuple[Path, Any]]:
    """Each leaf of a dict of fields. Only its top-level keys are split at slashes."""
    if not isinstance(fields, Mapping):
        raise InputTypeError(f"fields must be a dict, got {type(fields).__name__}")
    for key, value in fields.items():
        yield from _walk(tuple(_key((), key).split("/")), value, is_leaf)


def _key(parent: Path, key: Any) -> str:
    if not isinstance(key, str) or not key:
        place = f" in {name_of(parent)!r}" if parent else ""
        raise FieldError(f"keys must be non-empty strings, got {key!r}{place}")
    return key


def _walk(path: Path, value: Any, is_leaf: Callable[[Path, Any], bool]) -> Iterator[Any]:
    if len(path) > DEEPEST:
        raise FieldError(f"field {path[0]!r} is nested more than {DEEPEST} deep")
    if is_leaf(path, value) or not isinstance(value, Mapping | tuple) or not value:
        yield path, value
    elif isinstance(value, tuple):
        for position, member in enumerate(value):
            yield from _walk((*path, position), member, is_leaf)
    else:
        for key, member in value.items():
            yield from _walk((*path, _key(path, key)), member, is_leaf)


def template(paths: Iterable[Path] | Mapping[Path, int]) -> Template:
    """The nesting that `paths` describe. A node is a tuple if its keys are 0, 1, ... n.

    Leaves are numbered in turn, unless `paths` maps them to numbers.
    """
    root: dict[Any, Any] = {}
    for path, position in paths.items() if isinstance(paths, Mapping) else zip(paths, count()):
        node = root
        for key in path[:-1]:
            node = node.setdefault(key, {})
        node[path[-1]] = position
    return _settle(root)  # type: ignore[no-any-return]


def _settle(node: Any) -> Any:
    if isinstance(node, int):
        return node
    if node and set(node) == set(range(len(node))):
        return tuple(_settle(node[position]) for position in range(len(node)))
    return {str(key): _settle(child) for key, child in node.items()}


def fill(shape: Template, values: Sequence[Any]) -> Any:
    """A template with each leaf replaced by its value."""
    if type(shape) is dict:
        return {k: values[c] if type(c) is int else fill(c, values) for k, c in shape.items()}
    return tuple([values[c] if type(c) is int else fill(c, values) for c in shape])  # type: ignore[arg-type]


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: map_leaves(function, value) for key, value in nest.items()}
    return (
        tuple(map_leaves(function, x) for x in nest) if isinstance(nest, tuple) else function(nest)
    )


def by_name(fields: Any) -> dict[str, Any]:
    """The leaves of a dict of fields."""
    return {name_of(path): value for path, value in leaves(fields, lambda *_: False)}


def rebuilt(nest: Any, changes: Mapping[str, Any], name: str = "") -> Any:
    """A copy of a nest in which some leaves, by name, are replaced."""
    if name in changes:
        return changes[name]
    parent = name and name + "/"
    if isinstance(nest, Mapping):
        return {key: rebuilt(value, changes, parent + key) for key, value in nest.items()}
    if isinstance(nest, tuple):
        return tuple(rebuilt(value, changes, f"{parent}{i}") for i, value in enumerate(nest))
    return nest


def without(nest: Any, names: Collection[str], name: str = "") -> Any:
    """A copy of a nest less some leaves, and less the nests that had only those."""
    if not any(is_under(gone, name) for gone in names) and name:
        return nest
    members = nest.items() if isinstance(nest, Mapping) else enumerate(nest)
    inner = {str(key): (f"{name and name + '/'}{key}", value) for key, value in members}
    kept = {key: without(x, names, own) for key, (own, x) in inner.items() if own not in names}
    return {key: value for key, value in kept.items() if type(value) is not dict or value}


def listing(names: Collection[str]) -> str:
    return f"the fields are {', '.join(map(repr, names))}" if names else "nothing is stored yet"


def expander(names: Collection[str], option: str) -> Callable[[str], list[str]]:
    """A function from a leaf or nest, which must exist, to the `names` under it."""

    def expand(parent: str) -> list[str]:
        if not (found := [name for name in names if is_under(name, parent)]):
            raise FieldError(f"{option} names {parent!r}, but {listing(names)}")
        return found

    return expand


def most_specific(given: Mapping[str, T], expand: Callable[[str], Iterable[str]]) -> dict[str, T]:
    """Values by leaf, from values by leaf or nest. The longest name that covers a leaf counts."""
    return {leaf: given[name] for name in sorted(given, key=len) for leaf in expand(name)}


def order(shape: Template | int) -> list[int]:
    """A template's leaves, depth first."""
    if isinstance(shape, int):
        return [shape]
    return [
        leaf for c in (shape.values() if isinstance(shape, dict) else shape) for leaf in order(c)
    ]


def flattener(shape: Template | int) -> Callable[[Any], tuple[Any, ...]]:
    """A fast function from a value to its leaves, depth first.

    It raises KeyError if the value is nested in any other way.
    """
    if isinstance(shape, int):
        return lambda value: (value,)
    kind, size = type(shape), len(shape)
    keys: list[Any] = list(shape) if isinstance(shape, dict) else list(range(size))
    get = itemgetter(*keys) if size > 1 else lambda value: tuple([value[key] for key in keys])
    shallow = all(isinstance(shape[key], int) for key in keys)
    children = [flattener(shape[key]) for key in keys]

    def flatten(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, kind) or len(value) != size:
            raise KeyError
        members: tuple[Any, ...] = get(value)
        if shallow:
            return members
        return tuple([x for child, m in zip(children, members, strict=True) for x in child(m)])

    return flatten

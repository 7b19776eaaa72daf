"""Nested dicts and tuples, and the paths to their leaves.

A path is a tuple of dict keys (strings) and tuple positions (integers). Its name joins them
with slashes: `("obs", "goal")` is "obs/goal".
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from operator import itemgetter
from typing import Any

from .errors import FieldError, InputTypeError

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

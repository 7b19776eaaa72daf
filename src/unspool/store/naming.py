"""The fields that a view has, and their names."""

from collections.abc import Sequence

from .. import nested
from ..errors import FieldError
from ..nested import Path, is_under
from ..schema import Schema

Change = dict[str, str] | tuple[str, ...]  # new names, or the fields to keep


def changed(original: Schema, changes: Sequence[Change]) -> tuple[Schema, dict[str, str]]:
    """A view's schema, and the stored name of each of its fields."""
    schema, stored = original, {name: name for name in original}
    for change in changes if original else ():
        if isinstance(change, dict):
            schema = _renamed(schema, change)
            stored = dict(zip(schema, stored.values(), strict=True))
        else:
            stored = {name: stored[name] for name in schema.expand(change, "fields")}
            schema = Schema((schema.paths[name], schema[name]) for name in stored)
    _check_observations(stored, original)
    return schema, stored


def _renamed(schema: Schema, mapping: dict[str, str]) -> Schema:
    schema.expand(mapping, "rename")
    longest_first = sorted(mapping, key=len, reverse=True)

    def moved(name: str) -> Path:
        path = schema.paths[name]
        old = next((old for old in longest_first if is_under(name, old)), None)
        if old is None:
            return path
        parts = mapping[old].split("/")
        if not all(parts):
            raise FieldError(f"cannot rename {old!r} to {mapping[old]!r}, which has an empty part")
        return (*parts, *nested.below(path, old))

    return Schema((moved(name), field) for name, field in schema.items())


def _check_observations(stored: dict[str, str], original: Schema) -> None:
    for name, old in stored.items():
        if is_under(name, "obs") and not is_under(old, "obs") and original.under("obs"):
            raise FieldError(
                f"cannot rename {old!r} to {name!r}: it has no value at an episode's final "
                "observation; write it as part of `obs` instead"
            )

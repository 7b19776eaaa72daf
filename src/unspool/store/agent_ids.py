"""Checks on the ids that an agent writer is given."""

import operator
from collections import Counter
from collections.abc import Hashable, Set
from typing import Any

import numpy as np

from .. import checks, nested
from ..errors import InputError, InputTypeError


def listed(where: str, ids: Any) -> list[Hashable]:
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    unordered = isinstance(ids, Set) and not isinstance(ids, type({}.keys()))
    if isinstance(ids, str | bytes) or unordered or not np.iterable(ids):
        raise InputTypeError(
            f"{where}: ids must be a list, in the order of the rows, got {ids!r}; "
            "one agent is a list of one"
        )
    agents = list(ids)
    try:
        distinct = len(set(agents))
    except TypeError as error:
        raise InputTypeError(f"{where}: each id must be hashable: {error}") from None
    if distinct < len(agents):
        raise InputError(f"{where}: agent {Counter(agents).most_common(1)[0][0]!r} is repeated")
    return agents


def refuse_unmatchable(agents: list[Hashable]) -> None:
    """Refuse ids that would be new each time that they came."""
    if any(checks.is_tensor(kind) for kind in set(map(type, agents))):
        raise InputTypeError(
            "act: tensors hash by identity; give all ids as one tensor, or as ints"
        )
    if any(map(operator.ne, agents, agents)):
        raise InputError("act: an id must equal itself, which nan does not")


def refuse_rows(where: str, /, **values: Any) -> None:
    """Check the values of a call with no ids."""
    for path, value in nested.leaves(values, lambda *_: False):
        if rows := operator.length_hint(value):
            raise InputError(
                f"{where}: there are no ids, but {nested.name_of(path)!r} has {rows} rows"
            )

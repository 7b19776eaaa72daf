"""Statistics of a source's fields, as a sampler gives them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import checks, nested
from ..checks import TEXT, Array
from ..errors import EmptyError, InputTypeError
from ..group import Group, checked_group
from ..kernels.index import Ints
from ..learn.summary import Summary, summarise, summarise_frames, total
from ..ragged import Ragged
from ..store.source import Source
from .offsets import listed
from .sampler import Sampler
from .windows import Windows

PIECE_BYTES = 32_000_000


def stats(
    source: Source | Sampler,
    fields: str | Iterable[str] | None = None,
    *,
    quantiles: Sequence[float] = (0.01, 0.1, 0.5, 0.9, 0.99),
    every: int = 1,
    ranks: Group | None = None,
) -> dict[str, Summary]:
    """By field: `mean`, `std`, `min`, `max`, exact quantiles such as `q01`, and `count`.

    They are float64, in the shape of the field, over the steps of the source, or `every` so many.
    `fields` are by default all that hold floats. A camera counts only if it is named itself, and
    then has statistics by channel, for frames on a scale from 0 to 1.

    Given a sampler, its `relative` fields have statistics of their differences, pooled over all
    starts and offsets, and `relative_to` names their origin. With `ranks`, each has a shard, and
    all get the statistics of the whole.
    """
    with (group := checked_group(ranks))._together("stats"):
        return _stats(source, fields, quantiles, every, group)


def _stats(
    source: Any, fields: Any, quantiles: Any, every: Any, group: Group
) -> dict[str, Summary]:
    sampler = source if isinstance(source, Sampler) else None
    if not isinstance(source := sampler.source if sampler else source, Source):
        raise InputTypeError(f"stats takes a source, or one sampler without `map`, got {source!r}")
    shares = [checks.real("a quantile", share, 0, 1) for share in np.ravel(quantiles).tolist()]
    every, found = checks.integer("every", every, 1), {}
    with source._store.lock:
        if not total(len(source), group):
            raise EmptyError("the source is empty, so it has no statistics")
        names = _chosen(source, fields)
        if group.size > 1:
            asked = [[name, str(source.schema[name])] for name in names], shares
            group._require_same("stats", "fields and quantiles", asked)
        source._load(names)
        starts, lengths = source._column("first"), source.lengths
        rows = source._store.tables.rows_of_ranges(source._slots(), starts, lengths)[::every]
        for name in names:
            if isinstance(sampler, Windows) and name in sampler._relative:
                found[name] = _of_differences(sampler, name, every, shares, group)
            else:
                found[name] = _of_values(source, name, rows, shares, group)
    return found


def _chosen(source: Source, fields: str | Iterable[str] | None) -> list[str]:
    schema = source.schema
    asked = () if fields is None else checks.names("fields", fields)
    if texts := [name for name in asked if name in schema and schema[name].dtype == TEXT]:
        raise InputTypeError(f"{texts[0]!r} holds text, which has no statistics")
    floats = [name for name, field in schema.items() if field.dtype.kind == "f"]
    return [
        name
        for name in (floats if fields is None else schema.expand(asked, "fields"))
        if name in asked or not (schema[name].dtype == TEXT or schema[name].is_camera)
    ]


def _pieces(source: Source, rows: Ints, row_bytes: int) -> Iterable[Ints]:
    each = PIECE_BYTES // max(row_bytes, 8) + 1
    pieces = [rows[start : start + each].copy() for start in range(0, len(rows), each)]
    return source._store.progress(pieces, "statistics")


def _of_values(source: Source, name: str, rows: Ints, shares: list[float], group: Group) -> Summary:
    field = source.schema[name]
    frames = source.stacked if nested.is_under(name, "obs") else None

    def values() -> Iterator[Array]:
        for piece in _pieces(source, rows, field.nbytes * (frames or 1)):
            (read,) = source._arrays([name], piece)
            yield read.values if isinstance(read, Ragged) else read[:, -1] if frames else read

    if field.is_frame:
        return summarise_frames(values(), field.shape[2:], shares, group)
    if field.is_camera:  # of depth
        pixels, channels = field.shape[0] * field.shape[1], field.shape[2:]
        flattened = lambda: (x.reshape(-1, *channels) for x in values())  # noqa: E731
        summary = summarise(flattened, len(rows) * pixels, channels, shares, group)
        return summary | {"count": total(len(rows), group)}
    count = sum(map(len, values())) if field.ragged else len(rows)
    return summarise(values, count, field.shape[field.ragged :], shares, group)


def _of_differences(
    sampler: Windows, name: str, every: int, shares: list[float], group: Group
) -> Summary:
    """Every start of a chunk is an anchor too, so one window per anchor covers them all."""
    source, origin = sampler.source, sampler._relative[name]
    anchors = sampler._prepare()[0].anchors.rows()[::every]
    offsets = listed(sampler._by_leaf(source.schema)[name], chunks=1)
    windows, field = (
        Windows(source, {name: offsets.tolist()}, relative={name: origin}),
        source.schema[name],
    )

    def values() -> Iterator[Array]:
        for piece in _pieces(source, anchors, len(offsets) * (field.nbytes + 16)):
            batch = windows._batch(piece, 0, 0)
            yield nested.by_name(batch)[name][batch["mask"][name]]

    summary = summarise(values, len(anchors) * len(offsets), field.shape, shares, group)
    return summary | {"relative_to": origin}

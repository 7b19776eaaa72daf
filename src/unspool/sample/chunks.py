"""Adjoining chunks of steps, for policies that predict several chunks of actions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import checks
from ..errors import InputError
from ..kernels.chunks import Choice, choose_chunks
from ..kernels.index import Column
from ..schema import Schema
from ..store.pipeline import Steps
from ..store.source import Source
from .anchors import Anchors
from .needs import label_field
from .offsets import FARTHEST, MOST_OFFSETS, Chunked, Offsets
from .prioritized import Prioritized
from .tracks import Tracks
from .windows import Windows


class Chunks(Windows):
    """Batches of up to `max_chunks` chunks that start `size` steps apart, padded on the right.

    From an anchor t, starts are tried at t, t - size, t + size, t - 2 * size and so on. A start
    needs every step that its chunk reads, and the label that the field `within` has at t; with
    `strict`, all `size` steps need that label. A direction closes at the first that does not fit.

    `offsets` count from each start, and are named as for `Windows`. With n of them a field is
    [B, n * max_chunks, ...], and `mask[field]` is true for the real steps. A field in `closing`
    has one more step, the first of the chunk after the last. A bare int reads one step, from t.

    `relative` maps a field to the one whose value at each chunk's start is subtracted from it.
    `gamma`, `stack` and `pad` are as for `Windows`, but padding is 0 by default.
    """

    _USUAL_PAD = 0

    def __init__(
        self,
        source: Source,
        offsets: Sequence[int] | Mapping[Any, int | Sequence[int]],
        *,
        size: int,
        max_chunks: int,
        closing: str | Iterable[str] = (),
        within: str | None = None,
        strict: bool = False,
        gamma: float = 1.0,
        stack: int = 1,
        relative: Mapping[str, str] | None = None,
        pad: Any = 0,
        priority: Prioritized | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            source,
            offsets,
            pad=pad,
            full=True,
            gamma=gamma,
            stack=stack,
            relative=relative,
            priority=priority,
            seed=seed,
        )
        counts = [len(given) for given in self._offsets.values() if isinstance(given, tuple)]
        if not counts:
            raise InputError("Chunks needs a list of offsets, such as [0], for at least one field")
        self._most = checks.integer("max_chunks", max_chunks, 1, MOST_OFFSETS // max(counts))
        self._size = checks.integer("size", size, 1, FARTHEST // self._most)
        self._closing, self._strict = (
            checks.names("closing", closing),
            checks.flag("strict", strict),
        )
        self._within = None if within is None else checks.names("within", [within])[0]
        if strict and within is None:
            raise InputError("strict needs `within=`, the field that holds the label")

    def __repr__(self) -> str:
        return (
            f"Chunks(of {self._named()}, size={self._size}, max_chunks={self._most}, "
            f"within={self._within!r}, priority={self.priority}, seed={self.seed})"
        )

    def _by_leaf(self, schema: Schema) -> dict[str, Offsets]:
        found, closing = super()._by_leaf(schema), schema.expand(self._closing, "closing")
        for name, given in found.items():
            if isinstance(given, tuple):
                found[name] = Chunked(given, self._size, self._most, name in closing)
        for name in closing:
            if not isinstance(found.get(name), Chunked):
                raise InputError(f"closing names {name!r}, which has no list of offsets")
            if name in self._relative:
                raise InputError(f"{name!r} cannot be relative: its closing step is in no chunk")
        return found

    def _anchors(self, tracks: Tracks, ended: bool) -> tuple[Anchors, Steps]:
        store, rule = self.source._store, tracks.rule(full=True)
        rule.ended = ended
        label = None if self._within is None else label_field(self.source, self._within, "within")
        steady = 0 if label is None else self._size if self._strict else 1
        choice = Choice(
            store.tables.address,
            tracks.rule(full=True, only_chunked=True),
            self._size,
            self._most,
            Column() if label is None else store.columns.structs[label],
            steady,
            tracks.chunks_at,
        )
        held = (label, steady) if label is not None and self._strict else None
        return Anchors(self.source, rule, steady=held), [(choose_chunks, choice)]

"""Laying out a batch whose fields are read at offsets from the anchor."""

from collections.abc import Mapping

import numpy as np

from ..checks import Array
from ..kernels.anchors import NEVER, Rule
from ..kernels.index import NONE
from ..kernels.jit import Stage
from ..kernels.memory import Struct, share
from ..kernels.windows import Track, expand
from ..nested import Path, is_under
from ..schema import Field
from ..store.outputs import Outputs, Take
from ..store.pipeline import stacking
from ..store.source import Source
from .offsets import Chunked, Offsets, axes_of, listed, reach_of

# What the index knows of a step.
MARKS = {
    "id": np.int64,
    "first": bool,
    "terminated": bool,
    "step": np.int64,
    "return_to_go": np.float32,
}


class Tracks:
    """Collects what to read where. Fields at the same offsets share a list of rows and a mask."""

    def __init__(self, source: Source, stack: int) -> None:
        self._store, (self._schema, self._stored) = source._store, source._fields()
        self._source = source
        self._frames = source._frames(stack)
        self.rows_per_sample, self.chunks_at = 1, NONE
        self._loaded: list[str] = []
        self._reached: list[int] = []  # steps from the anchor at which fields are fetched
        self._tracks: dict[tuple[Offsets, bool], tuple[Track, int]] = {}  # with their masks
        self._stacks: dict[Offsets, tuple[int, int]] = {}  # the places of their rows, and masks
        self._masks: list[Field] = []
        self._takes: dict[Path, Take] = {}
        self._computed: dict[Path, Field] = {}
        self._masked: dict[Path, int] = {}
        self._pads: dict[Path, Array] = {}
        self._blanks: dict[Path, int] = {}
        self._marks: dict[str, Track] = {}

    def take(self, name: str, offsets: Offsets, pad: Array | None) -> None:
        """Read a stored field. With no `pad`, padding repeats the nearest real step."""
        path, observed = self._schema.paths[name], is_under(name, "obs")
        (track, mask), axes = self._track(offsets, observed), axes_of(offsets)
        if pad is not None:
            self._blanks[path] = mask
        if pad is not None or self._schema[name].ragged:
            self._pads[path] = np.zeros((), self._schema[name].dtype) if pad is None else pad
        rows_at = track.rows_at
        if observed and self._frames:
            axes += (self._frames,)
            if offsets not in self._stacks:
                self._stacks[offsets] = (
                    self._rows(track.offsets.count * self._frames),
                    self._mask(axes),
                )
            rows_at, mask = self._stacks[offsets]
        self._add(path, name, offsets, Take(self._stored[name], rows_at, axes, mask))

    def take_beside(self, path: Path, name: str, offsets: Offsets, partner: str) -> None:
        """Read a stored field to `path`, with zeros wherever `partner` has its pad value."""
        track = self._track(offsets, is_under(name, "obs"))[0]
        self._add(path, name, offsets, Take(self._stored[name], track.rows_at, axes_of(offsets)))
        if (mask := self._blanks.get(self._schema.paths[partner])) is not None:
            self._blanks[path] = mask

    def _add(self, path: Path, name: str, offsets: Offsets, take: Take) -> None:
        self._takes[path] = take
        self._loaded.append(name)
        if take.field in self._store.fetched:
            earliest, latest = reach_of(offsets)
            self._reached += earliest + 1 - (self._frames or 1), latest

    @property
    def reach(self) -> tuple[int, int]:
        return min(self._reached, default=0), max(self._reached, default=0)

    def is_stacked(self, name: str) -> bool:
        return bool(self._frames) and is_under(name, "obs")

    def mark(self, name: str, offsets: Offsets) -> Track:
        """Add one of `MARKS`."""
        self._marks[name], self._masked[name,] = self._track(offsets, False)
        self._computed[name,] = Field(axes_of(offsets), MARKS[name])
        return self._marks[name]

    def compute(self, name: str, field: Field) -> None:
        """Add an output, with a mask of its shape, for a further stage to write."""
        self._computed[name,], self._masked[name,] = field, self._mask(field.shape)

    def rule(self, full: bool, only_chunked: bool = False) -> Rule:
        """What an anchor needs: nothing that it reads is evicted or, if `full`, padding."""
        rule, stored = Rule(highest=NEVER), self._store.index.history
        for offsets, observed in self._tracks:
            if only_chunked and not isinstance(offsets, Chunked):
                continue
            steps = listed(offsets, chunks=1)
            back, ahead = max(-int(steps.min()), 0), int(steps.max())
            frames = max((self._frames or 1) - 1, stored) if observed else stored
            rule.history = max(rule.history, back + frames)
            if full:
                rule.lowest = max(rule.lowest, back)
                rule.obs_ahead = max(rule.obs_ahead, ahead * observed)
                rule.ahead = max(rule.ahead, ahead * (not observed))
        return rule

    def finish(self) -> tuple[list[tuple[Stage, Struct]], Outputs]:
        """The steps that come before the gather, and the outputs."""
        self._source._load(self._loaded)
        outputs = Outputs(
            self._store,
            self._takes,
            self._computed,
            masks=self._masks,
            masked=self._masked,
            pads=self._pads,
            blanks=self._blanks,
        )
        steps: list[tuple[Stage, Struct]] = []
        for name, track in self._marks.items():
            setattr(track, f"{name}_at", outputs.places[name,])
        for track, mask in self._tracks.values():
            track.mask_at = outputs.mask_places[mask]
            steps.append((expand, track))
        for offsets, (rows_at, mask) in self._stacks.items():
            track, place = self._tracks[offsets, True][0], outputs.mask_places[mask]
            where = track.rows_at, rows_at, place, track.offsets.count, track.mask_at
            steps += stacking(self._store, self._frames or 1, *where)
        return steps, outputs

    def _track(self, offsets: Offsets, observed: bool) -> tuple[Track, int]:
        if (offsets, observed) not in self._tracks:
            steps = listed(offsets)
            unused: Mapping[str, int] = {f"{name}_at": NONE for name in MARKS}
            address, rows_at = self._store.tables.address, self._rows(len(steps))
            track = Track(address, share(steps), observed, rows_at, chunks_at=NONE, **unused)
            if isinstance(offsets, Chunked):
                if self.chunks_at == NONE:
                    self.chunks_at = self._rows(2)
                track.chunks_at = self.chunks_at
                track.per_chunk, track.closing = len(offsets.each), offsets.closing
            self._tracks[offsets, observed] = track, self._mask(axes_of(offsets))
        return self._tracks[offsets, observed]

    def _rows(self, count: int) -> int:
        self.rows_per_sample += count
        return self.rows_per_sample - count

    def _mask(self, axes: tuple[int, ...]) -> int:
        self._masks.append(Field(axes, bool))
        return len(self._masks) - 1

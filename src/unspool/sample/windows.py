"""Windows of steps, for learners that read more than one."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from .. import checks, nested
from ..errors import InputError
from ..kernels.index import Ints
from ..kernels.memory import share
from ..kernels.windows import Sums, Track, sum_returns
from ..schema import Schema
from ..store.outputs import pad_values
from ..store.pipeline import Steps
from ..store.source import Source
from .anchors import Anchors
from .builder import Batch, Staged
from .needs import number_field
from .offsets import Offsets, checked_offsets
from .prioritized import Prioritized
from .relative import Subtraction, checked_relative
from .sampler import Sampler
from .tracks import MARKS, Tracks


class Windows(Sampler):
    """Batches of fields at `offsets` from an anchor step, within its episode.

    `offsets` is one sequence for all fields, or a map by field or nest, in which the key `...`
    stands for all others. A field is [B, len(offsets), ...], or [B, ...] for a bare int, and
    `mask[field]` is true for real steps. The final observation is real.

    Besides stored fields there are `first` and `terminated`, which `...` includes; `id`, by
    default the anchor's; `step`, the place in the episode; and `return_to_go`, the sum of rewards
    from there on, discounted by `gamma`, for which episodes must have ended.

    `pad` is "edge" (the nearest real step), a value, or a map by field. `full` draws only windows
    with no padding, and `starts` only each episode's first. `weigh="episodes"` makes episodes
    equally likely, rather than steps. `stack` is as for `Transitions`. `relative` maps a field to
    the one whose value at the anchor is subtracted from it.
    """

    _USUAL_PAD: Any = "edge"

    def __init__(
        self,
        source: Source,
        offsets: int | Sequence[int] | Mapping[Any, int | Sequence[int]],
        *,
        pad: Any = "edge",
        full: bool = False,
        starts: bool = False,
        weigh: Literal["steps", "episodes"] = "steps",
        gamma: float = 1.0,
        stack: int = 1,
        relative: Mapping[str, str] | None = None,
        priority: Prioritized | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, stack, pad, priority, seed)
        self._offsets, self._relative = checked_offsets(offsets), checked_relative(relative)
        self._full = checks.flag("full", full)
        self._starts = checks.flag("starts", starts)
        self._weigh = checks.choice("weigh", weigh, ("steps", "episodes"))
        if priority and weigh == "episodes":
            raise InputError('priority and weigh="episodes" both say how likely a window is')
        self._gamma = checks.real("gamma", gamma, 0, 1)

    def __repr__(self) -> str:
        return (
            f"Windows(of {self._named()}, full={self._full}, starts={self._starts}, "
            f"weigh={self._weigh!r}, priority={self.priority}, seed={self.seed})"
        )

    def _named(self) -> str:
        return ", ".join("..." if name is ... else repr(name) for name in self._offsets)

    def _builder(self) -> Staged:
        source, schema = self.source, self.source.schema
        tracks, offsets, summed = Tracks(source, self._stack), self._by_leaf(schema), None
        pads = pad_values(
            schema,
            self._pad,
            [name for name in offsets if name in schema],
            edge=True,
            usual=self._USUAL_PAD,
        )
        for name, given in offsets.items():
            if name in schema:
                tracks.take(name, given, pads.get(name))
            elif (track := tracks.mark(name, given)) and name == "return_to_go":
                summed = _ReturnsToGo(source, self._gamma, track)
        subtract = Subtraction(self._relative, schema, offsets, tracks) if self._relative else None
        anchors, choosing = self._anchors(tracks, ended=summed is not None)
        steps, outputs = tracks.finish()
        lists, reach = tracks.rows_per_sample, tracks.reach
        return Staged(anchors, [*choosing, *steps], outputs, lists, reach, summed, subtract)

    def _by_leaf(self, schema: Schema) -> dict[str, Offsets]:
        """The offsets of each field and mark."""
        named = dict(self._offsets)
        others = named.pop(..., None)
        found: dict[str, Offsets] = {}
        if others is not None:
            found = dict.fromkeys([*schema, "first", "terminated"], others)

        def leaves(name: str) -> list[str]:
            is_mark = name in MARKS and not schema.under(name)
            return [name] if is_mark else schema.expand([name], "offsets")

        return found | {"id": 0} | nested.most_specific(named, leaves)

    def _anchors(self, tracks: Tracks, ended: bool) -> tuple[Anchors, Steps]:
        """The anchors, and the steps that go between them and the tracks."""
        rule = tracks.rule(self._full)
        rule.ended = ended
        if self._starts:
            rule.highest = rule.lowest
        return Anchors(self.source, rule, by_episode=self._starts or self._weigh == "episodes"), []


class _ReturnsToGo:
    """Sums an episode's rewards when it is first drawn, and again after any are overwritten."""

    def __init__(self, source: Source, gamma: float, track: Track) -> None:
        self._store = store = source._store
        self._reward = number_field(source, "reward", "return_to_go")
        track.returns = returns = share(np.zeros(store.index.capacity, np.float32))
        self._job = Sums(store.tables.address, store.columns.structs[self._reward], gamma, returns)
        self._valid_for: tuple[int, ...] = ()

    def __call__(self, rows: Ints, count: int, seed: int, draw: int) -> Batch:
        store = self._store
        state = len(store.tables.episodes), store.index.base, store.edits[self._reward]
        if state != self._valid_for:
            self._job.serials, self._valid_for = share(np.zeros(state[0], np.int64)), state
        sum_returns(self._job.address, rows[:count])
        return {}

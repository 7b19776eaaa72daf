"""Windows of steps, for learners that read more than one."""

from collections.abc import Mapping, Sequence
from operator import length_hint
from typing import Any, Literal

import numpy as np

from .. import checks
from ..errors import InputError, InputTypeError
from ..kernels.index import Ints
from ..kernels.memory import share
from ..kernels.windows import Sums, Track, sum_returns
from ..schema import Schema
from ..store.outputs import pad_values
from ..store.source import Source
from ..store.store import MOST_FRAMES
from .anchors import Anchors
from .builder import Batch, Staged
from .needs import number_field
from .prioritized import Prioritized
from .sampler import Sampler
from .tracks import MARKS, Offsets, Tracks

MOST_OFFSETS, FARTHEST = 2**20, 2**40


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
    equally likely, rather than steps. `stack` is as for `Transitions`.
    """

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
        priority: Prioritized | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, priority, seed)
        by_field = offsets if isinstance(offsets, Mapping) else {...: offsets}
        checks.names("offsets", [name for name in by_field if name is not ...])
        self._offsets = {name: _checked(name, given) for name, given in by_field.items()}
        self._pad, self._full = pad, checks.flag("full", full)
        self._starts = checks.flag("starts", starts)
        self._weigh = checks.choice("weigh", weigh, ("steps", "episodes"))
        if priority and weigh == "episodes":
            raise InputError('priority and weigh="episodes" both say how likely a window is')
        self._gamma = checks.real("gamma", gamma, 0, 1)
        self._stack = checks.integer("stack", stack, 1, MOST_FRAMES)

    def __repr__(self) -> str:
        named = ", ".join("..." if name is ... else repr(name) for name in self._offsets)
        return (
            f"Windows(of {named}, full={self._full}, starts={self._starts}, "
            f"weigh={self._weigh!r}, priority={self.priority}, seed={self.seed})"
        )

    def _builder(self) -> Staged:
        source, schema = self.source, self.source.schema
        tracks, offsets, summed = Tracks(source, self._stack), _by_leaf(schema, self._offsets), None
        pads = pad_values(
            schema, self._pad, [name for name in offsets if name in schema], edge=True
        )
        for name, given in offsets.items():
            if name in schema:
                tracks.take(name, given, pads.get(name))
            elif (track := tracks.mark(name, given)) and name == "return_to_go":
                summed = _ReturnsToGo(source, self._gamma, track)
        rule = tracks.rule(self._full)
        rule.ended = summed is not None
        if self._starts:
            rule.highest = rule.lowest
        anchors = Anchors(source, rule, by_episode=self._starts or self._weigh == "episodes")
        return Staged(anchors, *tracks.finish(), tracks.rows_per_sample, summed)


def _checked(name: Any, given: Any) -> Offsets:
    label = "offsets" if name is ... else f"the offsets of {name!r}"
    if length_hint(given[: MOST_OFFSETS + 1] if isinstance(given, range) else given) > MOST_OFFSETS:
        raise InputError(f"{label} may number at most {MOST_OFFSETS:,}")
    offsets = checks.integers(label, given)
    if offsets.ndim > 1 or not offsets.size:
        raise InputTypeError(f"{label} must be an integer or a list of some, got {given!r}")
    for extreme in (offsets.min(), offsets.max()):
        checks.integer(label, extreme, -FARTHEST, FARTHEST)
    return tuple(offsets.tolist()) if offsets.ndim else int(offsets)


def _by_leaf(schema: Schema, offsets: dict[Any, Offsets]) -> dict[str, Offsets]:
    """The offsets of each field and mark. The most specific name counts."""
    found = dict.fromkeys([*schema, "first", "terminated"], offsets[...]) if ... in offsets else {}
    found["id"] = 0
    for name in sorted(offsets.keys() - {...}, key=lambda name: (len(name), name)):
        is_mark = name in MARKS and not schema.under(name)
        found |= dict.fromkeys(
            [name] if is_mark else schema.expand([name], "offsets"), offsets[name]
        )
    return found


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

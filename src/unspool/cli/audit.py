"""Reading all of a dataset, to find what would mislead a learner."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from ..checks import TEXT, Array
from ..dataset.dataset import Dataset
from ..dataset.filed import Filed
from ..dataset.layout import at_once
from ..errors import DataError
from ..nested import is_under
from ..progress import tracked
from ..schema import conform
from .claims import contradictions
from .fillers import Fillers

MOST_LISTED = 5  # of one kind, for one field
PIECE_BYTES, WIDEST_RANGED = 64_000_000, 4_096


class Finding(NamedTuple):
    level: Literal["fault", "note"]  # sound data may have notes
    kind: str
    message: str
    episode: int | None = None
    step: int | None = None
    field: str | None = None

    def __str__(self) -> str:
        known = {"episode": self.episode, "step": self.step, "field": self.field}
        where = ", ".join(f"{key} {value}" for key, value in known.items() if value is not None)
        return f"{self.kind}{where and f' ({where})'}: {self.message}"


class Range:
    """Running statistics of each dimension's finite values."""

    def __init__(self, width: int) -> None:
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        self.total, self.count = np.zeros(width), np.zeros(width, np.int64)

    def add(self, values: Array) -> None:
        """[N, width]"""
        good = np.isfinite(values := values.astype(np.float64))
        self.low = np.minimum(self.low, values.min(0, initial=np.inf, where=good))
        self.high = np.maximum(self.high, values.max(0, initial=-np.inf, where=good))
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += values.sum(0, where=good)
        self.count += good.sum(0)


class Audit:
    """`findings`, with each numeric field's `ranges` and each readable episode's `returns`."""

    def __init__(self, dataset: Dataset, is_partial: bool, is_whole: bool) -> None:
        self._store, self._layout = dataset._store, dataset._store.described
        self.findings: list[Finding] = []
        self.ranges: dict[str, Range] = {}
        self.returns: list[float] = []
        self.faults = 0  # with those that are not listed
        self._counts: Counter[tuple[Any, ...]] = Counter()
        for message in self._layout.omitted:
            self._add(Finding("note" if is_partial else "fault", "missing", message))
        for kind, message in contradictions(dataset, is_whole and not self._layout.omitted):
            self._add(Finding("fault", kind, message))
        fillers = Fillers()
        for number in tracked(range(len(self._layout.episodes)), "checking"):
            small = self._episode(number)
            self._clock(number, small)
            reward = small.get("reward", small.get("next.reward"))
            if reward is not None and reward.ndim == 1 and np.isfinite(reward).all():
                self.returns.append(float(reward.sum(dtype=np.float64)))
                fillers.add(self._layout.episodes[number].id, small, reward)
        for episode in fillers.found():
            message = "it leads from an episode's end to a reset; check the autoreset mode"
            self._add(Finding("fault", "autoreset filler", message, episode, 0))
        self._constants()
        for (level, kind, field), count in self._counts.items():
            if count > MOST_LISTED:
                self.findings.append(
                    Finding(level, kind, f"and {count - MOST_LISTED:,} more", field=field)
                )
        self.findings.sort(key=lambda x: (x.level, x.kind, x.field or ""))

    def _add(self, finding: Finding) -> None:
        self.faults += finding.level == "fault"
        key = finding.level, finding.kind, finding.field
        self._counts[key] += finding.kind != "metadata"  # each of those says something else
        if self._counts[key] <= MOST_LISTED:
            self.findings.append(finding)

    def _episode(self, number: int) -> dict[str, Array]:
        """Check every field, and give those that are small."""
        episode, small, seen = self._layout.episodes[number], {}, set()
        if episode.listed_length not in (None, episode.length):
            message = f"its length is listed as {episode.listed_length}, but is {episode.length}"
            self._add(Finding("fault", "listed length", message, episode.id))
        for name, filed in self._store.filed.items():
            if filed.column in seen:  # another name for a camera
                continue
            seen.add(filed.column)
            try:
                for start, values in self._pieces(filed, number):
                    self._numbers(name, episode.id, start, values)
                    if (
                        not filed.field.ragged
                        and len(values) == filed.counts[number]
                        and filed.field.nbytes <= WIDEST_RANGED
                    ):
                        small[name] = values
                if filed.column.surplus and (extra := filed.column.surplus(number)):
                    message = f"its video has {extra:,} more frames than it has rows"
                    self._add(Finding("fault", "frame count", message, episode.id, None, name))
            except Exception as error:
                message = str(error if isinstance(error, DataError) else filed.fault(number, error))
                self._add(Finding("fault", "unreadable", message, episode.id, None, name))
        return small

    def _pieces(self, filed: Filed, number: int) -> Iterator[tuple[int, Array]]:
        """Runs of an episode's numbers, each with its first step. NaN is let through."""
        field, each = filed.field, PIECE_BYTES // max(filed.field.nbytes, 1) + 1
        for start in range(0, int(filed.counts[number]), each):
            steps = np.arange(start, min(start + each, filed.counts[number]))
            values: Any = filed.column.read(number, steps)
            if field.ragged:
                for step, items in zip(steps.tolist(), values, strict=True):
                    yield step, np.ravel(items)[None]
            elif isinstance(values, Iterator) and field.dtype.kind != "f":
                for _, value in zip(steps, values, strict=True):
                    conform("it", value, field.shape, field.dtype)
            else:
                array = conform("it", at_once(values), (len(steps), *field.shape), field.dtype)
                yield from [(start, array)] if field.dtype != TEXT else ()

    def _numbers(self, name: str, episode: int, start: int, values: Array) -> None:
        field, flat = self._store.schema[name], values.reshape(len(values), values[0].size)
        if not (field.ragged or field.is_camera) and 0 < flat.shape[1] <= WIDEST_RANGED:
            self.ranges.setdefault(name, Range(flat.shape[1])).add(flat)
        if values.dtype.kind != "f" or np.isfinite(flat).all():
            return
        for kind, bad in (("NaN", np.isnan(flat)), ("infinity", np.isinf(flat))):
            if bad.any() and not (kind == "NaN" and name in self._store.schema.allow_nan):
                steps = np.flatnonzero(bad.any(1))
                message = (
                    f"in dimension {bad[steps[0]].argmax()}, and in {len(steps):,} step(s) in all"
                )
                is_fault = kind == "NaN" or name in ("reward", "next.reward")
                self._add(
                    Finding(
                        "fault" if is_fault else "note",
                        kind,
                        message,
                        episode,
                        start + int(steps[0]),
                        name,
                    )
                )

    def _clock(self, number: int, small: dict[str, Array]) -> None:
        episode, is_lerobot = (
            self._layout.episodes[number].id,
            self._layout.format.startswith("LeRobot"),
        )
        counted = small.get("frame_index", np.zeros(0)) if is_lerobot else np.zeros(0)
        if counted.ndim == 1 and (wrong := counted != np.arange(len(counted))).any():
            step = int(wrong.argmax())
            self._add(
                Finding(
                    "fault", "frame index", f"it is {counted[step]}", episode, step, "frame_index"
                )
            )
        times = small.get("timestamp", np.zeros(0))
        if times.dtype.kind != "f" or times.size != len(times) or len(times) < 2:
            return
        fps, gaps = self._layout.info.get("fps"), np.diff(times.ravel().astype(np.float64))
        period = 1 / fps if isinstance(fps, int | float) and fps > 0 else np.median(gaps)
        slack = period / 2 + 2 * np.spacing(np.abs(times).max())
        if (wrong := np.abs(gaps - period) > slack).any():
            step = int(wrong.argmax()) + 1
            message = f"{gaps[step - 1]:.4g} s passed, not {period:.4g}; {wrong.sum():,} in all"
            self._add(Finding("fault", "timestamp gap", message, episode, step, "timestamp"))
        if is_lerobot and abs(first := times.item(0)) > slack:
            message = f"it is {first:.4g} s, not 0, so looking frames up by time gives other ones"
            self._add(Finding("fault", "timestamp start", message, episode, 0, "timestamp"))

    def _constants(self) -> None:
        for name, found in self.ranges.items():
            is_learned = self._store.schema[name].dtype.kind == "f" or is_under(name, "action")
            if (
                is_learned
                and (constant := np.flatnonzero((found.low == found.high) & (found.count > 1))).size
            ):
                listed = ", ".join(map(str, constant[:20].tolist())) + " and more" * (
                    len(constant) > 20
                )
                message = f"{len(constant)} of {len(found.low)} dimension(s) never change: {listed}"
                self._add(Finding("note", "constant", message, field=name))

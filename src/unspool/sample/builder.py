"""From anchors to a batch."""

from collections.abc import Callable, Collection
from typing import Any, NoReturn, Protocol

from .. import nested
from ..kernels.index import Ints
from ..store.outputs import Outputs
from ..store.pipeline import Pipeline, Steps
from .anchors import Anchors

Batch = dict[str, Any]
Prepare = Callable[[Ints, int, int, int], Batch]


class Builder(Protocol):
    """The caller holds the lock."""

    anchors: Anchors
    rows_per_sample: int
    sample_bytes: int
    fetched: Collection[str]  # the stored fields that it fetches from files
    reach: tuple[int, int]  # the earliest and latest step of those, from the anchor

    def __call__(self, rows: Ints, count: int, seed: int, draw: int, pick: bool) -> Batch:
        """`rows` is [count * rows_per_sample]: the anchors, then scratch space.

        With `pick`, it draws the anchors itself, without priorities.
        """


class Staged:
    """A builder that is one pipeline.

    `prepare(rows, count, seed, draw)` sees the anchors first, and may add keys to the batch.
    `finish(batch)` sees the batch last.
    """

    def __init__(
        self,
        anchors: Anchors,
        steps: Steps,
        outputs: Outputs,
        rows_per_sample: int,
        reach: tuple[int, int],
        prepare: Prepare | None = None,
        finish: Callable[[Batch], None] | None = None,
    ) -> None:
        self.anchors, self.rows_per_sample = anchors, rows_per_sample
        self.sample_bytes, self.reach = outputs.sample_bytes, reach
        self.fetched: Collection[str] = set(outputs.fetched.values())
        self._template, self._prepare, self._finish = outputs.template, prepare, finish
        self._build = Pipeline(steps, outputs)
        # Drawing and building in one go is fastest.
        picker = [] if prepare or finish else anchors.picker()
        self._draw = Pipeline([*picker, *steps], outputs) if picker else None

    def __call__(self, rows: Ints, count: int, seed: int, draw: int, pick: bool) -> Batch:
        if pick and self._draw and (arrays := self._draw(rows, count, seed, draw)):
            return nested.fill(self._template, arrays)  # type: ignore[no-any-return]
        if pick and self._draw:  # its picker would only fail again
            self.anchors.pick_from_list(seed, draw, rows[:count])
        elif pick:
            self.anchors.pick(seed, draw, rows[:count])
        extra = self._prepare(rows, count, seed, draw) if self._prepare else {}
        arrays = self._build(rows, count, seed, draw) or self._refuse()
        batch: Batch = nested.fill(self._template, arrays)
        batch.update(extra)
        if self._finish:
            self._finish(batch)
        return batch

    def _refuse(self) -> NoReturn:
        """Say why one of the steps failed, if any can."""
        raise AssertionError

"""Building the large fields of a batch from files, with each row read once."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels.gather import ROW_BITS
from ..kernels.index import Ints
from ..kernels.items import copy_rows
from ..limits import require_memory
from ..schema import Field
from ..store.lending import Lender
from .filed import Filed
from .pool import SERVING
from .threads import Job, run_all

COPY_BYTES = 4_000_000  # in one job
LENT_BLOCKS = 8  # enough for the batches that a loader has ready


class Fetcher:
    """Callers hold the store's lock. A reference's tag is its field's place in `fields`, from 1.

    Fields other than video are kept once decoded, the smallest first, if they fit in `cache` bytes.
    """

    def __init__(self, fields: list[Filed], cache: int, threads: int) -> None:
        self._fields, self._threads = fields, threads
        self._lenders: dict[Field, Lender] = defaultdict(partial(Lender, LENT_BLOCKS))
        self._kept: dict[Filed, tuple[Array, Array]] = {}  # the rows, and which of them are there
        for filed in sorted(fields, key=lambda filed: filed.field.nbytes):
            rows, field = int(filed.starts[-1]), filed.field
            if not filed.column.is_video and (cache := cache - rows * field.nbytes) >= 0:
                self._kept[filed] = (
                    np.empty((rows, *field.shape), field.dtype),
                    np.zeros(rows, bool),
                )

    def fetch(self, requests: list[tuple[Field, Ints, Any]]) -> list[Array]:
        """For references [...] and a pad value, the values [..., *field shape]."""
        results: list[Array] = [np.empty(0)] * len(requests)
        reads: tuple[list[Job], list[Job]] = [], []  # for any threads, and for one
        then: list[Job] = []
        for field in dict.fromkeys(field for field, _, _ in requests):
            alike = [i for i, request in enumerate(requests) if request[0] == field]
            references = np.concatenate([requests[i][1].ravel() for i in alike])
            needed = len(references) * field.nbytes
            require_memory(needed, f"{len(references):,} rows of {field}", "read fewer at once")
            block = self._lenders[field].lend(needed)
            out = rest = block.view(field.dtype).reshape(len(references), *field.shape)
            for i in alike:
                _, own, pad = requests[i]
                results[i], rest = (
                    rest[: own.size].reshape(own.shape + field.shape),
                    rest[own.size :],
                )
                if not own.all():
                    results[i][own == 0] = pad
            tags = references >> ROW_BITS
            for tag in set(tags.tolist()) - {0}:
                places = np.flatnonzero(tags == tag)
                rows = references[places] - (tag << ROW_BITS)
                filed = self._fields[tag - 1]
                self._plan(filed, rows, out, places, reads[filed.column.is_serial], then)
        run_all([partial(run_all, reads[1], 1)] * bool(reads[1]) + reads[0], self._threads)
        run_all(then, self._threads)
        return results

    def _plan(
        self, filed: Filed, rows: Ints, out: Array, places: Ints, reads: list[Job], then: list[Job]
    ) -> None:
        """Add the jobs that put `rows` [N] at `places` [N]: `reads` first, and `then` copies."""
        if (pool := SERVING.get()) and (lanes := pool.lanes.get(filed)):
            slots = lanes.slots(lanes.held, rows)
            held = slots >= 0
            run_all(_copies(lanes.frames, slots[held], out, places[held]), self._threads)
            rows, places = rows[~held], places[~held]
            reads += lanes.refills(pool.due)
            slots = lanes.slots(pool.due, rows)
            held = slots >= 0
            then += _copies(lanes.frames, slots[held], out, places[held])
            rows, places = rows[~held], places[~held]
        elif filed in self._kept:
            kept, has = self._kept[filed]
            if len(new := np.unique(rows[~has[rows]])):
                reads += filed.jobs(new, kept, new)
                then.append(partial(has.put, new, True))
            then += _copies(kept, rows, out, places)
            return
        if len(rows) == 1:
            reads += filed.jobs(rows, out, places)
        elif len(rows):
            distinct, firsts, owners = np.unique(rows, return_index=True, return_inverse=True)
            reads += filed.jobs(distinct, out, places[firsts])
            origins = places[firsts][owners]
            repeats = origins != places
            then += _copies(out, origins[repeats], out, places[repeats])


def _copies(source: Array, rows: Ints, out: Array, places: Ints) -> list[Job]:
    size = out[0].nbytes
    start, end = (array.reshape(-1).view(np.uint8) for array in (source, out))
    each = COPY_BYTES // size + 1
    return [
        partial(copy_rows, start, rows[i : i + each], end, places[i : i + each], size)
        for i in range(0, len(rows), each)
    ]

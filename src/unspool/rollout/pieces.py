"""Pieces: ranges of a list of steps, each of which becomes one row of a minibatch."""

import numpy as np

from ..checks import Array
from ..kernels.index import Ints
from ..kernels.minibatches import Pieces, lay_out
from ..ragged import offsets_of


def split(bounds: Ints, length: int | None) -> Pieces:
    """The ranges between `bounds`, split at `length`, less the empty ones."""
    starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
    if length is not None:
        parts = -(-lengths // length)
        before = offsets_of(parts)
        done = (np.arange(before[-1]) - before[:-1].repeat(parts)) * length
        starts = starts.repeat(parts) + done
        lengths = np.minimum(lengths.repeat(parts) - done, length)
    order = (-lengths).argsort(kind="stable")[: np.count_nonzero(lengths)]
    return np.array([starts, lengths]).T.take(order, axis=0)


def packing(real: Array, first: Array, time_major: bool) -> dict[str, Array]:
    """Indices that turn a minibatch into one of torch's packed sequences, split at `first`."""
    cells = np.arange(real.size).reshape(real.shape)
    inverse = np.zeros_like(cells)
    if time_major:
        cells, real, first = cells.T, real.T, first.T
    begins = first.copy()
    begins[:, 0] = True
    listing, heads = cells[real], np.flatnonzero(begins[real])
    pieces = split(np.append(heads, len(listing)), None)
    (starts, lengths), laid = pieces.T, np.empty(3 * len(listing) + len(pieces), np.int64)
    lay_out(listing, pieces, int(lengths[0]), True, laid)
    index = laid[: len(listing)]
    inverse.ravel()[index] = np.arange(len(index))
    return {
        "index": index,
        "batch_sizes": len(lengths) - np.bincount(lengths).cumsum()[:-1],
        "row": listing[starts] % len(real) if time_major else listing[starts] // real.shape[1],
        "first": first[real][starts],
        "inverse": inverse,
    }

"""Text for a terminal."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..checks import Array

MOST_BINS = 12


def printable(line: str) -> str:
    """With control characters spelled out, so that a dataset's text cannot steer the terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line)


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def histogram(values: Array) -> list[tuple[float, float, int]]:
    """The lowest value, highest value and count of each bin. Whole numbers get whole bins."""
    low, high = values.min().item(), values.max().item()
    if isinstance(low, int):
        width = (high - low) // MOST_BINS + 1
        counts = np.bincount((values - low) // width).tolist()
        return [
            (low + i * width, min(low + (i + 1) * width - 1, high), n) for i, n in enumerate(counts)
        ]
    bins = MOST_BINS if high - low > 1e-9 * max(abs(low), abs(high)) else 1
    edges = np.linspace(low, high, bins + 1)
    counts = np.bincount(edges[1:-1].searchsorted(values, "right"), minlength=bins).tolist()
    return list(zip(edges[:-1].tolist(), edges[1:].tolist(), counts, strict=True))


def span(low: float, high: float) -> str:
    ends = [f"{x:,}" if isinstance(x, int) else f"{x:.4g}" for x in (low, high)]
    return " to ".join(dict.fromkeys(ends))

"""A report as one HTML page, which loads nothing and runs nothing."""

import base64
import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape

import numpy as np

from ..checks import Array, needing_extra
from ..dataset.dataset import Dataset
from ..errors import DataError
from .audit import Audit, Range
from .text import histogram, printable, span

FRAMES, THUMBNAIL, MOST_DIMENSIONS, MOST_CAMERAS = 6, 240, 64, 16
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --accent: #3b78c4; --faint: #777; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere; }
h1 { margin-bottom: 0; } h2 { margin: 1.6rem 0 .5rem; }
h3 { margin: .8rem 0 .3rem; font-size: 1rem; }
.faint, figcaption { color: var(--faint); font-size: .85rem; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(17rem, 1fr)); gap: 0 3rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
td, th { padding: .1rem .6rem .1rem 0; text-align: left; vertical-align: top; }
.bars td, .bars th { white-space: nowrap; font-size: .85rem; }
.bars td:last-child { width: 60%; }
.bar { height: .8rem; margin-top: .2rem; background: var(--accent); border-radius: 2px; }
#audit td { border-top: 1px solid var(--line); } #audit td:first-child { white-space: nowrap; }
.fault { color: #d33; font-weight: 600; }
.frames { display: grid; grid-template-columns: repeat(auto-fill, minmax(9rem, 1fr)); gap: 8px; }
figure { margin: 0; } img { width: 100%; border-radius: 4px; }
summary { cursor: pointer; padding: .2rem 0; }
"""


def _text(value: object) -> str:
    """All that comes from a dataset goes through here."""
    return escape(printable(str(value)))


def html(dataset: Dataset, audit: Audit) -> str:
    ends = ", ".join(f"{n:,} {end}" for end, n in Counter(dataset.ends.tolist()).items())
    # These folders are named alike in every dataset.
    is_inner = dataset.path.name == "data" or dataset.format == "RLDS"
    title = _text(dataset.path.parent.name if is_inner else dataset.path.name)
    returns = np.array([x for x in audit.returns if abs(x) < 1e300])
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        f'<p class="faint">{_text(dataset.format)}: {len(dataset):,} steps in '
        f"{len(dataset.lengths):,} episodes ({ends})</p>",
        '<div class="pair">',
        _section("Lengths", [_histogram(dataset.lengths, "steps")]),
        _section("Returns", [_histogram(returns, "return")] if len(returns) else [], "No rewards."),
        "</div>",
        _section("Frames", _frames(dataset), "No cameras."),
        _section("Audit", _findings(dataset, audit), "No faults."),
        _section(
            "Ranges", (_ranges(dataset, n, x) for n, x in audit.ranges.items()), "No numbers."
        ),
        _section("Fields", [_table((_text(n), _text(x)) for n, x in dataset.schema.items())]),
        "</html>",
    ]
    return "\n".join(parts)


def _section(title: str, parts: Iterable[str], empty: str = "") -> str:
    body = "\n".join(parts) or f'<p class="faint">{empty}</p>'
    return f'<section id="{title.lower()}"><h2>{title}</h2>{body}</section>'


def _table(rows: Iterable[Iterable[str]], heads: Iterable[str] = ()) -> str:
    head = "".join(f"<th>{head}</th>" for head in heads)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return (
        f'<table class="bars"><tr>{head}</tr>{body}</table>' if head else f"<table>{body}</table>"
    )


def _bar(start: float, width: float) -> str:
    return f'<div class="bar" style="margin-left:{start:.1%};width:{width:.1%}"></div>'


def _histogram(values: Array, unit: str) -> str:
    bins = histogram(values)
    most = max(count for *_, count in bins)
    rows = ((span(a, b), f"{n:,}", _bar(0, n / most)) for a, b, n in bins)
    return _table(rows, (unit, "episodes", ""))


def _findings(dataset: Dataset, audit: Audit) -> Iterator[str]:
    above = os.path.join(dataset.path.parent, "")  # a report is shared, and this is private
    if audit.findings:
        yield _table(
            (f'<span class="{x.level}">{x.level}</span>', _text(str(x).replace(above, "")))
            for x in audit.findings
        )


def _ranges(dataset: Dataset, name: str, found: Range) -> str:
    """Each dimension's range, on the scale of the whole field."""
    shown = np.flatnonzero(found.count)[:MOST_DIMENSIONS]
    halves = found.low[shown] / 2, found.high[shown] / 2  # whose differences cannot overflow
    low, high = halves[0].min(initial=np.inf), halves[1].max(initial=-np.inf)
    starts, stops = (0.99 * (half - low) / (high - low or 1) for half in halves)
    rows = (
        (
            str(i),
            *(f"{x:.4g}" for x in (found.low[i], found.total[i] / found.count[i], found.high[i])),
            _bar(start, stop - start + 0.01),
        )
        for i, start, stop in zip(shown.tolist(), starts, stops, strict=True)
    )
    rest = f" (the first {len(shown)})" * (len(found.count) > MOST_DIMENSIONS)
    summary = f'{_text(name)} <span class="faint">{_text(dataset.schema[name])}{rest}</span>'
    table = _table(rows, ("", "min", "mean", "max", ""))
    return f"<details{' open' * (name == 'action')}><summary>{summary}</summary>{table}</details>"


def _frames(dataset: Dataset) -> Iterator[str]:
    """From episodes that are spread over the dataset, ever later in each."""
    filed, lengths, ids = dataset._store.filed, dataset.lengths, dataset.episode_ids
    cameras = {
        filed[name].column: name for name, x in reversed([*dataset.schema.items()]) if x.is_camera
    }
    for name in [*cameras.values()][::-1][:MOST_CAMERAS]:
        figures = []
        for place in np.linspace(0, 1, FRAMES):
            number = round(place * (len(lengths) - 1))
            step, frame = (
                round(place * (lengths[number] - 1)),
                np.empty((1, *filed[name].field.shape), filed[name].field.dtype),
            )
            caption = f"episode {ids[number]}, step {step}"
            try:
                filed[name].read_into(number, np.array([step]), frame, slice(None))
                picture = f'<img alt="{caption}" src="data:image/jpeg;base64,{_jpeg(frame[0])}">'
            except DataError:
                picture = '<span class="fault">unreadable</span>'
            figures.append(f"<figure>{picture}<figcaption>{caption}</figcaption></figure>")
        yield f'<h3>{_text(name)}</h3><div class="frames">{"".join(figures)}</div>'


def _jpeg(frame: Array) -> str:
    with needing_extra("datasets"):
        from PIL import Image
    frame = np.atleast_3d(frame)
    if frame.dtype != np.uint8:  # such as depth, which is shown from its least to its most
        frame = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0).astype(np.float64)
        frame = (255 * (frame - frame.min()) / (np.ptp(frame) or 1)).astype(np.uint8)
    picture = Image.fromarray(frame[..., :3] if frame.shape[2] > 1 else frame[..., 0])
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    picture.save(data := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(data.getvalue()).decode()

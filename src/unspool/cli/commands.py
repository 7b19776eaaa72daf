"""What each command does, and what it prints."""

import json
from argparse import Namespace
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..checks import TEXT
from ..dataset.dataset import Dataset
from ..errors import DataError, InputError
from ..formats.cameras import checked_crf, checked_fps
from ..formats.opening import open
from ..learn.normalizer import Normalizer
from ..limits import format_bytes
from ..sample.stats import stats as statistics
from . import audit, converting, page, text

BAR = 40  # characters


class Result(NamedTuple):
    data: dict[str, Any]
    lines: list[str]
    has_faults: bool = False


def _opened(options: Namespace, **changes: Any) -> Dataset:
    names = "split", "partial", "end", "final_obs", "time_limit", "allow_nan", "sparse"
    return open(options.path, **{name: getattr(options, name) for name in names} | changes)


def info(options: Namespace) -> Result:
    """Show fields, sizes, endings and lengths."""
    dataset = _opened(options)
    lengths, ends = dataset.lengths, Counter(dataset.ends.tolist())
    bins, finals = text.histogram(lengths), int(dataset.final_obs.sum())
    sizes = {
        name: None
        if field.ragged or field.dtype == TEXT
        else field.nbytes * int(dataset._store.filed[name].counts.sum())
        for name, field in dataset.schema.items()
    }
    fields = {
        name: {"dtype": str(field).split()[0], "shape": field.shape, "bytes": sizes[name]}
        for name, field in dataset.schema.items()
    }
    data = {
        "path": str(dataset.path),
        "format": dataset.format,
        "episodes": len(lengths),
        "steps": len(dataset),
        "ends": ends,
        "final_observations": finals,
        "splits": dataset.splits,
        "fields": fields,
        "skipped": dataset.skipped,
        "lengths": [dict(zip(("from", "to", "episodes"), bin_, strict=True)) for bin_ in bins],
    }
    most = max(count for *_, count in bins)
    lines = [
        f"{dataset.format}, at {dataset.path}",
        f"{len(dataset):,} steps in {len(lengths):,} episodes: "
        + ", ".join(f"{count:,} {end}" for end, count in ends.items())
        + f"; {finals:,} with a final observation",
        *[f"splits: {', '.join(dataset.splits)}"] * bool(dataset.splits),
        "",
        *text.table(
            [
                ("field", "each step", "decoded"),
                *(
                    (n, f, "varies" if (x := sizes[n]) is None else format_bytes(x))
                    for n, f in dataset.schema.items()
                ),
            ]
        ),
        *(f"skipped {name}: {why}" for name, why in dataset.skipped.items()),
        "",
        *text.table(
            [
                ("length", "episodes", ""),
                *((text.span(a, b), f"{n:,}", "#" * -(-BAR * n // most)) for a, b, n in bins),
            ]
        ),
    ]
    return Result(data, lines)


def check(options: Namespace) -> Result:
    """Read everything, and list what is wrong."""
    try:
        done = audit.Audit(_opened(options, partial=True), options.partial, not options.split)
        findings, faults = done.findings, done.faults
    except DataError as error:
        if error.__cause__ is None:  # the path or the split is wrong, rather than a file
            raise
        findings, faults = [audit.Finding("fault", "unreadable", str(error))], 1
    data = {"faults": faults, "findings": [finding._asdict() for finding in findings]}
    lines = [f"{finding.level}: {finding}" for finding in findings]
    return Result(data, [*lines, f"{faults or 'no'} fault{'s' * (faults != 1)}"], faults > 0)


def stats(options: Namespace) -> Result:
    """Give statistics; with --json, in the form that `Normalizer.from_json` reads."""
    found = statistics(_opened(options), options.fields, every=options.every)
    if not found:
        raise InputError("no field holds floats; name some with --fields")
    keys, lines = ("mean", "std", "min", "q01", "q50", "q99", "max"), []
    for name, summary in found.items():
        columns = [np.ravel(summary[key]) for key in keys]
        rows = ((i, *(f"{x:.5g}" for x in row)) for i, row in enumerate(zip(*columns, strict=True)))
        lines += [f"{name}, over {summary['count']:,}", *text.table([("", *keys), *rows]), ""]
    saved = json.loads(Normalizer(found, options.mode).to_json()) if options.json else {}
    return Result(saved, lines[:-1])


def convert(options: Namespace) -> Result:
    """Copy a dataset to unspool's format, to LeRobot v3.0 or to Minari."""
    dataset = _opened(options, resize=options.resize)
    if not all("=" in pair for pair in options.rename):
        raise InputError("--rename takes pairs such as observation.state=obs")
    source = dataset.select(fields=options.fields).rename(
        dict(x.split("=", 1) for x in options.rename)
    )
    own = dataset.info.get("fps")
    fps = (own if isinstance(own, int | float) else None) if options.fps is None else options.fps
    target = converting.Target(
        checks.path(options.output),
        checked_fps("--fps", fps),
        checked_crf("--crf", options.crf) if options.video else None,
        [
            name
            for name, stored in source._fields()[1].items()
            if stored in dataset.schema.allow_nan
        ],
    )
    notes = converting.convert(source, options.to, target)
    data = {"output": str(target.path), "episodes": len(source.lengths), "notes": notes}
    return Result(data, [*notes, f"wrote {len(source.lengths):,} episodes to {target.path}"])


def report(options: Namespace) -> Result:
    """Write one HTML page with lengths, returns, ranges, frames and the audit."""
    output = checks.path(options.output)
    if output.suffix not in (".html", ".htm") or not output.parent.is_dir():
        raise InputError(f"{output} must end in .html, and be in a folder that exists")
    dataset = _opened(options, partial=True)
    done = audit.Audit(dataset, options.partial, not options.split)
    output.write_text(page.html(dataset, done), "utf-8", "backslashreplace")
    return Result({"output": str(output), "faults": done.faults}, [f"wrote {output}"])

"""Printing figures as the Markdown tables that `docs/build.py` puts into the docs."""

import math


def figure(value):
    """Three significant digits."""
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    places = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{round(value, places):,.{max(places, 0)}f}"


def ratio(value, target):
    """In bold if it misses its target."""
    return f"**{figure(value)}**" if target and value < target else figure(value)


def table(header, rows):
    """The header names the table, so no two may share one. Rows are printed as they come."""
    print(f"\n| {' | '.join(map(figure, header))} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(figure, row))} |", flush=True)

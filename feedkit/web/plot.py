"""Places a feed's versions on the plot of size over time. Runs on the server's request thread."""

from __future__ import annotations

import attrs

from feedkit import HistoryEntry
from feedkit._util import display


@attrs.frozen
class PlotPoint:
    x: float  # as fractions of the plot's width and height
    y: float
    entry: HistoryEntry


def plot_points(entries: list[HistoryEntry]) -> list[PlotPoint]:
    """A point for each entry, from left to right. The size axis starts at zero."""
    times = [display.timestamp(entry["date"]) for entry in entries]
    # Dates are whole seconds, so points may overlap. And after a rollback, the held download is not the latest.
    if times != sorted(set(times)):
        times = list(range(len(times)))
    start, top = min(times, default=0), max([1, *(entry["size"] for entry in entries)])
    span = max(times, default=0) - start or 1
    return [PlotPoint((at - start) / span, one["size"] / top, one) for at, one in zip(times, entries, strict=True)]

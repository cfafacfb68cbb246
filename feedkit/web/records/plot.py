"""Places values on a plot over time, for plot.html. Any thread may use it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import attrs

from feedkit._util import display


class Sample(NamedTuple):
    version: str
    date: str
    value: float | None  # None leaves a gap


class Point(NamedTuple):
    x: float  # as fractions of the plot's width and height
    y: float
    version: str
    label: str


@attrs.frozen
class Plot:
    points: list[Point]
    lines: list[tuple[Point, Point]]
    top: str  # the labels of the axes
    bottom: str
    first_date: str
    last_date: str


def plot(samples: list[Sample], label: Callable[[float], str], *, from_zero: bool, in_steps: bool = False) -> Plot:
    """The samples are oldest first, and at least one has a value. `in_steps`, a value lasts until the next sample."""
    times = [display.timestamp(sample.date) for sample in samples]
    # Dates are whole seconds, so points may overlap. And after a rollback, the held download is not the latest.
    if times != sorted(set(times)):
        times = list(range(len(times)))
    values = [sample.value for sample in samples if sample.value is not None]
    bottom, top = 0 if from_zero else min(values), max(values)
    if bottom == top:
        bottom, top = min(0, bottom), max(0, top) or 1
    places = [(at - times[0]) / (times[-1] - times[0] or 1) for at in times]
    points = [
        None if value is None else Point(x, (value - bottom) / (top - bottom), version, label(value))
        for x, (version, _, value) in zip(places, samples, strict=True)
    ]
    lines = []
    for (start, end), end_x in zip(itertools.pairwise(points), places[1:], strict=True):
        if start and in_steps:
            corner = start._replace(x=end_x)
            lines += [(start, corner), (corner, end)] if end else [(start, corner)]
        elif start and end:
            lines.append((start, end))
    return Plot(list(filter(None, points)), lines, label(top), label(bottom), samples[0].date, samples[-1].date)

"""Draws the progress bars of `feedkit sync` and `feedkit pack`. Runs on the main thread."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from feedkit import DownloadManager
from feedkit._util import display


class _Bar(NamedTuple):
    name: str
    completed: int
    total: int | None
    caption: str


@contextmanager
def one_bar(name: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes how many are done, and how many there are. The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task(name, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


@contextmanager
def bars(manager: DownloadManager, is_quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that redraws the bars, given the numbers of ended and pending feeds.

    That function does nothing unless both standard output and standard error are terminals.
    """
    if is_quiet or not (sys.stderr.isatty() and sys.stdout.isatty()):
        yield lambda ended, pending: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    # rich's Progress is not used, because it redraws all its bars each time one is added.
    with Live(console=Console(stderr=True, soft_wrap=True), auto_refresh=False, transient=True) as live:

        def redraw(ended: int, pending: int) -> None:
            rows: list[_Bar] = []
            if pending:
                rows.append(_Bar("all feeds", ended, ended + pending, f"{pending:,} to go"))
                for one in manager.list_running():
                    name = display.plain(one["feed_id"])
                    rows.append(_Bar(name, one["bytes"], one.get("size"), display.progress(one)))
            columns = Column(no_wrap=True, max_width=24), Column(max_width=30), Column(no_wrap=True)
            grid = Table.grid(*columns, padding=(0, 2))
            for name, completed, total, caption in rows:
                grid.add_row(Text(name), ProgressBar(total or 1, completed, pulse=not total), caption)
            live.update(grid, refresh=True)

        yield redraw

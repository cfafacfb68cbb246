"""The progress bars of `feedkit sync`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from feedkit import DownloadManager
from feedkit._util import display


@contextmanager
def bars(manager: DownloadManager) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the numbers of ended and pending feeds. Off a terminal it does nothing."""
    if not (sys.stderr.isatty() and sys.stdout.isatty()):
        yield lambda ended, pending: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    # Not rich's Progress, which draws all its bars again for each one that is added.
    with Live(console=Console(stderr=True, soft_wrap=True), auto_refresh=False, transient=True) as live:

        def redraw(ended: int, pending: int) -> None:
            rows: list[tuple[str, int, int | None, str]] = []
            if pending:
                rows.append(("all feeds", ended, ended + pending, f"{pending:,} to go"))
                for one in manager.list_running():
                    rows.append((display.plain(one["feed_id"]), one["bytes"], one.get("size"), display.progress(one)))
            columns = Column(no_wrap=True, max_width=24), Column(max_width=30), Column(no_wrap=True)
            grid = Table.grid(*columns, padding=(0, 2))
            for name, completed, total, amount in rows:
                grid.add_row(Text(name), ProgressBar(total or 1, completed, pulse=not total), amount)
            live.update(grid, refresh=True)

        yield redraw

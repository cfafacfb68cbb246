"""Output. Everything passes through `plain`, and colour goes only to a terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence

from feedkit import ConfigError, UnknownFeed, UriMissing
from feedkit.display import plain

STYLES = {"failed": "red", "finished": "green", "running": "cyan", "queued": "cyan", "never fetched": "dim"}
RICH_ROWS = 2000  # rich needs about a second for this many


def say(text: object, *, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(plain(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=error)


def exit_code(error: Exception) -> int:
    return 2 if isinstance(error, ConfigError | UnknownFeed | UriMissing) else 1


def complain(error: Exception) -> int:
    say(f"feedkit: {error}", error=True)
    return exit_code(error)


def show_json(items: object) -> None:
    print(json.dumps(items, indent=2))


def show_table(headings: Sequence[str], items: Iterable[Sequence[object]]) -> None:
    rows = [[plain(cell) for cell in item] for item in items]
    if sys.stdout.isatty() and len(rows) <= RICH_ROWS:
        _show_rich(headings, rows)
        return
    # One line for each row, however long, so that grep works.
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in headings, *rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def _show_rich(headings: Sequence[str], rows: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(name, overflow="fold", no_wrap=name not in ("FEED", "DETAIL")) for name in headings]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        styles = [STYLES.get(cell, "") if name == "STATE" else "" for name, cell in zip(headings, row, strict=True)]
        table.add_row(*map(Text, row, styles))
    Console().print(table)

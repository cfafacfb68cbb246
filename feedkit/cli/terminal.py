"""Prints the command line's messages and tables, with control characters escaped and colour only on a terminal.

Runs on the main thread, except that any thread may log through LogHandler.
"""

from __future__ import annotations

import itertools
import json
import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from feedkit import ConfigError, UnknownFeed, UriMissing
from feedkit._util.display import plain
from feedkit.status import date

COLOURS = {"failed": 31, "held": 33, "paused": 33, "finished": 32, "running": 36, "queued": 36}
WIDEST_COLUMN = 40  # one very long id must not stretch every row

# Advice for programs, and how to follow it here.
ADVICE_AS_OPTIONS = {
    "`history=0`": "`feedkit get --history 0`",
    "pass `uri`": "run `feedkit get URL`",
    "`forget_reader`": "`feedkit readers --forget`",
    "`list_readers`": "`feedkit readers`",
    "the DEBUG log has": "`--debug` shows",
}


def say(*lines: object, error: bool = False) -> None:
    """Print the lines in one write, because each write makes the progress bars redraw."""
    stream = sys.stderr if error else sys.stdout
    stream.write("".join(f"{plain(line)}\n" for line in lines))
    stream.flush()


def shortened(value: object, most: int = 80) -> str:
    text = str(value)
    return text if len(text) <= most else f"{text[: most - 3]}..."


def with_options(message: str) -> str:
    for for_programs, option in ADVICE_AS_OPTIONS.items():
        message = message.replace(for_programs, option)
    return message


def complain(*errors: object) -> int:
    """Print the errors to standard error, and return the exit code that they call for."""
    say(*(f"feedkit: {with_options(str(error))}" for error in errors), error=True)
    return max(map(exit_code_for, errors), default=0)


def exit_code_for(error: object) -> int:
    return 2 if isinstance(error, ConfigError | UnknownFeed | UriMissing) else 1


class LogHandler(logging.Handler):
    """Prints a record, such as a library's warning, as one escaped line; if it `is_verbose`, with its time."""

    def __init__(self, level: int, *, is_verbose: bool = False, tracebacks: bool = False) -> None:
        super().__init__(level)
        self._is_verbose, self._tracebacks = is_verbose, tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        lines = [f"{date(record.created)} {record.levelname} {record.getMessage()}"]
        if self._tracebacks and record.exc_info:
            lines += logging.Formatter().formatException(record.exc_info).split("\n")
        try:
            say(*lines if self._is_verbose else [f"feedkit: {with_options(record.getMessage())}"], error=True)
        except OSError:
            self.handleError(record)


def show_log(*, tracebacks: bool) -> None:
    """Print all of feedkit's log. A traceback may show an address with its key."""
    log = logging.getLogger("feedkit")
    log.setLevel(logging.DEBUG)
    log.addHandler(LogHandler(logging.DEBUG, is_verbose=True, tracebacks=tracebacks))


def show_json(items: object) -> None:
    pieces = json.JSONEncoder(indent=2).iterencode(items)
    while text := "".join(itertools.islice(pieces, 10_000)):  # all at once, they would take ten times their size
        sys.stdout.write(text)
    print()


def _width(text: str) -> int:
    """In a terminal's columns."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def show_table(headings: Sequence[str], items: Iterable[Sequence[object]]) -> None:
    """Print a table. In a pipe each row is one line, for grep.

    On a terminal, a last cell that does not fit goes below its row. rich's Table would squeeze that cell into a very
    narrow column, and is slow with thousands of rows.
    """
    rows = [headings, *([plain(cell) for cell in item] for item in items)]
    widths = [min(WIDEST_COLUMN, max(map(_width, column))) for column in zip(*rows, strict=True)]
    on_terminal, room = sys.stdout.isatty(), max(20, shutil.get_terminal_size().columns)
    coloured = on_terminal and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
    for *first, last in rows:
        cells = [cell + " " * (width - _width(cell)) for cell, width in zip(first, widths, strict=False)]
        if on_terminal and last and _width("  ".join([*cells, last])) > room:
            last = "".join(f"\n    {line}" for line in textwrap.wrap(last, room - 4, break_on_hyphens=False))
        if coloured and headings[1] == "STATE" and first[1] in COLOURS:
            cells[1] = f"\x1b[{COLOURS[first[1]]}m{cells[1]}\x1b[0m"
        line = "  ".join(cells)
        print((line.rstrip() + last if last.startswith("\n") else f"{line}  {last}").rstrip())

"""Reads the rows of a table whose layout is known. Runs on the calling thread."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from feedkit.records import lists
from feedkit.records.layout import Row, TableLayout, csv, is_footer
from feedkit.records.limits import LONGEST_RECORD, record_too_long
from feedkit.records.text import BLANK, WINDOW, FeedText

_END_MARK = "\x03"


def data_rows(text: FeedText, layout: TableLayout) -> Iterator[Row]:
    row_size = 0

    def lines() -> Iterator[bytes]:
        nonlocal row_size
        for line in text.lines():
            row_size += len(line.strip())
            if row_size > LONGEST_RECORD:
                raise record_too_long()
            yield line

    try:
        for row in itertools.islice(layout.dialect.rows(lines()), layout.rows_above + layout.has_header, None):
            row_size = 0
            yield row
    except csv.Error:
        raise record_too_long() from None


def records(text: FeedText, layout: TableLayout) -> Iterator[dict[str, str]]:
    """A column without a name of its own goes by its number, from 1."""
    names: dict[str, None] = {}
    for number, name in enumerate(layout.first_row if layout.has_header else [], 1):
        names[name if name and name not in names else f"{name}#{number}"] = None
    for row in data_rows(text, layout):
        record = dict(zip(names, row, strict=False))
        for number in range(len(names), len(row)):
            record[f"#{number + 1}"] = row[number]
        yield record


def last_row_is_whole(text: FeedText, layout: TableLayout, may_be_short: bool) -> bool:
    """False if the table ends inside a quoted cell, or in a row that lacks cells."""
    lines = text.tail.rstrip(BLANK.replace(b"\t", b"")).splitlines(keepends=True)
    if text.head_is_all and len(text.tail) <= WINDOW:
        readings = [lines]
    else:
        # The tail may begin inside a quoted cell or outside one. The reading with more regular rows is right.
        lines = lines[1:]
        readings = [lines, [(layout.dialect.quote or "").encode(), *lines]]

    def regular_rows(rows: list[Row]) -> int:
        return sum(len(row) == layout.width for row in rows)

    end = [b"\n", _END_MARK.encode()]
    *rows, mark = max((list(layout.dialect.rows(reading + end)) for reading in readings), key=regular_rows)
    if len(readings) > 1 and not regular_rows(rows):  # the rows are longer than the tail
        return True
    if mark != [_END_MARK]:  # an open quote has swallowed it
        return False
    if rows and is_footer(rows[-1]) and text.ends_with_line_break:
        rows.pop()
    if not rows or may_be_short or lists.is_comment(lines[-1]):
        return True
    named_columns = max((number for number, name in enumerate(layout.first_row, 1) if name), default=0)
    return len(rows[-1]) >= min(layout.width, named_columns)

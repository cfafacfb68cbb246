"""Reads the rows of a table whose layout is known, despite faults in its quoting. Runs on the calling thread."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from feedkit.records import lists
from feedkit.records.dialect import ParsedRows, Row, csv
from feedkit.records.layout import TableLayout, is_footer
from feedkit.records.limits import LONGEST_CHECKED_RECORD, record_too_long
from feedkit.records.text import BLANK, WINDOW, FeedText

_SAYS_THERE_IS_NOTHING = re.compile(
    r"(?:total|sum|summe|gesamt|count):?"
    r"|(?:no|keine) (?:data|records|rows|results|products|items|entries|daten|artikel|produkte)\b.*",
    re.I,
)


def data_rows(text: FeedText, layout: TableLayout) -> Iterator[Row]:
    rows = layout.whole_table.rows if layout.whole_table else _rows(text, layout)
    return itertools.islice(rows, layout.rows_above + layout.has_header, None)


def is_no_record(row: Row) -> bool:
    """Whether a row is a footer, a comment, or a line such as "Total,0" or "No data available,"."""
    if _SAYS_THERE_IS_NOTHING.fullmatch(row[0].strip()) and not "".join(row[1:]).strip("0., "):
        return True
    return is_footer(row) or (len(row) == 1 and lists.is_comment(row[0].encode(errors="replace")))


def _rows(text: FeedText, layout: TableLayout) -> Iterator[Row]:
    row_size = 0

    def lines() -> Iterator[bytes]:
        nonlocal row_size
        for line in text.lines():
            row_size += len(line.strip())
            if row_size > LONGEST_CHECKED_RECORD:
                raise record_too_long(LONGEST_CHECKED_RECORD)
            yield line

    try:
        for row in layout.dialect.rows(lines()):
            row_size = 0
            yield row
    except csv.Error:
        raise record_too_long(LONGEST_CHECKED_RECORD) from None


def records(text: FeedText, layout: TableLayout) -> Iterator[dict[str, str]]:
    return map(Columns(layout).record, data_rows(text, layout))


class Columns:
    """The names of a table's columns. One without a name of its own goes by its number from 1: `#3` or `name#3`."""

    def __init__(self, layout: TableLayout) -> None:
        names: dict[str, None] = {}
        for number, name in enumerate(layout.first_row if layout.has_header else [], 1):
            while not name or name in names:
                name = f"{name}#{number}"
            names[name] = None
        self.names = tuple(names)
        self._taken = names.keys()
        self.named = tuple(name for name, written in zip(names, layout.first_row, strict=False) if written)
        self._unnamed = names.keys() - set(self.named)

    def _name(self, index: int) -> str:
        """For a cell beyond the header."""
        name = f"#{index + 1}"
        while name in self._taken:
            name += f"#{index + 1}"
        return name

    def record(self, row: Row) -> dict[str, str]:
        """Each named column is there, also if the row is short. One without a name is there if it has a value."""
        record = dict(zip(self.names, row, strict=False))
        if len(row) != len(self.names):
            record.update(dict.fromkeys(self.names[len(row) :], ""))
            record.update({self._name(index): row[index] for index in range(len(self.names), len(row)) if row[index]})
        for name in self._unnamed:
            if not record[name]:
                del record[name]
        return record


def last_row_is_whole(text: FeedText, layout: TableLayout, may_be_short: bool) -> bool:
    """False if the table ends inside a quoted cell, or in a row that lacks cells."""
    tail = text.tail.rstrip(BLANK.replace(b"\t", b""))
    if not (ending := layout.whole_table or _parsed_tail(tail, text, layout)):
        return True
    if ending.ends_inside_quote:
        return False
    rows = ending.rows
    if rows and is_no_record(rows[-1]) and text.ends_with_line_break:
        rows = rows[:-1]
    last_line = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
    if not rows or may_be_short or lists.is_comment(last_line):
        return True
    named_columns = max((number for number, name in enumerate(layout.first_row, 1) if name), default=0)
    return len(rows[-1]) >= min(layout.width, named_columns)


def _parsed_tail(tail: bytes, text: FeedText, layout: TableLayout) -> ParsedRows | None:
    """None if the rows are longer than the tail."""
    lines, dialect = tail.splitlines(keepends=True), layout.dialect
    if text.head_is_all and len(text.tail) <= WINDOW:
        return dialect.parse(lines)

    def regular_rows(reading: ParsedRows) -> int:
        closed_rows = reading.rows[:-1] if reading.ends_inside_quote else reading.rows
        return sum(len(row) == layout.width for row in closed_rows)

    # The tail may begin inside a quoted cell or outside one. The reading with more regular rows is right.
    readings = dialect.parse(lines[1:]), dialect.parse([(dialect.quote or "").encode(), *lines[1:]])
    best = max(readings, key=regular_rows)
    return best if regular_rows(best) else None

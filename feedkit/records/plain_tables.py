"""Counts the rows of a small, plain table without parsing them. Runs on the calling thread.

A table is plain if its first line is a header, each row is one line with as many cells, and quotes stand only around
cells. Its last row may be cut off. Most exports are plain, and counting their separators is several times as fast as
the search in layout.py, which every other text needs.
"""

from __future__ import annotations

import re

import attrs

from feedkit.records import lists, tables
from feedkit.records.layout import Row, TableDialect, has_data, has_usual_column
from feedkit.records.text import FeedText

SEPARATORS = ",;\t|"

_BEGINS_WITH_A_VALUE = re.compile(rb'"?[\w\x80-\xff]')  # any other line may be blank, or a comment
_ODD_LINE = re.compile(rb"\n(?!%b|\Z)" % _BEGINS_WITH_A_VALUE.pattern)
# Both by separator.
_QUOTE_INSIDE_A_CELL = {one: re.compile(f'"(?<=[^{one}\n"]")'.encode()) for one in SEPARATORS}
_CELL_BYTES = {one: bytes(set(range(256)) - {ord(one), ord("\n")}) for one in SEPARATORS}


@attrs.frozen
class PlainTable:
    header: Row
    count: int  # of the rows below it, which are at least two
    last_row_is_whole: bool

    @property
    def has_evident_header(self) -> bool:
        return has_usual_column(self.header) and not has_data(self.header)


def read(text: FeedText) -> PlainTable | None:
    """None if the text is no plain table, or is short enough to be a notice."""
    data = text.head
    if not text.head_is_all or len(data) <= lists.LONGEST_NOTICE:
        return None
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    if b"\r" in data or b"\0" in data or not _BEGINS_WITH_A_VALUE.match(data) or _ODD_LINE.search(data):
        return None
    lines = data.split(b"\n", 2)
    separators = [one for one in SEPARATORS if ord(one) in lines[0]]
    if len(separators) != 1 or len(lines) < 3 or not lines[2]:
        return None
    if not (counted := _count_rows(data, separators[0])):
        return None
    first_row, second_row = TableDialect(separators[0]).rows(lines[:2])
    header = [cell.strip() for cell in first_row]
    has_a_name_for_each_column = len(set(header) - {""}) == len(header) > 1
    if not has_a_name_for_each_column or tables.is_no_record(second_row):
        return None
    return PlainTable(header, *counted)


def _count_rows(data: bytes, separator: str) -> tuple[int, bool] | None:
    """The number of rows below the first, and whether the last is whole. None if the rows are not plain."""
    pieces = data.split(b'"')
    ends_inside_quote = len(pieces) % 2 == 0
    # Here, a single quote mark stands for each quoted stretch.
    unquoted = b'"'.join(pieces[::2]) + (b'"' if ends_inside_quote else b"")
    if _QUOTE_INSIDE_A_CELL[separator].search(unquoted):
        return None
    *ended_rows, last_row = unquoted.translate(None, _CELL_BYTES[separator]).split(b"\n")  # only their separators
    if len(ended_rows) != data.count(b"\n") or len(set(ended_rows)) > 1 or len(last_row) > len(ended_rows[0]):
        return None
    if data.endswith(b"\n"):
        return len(ended_rows) - 1, True
    return len(ended_rows), last_row == ended_rows[0] and not ends_inside_quote

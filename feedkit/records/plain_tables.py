"""Counts the rows of a small, plain table without parsing them. Runs on the calling thread.

A table is plain if its first line is a header, each row is one line with as many cells, and quotes stand only around
cells. Its last row may be cut off. Most exports are plain, and counting their separators is several times as fast as
the search in layout.py, which every other text needs.
"""

from __future__ import annotations

import io
import re
import string
from typing import Literal

import attrs

from feedkit.records import lists, tables
from feedkit.records.dialect import Row, TableDialect
from feedkit.records.layout import has_data, has_usual_column
from feedkit.records.text import FeedText

SEPARATORS = ",;\t|"

_VALUE_STARTS = (string.ascii_letters + string.digits).encode() + bytes(range(128, 256))
# Each of these two has an entry for each separator.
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
    lines = io.BytesIO(data).readlines()  # several times as fast as `split`
    separators = [one for one in SEPARATORS if ord(one) in lines[0]]
    if len(separators) != 1 or len(lines) < 3 or b"\r" in data or not _all_begin_with_a_value(lines):
        return None
    if not (ending := _ending_if_regular(data, len(lines), separators[0])):
        return None
    first_row, second_row = TableDialect(separators[0]).rows(lines[:2])
    header = [cell.strip() for cell in first_row]
    has_a_name_for_each_column = len(set(header) - {""}) == len(header) > 1
    if not has_a_name_for_each_column or tables.is_no_record(second_row):
        return None
    return PlainTable(header, len(lines) - 1, last_row_is_whole=ending == "whole")


def _all_begin_with_a_value(lines: list[bytes]) -> bool:
    """Any other line may be blank, or a comment."""
    first_bytes = bytes([line[0] for line in lines])
    if b'"' in first_bytes:
        first_bytes = b"".join([line.removeprefix(b'"')[:1] or b'"' for line in lines])
    return not first_bytes.translate(None, _VALUE_STARTS)


def _ending_if_regular(data: bytes, line_count: int, separator: str) -> Literal["whole", "cut off"] | None:
    """How the last row ends. None unless the other lines all have as many cells, and quotes stand only around cells."""
    pieces = data.split(b'"')
    ends_inside_quote = len(pieces) % 2 == 0
    # Each quoted stretch becomes one " character.
    unquoted = b'"'.join(pieces[::2]) + (b'"' if ends_inside_quote else b"")
    if _QUOTE_INSIDE_A_CELL[separator].search(unquoted):
        return None
    only_separators = unquoted.removesuffix(b"\n").translate(None, _CELL_BYTES[separator])
    *rows, last_row = only_separators.split(b"\n")
    if len(rows) + 1 != line_count or len(set(rows)) > 1:
        return None
    if last_row == rows[0] and not ends_inside_quote:
        return "whole"
    return "cut off" if len(last_row) <= len(rows[0]) and not data.endswith(b"\n") else None

"""Splits a table into its rows as written, and finds their keys, mostly without parsing. Runs on the calling thread.

In most blocks of lines, each line is a row, and row_splitter.py finds the keys. Any other block goes through `csv`.
Unlike tables.py, this raises where a stray quote would swallow other rows.
"""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from feedkit.records import limits, lists
from feedkit.records.dialect import Row, TableDialect, csv, has_text
from feedkit.records.diff.keys import key_bytes, key_of, lacks_key
from feedkit.records.diff.packed import NumberedRecords, PackedBatch, line_blocks
from feedkit.records.diff.row_splitter import RowSplitter
from feedkit.records.layout import TableLayout, is_footer
from feedkit.records.limits import UnreadableRecords
from feedkit.records.shape import Record
from feedkit.records.tables import Columns
from feedkit.records.text import FeedText, decoded

_NUMBERED_COLUMN = re.compile(r"#([1-9]\d{0,4})")


class _ParsedRow(NamedTuple):
    line: int
    written: bytes
    cells: Row


@attrs.define
class _TablePosition:
    line: int  # the number of the next line that has not been handed out
    open_row: bytes = b""  # the lines of a row that goes on in the next block


class PackedRows:
    """A table as PackedRecords. Line breaks inside a cell become LF."""

    def __init__(self, text: FeedText, layout: TableLayout) -> None:
        self._text = text
        self._columns = Columns(layout)
        lines = text.head.splitlines(keepends=True)
        self._dialect = attrs.evolve(layout.dialect, skips_spaces=_has_padded_separators(lines, layout))
        self._lines_above = _lines_in_rows(lines, layout.dialect, _rows_above_data(lines, layout))
        self.packing = self._dialect, self._columns.names, self._columns.named
        self._quote = (self._dialect.quote or "").encode()

    def batches(self, key: str | None) -> Iterator[PackedBatch]:
        # Without a key, the first cells still prove that no row is blank.
        splitter = RowSplitter(self._dialect, 0 if key is None else self._column_of(key))
        position = _TablePosition(self._text.first_line + self._lines_above)
        for block in self._blocks(position):
            if not position.open_row and (batch := splitter.split(block)):
                position.line += len(batch.records)
                yield batch
                continue
            batch = PackedBatch([], [])
            for row in self._parse(block, position):
                batch.records.append(row.written)
                if key is not None:
                    batch.keys.append(key_bytes(key_of({key: "", **self._columns.record(row.cells)}, key, row.line)))
            yield batch

    def records(self) -> NumberedRecords:
        position = _TablePosition(self._text.first_line + self._lines_above)
        for block in self._blocks(position):
            for row in self._parse(block, position):
                yield row.line, self._columns.record(row.cells)

    def unpack(self, packed: bytes) -> Record:
        try:
            cells = next(self._dialect.reader([packed.decode()], strict=True))
        except csv.Error:
            cells = self._cells_as_written(packed, line=None)
        return self._columns.record(cells)

    def _column_of(self, key: str) -> int:
        names = self._columns.names
        if key in names:
            return names.index(key)
        if (numbered := _NUMBERED_COLUMN.fullmatch(key)) and int(numbered[1]) > len(names):
            return int(numbered[1]) - 1
        if not names:
            reason = f"the table has no header, so it lacks the key {key!r}; its fields are '#1', '#2' and so on"
            raise UnreadableRecords(reason, self._text.first_line + self._lines_above)
        raise lacks_key("the table", key, names, self._text.first_line + self._lines_above - 1)

    def _blocks(self, position: _TablePosition) -> Iterator[bytes]:
        """The lines below the header and above any footer. The caller keeps `position` up to date."""
        to_skip = self._lines_above
        waiting = b""  # the last block with text, which may end in the footer

        def line_after_waiting() -> int:
            return position.line + (position.open_row + waiting).count(b"\n")

        for block in line_blocks(self._text.chunks(), line_after_waiting):
            if to_skip:
                *skipped, block = block.split(b"\n", to_skip)
                to_skip -= len(skipped)
            if b"\0" in block:
                block = block.replace(b"\0", b"")
            may_follow_footer = block.isspace() and len(waiting) < limits.LONGEST_RECORD
            # An open row is parsed again with each block, so the blocks must grow with it.
            if may_follow_footer or len(waiting) < len(position.open_row):
                waiting += block
                continue
            yield waiting
            waiting = block
        yield self._without_footer(waiting)
        if position.open_row:
            raise _stray_quote(position.line)

    def _without_footer(self, block: bytes) -> bytes:
        start = block.rstrip().rfind(b"\n") + 1
        line = block[start:].strip()
        if line.startswith(b"TRAILER") and is_footer(line.decode().split(self._dialect.separator)):
            return block[:start]
        could_be_a_row = self._dialect.separator.encode() in line or len(self._columns.names) == 1
        if could_be_a_row or (self._quote and line.count(self._quote) % 2):
            return block
        return block[:start] if is_footer([line.decode()]) or lists.is_comment(line) else block

    def _parse(self, block: bytes, position: _TablePosition) -> Iterator[_ParsedRow]:
        """The rows that end in this block, and have text."""
        lines = io.BytesIO(position.open_row + block).readlines()
        position.open_row = b""
        # The reader takes the empty line at the end only if a row is still open there.
        reader = self._dialect.reader(map(bytes.decode, itertools.chain(lines, [b""])), strict=True)
        while (start := reader.line_num) < len(lines):
            try:
                cells = next(reader)
            except csv.Error:
                cells = None
            written = b"".join(lines[start : reader.line_num])
            line_count = reader.line_num - start
            if len(written) > limits.LONGEST_RECORD:
                raise limits.record_too_long(limits.LONGEST_RECORD, position.line)
            if reader.line_num > len(lines):
                position.open_row = written
                return
            if line_count > 1 and (cells is None or self._seems_whole(lines[start])):
                raise _stray_quote(position.line)
            if cells is None:
                cells = self._cells_as_written(written, position.line)
            if has_text(cells):
                yield _ParsedRow(position.line, written, cells)
            position.line += line_count

    def _seems_whole(self, line: bytes) -> bool:
        """Whether RowSplitter would take it for a row. The two ways to read a table must never disagree."""
        return not self._dialect.escape and line.count(self._quote) % 2 == 0

    def _cells_as_written(self, row: bytes, line: int | None) -> Row:
        """For a line in which text follows a closing quote. Such a cell keeps its quotes, which `csv` would drop."""
        quote, separator = self._quote.decode(), re.escape(self._dialect.separator)
        spaces = " *" if self._dialect.skips_spaces else ""
        cell = re.compile(rf"{spaces}((?:{quote}[^{quote}]*{quote})*)([^{separator}]*){separator}")
        cells = []
        for quoted, plain in cell.findall(row.decode().removesuffix("\n") + self._dialect.separator):
            if plain.startswith(quote):
                raise _stray_quote(line)
            cells.append(quoted + plain if plain else quoted[1:-1].replace(quote * 2, quote))
        return cells


def _stray_quote(line: int | None) -> UnreadableRecords:
    return UnreadableRecords("a quote opens a cell, and is not closed at that cell's end", line)


def _rows_above_data(lines: list[bytes], layout: TableLayout) -> int:
    if layout.has_header:
        return layout.rows_above + 1
    # Without a header, nothing shows that a short first row is no record, unless it is a single cell.
    above = itertools.islice(layout.dialect.rows(lines), layout.rows_above)
    return sum(1 for _ in itertools.takewhile(_is_title, above))


def _is_title(row: Row) -> bool:
    return not has_text(row[1:]) or row[0].startswith("#")


def _lines_in_rows(lines: list[bytes], dialect: TableDialect, row_count: int) -> int:
    """How many lines the first rows take."""
    unread = iter(lines)
    for _ in itertools.islice(dialect.rows(unread), row_count):
        pass
    return len(lines) - sum(1 for _ in unread)


def _has_padded_separators(lines: list[bytes], layout: TableLayout) -> bool:
    """Whether the first row is written as in "id, name". Otherwise a space at a cell's start is part of its text."""
    start = _lines_in_rows(lines, layout.dialect, layout.rows_above)
    first_row = next(attrs.evolve(layout.dialect, skips_spaces=False).rows(lines[start:]), [])
    separator = layout.dialect.separator
    is_quoted_space = f"{separator}{layout.dialect.quote} " in decoded(b"".join(lines[start : start + 1]))
    return len(first_row) > 1 and first_row[1].startswith(" ") and not is_quoted_space

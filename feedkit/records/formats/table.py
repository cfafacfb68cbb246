"""Splits a table into rows, and parses those as `csv` does.

A raw record is a row as it is written, with its line break. One regular expression finds the rows whose quoting is
plainly right. From the first other row on, a block is read row by row.
"""

from __future__ import annotations

import functools
import io
import itertools
import re
from collections.abc import Container, Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from feedkit.records import limits
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, Record, RecordBatch, RecordFormat, size_problem
from feedkit.records.formats.lines import is_comment
from feedkit.records.formats.table_dialect import NO_TEXT, Row, csv, has_text
from feedkit.records.formats.table_layout import TableLayout, is_footer, joins_whole_rows
from feedkit.records.limits import UnreadableRecords
from feedkit.records.text import END, FeedText

STRAY_QUOTE = "a quote opens a cell, and is not closed at that cell's end"

# PHP's `fputcsv` doubles each quote, except after a backslash: "<p class=""d"">12\" shade</p>".
_PHP_QUOTE = '\\"'
_NO_TEXT = NO_TEXT.encode() + b"\n"
_SAYS_THERE_IS_NOTHING = re.compile(
    r"(?:total|sum|summe|gesamt|count):?"
    r"|(?:no|keine) (?:data|records|rows|results|products|items|entries|daten|artikel|produkte)\b.*",
    re.I,
)


class _ReadRow(NamedTuple):
    cells: Row | None  # None if its quotes are wrong
    end: int  # the index of the line after it; above the number of lines if a quoted cell is still open there


class Table(RecordFormat):
    name = "table"

    def __init__(self, text: FeedText, layout: TableLayout) -> None:
        self.text, self.layout, self._dialect = text, layout, layout.dialect
        self.extension = "tsv" if layout.dialect.separator == "\t" else "csv"
        self.has_field_names = layout.has_evident_header
        self.names = _unique_names(layout.header)
        self.columns = tuple(name for name, written in zip(self.names, layout.header, strict=True) if written)
        self._unnamed = set(self.names) - set(self.columns)
        self.spelling = layout.dialect, self.names, self.columns
        self._widths = {layout.width, len(self.names) or layout.width}
        self._named_width = self.names.index(self.columns[-1]) + 1 if self.columns else layout.width
        if layout.has_evident_header and layout.width > 1:
            self.header_line = text.head[: layout.start].rstrip(b"\n").rpartition(b"\n")[2] + b"\n"
        self._separator, self._quote = layout.dialect.separator.encode(), (layout.dialect.quote or "").encode()
        self._can_search = len(self._separator) == 1 and not (layout.dialect.escape or layout.dialect.skips_spaces)

    def split(self, known: KnownRecords = NONE_KNOWN) -> Iterator[RecordBatch]:
        last, count = None, 0
        for batch in self._split_with_footer(known):
            if last:
                yield last
            last, count = batch, count + len(batch.raws)
        if last and not last.problem and self._is_closing_remark(last.raws[-1], is_only_row=count == 1):
            last.raws.pop()
        if last and last.raws:
            yield last

    def _split_with_footer(self, known: KnownRecords) -> Iterator[RecordBatch]:
        buffer = self.text.buffer().from_first_data()
        buffer.at = buffer.fill(self.layout.start)
        size = usual_size = self.text.file.block
        while True:
            block, is_last = buffer.peek_lines(size)
            batches, used = self._split_block(block, buffer.offset, is_last, size > usual_size, known)
            yield from (batch for batch in batches if batch.raws)
            if is_last and used == len(block):
                return
            if not used and size > limits.LONGEST_RECORD:
                reason = f"{limits.TOO_LONG}, or {STRAY_QUOTE}" if block else limits.TOO_LONG
                raise UnreadableRecords(reason, self.text.line_at(buffer.offset))
            buffer.at += used
            size = usual_size if used else min(4 * size, limits.LONGEST_RECORD + 1)

    def _split_block(
        self, block: bytes, offset: int, is_last: bool, is_one_row: bool = False, known: KnownRecords = NONE_KNOWN
    ) -> tuple[list[RecordBatch], int]:
        """The rows that end in these lines, and the bytes that they take. With `is_one_row`, only the first."""
        raws = [] if is_one_row else self._plain_rows(block, known)
        used = sum(map(len, raws))
        if not all(map(bytes.lstrip, raws, itertools.repeat(self._separator + self._quote + _NO_TEXT))):
            raws = list(filter(bytes.strip, raws))
            raws = list(itertools.compress(raws, map(has_text, self._rows(raws))))
        others, more = self._split_row_by_row(block[used:], offset + used, is_last, is_one_row)
        return [RecordBatch(raws, offset, block), *others], used + more

    def _plain_rows(self, block: bytes, known: KnownRecords) -> list[bytes]:
        """Those up to the first that is in doubt, or goes on in the next block."""
        if not (self._dialect.escape or (self._quote and self._quote in block)):
            return io.BytesIO(block).readlines()
        if not self._can_search or _has_php_quote(block):
            return []
        row, row_or_rest = _row_searches(self._separator, self._quote)
        if known:
            return _rows_as_known(block, row, known)
        rows: list[bytes] = row_or_rest.findall(block)
        return rows if row.match(rows[-1]) else rows[:-1]

    def _split_row_by_row(
        self, block: bytes, offset: int, is_last: bool, is_one_row: bool
    ) -> tuple[list[RecordBatch], int]:
        lines = io.StringIO(block.decode()).readlines()
        batches, start, used = [RecordBatch([], offset, known_offsets=[])], 0, 0
        while start < len(lines) and not (is_one_row and used):
            cells, end = self._read_row(lines, start)
            if end > len(lines) and not is_last:
                break
            end = start + 1 if cells is None else end
            raw = "".join(lines[start:end]).encode()
            if problem := STRAY_QUOTE if cells is None else size_problem(raw, self._separator):
                batches += [RecordBatch([raw], offset + used, problem=problem), RecordBatch([], known_offsets=[])]
            elif has_text(cells or []):
                batches[-1].offsets().append(offset + used)
                batches[-1].raws.append(raw)
            start, used = end, used + len(raw)
        return batches, used

    def _read_row(self, lines: list[str], start: int) -> _ReadRow:
        """The row that begins on that line."""

        def read(strict: bool, as_php: bool = False) -> _ReadRow:
            rest: Iterable[str] = map(lines.__getitem__, range(start, len(lines)))
            if as_php:
                rest = (line.replace(_PHP_QUOTE, _PHP_QUOTE + '"') for line in rest)
            # The reader takes the empty line at the end only if a cell is still open there.
            reader = self._dialect.reader(itertools.chain(rest, [""]), strict=strict)
            try:
                cells = next(reader)
            except csv.Error:
                cells = None
            return _ReadRow(cells if start + reader.line_num <= len(lines) else None, start + reader.line_num)

        def fits(row: _ReadRow) -> bool:
            return len(row.cells or ()) in self._widths

        if lines[start].count(self._dialect.separator) > limits.MOST_PARTS:
            return _ReadRow([], start + 1)
        if fits(row := read(strict=True)):
            return row
        if not self._dialect.escape and any(_PHP_QUOTE in line for line in lines[start : row.end]):
            if fits(php_row := read(strict=True, as_php=True)):
                return php_row
            if php_row.end > len(lines) > row.end:  # more lines may show that it fits
                return php_row
        if row.cells is not None or row.end > len(lines):
            return row
        # Text follows a closing quote, as in `"Big" hat`. Over several lines, a stray quote may have swallowed rows.
        row = read(strict=False)
        if row.cells is None or row.end == start + 1:
            return row
        separator, width = self._dialect.separator, len(row.cells)
        inner_widths = {line.count(separator) + 1 for line in lines[start + 1 : row.end - 1]}
        has_swallowed_rows = inner_widths == {width} or joins_whole_rows(row.cells, separator, width)
        return row if fits(row) and not has_swallowed_rows else _ReadRow(None, row.end)

    def _is_closing_remark(self, last_row: bytes, is_only_row: bool) -> bool:
        if len(self.names) == 1 or len(last_row) > 1000:
            return False
        [row] = self._rows([last_row])
        if is_only_row and _SAYS_THERE_IS_NOTHING.fullmatch(row[0].strip()) and not "".join(row[1:]).strip("0., "):
            return True
        return is_footer(row) or (len(row) == 1 and is_comment(last_row))

    def split_window(self, window: bytes) -> list[bytes] | None:
        rows, has_stray_quote = self._rows_in_window(window)
        return None if has_stray_quote else rows

    def _rows_in_window(self, window: bytes) -> tuple[list[bytes], bool]:
        """The sound rows, and whether they are followed by one that can't be read, or a quote that stays open for long.

        The window may begin inside a cell. Up to the first row that fits, the lines may be parts of that cell.
        """
        lines = window[window.find(b"\n") + 1 : window.rfind(b"\n") + 1]
        batches, used = self._split_block(lines, 0, is_last=False)
        raws = (None if batch.problem else raw for batch in batches for raw in batch.raws)
        rest = list(itertools.dropwhile(lambda raw: not raw or len(self._rows([raw])[0]) not in self._widths, raws))[1:]
        return list(filter(None, rest)), None in rest or (bool(rest) and used < len(lines) // 2)

    def _rows(self, raws: list[bytes]) -> list[Row]:
        if self._quote and _has_php_quote(b"".join(raws)):
            return list(map(self._row_with_backslash, map(bytes.decode, raws)))
        return list(self._dialect.reader(map(bytes.decode, raws)))

    def _row_with_backslash(self, row: str) -> Row:
        cells = self._read_row(io.StringIO(row).readlines(), 0).cells
        return cells or next(self._dialect.reader([row]))

    def parse(self, batch: RecordBatch) -> list[Record]:
        rows = self._rows(batch.raws)
        if not self._unnamed and set(map(len, rows)) == {len(self.names)}:
            return list(map(dict, map(zip, itertools.repeat(self.names), rows)))
        return list(map(self._record, rows))

    def _record(self, row: Row) -> Record:
        """Each named column is there, also if the row is short. One without a name is there if it has a value."""
        record = dict(itertools.zip_longest(self.names, row[: len(self.names)], fillvalue=""))
        for name in self._unnamed:
            if not record[name]:
                del record[name]
        for number, cell in enumerate(row[len(self.names) :], len(self.names) + 1):
            if cell:
                record[_unused_name("", number, record)] = cell
        return record

    def column(self, batch: RecordBatch, path: tuple[str, ...]) -> list[Any] | None:
        if not self._can_search or path[0] not in self.columns[:200]:
            return None
        search = _cell_search(self._separator, self._quote, self.names.index(path[0]))
        found: list[Any] = list(map(search.match, batch.raws))
        if not all(found) or _has_php_quote(batch.source or b"".join(batch.raws)):
            return None
        one_per_line = b"\n".join(map(itemgetter(1), found))
        return (one_per_line.replace(self._quote, b"") if self._quote else one_per_line).decode().split("\n")

    def count_misfits(self, batch: RecordBatch) -> int:
        """Empty cells beyond the header don't count, and neither does the lack of columns without a name."""
        width = len(self.names) or self.layout.width
        others = (row for row in self._rows(batch.raws) if len(row) != width)
        return sum(len(row) < self._named_width or has_text(row[width:]) for row in others)

    def last_row_is_whole(self) -> bool:
        tail = self.text.tail
        if self.text.head_is_all and len(tail) <= END:
            lines = tail[self.layout.start :]
        elif rows := self._rows_in_window(tail[-END:])[0]:
            lines = tail[max(0, tail.rfind(rows[-1])) :]
        else:  # its rows are longer than the tail
            return True
        batches, _ = self._split_block(lines.rstrip(b"\n") + b"\n", 0, is_last=True)
        last_rows = [(raw, batch.problem) for batch in batches for raw in batch.raws[-2:]][-2:]
        if last_rows and tail.endswith(b"\n") and self._is_closing_remark(last_rows[-1][0], is_only_row=False):
            last_rows.pop()
        for raw, problem in last_rows[-1:]:
            return not problem and (
                is_comment(raw) or len(self._rows([raw])[0]) >= min(*self._widths, self._named_width)
            )
        return True

    def has_place_for_records(self) -> bool:
        return self.has_field_names


def _rows_as_known(block: bytes, row: re.Pattern[bytes], known: KnownRecords) -> list[bytes]:
    """Most rows are the one that comes next in the other file. Trying that first saves a fifth of a diff's time."""
    rows, position = [], 0
    while found := row.match(block, position):
        rows.append(found[0])
        position = found.end()
        for raw in known.following(rows[-1]):
            if not block.startswith(raw, position):
                break
            rows.append(raw)
            position += len(raw)
    return rows


def _has_php_quote(text: bytes) -> bool:
    return b"\\" in text and _PHP_QUOTE.encode() in text  # the first test is much faster


# In these patterns, S is the separator and Q the quote. The repeats are bounded, as each takes memory.
_QUOTED_CELL = rb"Q[^Q]*(?:QQ[^Q]*){0,2000}Q"


@functools.lru_cache(32)
def _row_searches(separator: bytes, quote: bytes) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """One for a row, and one for a row or else all the rest. As for `csv`, a quote in the middle of a cell is text."""
    # This is [^Q\n]*. Written as ranges, it is a third faster.
    unquoted = rb"[\0-\t\x0b-\x%02x\x%02x-\xff]*" % (quote[0] - 1, quote[0] + 1)
    with_quote = rb"(?<![^S\n])%b(?![^S\n])|(?<=[^S\n])Q" % _QUOTED_CELL
    row = rb"%b(?:(?:%b)%b){0,2000}\n" % (unquoted, with_quote, unquoted)
    return _compiled(row, separator, quote), _compiled(row + b"|.+", separator, quote)


@functools.lru_cache(32)
def _cell_search(separator: bytes, quote: bytes, column: int) -> re.Pattern[bytes]:
    """Matches a row up to that column's cell, unless that has a quote or a line break, or odd quoting precedes it."""
    cell = rb"(?:%b|(?!Q)[^S]*)S" % _QUOTED_CELL if quote else rb"[^S]*S"
    wanted = rb"Q[^Q\n]*Q|[^QS\n]*" if quote else rb"[^S\n]*"
    return _compiled(rb"%b(%b)[S\n]" % (cell * column, wanted), separator, quote)


def _compiled(pattern: bytes, separator: bytes, quote: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern.replace(b"Q", quote).replace(b"S", b"\\x%02x" % separator[0]), re.S)


def _unique_names(header: Row) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        names[_unused_name(name, number, names)] = None
    return tuple(names)


def _unused_name(name: str, number: int, used: Container[str]) -> str:
    """A column without a name of its own goes by its number from 1: `#3` or `price#3`."""
    while not name or name in used:
        name = f"{name}#{number}"
    return name

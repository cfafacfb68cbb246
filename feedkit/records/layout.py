"""Works out how a table was saved: its separator, its quoting, and where its header is. Runs on the calling thread.

`csv.Sniffer` can't do this: it fails on a title above the header and on ragged rows, and takes quadratic time.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection

import attrs

from feedkit.records import diagnostics, lists
from feedkit.records.dialect import ParsedRows, Row, TableDialect, as_text, csv
from feedkit.records.shape import field_key
from feedkit.records.text import BLANK, FeedText, decoded

SEPARATORS = ",;\t|^~\x1f\x01"
RARE_SEPARATORS = ": "  # common in other text, so they count only under a header that is known or beyond doubt
SAMPLE_ROWS = 100
MOST_ROWS_ABOVE = 30

_USUAL_COLUMNS = {"id", "sku", "ean", "gtin", "name", "title", "price", "code", "date", "url", "status", "message"}
_MISSING_VALUES = {"n/a", "#n/a", "null", "\\n", "tba", "tbd"}
_FOOTER = re.compile(
    r"\W*(?:(?:total|count|rows|records|sum|summe|gesamt|anzahl|generated|exported)\b\D{0,30}\d"
    r"|\d+ (?:rows?|records?|products?|items?)\b(?: \w+ed)?\W*\Z"  # as database clients print it
    r"|(?:end of (?:file|report|data|export|feed)|eof)\W*\Z)",
    re.I,
)
_DATA_CELL = re.compile(r"[-+$€£]?\d[\d\s.,:/TZeE+%-]*\Z|\w+://")
_DIGIT_OR_ADDRESS = re.compile(r"[\d@]|://")
_NAMES_THE_SEPARATOR = re.compile(rb'"?sep=(.)"?[\r\n]')


@attrs.frozen
class TableLayout:
    dialect: TableDialect
    rows_above: int  # titles and comments before the first row
    first_row: Row
    has_header: bool  # the first row names the columns, or at least does not look like data
    has_evident_header: bool  # its cells are known or usual names, or words above numbers
    width: int  # the cells that most rows have
    regularity: float  # the share of rows that have that many
    is_ragged: bool  # some row before the last has fewer
    sampled_rows: int
    known_columns: int  # how many of the last version's the first row has
    whole_table: ParsedRows | None = None  # if it is so short that all of it was sampled


def find_layout(text: FeedText, known_fields: Collection[str] = (), was_table: bool = False) -> TableLayout | None:
    """None if the text is no table. What the last version was decides doubtful cases."""
    lines = text.head.splitlines(keepends=True)
    line_count = len(lines) if text.head_is_all else None
    del lines[20 * SAMPLE_ROWS :]
    known = set(map(field_key, known_fields))
    layouts: list[TableLayout] = []
    for separator in _separators(text.head, bool(known)):
        is_settled = any(layout.known_columns if known else layout.has_evident_header for layout in layouts)
        if separator in RARE_SEPARATORS and is_settled:
            break
        layout = _layout(_best_quoting(lines, separator), known, line_count)
        if layout and _is_plausible(layout, was_table):
            layouts.append(layout)
    best = max(layouts, key=_rank, default=None)
    if best and not best.known_columns and _is_prose(text, best.dialect.separator):
        return None
    return best


def _separators(head: bytes, header_is_known: bool) -> list[str]:
    if named := _NAMES_THE_SEPARATOR.match(head):
        return [separator for separator in decoded(named[1]) if separator not in "\"\r\0\\'"]
    candidates = SEPARATORS + (RARE_SEPARATORS if header_is_known else ":")
    return [separator for separator in candidates if separator.encode() in head]


def _rank(layout: TableLayout) -> tuple[object, ...]:
    is_usual = layout.dialect.separator not in RARE_SEPARATORS
    # A cell with a list of tags can make the second line seem a wider header, with another separator.
    header_comes_first = layout.has_evident_header and not layout.rows_above
    regularity = round(layout.regularity, 1)
    return layout.known_columns, layout.has_evident_header, is_usual, regularity, header_comes_first, layout.width


def _is_plausible(layout: TableLayout, was_table: bool) -> bool:
    if layout.known_columns:
        return True
    if layout.dialect.separator in RARE_SEPARATORS:
        return (
            layout.has_evident_header
            and layout.width > 2
            and layout.regularity > 0.9
            and layout.dialect.separator != " "
        )
    if layout.has_evident_header:
        return layout.regularity >= 0.3 and layout.rows_above <= max(3, layout.sampled_rows)
    return layout.regularity >= (0.5 if was_table else 0.8) and layout.rows_above * 2 < layout.sampled_rows


def _is_prose(text: FeedText, separator: str) -> bool:
    """Whether it is a short notice whose commas are punctuation."""
    if not lists.is_notice(text) or re.search(re.escape(separator) + r"\S", decoded(text.head)):
        return False
    return separator in ",;:" and all(lists.wordiness(line) > lists.CODES for line in lists.entries(text.head))


def _layout(sample: ParsedRows, known: set[str], line_count: int | None) -> TableLayout | None:
    """`line_count` is that of the whole text, if it is known."""
    rows = sample.rows
    numbers = [number for number in range(len(rows)) if not _is_remark(rows, number)]
    table = [rows[number] for number in numbers]
    width = _usual_width(table)
    if width < 2:
        return None
    start, known_columns = _first_row(table, width, known)
    rows_above, first_row = numbers[start], table[start]
    below = list(itertools.filterfalse(is_footer, table[start + 1 :]))
    widths = list(map(len, [first_row, *below]))
    has_evident_header = bool(known_columns) or _names_columns(first_row, below)
    if len(first_row) < 2 or (not has_evident_header and _is_filter_list(sample.dialect, [first_row, *below])):
        return None
    return TableLayout(
        dialect=sample.dialect,
        rows_above=rows_above,
        first_row=[cell.strip() for cell in first_row],
        has_header=has_evident_header or not has_data(first_row),
        has_evident_header=has_evident_header,
        width=width,
        regularity=widths.count(width) / len(widths),
        is_ragged=min(widths[1:-1], default=width) < min(width, len(first_row)),
        sampled_rows=len(widths),
        known_columns=known_columns,
        whole_table=sample if sample.lines_read == line_count else None,
    )


def _is_filter_list(dialect: TableDialect, rows: list[Row]) -> bool:
    """Whether the separators only begin or end the lines, as in an ad blocker's "||ads.example^"."""
    return dialect.separator in "|^" and all(sum(map(bool, row)) <= 1 for row in rows)


def _best_quoting(lines: list[bytes], separator: str) -> ParsedRows:
    """The first rows, read with double quotes unless another way leaves clearly fewer irregular lines."""

    def sample(dialect: TableDialect) -> ParsedRows:
        return dialect.parse(lines, SAMPLE_ROWS + MOST_ROWS_ABOVE)

    head = b"".join(lines[: SAMPLE_ROWS + MOST_ROWS_ABOVE])
    single_quotes = TableDialect(separator, quote="'")
    if head.startswith(b"'") and f"'{separator}'".encode() in lines[0]:
        return sample(single_quotes)
    best = sample(TableDialect(separator))
    if _faults(best) <= 1:
        return best
    others = []
    if f"{separator}'".encode() in head:
        others.append(single_quotes)
    if b'\\"' in head:
        others.append(TableDialect(separator, escape="\\"))
    if b'"' in head and not head.startswith(b'"'):
        others.append(TableDialect(separator, quote=None))
    fewest = _faults(best, _has_paired_quotes(lines, best.dialect)) if others else 0
    for dialect in others:
        if fewest > 1 and (count := _faults(other := sample(dialect))) < fewest - 1:
            best, fewest = other, count
    return best


def _faults(sample: ParsedRows, quotes_are_paired: bool = False) -> int:
    """Counts the irregular rows, and those that a stray quote has swallowed, which then stand in one cell."""
    rows, separator = sample.rows, sample.dialect.separator
    width = _usual_width(rows)
    irregular = len(rows) - list(map(len, rows)).count(width)
    if sample.lines_read == len(rows):  # no row spans several lines
        return irregular
    suspects = (row for row in rows if not quotes_are_paired or _joins_whole_rows(row, separator, width))
    inner_lines = (line for row in suspects for line in "".join(row).splitlines()[1:-1])
    return irregular + sum(line.count(separator) == width - 1 for line in inner_lines)


def _has_paired_quotes(lines: list[bytes], dialect: TableDialect) -> bool:
    """Whether each quoted cell of the first rows is closed at its end."""
    try:
        list(itertools.islice(dialect.reader(as_text(lines), strict=True), SAMPLE_ROWS + MOST_ROWS_ABOVE))
    except csv.Error:
        return False
    return True


def _joins_whole_rows(row: Row, separator: str, width: int) -> bool:
    """Whether its first and last line would be whole rows without the quotes. Those of a long text rarely are."""
    lines = separator.join(row).splitlines()
    return lines[0].count(separator) == lines[-1].count(separator) == width - 1


def _usual_width(rows: list[Row]) -> int:
    """Rows of one cell don't count, as titles are such rows."""
    widths = Counter(map(len, rows))
    return max(widths.keys() - {0, 1}, key=lambda width: (widths[width], width), default=1)


def _is_remark(rows: list[Row], number: int) -> bool:
    """Whether that row is a comment, a diagnostic or Excel's "sep=" line. A header may be written as a comment."""
    row = rows[number]
    if row[0].isalnum():  # as most ids are
        return False
    start = row[0].encode("utf-8", "surrogateescape").strip(BLANK)
    if start.startswith(b"sep=") or diagnostics.is_diagnostic_line(start):
        return True
    if not (start and lists.is_comment(start)):
        return False
    next_rows = rows[number + 1 : number + 2]
    return not any(len(row) == len(other) > 1 and not other[0].startswith("#") for other in next_rows)


def is_footer(row: Row) -> bool:
    """Whether it is a line such as "Total: 200 products", "(200 rows)", "End of report" or "TRAILER,200"."""
    if row[0] == "TRAILER":
        return not any(map(str.isalpha, "".join(row[1:])))
    return len(row) == 1 and _FOOTER.match(row[0]) is not None


def _first_row(rows: list[Row], width: int, known: set[str]) -> tuple[int, int]:
    """The index of the header, or of the first data if there is none; and how many known columns it names."""
    candidates = rows[:MOST_ROWS_ABOVE]
    matches = [len(known.intersection(map(field_key, row))) for row in candidates] if known else [0]
    if max(matches) * 2 > len(known):
        return matches.index(max(matches)), max(matches)
    filled = [len(set(map(str.strip, row)) - {""}) for row in candidates]
    usual = min(width, max(filled))
    wide_enough = (index for index, row in enumerate(candidates) if len(row) > 1 and filled[index] * 2 > usual)
    index = next(wide_enough, 0)
    # Details of the export, or the names of groups of columns, may stand above the header.
    for later in range(index + 1, min(index + 6, len(candidates) - 1)):
        is_fuller = filled[later] > max(filled[index:later]) and len(rows[later]) >= width
        if is_fuller and _names_columns(rows[later], rows[later + 1 :]) and not has_data(rows[later]):
            return (index if has_usual_column(rows[index]) and len(rows[index]) >= width else later), 0
    return index, 0


def has_data(row: Row) -> bool:
    return any(_DATA_CELL.match(cell.strip()) for cell in row)


def has_usual_column(row: Row) -> bool:
    return not _USUAL_COLUMNS.isdisjoint(map(field_key, row))


def _has_a_value(row: Row, below: list[Row]) -> bool:
    """Whether a cell stands for a missing value, or comes again in most of its column. No column's name does."""
    if any(cell.strip().lower() in _MISSING_VALUES for cell in row):
        return True
    others = [other for other in below[:20] if other != row]
    repeats = Counter(cell for other in others for cell in set(enumerate(other[:100])) & set(enumerate(row[:100])))
    return any(cell.strip() and times * 2 > len(others) > 1 for (_, cell), times in repeats.items())


def _names_columns(row: Row, below: list[Row]) -> bool:
    """Whether it has a usual name, or a word above a column of numbers, codes or addresses."""
    if has_data(row):  # years can name columns
        return has_usual_column(row[:1])
    if has_usual_column(row):
        return True
    if _has_a_value(row, below):
        return False
    for column, name in enumerate(row[:100]):
        cells = [other[column] for other in below[:20] if column < len(other) and other[column].strip()]
        is_word = name.strip() and not _DIGIT_OR_ADDRESS.search(name)
        if is_word and cells and sum(bool(_DIGIT_OR_ADDRESS.search(cell)) for cell in cells) >= 0.9 * len(cells):
            return True
    return False

"""Guesses how a table was saved: its separator, its quoting, and where its header is.

`csv.Sniffer` can't do this: it fails on a title above the header and on ragged rows, and takes quadratic time.
"""

from __future__ import annotations

import io
import itertools
import re
from collections import Counter
from collections.abc import Collection

import attrs

from feedkit.records.formats.lines import is_comment
from feedkit.records.formats.table_dialect import Row, TableDialect, csv, has_text
from feedkit.records.keys import bare_name, find_name
from feedkit.records.limits import UnreadableRecords

SEPARATORS = ",;\t|^~\x1f\x01"
RARE_SEPARATORS = ": "  # common in other text, so they count only under a header that is beyond doubt
NO_SEPARATOR = "\x1e"  # for a table of one column
SAMPLE_ROWS = 130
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
_NAMES_THE_SEPARATOR = re.compile(r""""?sep=([^"\n\\'])"?[,;\t]*\n""")  # Excel's first line


@attrs.frozen(kw_only=True)
class TableLayout:
    dialect: TableDialect
    header: Row  # empty if there is none
    has_evident_header: bool  # its cells are the key or usual names, or are words above numbers
    width: int  # the cells that most rows have
    start: int  # the bytes from the first line of data to the first record


@attrs.frozen
class _FirstRows:
    """The first rows that have text, as one dialect reads them."""

    dialect: TableDialect
    rows: list[Row]
    ends: list[int]  # for each, the number of lines up to its end

    @classmethod
    def read(cls, lines: list[str], dialect: TableDialect) -> _FirstRows:
        reader, rows, ends = dialect.reader(lines), [], []
        for row in itertools.islice(filter(has_text, reader), SAMPLE_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
        return cls(dialect, rows, ends)


@attrs.frozen(kw_only=True)
class _LayoutGuess:
    sample: _FirstRows
    first: int  # the index of the header, or of the first data if there is none
    below: list[Row]
    width: int
    names_key: bool
    has_evident_header: bool

    @property
    def first_row(self) -> Row:
        return self.sample.rows[self.first]

    @property
    def regularity(self) -> float:
        """The share of rows that have the usual width."""
        return [len(row) for row in (self.first_row, *self.below)].count(self.width) / (1 + len(self.below))


def find_layout(head: bytes, key_fields: Collection[str], separator: str | None) -> TableLayout | None:
    """None if the text is no table. The key settles doubtful cases, since a table's header must name it."""
    lines = list(itertools.islice(io.StringIO(head.decode(errors="ignore")), 20 * SAMPLE_ROWS))
    if named := _NAMES_THE_SEPARATOR.match("".join(lines[:1])):
        separator = separator or named[1]
    numbers_columns = any(re.fullmatch(r"#\d+", name) for name in key_fields)
    guesses: list[_LayoutGuess] = []
    for one in separator or filter("".join(lines).__contains__, SEPARATORS + RARE_SEPARATORS):
        if one in RARE_SEPARATORS and any(guess.has_evident_header for guess in guesses):
            break
        guess = _guess(_best_quoting(lines, one), key_fields)
        if guess and (separator or _is_plausible(guess, numbers_columns)):
            guesses.append(guess)
    best = max(guesses, key=_rank, default=None)
    if not (best and best.names_key) and (single := _one_column(lines, key_fields, separator)):
        best = single
    if best is None or not (separator or best.names_key or not _is_prose(lines, best)):
        return None
    return _layout(best, lines, numbers_columns)


def continued_layout(first: TableLayout, first_head: bytes, own: TableLayout | None, head: bytes) -> TableLayout:
    """For a later page of a table, which may repeat the header or lack it. `own` is what its `head` alone suggests."""
    above_rows = first_head[: first.start].rstrip(b"\n") + b"\n"
    if first.start and (head + b"\n").startswith(above_rows):
        return attrs.evolve(first, start=min(len(above_rows), len(head)))
    if own and own.header and own.header == first.header:  # below another title
        return attrs.evolve(first, start=own.start)
    first_row = own.header if own and own.header else next(first.dialect.reader([_first_line(head)]), [])
    has_header = (own and own.has_evident_header) or 2 * len({*first_row} & {*first.header} - {""}) >= len(first.header)
    if first.has_evident_header and has_header:
        raise UnreadableRecords("it has other columns than the first page")
    return attrs.evolve(first, start=0)


def _first_line(head: bytes) -> str:
    return head.partition(b"\n")[0].decode(errors="ignore")


def _layout(guess: _LayoutGuess, lines: list[str], numbers_columns: bool) -> TableLayout:
    rows, ends, dialect = guess.sample.rows, [0, *guess.sample.ends], guess.sample.dialect
    has_header = guess.has_evident_header or not (numbers_columns or _has_data(guess.first_row))
    if has_header:
        rows_above = guess.first + 1
    else:  # nothing shows that a short first row is no record, unless it is a single cell or a comment
        is_title = [not has_text(row[1:]) or row[0].startswith("#") for row in rows[: guess.first]]
        rows_above = [*is_title, False].index(False)
    # A space after a separator is part of the cell, unless the first row is written as in "id, name".
    first_lines = "".join(lines[ends[guess.first] : ends[guess.first + 1]]).strip("\n")
    second_cell: Row = next(attrs.evolve(dialect, skips_spaces=False).reader(io.StringIO(first_lines)), [])[1:2]
    is_padded = "".join(second_cell).startswith(" ") and f"{dialect.separator}{dialect.quote} " not in first_lines
    return TableLayout(
        dialect=attrs.evolve(dialect, skips_spaces=is_padded or dialect.separator == " "),
        header=_header(rows, guess.first) if has_header else [],
        has_evident_header=guess.has_evident_header,
        width=guess.width,
        start=len("".join(lines[: ends[rows_above]]).encode()),
    )


def _header(rows: list[Row], index: int) -> Row:
    """A header may be the last line of a comment, as in "# id,url". But "# of items" is a column's name."""
    first, *others = (cell.strip() for cell in rows[index])
    uncommented = first.lstrip("#").lstrip()
    ends_a_comment = index > 0 and rows[index - 1][0].startswith("#")
    is_comment_mark = uncommented and (ends_a_comment or (is_comment(first.encode()) and _usual_names([uncommented])))
    return [uncommented if is_comment_mark else first, *others]


def _rank(guess: _LayoutGuess) -> tuple[object, ...]:
    return (
        guess.names_key,
        guess.has_evident_header,
        guess.sample.dialect.separator not in RARE_SEPARATORS,
        # Read by its comma, the title "Price list, autumn" has the true header below it as a single cell.
        all(len(row) > 1 for row in guess.below[:1]),
        round(guess.regularity, 1),
        _usual_names(guess.first_row),
        # A cell with a list of tags can make the second line seem a wider header, with another separator.
        guess.has_evident_header and guess.first == 0,
        guess.width,
    )


def _is_plausible(guess: _LayoutGuess, numbers_columns: bool) -> bool:
    separator, row_count = guess.sample.dialect.separator, 1 + len(guess.below)
    if separator == " ":  # a column "id number" would seem to be the key "id"
        return guess.first == 0 and _usual_names(guess.first_row) > 1 and row_count > 1 and guess.regularity > 0.9
    if guess.names_key:
        return True
    if separator in RARE_SEPARATORS:
        return guess.has_evident_header and guess.width > 2 and guess.regularity > 0.9
    if guess.has_evident_header:
        are_in_quotes = all(len(row) == 1 and separator in row[0] for row in guess.below)  # as in "1,Hat,9.99"
        return (guess.regularity >= 0.3 or are_in_quotes) and guess.first <= max(3, row_count)
    # In an ad blocker's "||ads.example^", the separators only begin or end the line.
    if separator in "|^" and all(sum(map(bool, row)) <= 1 for row in (guess.first_row, *guess.below)):
        return False
    return guess.regularity >= (0.5 if numbers_columns else 0.8) and guess.first * 2 < row_count


def _is_prose(lines: list[str], guess: _LayoutGuess) -> bool:
    """Whether it is a short text whose commas are punctuation, as in "Slow down, one fetch per hour."."""
    separator, text = guess.sample.dialect.separator, "".join(lines[:20])
    if separator not in ",;:" or len(lines) >= 20 or re.search(rf"{separator}\S", text):
        return False
    return not _usual_names(guess.first_row) and not any(map(_has_data, guess.sample.rows))


def _one_column(lines: list[str], key_fields: Collection[str], separator: str | None) -> _LayoutGuess | None:
    """A single column is a table if its first line is the key, or if no line has the separator that was given."""
    names_key = bool(lines) and any(find_name([lines[0].strip().strip('"')], name) for name in key_fields)
    if not (names_key or (separator and not any(separator in line for line in lines))):
        return None
    sample = _FirstRows.read(lines, TableDialect(separator or NO_SEPARATOR))
    if not sample.rows:
        return None
    return _LayoutGuess(sample=sample, first=0, below=[], width=1, names_key=names_key, has_evident_header=names_key)


def _guess(sample: _FirstRows, key_fields: Collection[str]) -> _LayoutGuess | None:
    numbers = [number for number in range(len(sample.rows)) if not _is_remark(sample.rows, number)]
    table = [sample.rows[number] for number in numbers]
    if (width := _usual_width(table)) < 2:
        return None

    def names_key(index: int) -> bool:
        return any(find_name(_header(sample.rows, numbers[index]), name) for name in key_fields)

    index = _index_of_first_row(table, width)
    # A row of data may have the key's name as a value, as "id" is the code for Indonesian.
    is_full_header = len(table[index]) > 2 and all(table[index]) and _names_columns(table[index], table[index + 1 :])
    if key_fields and not names_key(index):
        may_be_header = (
            other
            for other, row in enumerate(table[:MOST_ROWS_ABOVE])
            if len(row) > 1 and (other < index or not is_full_header or len(row) > len(table[index]))
        )
        index = next(filter(names_key, may_be_header), index)
    if len(table[index]) < 2:
        return None
    below = list(itertools.filterfalse(is_footer, table[index + 1 :]))
    return _LayoutGuess(
        sample=sample,
        first=numbers[index],
        below=below,
        width=width,
        names_key=names_key(index),
        has_evident_header=names_key(index) or _names_columns(table[index], below),
    )


def _best_quoting(lines: list[str], separator: str) -> _FirstRows:
    """The first rows, read with double quotes unless another way leaves clearly fewer irregular lines."""
    head = "".join(lines[:SAMPLE_ROWS])
    single_quotes = TableDialect(separator, quote="'")
    if head.startswith("'") and f"'{separator}'" in lines[0]:
        return _FirstRows.read(lines, single_quotes)
    best = _FirstRows.read(lines, TableDialect(separator))
    if _faults(best) <= 1:
        return best
    are_paired = _has_paired_quotes(lines, best.dialect)
    others = []
    if f"{separator}'" in head:
        others.append(single_quotes)
    # A table that doubles its quotes does not escape them. Its \" comes from PHP; see table.py.
    if '\\"' in head and not re.search(rf'[^\\\n"{re.escape(separator)}]""', head):
        others.append(TableDialect(separator, escape="\\"))
    may_be_unquoted = '"' in head and not head.startswith('"') and not (are_paired and best.ends[-1] == len(best.rows))
    if may_be_unquoted and not _has_quoted_separator(lines, best):
        others.append(TableDialect(separator, quote=None))
    fewest = _faults(best, are_paired)
    for dialect in others:
        count = _faults(other := _FirstRows.read(lines, dialect))
        if count < fewest - 1 and (count <= 1 or dialect.quote or not are_paired):
            best, fewest = other, count
    return best


def _faults(sample: _FirstRows, quotes_are_paired: bool = False) -> int:
    """Counts the irregular rows, and those that a stray quote has swallowed, which then stand in one cell."""
    rows, separator = sample.rows, sample.dialect.separator
    width = _usual_width(rows)
    irregular = len(rows) - list(map(len, rows)).count(width)
    if sample.ends[-1:] in ([], [len(rows)]):  # no row spans several lines
        return irregular
    suspects = (row for row in rows if not quotes_are_paired or joins_whole_rows(row, separator, width))
    inner_lines = (line for row in suspects for line in "".join(row).split("\n")[1:-1])
    return irregular + sum(line.count(separator) == width - 1 for line in inner_lines)


def _has_quoted_separator(lines: list[str], sample: _FirstRows) -> bool:
    """Whether a line has the usual width only thanks to its quotes, as `7,"Shirt, blue",9.90` has."""
    width, dialect = _usual_width(sample.rows), sample.dialect
    too_wide = (line for line in lines if line.count(dialect.separator) >= width)
    return any(_has_paired_quotes([line], dialect) and len(next(dialect.reader([line]))) == width for line in too_wide)


def _has_paired_quotes(lines: list[str], dialect: TableDialect) -> bool:
    """Whether each quoted cell of the first rows is closed at its end."""
    try:
        list(itertools.islice(dialect.reader(lines, strict=True), SAMPLE_ROWS))
    except csv.Error:
        return False
    return True


def joins_whole_rows(row: Row, separator: str, width: int) -> bool:
    """Whether its first and last line would be whole rows without the quotes. Those of a long text rarely are."""
    lines = separator.join(row).rstrip("\n").split("\n")
    return lines[0].count(separator) == lines[-1].count(separator) == width - 1


def _usual_width(rows: list[Row]) -> int:
    """Rows of one cell don't count, as titles are such rows."""
    widths = Counter(map(len, rows))
    return max(widths.keys() - {0, 1}, key=lambda width: (widths[width], width), default=1)


def _is_remark(rows: list[Row], number: int) -> bool:
    """Whether that row is a comment or Excel's "sep=" line. A header may be written as a comment."""
    row = rows[number]
    if row[0].startswith("sep="):
        return True
    if row[0].isalnum() or not is_comment(row[0].encode()):
        return False
    next_rows = rows[number + 1 : number + 2]
    return not any(len(row) == len(other) > 1 and not other[0].startswith("#") for other in next_rows)


def is_footer(row: Row) -> bool:
    """Whether it is a line such as "Total: 200 products", "(200 rows)", "End of report" or "TRAILER,200"."""
    if row[0] == "TRAILER":
        return not any(map(str.isalpha, "".join(row[1:])))
    return _FOOTER.match(row[0]) is not None and not has_text(row[1:])


def _index_of_first_row(rows: list[Row], width: int) -> int:
    """Of the header, or of the first data if there is none."""
    candidates = rows[:MOST_ROWS_ABOVE]
    filled = [len(set(map(str.strip, row)) - {""}) for row in candidates]
    # A few rows with notes beside them don't make the others narrow.
    of_several_cells = sorted(count for count in filled if count > 1) or [1]
    usual = min(width, of_several_cells[-1 - len(of_several_cells) // 4])
    wide_enough = (index for index, row in enumerate(candidates) if len(row) > 1 and filled[index] * 2 > usual)
    index = next(wide_enough, 0)
    # Details of the export, or the names of groups of columns, may stand above the header.
    for later in range(index + 1, min(index + 6, len(candidates) - 1)):
        is_fuller = filled[later] > max(filled[index:later]) and len(rows[later]) >= width
        if is_fuller and _names_columns(rows[later], rows[later + 1 :]) and not _has_data(rows[later]):
            return index if _usual_names(rows[index]) and len(rows[index]) >= width else later
    return index


def _has_data(row: Row) -> bool:
    return any(_DATA_CELL.match(cell.strip()) for cell in row)


def _usual_names(row: Row) -> int:
    return len(_USUAL_COLUMNS.intersection(map(bare_name, row)))


def _has_a_cell_of_data(row: Row, below: list[Row]) -> bool:
    """Whether a cell stands for a missing value, or comes again in most of its column. No column's name does."""
    if any(cell.strip().lower() in _MISSING_VALUES for cell in row):
        return True
    others = [other for other in below[:20] if other != row]
    repeats = Counter(cell for other in others for cell in set(enumerate(other[:100])) & set(enumerate(row[:100])))
    return any(cell.strip() and times * 2 > len(others) > 1 for (_, cell), times in repeats.items())


def _names_columns(row: Row, below: list[Row]) -> bool:
    """Whether it has a usual name, or a word above a column of numbers, codes or addresses."""
    if _has_data(row):  # years can name columns
        return _usual_names(row[:1]) > 0
    if _usual_names(row):
        return True
    if _has_a_cell_of_data(row, below):
        return False
    for column, name in enumerate(row[:100]):
        cells = [other[column] for other in below[:20] if column < len(other) and other[column].strip()]
        is_word = name.strip() and not _DIGIT_OR_ADDRESS.search(name)
        if is_word and cells and sum(bool(_DIGIT_OR_ADDRESS.search(cell)) for cell in cells) >= 0.9 * len(cells):
            return True
    return False

"""Reads a table's lines as rows, given its separator and quoting. Runs on the calling thread."""

from __future__ import annotations

import importlib.util
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from feedkit.records.limits import LONGEST_RECORD
from feedkit.records.text import decoded

Row = list[str]

_END_MARK = "\x03"
_ESCAPED = re.compile(r"\\(.)", re.S)


def _own_csv_module() -> Any:
    """The limit on a cell's length belongs to the module. A second instance leaves the application's limit alone."""
    spec = importlib.util.find_spec("_csv")
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(LONGEST_RECORD)
    return module


csv = _own_csv_module()


@attrs.frozen
class TableDialect:
    separator: str
    quote: str | None = '"'
    escape: str | None = None
    skips_spaces: bool = True  # those after a separator

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        if self.escape:
            lines = map(self._with_plain_backslashes_doubled, lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=self.skips_spaces,
            strict=strict,
        )

    def _with_plain_backslashes_doubled(self, line: str) -> str:
        """`csv` drops a backslash also before a character that needs no escape, such as a letter of a path."""
        special = f"\\\r\n'\"{self.separator}"
        return _ESCAPED.sub(lambda found: found[0] if found[1] in special else "\\" + found[0], line)

    def rows(self, lines: Iterable[bytes]) -> Iterator[Row]:
        """The rows that have a value."""
        return filter(has_text, self.reader(as_text(lines)))

    def parse(self, lines: list[bytes], most_rows: int | None = None) -> ParsedRows:
        """The first rows that have a value. A mark is read after the lines: an open quote swallows it."""
        reader = self.reader(itertools.chain(as_text(lines), ["\n", _END_MARK]))
        rows = list(itertools.islice(filter(has_text, reader), most_rows))
        ends_inside_quote = False
        if reader.line_num > len(lines):
            if ends_inside_quote := rows[-1] != [_END_MARK]:
                rows[-1][-1] = rows[-1][-1].removesuffix("\n" + _END_MARK)
            if not (ends_inside_quote and has_text(rows[-1])):
                rows.pop()
        return ParsedRows(self, rows, min(reader.line_num, len(lines)), ends_inside_quote)


@attrs.frozen
class ParsedRows:
    dialect: TableDialect
    rows: list[Row]
    lines_read: int
    ends_inside_quote: bool


def as_text(lines: Iterable[bytes]) -> Iterator[str]:
    """NULs are padding, on which Python 3.10's reader would fail."""
    return (decoded(line).replace("\0", "") for line in lines)


def has_text(row: Row) -> bool:
    return bool("".join(row).strip(" \t\f\v\x1a"))

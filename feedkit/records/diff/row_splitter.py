"""The fast way to split a block of a table into rows and keys, with no parser. Runs on the calling thread."""

from __future__ import annotations

import io
import re

from feedkit.records.dialect import TableDialect
from feedkit.records.diff.packed import PackedBatch

_BLANK_LINE_START = re.compile(rb"\n[\n \t\x1a]")


class RowSplitter:
    def __init__(self, dialect: TableDialect, key_column: int) -> None:
        self._separator = dialect.separator.encode()
        self._quote = (dialect.quote or "").encode()
        self._is_usable = not dialect.escape and dialect.separator != " " and dialect.separator.isascii()
        self._key_is_first = key_column == 0
        self._key_search = _key_search(self._separator, self._quote, dialect.skips_spaces, key_column)
        self._other_bytes = bytes(set(range(256)) - set(self._quote + b"\n"))

    def split(self, block: bytes) -> PackedBatch | None:
        """None unless each line is a row, and has a key that is plain to see and does not begin with a space."""
        if not self._is_usable or self._has_unpaired_quote(block):
            return None
        lines = io.BytesIO(block).readlines()
        keys = self._unquoted_first_cells(lines) if self._key_is_first and not self._has_quote(block[:1]) else None
        if keys is None:
            keys = self._searched_keys(block)
        return PackedBatch(keys, lines) if len(keys) == len(lines) else None

    def _has_unpaired_quote(self, block: bytes) -> bool:
        """Whether some line has an odd number of quotes."""
        if not self._has_quote(block):
            return False
        quotes_and_line_breaks = block.translate(None, self._other_bytes)
        return self._quote in quotes_and_line_breaks.replace(self._quote * 2, b"")

    def _unquoted_first_cells(self, lines: list[bytes]) -> list[bytes] | None:
        """For the most usual table, this is twice as fast as the search."""
        separator = self._separator
        cells = [line.partition(separator)[0] for line in lines]
        one_per_line = b"\n".join([b"", *cells, b""])
        return None if self._has_quote(one_per_line) or _BLANK_LINE_START.search(one_per_line) else cells

    def _searched_keys(self, block: bytes) -> list[bytes]:
        keys: list[bytes] = self._key_search.findall(b"\n" + block)
        one_per_line = b"\n".join(keys)
        return one_per_line.replace(self._quote, b"").split(b"\n") if self._has_quote(one_per_line) else keys

    def _has_quote(self, text: bytes) -> bool:
        return bool(self._quote) and self._quote in text


def _key_search(separator: bytes, quote: bytes, skips_spaces: bool, column: int) -> re.Pattern[bytes]:
    """Finds the column's cell after each line break, unless it is blank, or unusual quoting stands in or before it."""
    separator = re.escape(separator)
    spaces = b" *" if skips_spaces else b""
    plain = b"[^%b%b\n]" % (separator, quote)
    cell, key = plain + b"*", b"(?![ \t\x1a])%b+" % plain
    if quote:
        cell += b"|%b(?:%b[^%b]*%b)+" % (spaces, quote, quote, quote)
        key += b"|%b(?![ \t\x1a])[^%b\n]+%b" % (quote, quote, quote)
    cells_before = b"(?:(?:%b)%b){%d}" % (cell, separator, column) if column else b""
    return re.compile(b"\n%b%b(%b)(?=[%b\n])" % (cells_before, spaces, key, separator))

"""Turns the JSON values at a path into records, in bounded memory. Runs on the thread that iterates.

This module follows the brackets around the records, and the standard `json` decodes each record. Unlike ijson, that
tells the line of an error, and builds a record without a Python loop.
"""

from __future__ import annotations

import codecs
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from feedkit.records import limits
from feedkit.records.limits import UnreadableRecords
from feedkit.records.outline import ANY_KEY, ITEM, PathTree, RecordPath
from feedkit.records.shape import Record
from feedkit.records.text import HEAD, FeedText, sliced

ID_FIELD = "@key"

_NOT_WHITE_SPACE = re.compile(r"[^ \t\r\n]")
_CLOSING = {"{": "}", "[": "]"}
_LONGEST_TOKEN = 16  # characters of an escape, a constant or an exponent, which the end of the buffer may cut


def read(text: FeedText, paths: Sequence[RecordPath], longest: int) -> Iterator[tuple[int, Record]]:
    """Each record at one of the paths, with its line. Without a path, only the syntax is checked.

    An item that is no object becomes `{"value": item}`. One that stands under its id gets that as `@key`.
    """
    cursor, tree = _JsonCursor(text, longest), PathTree.of(paths)
    while cursor.peek():
        yield from _records_in(cursor, tree, depth=1)


def _records_in(cursor: _JsonCursor, paths: PathTree, depth: int) -> Iterator[tuple[int, Record]]:
    """Pass over the next value. The paths start from it."""
    if paths.ends_here:
        yield cursor.record()
    elif cursor.peek() not in _CLOSING:
        cursor.value()
    elif depth > limits.DEEPEST:
        raise limits.record_too_deep(cursor.line())
    else:
        for name in cursor.children():
            below = paths.below(name)
            if below.ends_here and below is paths.branches.get(ANY_KEY):
                line, record = cursor.record()
                yield line, {ID_FIELD: name, **record}
            else:
                yield from _records_in(cursor, below, depth + 1)


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError
    return number


class _JsonCursor:
    """A position in the text. It keeps only the part that has not been passed yet."""

    def __init__(self, text: FeedText, longest: int) -> None:
        self._pieces = codecs.iterdecode(sliced(text.chunks(), 2 * HEAD), "utf-8", "replace")
        self._decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).raw_decode
        self._longest = longest
        self._buffer = ""
        self._position = 0
        self._line = text.first_line
        self._counted_to = 0  # the position that is on `_line`

    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted_to, self._position)
        self._counted_to = self._position
        return self._line

    def peek(self) -> str:
        """Move to the next character that is not white space, and return it. It is empty at the end."""
        while not (found := _NOT_WHITE_SPACE.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found[0]

    def children(self) -> Iterator[str]:
        """Pass over an object or array. After each name, which is ITEM in an array, the caller passes over a value."""
        closing = _CLOSING[self._take("{[")]
        if self.peek() == closing:
            self._take(closing)
            return
        while True:
            yield self._name() if closing == "}" else ITEM
            if self._take("," + closing) == closing:
                return

    def record(self) -> tuple[int, Record]:
        self.peek()
        line, value = self.line(), self.value()
        return line, value if isinstance(value, dict) else {"value": value}

    def value(self) -> Any:
        """Decode the value at the position, which `peek` has found."""
        while True:
            try:
                value, end = self._decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                may_be_cut = self._is_near_end(error.pos) or error.msg.startswith("Unterminated string")
                if may_be_cut and self._read_more():
                    continue
                self._position = error.pos
                raise self._syntax_error() from None
            except ValueError:
                raise UnreadableRecords("a number is NaN, infinite or too long", self.line()) from None
            except RecursionError:
                raise limits.record_too_deep(self.line()) from None
            if end - self._position > self._longest:
                raise limits.record_too_long(self._longest, self.line())
            if not (self._is_near_end(end) and self._read_more()):  # a number may go on
                self._position = end
                return value

    def _name(self) -> str:
        if self.peek() != '"':
            raise self._syntax_error()
        name: str = self.value()
        self._take(":")
        return name

    def _take(self, expected: str) -> str:
        character = self.peek()
        if not character or character not in expected:
            raise self._syntax_error()
        self._position += 1
        return character

    def _is_near_end(self, position: int) -> bool:
        return len(self._buffer) - position < _LONGEST_TOKEN

    def _read_more(self) -> bool:
        if len(self._buffer) - self._position > self._longest:
            raise limits.record_too_long(self._longest, self.line())
        if not (piece := next(self._pieces, "")):
            return False
        self.line()
        self._buffer = self._buffer[self._position :] + piece
        self._position = self._counted_to = 0
        return True

    def _syntax_error(self) -> UnreadableRecords:
        return UnreadableRecords("the JSON has a syntax error" if self.peek() else "the JSON is cut off", self.line())

"""Finds the borders of JSON values.

The fast way is to guess a border near the end of a block, and to let msgspec prove it: the block decodes as a list
only if the guess was right. Otherwise the brackets are followed one by one.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from feedkit.records import limits
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, RecordBatch
from feedkit.records.formats.nested import SMALL_VALUE, Cursor, proved_one_by_one
from feedkit.records.formats.outline import ANY_KEY, ITEM
from feedkit.records.keys import ID_FIELD
from feedkit.records.limits import BadSyntax, CutOff, DataAfterEnd
from feedkit.records.text import BLOCK, FeedText

SYNTAX_ERROR = "the JSON has a syntax error"

_CLOSING = {b"{": b"}", b"[": b"]"}
_NOT_WHITE_SPACE = re.compile(rb"[^ \t\r\n]")
# These two need text without escaped quotes. The repeats are bounded, as each takes memory.
_TO_BRACKET = re.compile(rb'[^"\[\]{}]*(?:"[^"]*"[^"\[\]{}]*){0,1000}(?:([\[{])|([\]}]))?')
_SCALAR = re.compile(rb'"[^"]*"|[^\s"\[\]{},:]+')
_OUTSIDE_STRINGS = re.compile(rb'\{\s*"[^"]+"\s*:')  # a string can hardly hold this without escapes

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_split_lines = msgspec.json.Decoder(msgspec.Raw).decode_lines


def split_values(text: bytes, are_lines: bool = False) -> list[bytes] | None:
    """None unless the text is whole values with commas between them, or with white space if they are lines."""
    try:
        return list(map(bytes, _split_lines(text) if are_lines else _split_array(b"[%b]" % text)))
    except (msgspec.DecodeError, RecursionError):
        return None


def without_escaped_quotes(text: bytes) -> bytes:
    """The same JSON with underscores for escaped quotes and backslashes, so that each quote begins or ends a string."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text


def _brackets(text: bytes, position: int, limit: int) -> Iterator[tuple[int, int]]:
    """After each bracket, the position and the depth. `text` has no escaped quotes."""
    depth = 0
    while (found := _TO_BRACKET.match(text, position, limit)) and found.end() > position:
        position = found.end()
        if found.lastindex:
            depth += 1 if found.lastindex == 1 else -1
            yield position, depth


def _guess_last_border(block: bytes, record_size: int, open_at_end: int) -> int:
    """Near the block's end, the brackets are at their lowest depth between two records.

    If the text ends with the block, `open_at_end` is the number of brackets that close after the last record.
    """
    if anchor := _OUTSIDE_STRINGS.search(block, max(0, len(block) - 3 * record_size - 200)):
        end = without_escaped_quotes(block[anchor.start() :])
        brackets = list(_brackets(end, 0, len(end)))
        level = min((depth for _, depth in brackets), default=0) + open_at_end
        in_list = itertools.takewhile(lambda bracket: bracket[1] >= level, brackets)
        return anchor.start() + max((position for position, depth in in_list if depth == level), default=0)
    ends_item = block.rfind(last + b",") + 1 if (last := {b"[": b"]", b'"': b'"'}.get(block[:1])) else block.rfind(b",")
    return max(ends_item, 0) or block.rfind(b"\n") + 1


class JsonCursor(Cursor):
    """`prove` says why a batch is not sound, if it is not. With `is_lines`, the root is an array of the documents."""

    def __init__(self, text: FeedText, prove: Callable[[RecordBatch], str | None], is_lines: bool) -> None:
        self.buffer, self._text, self._prove = text.buffer().from_first_data(), text, prove
        self._is_lines = self._is_at_lines = is_lines
        self._name = b'""'  # as written, of the member that the cursor stands before
        self._record_size = 500  # in the last batch
        self._unescaped = b"", b""  # the buffer's data, and that without escaped quotes

    def begin(self) -> str:
        return "object" if self._peek() == b"{" else "array"

    def end(self) -> None:
        if self._peek():
            raise DataAfterEnd("the JSON has data after its end", self._text.line_at(self.buffer.offset))

    def has_second_value(self, longest: int) -> bool:
        if (end := self._end_of_value(0, longest, may_be_cut=True)) is None:
            return False
        self.buffer.at = end
        return self._peek() in _CLOSING

    def has_children(self) -> bool:
        return self._is_at_lines or self._peek() in _CLOSING

    def without_children(self) -> Any:
        return {} if self._peek() == b"{" else []

    def children(self) -> Iterator[str]:
        if self._is_at_lines:
            self._is_at_lines = False
            while self._peek():
                yield ITEM
            return
        closing = _CLOSING[self._pass(b"{[")]
        if self._peek() == closing:
            self._pass(closing)
            return
        while True:
            yield self._pass_name() if closing == b"}" else ITEM
            if self._pass(b"," + closing) == closing:
                return

    def take(self, step: str, depth: int, longest: int, known: KnownRecords) -> RecordBatch | None:
        are_lines = self._is_lines and depth == 1
        self._peek()
        if step == ITEM and (batch := self._guessed_items(depth, longest, are_lines)):
            return batch
        buffer = self.buffer
        batch, size = RecordBatch([], buffer.offset, is_proved=False, known_offsets=[]), 0
        end = self._end_of_value(depth, longest)
        while end is not None:
            raw = buffer.data[buffer.at : end]
            batch.offsets().append(buffer.offset)
            batch.raws.append(_with_id(self._name, raw) if step == ANY_KEY else raw)
            buffer.at, size = end, size + len(raw)
            may_go_on = step in (ITEM, ANY_KEY) and size <= self._text.file.block // 2
            end = self._pass_to_sibling(step, are_lines, depth, longest) if may_go_on else None
        if not batch.raws:
            return None
        if step in (ITEM, ANY_KEY):  # another value's size says nothing of the records
            self._record_size = size // len(batch.raws)
        return batch

    def pass_value(self, step: str, depth: int) -> None:
        """As `take`, for a value of any size that nobody needs. It enters an array at once, as that is much faster."""
        if step != ITEM and self._peek() == b"[":
            self._record_size = 2000  # the small values before it say nothing of its items
        elif self.take(step, depth, SMALL_VALUE, NONE_KNOWN):
            return
        for name in self.children():
            self.pass_value(ITEM if name == ITEM else "", depth + 1)

    def proved(self, batch: RecordBatch, known: KnownRecords) -> list[RecordBatch]:
        return [batch] if batch.is_proved or not self._prove(batch) else proved_one_by_one(batch, self._prove)

    def _pass_to_sibling(self, step: str, are_lines: bool, depth: int, longest: int) -> int | None:
        """Pass the comma and the name before the next value, and return that value's end.

        A name can't be put back, so nothing is passed unless the value is near and ends soon.
        """
        buffer = self.buffer
        limit = buffer.fill(BLOCK // 2)
        text, pattern = self._without_escapes(), _LINE_GAP if are_lines else _ITEM_GAP if step == ITEM else _MEMBER_GAP
        if not (gap := pattern.match(text, buffer.at, limit)):
            return None
        if (end := _end_in(text, gap.end(), min(limit, gap.end() + longest), depth, buffer.is_end(limit))) is None:
            return None
        if step == ANY_KEY:
            self._name = buffer.data[gap.start(1) : gap.end(1)]
        buffer.at = gap.end()
        return end

    def _guessed_items(self, depth: int, longest: int, are_lines: bool) -> RecordBatch | None:
        buffer = self.buffer
        block = buffer.peek(self._text.file.block)
        open_at_end = depth if buffer.is_end(buffer.at + len(block)) and not are_lines else 0
        block = block[: _guess_last_border(block, self._record_size, open_at_end)]
        if not (raws := split_values(block, are_lines)):
            return None
        if (longest_raw := max(map(len, raws))) > min(longest, limits.MOST_PARTS):
            return None
        if longest_raw > 2 * (room := limits.DEEPEST - depth):
            for raw in raws:
                if len(raw) > 2 * room and raw.count(b"[") + raw.count(b"{") > room:
                    _end_in(without_escaped_quotes(raw), 0, len(raw), depth, is_end=True)  # raises if it is too deep
        batch = RecordBatch(raws, buffer.offset, block)
        buffer.at += len(block)
        self._record_size = len(block) // len(raws)
        return batch

    def _end_of_value(self, depth: int, longest: int, may_be_cut: bool = False) -> int | None:
        """None if it has children, and is longer than that."""
        buffer, size = self.buffer, 4096
        first = self._peek()
        if first not in _CLOSING:
            longest = limits.LONGEST_VALUE
            if first in (b"", b"]", b"}", b",", b":"):
                raise self._error()
        while True:
            limit = buffer.fill(min(size, longest))
            end = _end_in(self._without_escapes(), buffer.at, limit, depth, buffer.is_end(limit))
            if end is not None:
                return end
            if buffer.is_end(limit):
                if first in _CLOSING and (may_be_cut or longest < limits.LONGEST_RECORD):
                    return None
                raise CutOff("the JSON is cut off", self._text.line_at(buffer.offset))
            if size >= longest:
                if first in _CLOSING:
                    return None
                raise limits.value_too_long("JSON")
            size *= 8

    def _without_escapes(self) -> bytes:
        if self._unescaped[0] is not self.buffer.data:
            self._unescaped = self.buffer.data, without_escaped_quotes(self.buffer.data)
        return self._unescaped[1]

    def _peek(self) -> bytes:
        """Move to the next character that is not white space, and return it. It is empty at the end."""
        buffer = self.buffer
        while not (found := _NOT_WHITE_SPACE.search(buffer.data, buffer.at)):
            buffer.at = len(buffer.data)
            if buffer.fill(1) == buffer.at:
                return b""
        buffer.at = found.start()
        return found[0]

    def _pass(self, expected: bytes) -> bytes:
        character = self._peek()
        if not character or character not in expected:
            raise self._error()
        self.buffer.at += 1
        return character

    def _pass_name(self) -> str:
        if self._peek() != b'"':
            raise self._error()
        end = self._end_of_value(0, 0)
        self._name = self.buffer.data[self.buffer.at : end]
        try:
            name: str = json.loads(self._name.decode(), strict=False)
        except ValueError:
            raise self._error() from None
        self.buffer.at += len(self._name)
        self._pass(b":")
        return name if name not in (ITEM, ANY_KEY) else f'"{name}"'

    def _error(self) -> BadSyntax:
        kind, reason = (BadSyntax, SYNTAX_ERROR) if self._peek() else (CutOff, "the JSON is cut off")
        return kind(reason, self._text.line_at(self.buffer.offset))


_LINE_GAP = re.compile(rb"[ \t\r\n]*(?=[\[{])")
_ITEM_GAP = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")
_MEMBER_GAP = re.compile(rb'[ \t\r\n]*,[ \t\r\n]*("[^"]*")[ \t\r\n]*:[ \t\r\n]*')


def _end_in(text: bytes, start: int, limit: int, depth: int, is_end: bool) -> int | None:
    """Where the value at `start` ends, if that is before `limit`. `depth` is that of the value."""
    if text[start : start + 1] not in _CLOSING:
        found = _SCALAR.match(text, start, limit)
        return found.end() if found and (found.end() < limit or (is_end and limit == len(text))) else None
    for position, inner_depth in _brackets(text, start, limit):
        if not inner_depth:
            return position
        if depth + inner_depth > limits.DEEPEST:
            raise limits.too_deep("JSON")
    return None


def _with_id(name: bytes, value: bytes) -> bytes:
    """A value that stands under its id gets that as a field."""
    fields = value[1:-1].strip() if value.startswith(b"{") else b'"value":' + value
    closing = value[-1:] if value.startswith(b"{") else b"}"  # as written, so that a syntax error there is found
    return b'{"%b":%b%b%b%b' % (ID_FIELD.encode(), name, b"," if fields else b"", fields, closing)

"""Checks and outlines JSON and JSON Lines with ijson. Runs on the calling thread."""

from __future__ import annotations

import codecs
import itertools
import re
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import ijson

from feedkit._util.search import contains
from feedkit.records import limits
from feedkit.records.limits import UnreadableRecords
from feedkit.records.outline import ITEM, Outline, RecordPath
from feedkit.records.shape import ParseResult
from feedkit.records.text import BLANK, WINDOW, FeedText, sliced

Event = tuple[str, Any]

# Python's own limits on text and numbers surface as the last three.
_PARSE_ERRORS = (ijson.JSONError, ValueError, ArithmeticError, SystemError)
_OPENING = {"start_map": "object", "start_array": "array"}
_CLOSING = ("end_map", "end_array")

_TO_ASCII = bytes(range(128)) + b"x" * 128
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_TO_DEPTH_CHANGE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes

# An escaped backslash and a surrogate pair are matched too, so that no part of them is taken for a lone surrogate.
_LOW_SURROGATE = rb"u[dD][c-fC-F][0-9a-fA-F]{2}"
_ESCAPES = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\%b|(?P<lone>%b))" % (_LOW_SURROGATE, _LOW_SURROGATE))
_LONGEST_ESCAPE = 12  # bytes


class _Nesting:
    """Follows brackets and quotes. ijson reports no depth without a Python loop, and nothing after an error."""

    def __init__(self) -> None:
        self.depth = 0
        self.deepest = 0
        self.documents = 0
        self.in_string = False

    def add(self, chunk: bytes) -> list[int]:
        """Returns the depth after each of its brackets. `chunk` must have no escaped quotes."""
        marks = b'"' * self.in_string + chunk.translate(_TO_DEPTH_CHANGE, _NOT_STRUCTURE)
        stretches = marks.replace(b'""', b"").split(b'"')
        self.in_string = len(stretches) % 2 == 0
        changes = array("b", b"".join(stretches[::2]))
        if depths := list(itertools.accumulate(changes, initial=self.depth))[1:]:
            self.depth = depths[-1]
            self.deepest = max(self.deepest, max(depths))
            self.documents += depths.count(0)
        return depths


def without_escaped_quotes(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same JSON with underscores for escaped quotes and backslashes, so that each quote begins or ends a string."""
    backslash = b""
    for chunk in chunks:
        chunk, backslash = backslash + chunk, b""
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            if chunk.endswith(b"\\"):
                chunk, backslash = chunk[:-1], b"\\"
        yield chunk
    yield backslash


def _without_lone_surrogates(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same JSON with U+FFFD for each escaped low surrogate without a partner. JSON allows it, but ijson fails."""
    rest = b""
    for chunk in chunks:
        data, rest = rest + chunk, b""
        if b"\\" not in data:
            yield data
            continue
        end = max(0, len(data) - _LONGEST_ESCAPE)  # an escape after this may be unfinished, so it waits for more
        if contains(data, rb"\ud") or contains(data, rb"\uD"):
            repaired = bytearray(data)
            for match in _ESCAPES.finditer(data):
                if match.start() < end:
                    end = max(end, match.end())
                    repaired[match.start() : match.end()] = _repaired(match)
            data = bytes(repaired)
        else:
            backslashes = end - len(data[:end].rstrip(b"\\"))
            end -= backslashes % 2  # an escaped backslash stays in one piece
        yield data[:end]
        rest = data[end:]
    yield _ESCAPES.sub(_repaired, rest)


def _repaired(escape: re.Match[bytes]) -> bytes:
    return rb"\ufffd" if escape["lone"] else escape[0]


def parse(first: bytes, rest: Iterable[bytes]) -> ParseResult:
    """Check the syntax of one or more documents, in any encoding that keeps ASCII."""
    last_event: deque[Event] = deque(maxlen=1)
    parser = ijson.basic_parse_coro(SimpleNamespace(send=last_event.append), multiple_values=True)
    nesting = _Nesting()
    parses, without_event, last_byte = True, 0, b""
    chunks = _without_lone_surrogates(without_escaped_quotes(itertools.chain([first], rest)))
    for chunk in sliced(chunks, 4 * WINDOW):
        nesting.add(chunk)
        last_byte = chunk.rstrip(BLANK)[-1:] or last_byte
        if not parses:
            continue
        last_event.clear()
        try:
            parser.send(chunk if chunk.isascii() else chunk.translate(_TO_ASCII))
        except _PARSE_ERRORS:
            parses = False
            continue
        if last_event:
            without_event = 0
        elif nesting.in_string or not chunk.isspace():
            without_event += len(chunk)
        if without_event > limits.LONGEST_VALUE:
            raise limits.value_too_long("JSON")
        if nesting.deepest > limits.DEEPEST:
            raise limits.too_deep("JSON")
    with suppress(*_PARSE_ERRORS):
        parser.close()

    is_open = nesting.depth > 0 or nesting.in_string
    is_closed = last_byte in (b"]", b"}")
    if parses:
        return ParseResult(is_closed and not is_open, is_open, nesting.documents)
    # After an error the count of quotes may be off, and text such as "[0, 1) small" may never have been JSON.
    begins_with_object = re.match(rb'[\s\[]*\{\s*"', first) is not None
    return ParseResult(False, is_open and begins_with_object and not is_closed, nesting.documents)


def _event_batches(chunks: Iterable[bytes]) -> Iterator[list[Event]]:
    events: list[Event] = []
    parser = ijson.basic_parse_coro(SimpleNamespace(send=events.append), multiple_values=True)
    without_event = 0
    try:
        for piece in codecs.iterdecode(sliced(_without_lone_surrogates(chunks), 2 * WINDOW), "utf-8", "replace"):
            try:
                parser.send(piece.encode())
            except _PARSE_ERRORS as error:
                # After an integer with too many digits, ijson's last event is a broken tuple that must not be read.
                if not isinstance(error, SystemError):
                    yield events
                raise UnreadableRecords("the JSON has a syntax error") from None
            without_event = 0 if events else without_event + len(piece)
            if without_event > limits.LONGEST_VALUE:
                raise limits.record_too_long(limits.LONGEST_VALUE)
            yield events
            events.clear()
    finally:
        with suppress(*_PARSE_ERRORS):
            parser.close()


def list_lasts_to_the_end(text: FeedText, path: RecordPath) -> bool:
    """Whether from the middle of the head on, the only brackets outside the records are those that close them."""

    def outer_brackets(chunks: Iterable[bytes]) -> int:
        nesting = _Nesting()
        depths = map(nesting.add, sliced(without_escaped_quotes(chunks), 4 * WINDOW))
        return sum(depth < len(path) for depth in itertools.chain.from_iterable(depths))

    return outer_brackets(text.chunks()) - outer_brackets([text.head[: len(text.head) // 2]]) == len(path)


def outline_of_head(text: FeedText) -> Outline:
    return _outline([text.head])


def outline_of_all(text: FeedText) -> Outline:
    return _outline(text.chunks())


def _outline(chunks: Iterable[bytes]) -> Outline:
    outline = Outline("JSON")
    depth, name = 0, ITEM
    try:
        for events in _event_batches(chunks):
            for event, value in events:
                if event == "map_key":
                    name = value
                    continue
                if event in _OPENING:
                    outline.enter(name if depth else _OPENING[event])
                    depth += 1
                elif event in _CLOSING:
                    outline.leave()
                    depth -= 1
                elif depth:
                    outline.enter(name)
                    if value.strip() if event == "string" else value is not None:
                        outline.add_value()
                    outline.leave()
                name = ITEM
    except UnreadableRecords:
        outline.is_broken = depth > 0 or not outline.root.count
    outline.finish()
    return outline

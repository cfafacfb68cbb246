"""Presents a feed's bytes as text in which ASCII characters are single bytes. Runs on the calling thread.

UTF-16 and UTF-32 become UTF-8. All other encodings pass unchanged, as their structure can be read without decoding.
"""

from __future__ import annotations

import codecs
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from feedkit._util.lazy import lazy_attribute
from feedkit.records import diagnostics
from feedkit.records.limits import LONGEST_CHECKED_RECORD, record_too_long

Checkpoint = Callable[[], None]

CHUNK = 1 << 20
HEAD = 1 << 18
WINDOW = 1 << 16
BLANK = b" \t\r\n\f\v\x1a"  # with DOS's end-of-file mark

_END_MARK = re.compile(rb"\x1a[\x1a\s]*\Z")
_BLANK_LINES = re.compile(rb"\s*[\r\n]")


class FeedText:
    """An open file, or all of its bytes. Reading leaves its position alone.

    `checkpoint` is called between chunks, and may raise to cancel. With `is_decoded`, the file is known to be UTF-8,
    whatever it declares or seems to be.
    """

    def __init__(
        self, source: BinaryIO | bytes, checkpoint: Checkpoint = lambda: None, *, is_decoded: bool = False
    ) -> None:
        self._checkpoint = checkpoint
        if isinstance(source, bytes):
            self._in_memory, self.size = source, len(source)
        else:  # a small file takes one system call
            self._fd = source.fileno()
            self._in_memory = os.pread(self._fd, WINDOW, 0)
            self.size = len(self._in_memory) if len(self._in_memory) < WINDOW else os.fstat(self._fd).st_size
        self.first_bytes = self._in_memory[:512]
        self.is_utf8 = is_decoded or wide_codec(self.first_bytes) is not None  # as `chunks` gives it

    def raw_bytes(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes, as the file has them."""
        end = min(offset + size, self.size)
        if end <= len(self._in_memory) or end <= offset:
            return self._in_memory[offset:end]
        return os.pread(self._fd, end - offset, offset)

    def raw_chunks(self, start: int = 0) -> Iterator[bytes]:
        for offset in range(start, self.size, CHUNK):
            self._checkpoint()
            yield self.raw_bytes(offset, CHUNK)

    def all_chunks(self) -> Iterator[bytes]:
        yield from narrowed(self.raw_chunks())

    def chunks(self) -> Iterator[bytes]:
        """The text from its first line of data."""
        return from_first_data(self.all_chunks())

    @lazy_attribute
    def _start(self) -> bytes:
        return next(self.chunks(), b"")[: HEAD + 1]

    @property
    def head(self) -> bytes:
        return self._start[:HEAD]

    @lazy_attribute
    def first_line(self) -> int:
        """The number of the line on which `chunks` begins."""
        start = next(self.all_chunks(), b"")
        return len((start[: max(0, start.find(self.head[:WINDOW]))] + b".").splitlines())

    @property
    def head_is_all(self) -> bool:
        return len(self._start) <= HEAD

    @lazy_attribute
    def middle(self) -> bytes:
        return self._window(self.size // 2)

    @lazy_attribute
    def tail(self) -> bytes:
        return self.head if self.head_is_all else self._window(max(0, self.size - WINDOW))

    @property
    def ends_with_line_break(self) -> bool:
        return self.tail.rstrip(b" \t\x1a").endswith((b"\n", b"\r"))

    def _window(self, offset: int) -> bytes:
        data = self.raw_bytes(offset // 4 * 4, WINDOW + 4)
        if codec := wide_codec(self.first_bytes):
            bom = self.first_bytes[: len("".encode(codec))]  # it gives the byte order
            return (bom + data).decode(codec, "replace").encode()
        return data

    def lines(self) -> Iterator[bytes]:
        """Each line with its line break, which is LF, CR LF or CR."""
        unfinished = b""
        for piece in sliced(self.chunks(), WINDOW):
            *finished, unfinished = (unfinished + piece).splitlines(keepends=True)
            if len(unfinished) > LONGEST_CHECKED_RECORD:
                raise record_too_long(LONGEST_CHECKED_RECORD)
            yield from finished
        if unfinished:
            yield unfinished


def wide_codec(first_bytes: bytes) -> str | None:
    """The name of the codec, if the text is UTF-16 or UTF-32."""
    codec = json.detect_encoding(first_bytes)
    return None if codec.startswith("utf-8") else codec


def narrowed(raw_chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The chunks without a BOM, and as UTF-8 if they were UTF-16 or UTF-32."""
    rest = iter(raw_chunks)
    first = next(rest, b"")
    if codec := wide_codec(first):
        return (text.encode() for text in codecs.iterdecode(itertools.chain([first], rest), codec, "replace"))
    return itertools.chain([first.removeprefix(codecs.BOM_UTF8)], rest)


def from_first_data(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Drop the blank lines and PHP diagnostics before the data, and DOS's end-of-file mark after it.

    The first chunk is longer than HEAD, or is all.
    """
    rest, start = without_end_mark(chunks), b""
    for chunk in rest:
        start += chunk
        position = diagnostics.end_of_leading(start)
        if blank_lines := _BLANK_LINES.match(start, position):
            position = blank_lines.end()
        start = start[position:].removeprefix(codecs.BOM_UTF8)
        if len(start) > HEAD and start.isspace():
            start = b""
        if len(start) > HEAD:
            break
    if start:
        yield start
    yield from rest


def without_end_mark(chunks: Iterable[bytes]) -> Iterator[bytes]:
    mark = b""  # with the white space after it; it is kept back until more data follows
    for chunk in chunks:
        data, mark = mark + chunk, b""
        if found := _END_MARK.search(data, max(0, len(data) - 128)):
            data, mark = data[: found.start()], found[0]
        if data:
            yield data


def sliced(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        for offset in range(0, len(chunk), size):
            yield chunk[offset : offset + size]


def decoded(data: bytes) -> str:
    """Bytes that are not UTF-8 become lone surrogates, so different bytes stay different."""
    return data.decode("utf-8", "surrogateescape")

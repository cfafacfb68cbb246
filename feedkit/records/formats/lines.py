"""Plain text, in which each line that is not blank is a record."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import Any

from feedkit.records import limits
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, Record, RecordBatch, RecordFormat
from feedkit.records.limits import UnreadableRecords
from feedkit.records.text import BLANK, FeedText

FIELD = "line"

_COMMENT = re.compile(rb"\s*(?:#+|!|;|//)(?:\s|\Z)")


class PlainText(RecordFormat):
    name = "list"
    extension = "txt"
    has_field_names = False

    def __init__(self, text: FeedText) -> None:
        self.text = text

    def split(self, known: KnownRecords = NONE_KNOWN) -> Iterator[RecordBatch]:
        """PHP's warnings at the top are lines too, since the list may be a log of them."""
        buffer, is_last = self.text.buffer(), False
        if buffer.peek(3) == codecs.BOM_UTF8:
            buffer.at += 3
        while not is_last:
            block, is_last = buffer.peek_lines(self.text.file.block)
            if not (block or is_last):
                block, is_last = buffer.peek_lines(limits.LONGEST_RECORD + 1)
                if not (block or is_last):
                    raise UnreadableRecords(limits.TOO_LONG, self.text.line_at(buffer.offset))
                block, is_last = block[: block.find(b"\n") + 1], False
            if raws := _with_text(block.split(b"\n")):
                yield RecordBatch(raws, buffer.offset, block)
            buffer.at += len(block)

    def split_window(self, window: bytes) -> list[bytes]:
        return _with_text(window.split(b"\n")[1:-1])

    def parse(self, batch: RecordBatch) -> list[Record]:
        return [{FIELD: raw.decode()} for raw in batch.raws]

    def column(self, batch: RecordBatch, path: tuple[str, ...]) -> list[Any]:
        return list(map(bytes.decode, batch.raws))


def _with_text(lines: list[bytes]) -> list[bytes]:
    return [line for line in lines if line.strip(BLANK)]


def is_comment(line: bytes) -> bool:
    return _COMMENT.match(line) is not None


def entries(head: bytes) -> Iterator[bytes]:
    """The lines that are neither blank nor comments."""
    stripped = (line.strip(BLANK) for line in head.splitlines())
    return (line for line in stripped if line and not is_comment(line))

"""Reads the first and last 64 KiB of a file, for the checks that need no more. Runs on a worker thread."""

from __future__ import annotations

from typing import BinaryIO

import attrs

from feedkit.download.content.streams import part
from feedkit.records.text import WINDOW, first_window, narrowed

BLANK = " \t\r\n\f\v\x1a"  # with DOS's end-of-file mark


@attrs.frozen
class FileEnds:
    """Each character of `head` and `tail` stands for one byte, without NULs and BOMs."""

    file: BinaryIO
    size: int
    head: str
    tail: str

    @classmethod
    def of(cls, file: BinaryIO) -> FileEnds:
        head, size = first_window(file)
        if size <= WINDOW:
            text = _as_text(head)
            return cls(file, size, text, text)
        tail = b"".join(part(file, (size - WINDOW) // 4 * 4, WINDOW + 4))
        return cls(file, size, _as_text(head), _as_text(head[:4] + tail)[4:])  # the first bytes give the encoding

    def ending(self) -> str:
        """The tail without the comments and white space after the last data."""
        text = self.tail.rstrip(BLANK)
        while text.endswith("-->") and (start := text.rfind("<!--")) >= 0:
            text = text[:start].rstrip(BLANK)
        return text


def _as_text(data: bytes) -> str:
    return b"".join(narrowed([data])).replace(b"\0", b"").replace(b"\xef\xbb\xbf", b"").decode("latin-1")

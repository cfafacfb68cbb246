"""Reads the first and last 64 KiB of a file, for the checks that need no more. Runs on a worker thread."""

from __future__ import annotations

import attrs

from feedkit.records.text import END, FeedFile, narrowed

BLANK = " \t\r\n\f\v\x1a"  # with DOS's end-of-file mark


@attrs.frozen
class FileEnds:
    """Each character of `head` and `tail` stands for one byte, without NULs and BOMs."""

    head: str
    tail: str

    @classmethod
    def of(cls, file: FeedFile) -> FileEnds:
        head = _as_text(file.read(0, END))
        if file.size <= END:
            return cls(head, head)
        tail = file.read((file.size - END) // 4 * 4, END + 4)
        return cls(head, _as_text(file.first_bytes[:4] + tail)[4:])  # the first bytes give the encoding

    def ending(self) -> str:
        """The tail without the comments and white space after the last data."""
        text = self.tail.rstrip(BLANK)
        while text.endswith("-->") and (start := text.rfind("<!--")) >= 0:
            text = text[:start].rstrip(BLANK)
        return text


def _as_text(data: bytes) -> str:
    text = b"".join(narrowed([data])).replace(b"\0", b"").decode("latin-1")
    return text.replace("\xef\xbb\xbf", "")  # after decoding, this costs nothing for ASCII

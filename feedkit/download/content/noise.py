"""The `ignore` setting: whether two files differ only in noise near their ends."""

from __future__ import annotations

import codecs
import io
import re
from typing import BinaryIO

from feedkit.download.content.streams import Chunks, part

WINDOW = 4096


def same_but_for_noise(one: BinaryIO, other: BinaryIO, noise: re.Pattern[bytes]) -> bool:
    # Noise of another length shifts all that follows, so the chunks of the two don't line up.
    others, pending = _quiet(other, noise), b""
    for chunk in _quiet(one, noise):
        while len(pending) < len(chunk) and (more := next(others, None)) is not None:
            pending += more
        if not pending.startswith(chunk):
            return False
        pending = pending[len(chunk) :]
    return not pending and not any(others)


def _quiet(file: BinaryIO, noise: re.Pattern[bytes]) -> Chunks:
    """The file without the matches that lie wholly in its first or last 4 KiB."""
    size, position = file.seek(0, io.SEEK_END), 0
    for start in 0, max(0, size - WINDOW):
        # With a byte of context on each side, ^ and $ don't match at a window's edge.
        offset = max(0, start - 1)
        text = b"".join(part(file, offset, start - offset + WINDOW + 1))
        # For ^ and $, a BOM and Windows' CR count as line ends.
        text = text.replace(codecs.BOM_UTF8, b"\n" * 3)
        if not re.search(rb"\r|\\r", noise.pattern):
            text = text.replace(b"\r", b"\n")
        for match in noise.finditer(text, max(start, position) - offset):
            if match[0] and offset + match.end() <= start + WINDOW:
                yield from part(file, position, offset + match.start() - position)
                position = offset + match.end()
    yield from part(file, position, size - position)

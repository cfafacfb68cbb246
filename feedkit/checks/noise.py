"""Applies the `ignore` setting: whether two files differ only in noise near their ends. Runs on a worker thread."""

from __future__ import annotations

import codecs
import io
import logging
import re
from typing import BinaryIO

from feedkit.settings import patterns
from feedkit.unpack.streams import Chunks, part

WINDOW = 4096

log = logging.getLogger("feedkit")


def same_but_for_noise(one: BinaryIO, other: BinaryIO, noise: re.Pattern[bytes]) -> bool:
    """False also if the pattern is too slow: the download then counts as changed, which loses nothing."""
    try:
        return _same_without_noise(one, other, noise)
    except TimeoutError:
        log.warning("an `ignore` pattern took over %g s and was not applied; simplify it", patterns.LONGEST_SEARCH)
        return False


def _same_without_noise(one: BinaryIO, other: BinaryIO, noise: re.Pattern[bytes]) -> bool:
    # Noise of another length shifts all that follows, so the chunks of the two don't line up.
    others, pending = _without_noise(other, noise), b""
    for chunk in _without_noise(one, noise):
        while len(pending) < len(chunk) and (more := next(others, None)) is not None:
            pending += more
        if not pending.startswith(chunk):
            return False
        pending = pending[len(chunk) :]
    return not pending and not any(others)


def _without_noise(file: BinaryIO, noise: re.Pattern[bytes]) -> Chunks:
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
        for match_start, match_end in patterns.spans(noise, text, max(start, position) - offset):
            if match_start < match_end and offset + match_end <= start + WINDOW:
                yield from part(file, position, offset + match_start - position)
                position = offset + match_end
    yield from part(file, position, size - position)

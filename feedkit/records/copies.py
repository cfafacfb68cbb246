"""Finds out whether a feed holds itself twice, as after an export that appended to its last file.

Runs on the calling thread.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from feedkit.records import lists
from feedkit.records.shape import Shape, field_key
from feedkit.records.text import FeedText, decoded

LONGEST_OPENING = 1024  # bytes


def has_second_copy(text: FeedText, shape: Shape) -> bool:
    """Whether its header comes again, or without a header its first lines."""
    if shape.format == "opaque" or not (opening := _header(text, shape) or _first_lines(text)):
        return False
    return sum(1 for _ in zip(range(2), occurrences(opening, text.chunks()), strict=False)) == 2


def _header(text: FeedText, shape: Shape) -> bytes:
    """A table's header line, with the first byte of its line break."""
    if shape.format != "table" or len(shape.fields) < 2:
        return b""
    first_names = [field_key(name) for name in shape.fields[:2]]
    for line in text.head.splitlines(keepends=True)[:100]:
        letters = field_key(decoded(line).replace(":", ""))
        if line.endswith((b"\r", b"\n")) and all(name in letters for name in first_names):
            return line.replace(b"\r\n", b"\r")[-LONGEST_OPENING:]
    return b""


def _first_lines(text: FeedText) -> bytes:
    """Empty if they say too little: a line or two may well come again."""
    start = 0
    for line in text.head.splitlines(keepends=True):
        if line.strip() and not lists.is_comment(line):  # a comment may hold the time of the export
            break
        start += len(line)
    length = min(LONGEST_OPENING, len(text.head) // 2 - start - 2)
    opening = text.head[start : start + max(0, length)]
    return opening if len(set(opening.splitlines())) > 2 or len(set(opening)) > 15 else b""


def occurrences(needle: bytes, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """For each place that has the needle, the byte after it, which is empty at the end of the text."""
    rest = b""
    for chunk in chunks:
        data, position = rest + chunk, 0
        while 0 <= (found := data.find(needle, position)) < len(data) - len(needle):
            position = found + len(needle)
            yield data[position : position + 1]
        rest = data[max(position, len(data) - len(needle)) :]
    if rest == needle:
        yield b""

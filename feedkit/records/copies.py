"""Finds out whether a feed holds itself twice, as after an export that appended to its last file.

Runs on the calling thread.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from feedkit.records import lists
from feedkit.records.shape import Shape, field_key
from feedkit.records.text import FeedText, decoded

LONGEST_OPENING = 1024  # bytes


def has_second_copy(text: FeedText, shape: Shape) -> bool:
    """Whether its header comes again, or without a header its first lines."""
    if shape.format == "opaque" or not (opening := _header(text, shape) or _first_lines(text, shape)):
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


def _first_lines(text: FeedText, shape: Shape) -> bytes:
    """Whole lines from the first half of the text. Empty if they say too little, since one line may well come again."""
    first_half = text.head[: (len(text.head) + 1) // 2]
    # A comment may hold the time of the export, which differs between the copies.
    lines = first_half.splitlines(keepends=True)
    lines = list(itertools.dropwhile(lambda line: lists.is_comment(line) or line.isspace(), lines))
    has_several_lines = len(text.head.splitlines()) > 1
    if has_several_lines and lines and not lines[-1].endswith((b"\r", b"\n")):
        lines.pop()
    if len(set(lines[:100])) < (1 if shape.format in ("json", "json lines") else 2):
        return b""
    return b"".join(lines)[: max(LONGEST_OPENING, len(lines[0]))].rstrip()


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

"""Helpers for streams of bytes, and the errors that unpacking raises. Used on a worker thread."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from feedkit.errors import InvalidContent

CHUNK = 1 << 20
Chunks = Iterator[bytes]


def peek(chunks: Iterable[bytes], count: int) -> tuple[bytes, Chunks]:
    """The first `count` bytes, and a stream that still begins with them."""
    rest, seen = iter(chunks), b""
    while len(seen) < count and (chunk := next(rest, None)) is not None:
        seen += chunk
    return seen[:count], itertools.chain(iter([seen] if seen else []), rest)


def part(file: BinaryIO, start: int, size: int) -> Chunks:
    """Yield up to `size` bytes of a file, from offset `start`."""
    file.seek(start)
    while size > 0 and (chunk := file.read(min(size, CHUNK))):
        size -= len(chunk)
        yield chunk


def damaged(kind: str, how: str = "is damaged") -> InvalidContent:
    return InvalidContent(f"the {kind} {how}", advice="ask the supplier to export it again")


def cut_off(kind: str) -> InvalidContent:
    """Return the error for truncated data.

    It is transient, as a broken transfer may be the cause. The caller clears that if the transfer was complete.
    """
    return InvalidContent(
        f"the {kind} is cut off or damaged", advice="try later, or ask the supplier to check the export", transient=True
    )


def unsupported(kind: str) -> InvalidContent:
    return InvalidContent(
        f"it is {kind}, which feedkit cannot unpack",
        advice="set `unpack = false` to store it whole",
        setting="unpack",
        value="false",
    )

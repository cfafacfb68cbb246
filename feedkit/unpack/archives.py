"""Defines what zips and tars have in common: their members, and the limit on their lists. Used on a worker thread.

A member's name is only ever compared and quoted, never used as a path.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import BinaryIO

import attrs

from feedkit.errors import InvalidContent
from feedkit.unpack.streams import Chunks
from feedkit.unpack.turns import Turn

MOST_INDEX_BYTES = 4 << 20
SMALL_INDEX_BYTES = 256 << 10  # as Python objects, a list of files is up to 15 times as large


@attrs.frozen
class Member:
    """One file in an archive."""

    name: str
    size: int
    open: Callable[[], Chunks]  # raises InvalidContent at once if the member is encrypted or unsupported


class IndexReader:
    """The file that zipfile and tarfile list an archive from, as they would load any amount into memory.

    It takes the download's turn before it reads a long list, and refuses one that is too long. It ends at `end`.
    """

    def __init__(self, file: BinaryIO, turn: Turn, end: int | None = None) -> None:
        self.tell = file.tell
        self._file, self._turn = file, turn
        self._end = file.seek(0, io.SEEK_END) if end is None else end
        self._bytes_read = 0
        self.last_read = b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            return self._file.seek(self._end + offset)
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._end - self.tell())
        size = left if size < 0 else min(size, left)
        self._bytes_read += size
        if self._bytes_read > MOST_INDEX_BYTES:
            limit = f"{MOST_INDEX_BYTES >> 20} MiB"
            raise InvalidContent(f"the archive's list of files is over {limit}", advice="ask for the feed alone")
        if self._bytes_read > SMALL_INDEX_BYTES:
            self._turn.take()
        self.last_read = self._file.read(size)
        return self.last_read

"""Hands out a version's records as bytes, which a diff can compare without parsing. Runs on the thread that iterates.

A table's packed record is its row as written; see packed_rows.py. This module has the other formats.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from feedkit.records import limits
from feedkit.records.diff.keys import key_bytes, key_of
from feedkit.records.shape import Record
from feedkit.records.text import BLANK, FeedText, sliced, without_end_mark

NumberedRecords = Iterator[tuple[int, Record]]  # each with its line

BATCH = 1 << 18  # bytes of records that are handed out at once
_MARSHAL_VERSION = 2  # later ones give equal values different bytes


class PackedBatch(NamedTuple):
    keys: list[bytes]  # as `key_bytes` gives them; meaningless if no key was asked for
    records: list[bytes]


class PackedRecords(Protocol):
    """Each method raises UnreadableRecords where it can't go on."""

    @property
    def packing(self) -> object:
        """Where this is equal for two versions, equal bytes are equal records. Other bytes may be so too."""

    def batches(self, key: str | None) -> Iterator[PackedBatch]:
        """All records, in their order."""

    def unpack(self, packed: bytes) -> Record: ...

    def records(self) -> NumberedRecords:
        """The same records, unpacked. An error from here has its line, which one from `unpack` lacks."""


class MarshalledRecords:
    """For the formats that must be parsed to find a record's end or its key."""

    packing = "marshal"

    def __init__(self, read: Callable[[], NumberedRecords]) -> None:
        self._read = read

    def records(self) -> NumberedRecords:
        return self._read()

    def batches(self, key: str | None) -> Iterator[PackedBatch]:
        batch, size = PackedBatch([], []), 0
        for line, record in self._read():
            if key is not None:
                batch.keys.append(key_bytes(key_of(record, key, line)))
            packed = marshal.dumps(record, _MARSHAL_VERSION)
            batch.records.append(packed)
            size += len(packed) + 50
            if size > BATCH:
                yield batch
                batch, size = PackedBatch([], []), 0
        yield batch

    def unpack(self, packed: bytes) -> Record:
        record: Record = marshal.loads(packed)
        return record


def list_records(text: FeedText) -> NumberedRecords:
    """Each line that is not blank. That includes PHP diagnostics at the top, since the list may be a log of them."""
    number = 1
    blocks = line_blocks(without_end_mark(text.all_chunks()), lambda: number)
    for block in blocks:
        for line in block.splitlines():
            if line.strip(BLANK):
                yield number, {"line": line.decode()}
            number += 1


def line_blocks(chunks: Iterable[bytes], next_line: Callable[[], int]) -> Iterator[bytes]:
    """Blocks of whole lines, each ended by LF. `next_line` gives the line's number for an error."""
    unfinished: list[bytes] = []
    ended_in_cr = False
    for piece in sliced(chunks, BATCH):
        piece, ended_in_cr = piece.removeprefix(b"\n") if ended_in_cr else piece, piece.endswith(b"\r")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if end := piece.rfind(b"\n") + 1:
            yield b"".join([*unfinished, memoryview(piece)[:end]])
            unfinished.clear()
        unfinished.append(piece[end:])
        if sum(map(len, unfinished)) > limits.LONGEST_RECORD:
            raise limits.record_too_long(limits.LONGEST_RECORD, next_line())
    if any(unfinished):
        yield b"".join([*unfinished, b"\n"])

"""What each format must do: split a file into raw records, and parse those.

A raw record is bytes, mostly as they are written. Splitting is many times as fast as parsing, so a diff and the checks
parse only the few records that they need.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import Any, Literal

import attrs

from feedkit.records import limits
from feedkit.records.settings import Envelope
from feedkit.records.text import FeedText

Record = dict[str, Any]
FormatName = Literal["table", "xml", "json", "json lines", "list"]


@attrs.define
class RecordBatch:
    """Records that follow each other in one list."""

    raws: list[bytes]
    offset: int = 0  # of `source` in the text
    source: bytes = b""  # the part of the text that they were cut from
    list_name: str = ""
    problem: str | None = None  # why the batch's only record can't be read
    lines_to_problem: int = 0  # from that record's first line
    is_proved: bool = True  # false while a cursor has only followed its tags or brackets
    is_lax: bool = False  # a strict parser would refuse them, as for a NaN in JSON
    tree: Any = None  # what a format has parsed to prove the borders, if it wants to use that again
    records: list[Record] | None = None  # once `Reading.parse` has made them
    known_offsets: list[int] | None = None

    def offsets(self) -> list[int]:
        """Where each record begins in the text."""
        if self.known_offsets is None:
            self.known_offsets, end = [], 0
            for raw in self.raws:
                start = end if self.source.startswith(raw, end) else max(end, self.source.find(raw, end))
                self.known_offsets.append(self.offset + start)
                end = start + len(raw)
        return self.known_offsets

    def part(self, start: int, end: int) -> RecordBatch:
        offsets = self.offsets()[start:end]
        return RecordBatch(self.raws[start:end], offsets[0], list_name=self.list_name, known_offsets=offsets)


class KnownRecords(dict[bytes, tuple[int, Any]]):
    """Raw records of a file that is spelled alike, each with its position there and whatever its owner adds.

    They are known to be whole and readable, so a format need not search or parse them again.
    """

    def __init__(self) -> None:
        self.latest: deque[tuple[int, list[bytes]]] = deque(maxlen=6)  # batches, with their first record's position

    def unknown_in(self, batch: RecordBatch) -> list[bytes]:
        return list(itertools.filterfalse(self.__contains__, batch.raws))

    def following(self, raw: bytes) -> list[bytes]:
        """Some of the records that stand after that one in the other file."""
        if entry := self.get(raw):
            for first, raws in self.latest:
                if first <= entry[0] < first + len(raws):
                    return raws[entry[0] - first + 1 :]
        return []


NONE_KNOWN = KnownRecords()


class RecordFormat(ABC):
    """One file in one format. All guesses about it are made when this object is built."""

    name: FormatName
    extension: str
    text: FeedText
    spelling: object = None  # where this and `name` are equal for two files, equal raw records are equal records
    columns: tuple[str, ...] = ()  # that a table's header names
    header_line = b""  # as a raw record
    has_field_names = True  # false for plain text, and for a table that may have no header
    envelope: Envelope | None = None
    lists: tuple[str, ...] = ()  # the paths of the lists that hold the records, as the setting `records` takes them

    @abstractmethod
    def split(self, known: KnownRecords = NONE_KNOWN) -> Iterator[RecordBatch]:
        """All records, in the file's order. This is the only code that finds their borders.

        A record that `parse` could not read comes alone, with its `problem`. Raises UnreadableRecords if the next
        border can't be found.
        """

    @abstractmethod
    def parse(self, batch: RecordBatch) -> list[Record]:
        """The only code that makes records. The batch may hold any raw records that `split` has given."""

    def close(self) -> None:  # noqa: B027
        """Let go of what would keep the file's text in memory."""

    def column(self, batch: RecordBatch, path: tuple[str, ...]) -> list[Any] | None:
        """A short cut to one field of each record. None unless all of them plainly have it."""
        return None

    def split_window(self, window: bytes) -> list[bytes] | None:
        """The whole raw records in any part of the text. None if they can't be found there, or one is damaged."""
        return None

    def count_misfits(self, batch: RecordBatch) -> int:
        """The rows that have another width than the header."""
        return 0

    def last_row_is_whole(self) -> bool:
        """False if a table ends inside a quoted cell, or in a row that lacks cells."""
        return True

    def unread_lists(self) -> list[str]:
        """The paths of the lists that look like records, and are not read. It may take a pass over the file."""
        return []

    def may_have_other_records(self) -> bool:
        """Whether a change outside the records could matter, as in a list of deletions."""
        return False

    def has_place_for_records(self) -> bool:
        """For a file without records: whether it is certain that they would have been found."""
        return False


def size_problem(raw: bytes, part_mark: bytes) -> str | None:
    """`part_mark` stands once for each cell, value or tag."""
    if len(raw) > limits.LONGEST_RECORD:
        return limits.TOO_LONG
    return limits.TOO_MANY_PARTS if len(raw) > limits.MOST_PARTS < raw.count(part_mark) else None

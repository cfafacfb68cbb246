"""Opens a version for a diff: decodes it, and finds its format and its records. Runs on the calling thread.

How a version is read depends on its bytes, the key and `encoding`, and never on the version that it is compared with.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import BinaryIO

import attrs

from feedkit.errors import InvalidContent
from feedkit.records import json_records, limits, xml_records
from feedkit.records.dialect import TableDialect
from feedkit.records.diff.decoding import decode
from feedkit.records.diff.packed import MarshalledRecords, NumberedRecords, PackedBatch, PackedRecords, list_records
from feedkit.records.diff.packed_rows import PackedRows
from feedkit.records.diff.places import find_paths, has_records_beside, is_standard_feed
from feedkit.records.formats import is_json_below_comments, syntax_of
from feedkit.records.layout import TableLayout, find_layout
from feedkit.records.limits import UnreadableRecords
from feedkit.records.outline import ITEM, RecordPath
from feedkit.records.scan import scan
from feedkit.records.shape import FeedFormat, Record, Shape
from feedkit.records.survey import json_format
from feedkit.records.tables import Columns
from feedkit.records.text import Checkpoint, FeedText, decoded

_UNIT_SEPARATOR = "\x1f"  # for a table of one column, in which no usual character separates


class UnreadableFile(Exception):
    """Says which of a diff's two files can't be read, and why."""

    def __init__(self, name: str, reason: UnreadableRecords) -> None:
        super().__init__(f"{name} can't be read as records: {reason}")
        self.reason = reason


class RecordFile:
    """The records of an open file. Each call may raise UnreadableFile. Close it, as it may hold a temporary file.

    Args:
        name: For errors, such as "v3".
        key: Helps to find the header, or the list that holds the records.
        usual: The feed's usual shape; see places.py.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        *,
        key: str | None = None,
        encoding: str | None = None,
        usual: Shape | None = None,
        checkpoint: Checkpoint = lambda: None,
    ) -> None:
        self._name = name
        self._key = key
        self.format: FeedFormat = "opaque"
        self.paths: list[RecordPath] = []  # to the records of XML or JSON; the main list comes first
        self.columns: tuple[str, ...] = ()  # that a table's header names
        self.count = 0  # of the records; known after a whole pass of `batches`
        with self._naming_errors(), ExitStack() as cleanup:
            if syntax_of(FeedText(file, checkpoint).head) == "opaque":
                raise UnreadableRecords("it is a binary file or a web page")
            self._text, self.encoding, self.needed_encoding = decode(file, encoding, checkpoint, cleanup)
            self._packed = self._find_records(self._text, key, usual)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def _find_records(self, text: FeedText, key: str | None, usual: Shape | None) -> PackedRecords:
        syntax = syntax_of(text.head)
        if syntax in ("xml", "json"):
            self.format = "xml" if syntax == "xml" else json_format(text, scan(text.raw_chunks()), None)
            self.paths = find_paths(text, self.format, key, usual)
            return MarshalledRecords(self._document_records)
        if key != "line" and is_json_below_comments(text.head):
            raise UnreadableRecords("a comment stands above the JSON, which allows none", text.first_line)
        if layout := _layout_for(text, key):
            self.format = "table"
            self.columns = Columns(layout).named
            return PackedRows(text, layout)
        self.format = "list"
        return MarshalledRecords(lambda: list_records(text))

    def _document_records(self) -> NumberedRecords:
        """The main list is read last, so that its records count where another list has a selection of them."""
        read = partial(xml_records.read, strict=True) if self.format == "xml" else json_records.read
        if further_parts := self.paths[1:]:
            yield from read(self._text, further_parts, limits.LONGEST_RECORD)
        yield from read(self._text, self.paths[:1], limits.LONGEST_RECORD)

    def has_other_records(self) -> bool:
        """Whether the document has records outside its main list."""
        if not self.paths or self.paths[0] in ((), (ITEM,)):
            return False
        with self._naming_errors():
            return has_records_beside(self._text, self.format, self.paths[0], self._key)

    def has_place_for_records(self) -> bool:
        """For a version without records: whether it is certain that they would have been found."""
        if self.format == "table":
            return self._key in self.columns
        with self._naming_errors():
            return self.format == "xml" and is_standard_feed(self._text)

    def packs_like(self, other: RecordFile) -> bool:
        """Whether equal packed records of the two are equal records."""
        return self._packed.packing == other._packed.packing

    def batches(self, key: str | None) -> Iterator[PackedBatch]:
        count = 0
        with self._naming_errors():
            for batch in self._packed.batches(key):
                count += len(batch.records)
                yield batch
        self.count = count

    def unpack(self, packed: bytes) -> Record:
        try:
            return self._packed.unpack(packed)
        except UnreadableRecords as error:
            for _ in self.records():  # this raises the same error with its line
                pass
            raise UnreadableFile(self._name, error) from None

    def records(self) -> Iterator[Record]:
        with self._naming_errors():
            for _, record in self._packed.records():
                yield record

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except UnreadableRecords as error:
            raise UnreadableFile(self._name, error) from None
        except InvalidContent as refusal:
            raise UnreadableFile(self._name, limits.without_advice(refusal)) from None


def _layout_for(text: FeedText, key: str | None) -> TableLayout | None:
    """None for a plain list. The key settles doubtful cases, since a table's header must name it."""
    layout = find_layout(text)
    if key is None or (layout and key in Columns(layout).names):
        return layout
    if key == "line":
        return None
    if key.startswith("#"):  # a column's number
        layout = layout or find_layout(text, was_table=True)
        return layout and attrs.evolve(layout, has_header=layout.has_evident_header)
    with_key = find_layout(text, [key], was_table=True)
    if with_key and key in with_key.first_row and not (layout and _only_seems_to_name_key(with_key, layout)):
        return with_key
    return _one_column_layout(text, key) or layout


def _only_seems_to_name_key(with_key: TableLayout, layout: TableLayout) -> bool:
    """`layout` is the one that was found without the key, and its header lacks the key."""
    if with_key.dialect.separator == " ":  # a column "id number" would seem to be the key "id"
        return True
    # A row of data may have the key's name as a value, as "id" is the code for Indonesian.
    has_full_header = layout.has_evident_header and all(layout.first_row) and len(layout.first_row) > 2
    is_row_below = with_key.rows_above > layout.rows_above and len(with_key.first_row) <= len(layout.first_row)
    return has_full_header and is_row_below


def _one_column_layout(text: FeedText, key: str) -> TableLayout | None:
    first_line = decoded(next(iter(text.head.splitlines()), b"")).strip()
    if first_line not in (key, f'"{key}"'):
        return None
    return TableLayout(
        dialect=TableDialect(_UNIT_SEPARATOR),
        rows_above=0,
        first_row=[key],
        has_header=True,
        has_evident_header=True,
        width=1,
        regularity=1,
        is_ragged=False,
        sampled_rows=1,
        known_columns=1,
    )

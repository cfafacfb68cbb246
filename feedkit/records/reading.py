"""Opens a file as records. `resolve` is the only place that guesses its format, encoding, dialect, header and lists.

To add a format, write a RecordFormat in formats/, and add its name to FormatName, its syntax to detect.py, and a row to
OPENERS.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import attrs

from feedkit._util.search import contains
from feedkit.records import detect, keys
from feedkit.records.formats import lines, workbook
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, Record, RecordBatch, RecordFormat
from feedkit.records.formats.table import Table
from feedkit.records.formats.table_layout import continued_layout, find_layout
from feedkit.records.formats.xml import XmlDocument
from feedkit.records.limits import UnreadableRecords
from feedkit.records.settings import Envelope, RecordSettings
from feedkit.records.text import FeedFile, FeedText, codecs_to_try, decodes


@attrs.frozen
class _FileToOpen:
    file: FeedFile
    codec: str
    settings: RecordSettings
    usual: Envelope | None
    is_lenient: bool
    first_page: RecordFormat | None
    cleanup: ExitStack  # closes a format's temporary files


def _open_text(wanted: _FileToOpen) -> RecordFormat:
    text, key_fields = FeedText(wanted.file, wanted.codec, in_lines=True), wanted.settings.key_fields
    if key_fields != (lines.FIELD,) and detect.is_json_below_comments(text.head):
        line = text.line_at(text.buffer().from_first_data().offset)
        raise UnreadableRecords("a comment stands above the JSON, which allows none", line)
    if isinstance(wanted.first_page, lines.PlainText):
        return lines.PlainText(text)
    layout = find_layout(text.head, key_fields, wanted.settings.separator)
    if isinstance(wanted.first_page, Table):
        return Table(text, continued_layout(wanted.first_page.layout, wanted.first_page.text.head, layout, text.head))
    wants_lines = key_fields == (lines.FIELD,) and not (layout and layout.width > 1 and lines.FIELD in layout.header)
    return lines.PlainText(text) if wants_lines or not layout else Table(text, layout)


def _open_workbook(wanted: _FileToOpen) -> RecordFormat:
    return workbook.open_sheet(wanted.file, wanted.settings, wanted.cleanup)


def _open_xml(wanted: _FileToOpen) -> RecordFormat:
    return XmlDocument(FeedText(wanted.file, wanted.codec), wanted.settings, wanted.usual, wanted.is_lenient)


def _open_json(wanted: _FileToOpen) -> RecordFormat:
    from feedkit.records.formats.json import JsonDocument  # msgspec takes 20 ms to load

    is_lines = wanted.first_page is not None and wanted.first_page.name == "json lines"
    return JsonDocument(FeedText(wanted.file, wanted.codec), wanted.settings, wanted.usual, is_lines)


OPENERS: dict[detect.Syntax, Callable[[_FileToOpen], RecordFormat]] = {
    "text": _open_text,
    "workbook": _open_workbook,
    "xml": _open_xml,
    "json": _open_json,
}


def resolve(
    file: FeedFile,
    settings: RecordSettings,
    usual: Envelope | None = None,
    *,
    codec: str = "",
    is_lenient: bool = False,
    first_page: RecordFormat | None = None,
) -> Reading:
    """Raises UnreadableRecords. Close the result.

    Args:
        usual: What the feed's records usually stand in.
        codec: Overrules what the file and the settings say of its encoding.
        is_lenient: Read what can be read of XML that is not well-formed. The checks do, as some feeds never are.
        first_page: For a later page of a feed. Its guesses hold for this one, which may be too short to show them.
    """
    if first_page and first_page.lists and not settings.records:
        settings = attrs.evolve(settings, records=first_page.lists)
    syntax = detect.syntax_of(file)
    if syntax not in OPENERS:
        raise UnreadableRecords("it is a binary file or a web page")
    if not codec and syntax != "workbook":
        *earlier, last = codecs_to_try(file, settings.encoding)
        codec = next((one for one in earlier if decodes(file, one)), last)
    with ExitStack() as cleanup:
        format = OPENERS[syntax](_FileToOpen(file, codec, settings, usual, is_lenient, first_page, cleanup))
        cleanup.callback(format.close)
        return Reading(format, settings, cleanup.pop_all())


class Reading:
    """A file's records. Each method raises UnreadableRecords where it can't go on."""

    def __init__(self, format: RecordFormat, settings: RecordSettings, cleanup: ExitStack) -> None:
        self.format, self.settings, self.close = format, settings, cleanup.close
        self._paths: dict[str, tuple[str, ...] | None] = {}  # to each field that was asked for, in the first record

    def with_settings(self, settings: RecordSettings) -> Reading:
        """The same records, as for another key. It needs no closing."""
        return Reading(self.format, settings, ExitStack())

    def batches(self, known: KnownRecords = NONE_KNOWN) -> Iterator[RecordBatch]:
        """All raw records. Unlike `format.split`, it stops at one that can't be read."""
        for batch in self.format.split(known):
            if batch.problem:
                raise UnreadableRecords(batch.problem, self.line_of_problem(batch))
            if batch.raws:
                yield batch

    def records(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(map(self.format.parse, self.batches()))

    def parse(self, batch: RecordBatch) -> list[Record]:
        if batch.records is None:
            batch.records = self.format.parse(batch)
        return batch.records

    def line_of(self, batch: RecordBatch, index: int) -> int:
        return self.format.text.line_at(batch.offsets()[index])

    def line_of_problem(self, batch: RecordBatch) -> int:
        return self.line_of(batch, 0) + batch.lines_to_problem

    def values(self, batch: RecordBatch, field: str) -> list[Any]:
        """That field of each record, or None where it is missing."""
        if field == keys.LIST_FIELD:
            return [batch.list_name] * len(batch.raws)
        if not self._paths.get(field):
            [first] = self.format.parse(RecordBatch(batch.raws[:1]))
            self._paths[field] = keys.path_to(first, field)
        path = self._paths[field]
        if path != (field,) and _may_have_name(batch, field):  # which then counts before the first record's spelling
            path = None
        if path and batch.records is None:
            if (column := self.format.column(batch, path)) is not None:
                return column
        elif path and len(path) == 1:
            column = [record.get(path[0]) for record in self.parse(batch)]
            if {str, int}.issuperset(map(type, column)):
                return column
        return [keys.value_of(record, field) for record in self.parse(batch)]

    def keys(self, batch: RecordBatch) -> list[Any]:
        """Each record's key by the settings, or None where that is empty."""
        columns = [self._parts_of_keys(batch, field) for field in self.settings.key_fields]
        if isinstance(self.settings.key, str):
            return (
                columns[0]
                if _are_all_filled(columns[0])
                else [None if keys.is_empty(one) else one for one in columns[0]]
            )
        # Each record stands in some list, so that part does not make a key.
        own = [
            column for field, column in zip(self.settings.key_fields, columns, strict=True) if field != keys.LIST_FIELD
        ]
        found: list[Any] = list(zip(*columns, strict=True))
        if not own or any(map(_are_all_filled, own)):
            return found
        return [None if keys.is_empty(parts) else key for key, parts in zip(found, zip(*own, strict=True), strict=True)]

    def _parts_of_keys(self, batch: RecordBatch, field: str) -> list[Any]:
        values = self.values(batch, field)
        if not {str, int, type(None)}.issuperset(map(type, values)):
            for index, value in enumerate(values):
                if isinstance(value, bool | list | dict) or value != value:
                    line = self.line_of(batch, index)
                    raise UnreadableRecords(f"the key {field!r} is not a single text or number", line)
        return values


def _may_have_name(batch: RecordBatch, name: str) -> bool:
    """Whether an XML element or a JSON member with exactly this name may be in it."""
    text, written = batch.source or b"".join(batch.raws), name.encode(errors="replace")
    return contains(text, b"<%b" % written) or contains(text, b'"%b"' % written)


def _are_all_filled(values: list[Any]) -> bool:
    """A quick test, which may be false although they are."""
    try:
        return all(map(str.strip, values))
    except TypeError:
        return set(map(type, values)) == {int}

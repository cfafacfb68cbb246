"""Writes the records of one page after another as one file. Runs on a worker thread.

Tables stay a table, under the first page's header. All other formats become JSON Lines.
"""

from __future__ import annotations

import json
from collections.abc import Generator
from contextlib import closing

import msgspec

from feedkit.records.detect import syntax_of
from feedkit.records.formats.base import RecordBatch, RecordFormat
from feedkit.records.formats.nested import NestedFormat
from feedkit.records.formats.table import Table
from feedkit.records.keys import find_name
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reading import Reading, resolve
from feedkit.records.settings import RecordSettings
from feedkit.records.text import ANY_BYTES, FeedFile, codecs_to_try, decodes


class Joiner:
    def __init__(self, settings: RecordSettings) -> None:
        self._settings = settings
        self._first: RecordFormat | None = None  # of the first page that had records
        self._syntax = ""  # of that page
        self.header = b""  # to stand above the rows of all pages
        self.count = 0  # of the records so far

    def lines_of(self, page: FeedFile) -> Generator[bytes, None, None]:
        """Raises UnreadableRecords, also for a page that is of another kind than the first."""
        if not page.head.strip():
            return
        syntax, count_before = syntax_of(page), self.count
        if self._first and syntax != self._syntax:
            raise UnreadableRecords("it has another format than the first page")
        with closing(self._open(page, syntax)) as reading:
            format = reading.format
            if not self._first and _is_empty_envelope(format, self._settings):
                return
            codec = ANY_BYTES if self._keeps_bytes(format, page) else "utf-8"
            if isinstance(format, Table) and not self._first:
                above_rows = format.text.head[: format.layout.start]
                self.header = _in_codec(above_rows.removesuffix(b"\n") + b"\n" if above_rows else b"", codec)
            for batch in reading.batches():
                if self._first and self.count == count_before:
                    self._require_same_table(format, batch)
                self.count += len(batch.raws)
                if isinstance(format, Table):
                    yield _in_codec(b"".join(batch.raws), codec)
                else:
                    yield _json_lines(format, batch)
            if isinstance(format, Table) and _is_cut_off(format):
                raise UnreadableRecords("its last row is cut off")
            if self._first:
                _require_same_document(format, self._first, has_records=self.count > count_before)
            elif self.count:
                self._first, self._syntax = format, syntax

    def _open(self, page: FeedFile, syntax: str) -> Reading:
        """A table that is in no known encoding is read byte for byte, as it would be delivered without pages."""
        usual = self._first.envelope if self._first else None
        if syntax == "text" and not any(decodes(page, one) for one in codecs_to_try(page, self._settings.encoding)):
            reading = resolve(page, self._settings, usual, codec=ANY_BYTES, first_page=self._first)
            if isinstance(reading.format, Table):
                return reading
        return resolve(page, self._settings, usual, first_page=self._first)

    def _keeps_bytes(self, format: RecordFormat, page: FeedFile) -> bool:
        return format.text.codec == ANY_BYTES and ANY_BYTES not in codecs_to_try(page, self._settings.encoding)

    def _require_same_table(self, format: RecordFormat, first_batch: RecordBatch) -> None:
        """A notice such as "Try again later" would pass for a row of one cell."""
        if isinstance(format, Table) and isinstance(self._first, Table):
            is_notice = not format.layout.start and format.count_misfits(first_batch) == len(first_batch.raws)
            if is_notice or format.names != self._first.names:
                raise UnreadableRecords("it has other columns than the first page")


def _is_cut_off(page: Table) -> bool:
    """In the joined table, that row would be just a short one. Other short rows show that it is normal here."""
    if page.text.tail.endswith(b"\n") or page.last_row_is_whole():
        return False
    return sum(map(page.count_misfits, page.split())) == 1


def _is_empty_envelope(page: RecordFormat, settings: RecordSettings) -> bool:
    """Without an earlier page to go by, {"@odata.context": "...", "value": []} would be read as one record."""
    document = page.whole() if isinstance(page, NestedFormat) and page.name == "json" and not page.lists else None
    if not isinstance(document, dict):
        return False
    return [] in document.values() and not any(find_name(document, one) for one in (*settings.key_fields, "id", "sku"))


def _require_same_document(page: RecordFormat, first: RecordFormat, has_records: bool) -> None:
    """{"message": "Slow down"} has no records, but must not count as the end of the feed."""
    if not (isinstance(page, NestedFormat) and page.envelope and first.envelope) or has_records:
        return
    document = page.whole() if page.kind == "JSON" and not page.lists else None
    usual_names = {*first.envelope.names, *(path.partition("/")[0] for path in first.lists)}
    has_other_names = isinstance(document, dict) and not usual_names.issuperset(document)
    if document not in ([], {}) and (has_other_names or page.envelope.root != first.envelope.root):
        raise UnreadableRecords("it has no records, and is another kind of document than the first page")


def _in_codec(text: bytes, codec: str) -> bytes:
    return text if codec == "utf-8" else text.decode().encode(codec)


def _json_lines(format: RecordFormat, batch: RecordBatch) -> bytes:
    """An object of JSON keeps its spelling, so that 19.90 does not become 19.9."""
    if format.name in ("json", "json lines") and not batch.is_lax and all(raw[:1] == b"{" for raw in batch.raws):
        lines = [msgspec.json.format(raw, indent=-1) if b"\n" in raw or b"\r" in raw else raw for raw in batch.raws]
    else:
        texts = (json.dumps(record, ensure_ascii=False, separators=(",", ":")) for record in format.parse(batch))
        lines = [text.encode(errors="backslashreplace") for text in texts]  # for half of a surrogate pair
    return b"\n".join(lines) + b"\n"

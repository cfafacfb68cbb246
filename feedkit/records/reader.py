"""Reads records for the checks, also from a file that is damaged or undecoded. Runs on the thread that iterates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from feedkit.records import json_records, lists, tables, xml_records
from feedkit.records.limits import LONGEST_CHECKED_RECORD, UnreadableRecords
from feedkit.records.outline import RecordPath
from feedkit.records.shape import Record, Shape
from feedkit.records.survey import table_layout
from feedkit.records.text import FeedText


def read_records(text: FeedText, shape: Shape, paths: Sequence[RecordPath]) -> Iterator[Record]:
    """The records of a file that has this shape; in XML or JSON, those at `paths`.

    Raises UnreadableRecords where it can't go on. Errors in XML are passed over, which may lose text;
    `shape.parses` says whether there are any.
    """
    if shape.format == "xml":
        return (record for _, record in xml_records.read(text, paths, LONGEST_CHECKED_RECORD, strict=False))
    if shape.format in ("json", "json lines"):
        return (record for _, record in json_records.read(text, paths, LONGEST_CHECKED_RECORD))
    if shape.format == "list":
        return lists.records(text)
    if shape.format == "table" and (layout := table_layout(text, shape)):
        return tables.records(text, layout)
    raise UnreadableRecords("it has no records")

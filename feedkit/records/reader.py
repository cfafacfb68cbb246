"""Reads a feed's records one by one, in bounded memory. Runs on the thread that iterates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from feedkit.records import json_feeds, lists, tables, xml_feeds
from feedkit.records.limits import UnreadableRecords
from feedkit.records.shape import Shape
from feedkit.records.survey import table_layout
from feedkit.records.text import FeedText

Record = dict[str, Any]


def read_records(text: FeedText, shape: Shape) -> Iterator[Record]:
    """The records of a file that has this shape. Raises UnreadableRecords where it can't go on.

    Errors in XML are passed over, which may lose text; `shape.parses` says whether there are any.
    """
    if shape.format == "xml":
        return xml_feeds.records(text, shape.path)
    if shape.format in ("json", "json lines"):
        return json_feeds.records(text, shape.path)
    if shape.format == "list":
        return lists.records(text)
    if shape.format == "table" and (layout := table_layout(text, shape)):
        return tables.records(text, layout)
    raise UnreadableRecords("it has no records")

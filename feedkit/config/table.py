"""Reads feeds' settings from a CSV file or a workbook, with a row for each feed. Runs on the caller's thread."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from typing import BinaryIO

import attrs

from feedkit.config.problems import SERVED_KEYS
from feedkit.config.table_rows import FeedRow, FeedTable
from feedkit.errors import ConfigError
from feedkit.records.description import MOST_COMMON_ENCODING, suggested_encoding
from feedkit.records.formats.base import RecordBatch
from feedkit.records.formats.table import Table
from feedkit.records.limits import UndecodableText, UnreadableRecords
from feedkit.records.reading import resolve
from feedkit.records.settings import RecordSettings
from feedkit.records.text import FeedFile
from feedkit.settings.feed import feed_id_of

LARGEST = 64 << 20  # bytes

_INVISIBLE = "\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"  # as pasted with an id or an address


def read_table(source: BinaryIO) -> FeedTable:
    """Raises ConfigError if it is no table of feeds."""
    if len(data := source.read(LARGEST + 1)) > LARGEST:
        raise ConfigError(f"it is larger than {LARGEST >> 20} MiB")
    file = FeedFile(data)
    # Excel saves CSV in this encoding in the West. Any other guess could turn an id into another.
    encoding = MOST_COMMON_ENCODING if suggested_encoding(file, None) == MOST_COMMON_ENCODING else None
    try:
        with closing(resolve(file, RecordSettings(key="id", encoding=encoding))) as reading:
            if not isinstance(table := reading.format, Table):
                raise ConfigError("it is no table with a column `id`", advice="save it as CSV or xlsx")
            return _gathered(_rows_of(table), table.text.tail.endswith(b"\n"))
    except UndecodableText as error:
        raise ConfigError(f"line {error.line} is not UTF-8", advice="save it as CSV UTF-8, or as xlsx") from None
    except UnreadableRecords as error:
        raise ConfigError(error.finding) from None


def _rows_of(table: Table) -> Iterator[tuple[str, FeedRow]]:
    """Each with its id, which may be empty."""
    keys = [_key_of(name) for name in table.layout.header]
    for key in {"id"} | SERVED_KEYS:
        if keys.count(key) > 1:
            raise ConfigError(f"it has two columns `{key}`")
    if "id" not in keys:
        raise ConfigError("it has no column `id`")
    text, line, offset = b"".join(table.text.chunks()), 1, 0
    for batch in table.split():
        for raw, start in zip(batch.raws, batch.offsets(), strict=True):
            line, offset = line + text.count(b"\n", offset, start), start
            [record] = table.parse(RecordBatch([raw]))
            cells = {key: _cleaned(key, record.get(name, "")) for key, name in zip(keys, table.names, strict=True)}
            has_more_cells = not record.keys() <= set(table.names)
            problem = batch.problem or ("it has more cells than the header" if has_more_cells else "")
            yield (
                cells["id"],
                FeedRow(line, {key: one for key, one in cells.items() if one and key in SERVED_KEYS}, problem),
            )


def _gathered(found: Iterator[tuple[str, FeedRow]], ends_in_line_break: bool) -> FeedTable:
    rows: dict[str, FeedRow] = {}
    without_id = []
    for feed_id, row in found:
        try:
            earlier = rows.setdefault(feed_id_of(feed_id), row)
        except ConfigError as error:
            if feed_id or row.cells or row.problem:  # otherwise it is a remark in another column
                problem = row.problem or (error.finding if feed_id else "its `id` is empty")
                without_id.append(attrs.evolve(row, problem=problem))
            continue
        if (earlier.cells, earlier.problem) != (row.cells, row.problem):
            rows[feed_id] = attrs.evolve(earlier, problem=f"its id comes again on line {row.line}, with other settings")
    return FeedTable(rows, tuple(without_id), ends_in_line_break)


def _key_of(column: str) -> str:
    """Of a column such as "Max size"."""
    return re.sub(r"[\s-]+", "_", _cleaned("", column)).lower()


def _cleaned(key: str, cell: str) -> str:
    """A password may begin or end with a space."""
    return cell if key == "password" and cell.strip() else cell.strip().strip(_INVISIBLE).strip()

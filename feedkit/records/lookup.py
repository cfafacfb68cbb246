"""Finds the record that has a given key, and parses hardly any other."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from feedkit._util.search import contains
from feedkit.records import keys
from feedkit.records.formats.base import KnownRecords, Record, RecordBatch
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reading import Reading


class _RecordsWithout(KnownRecords):
    """Those that lack these bytes need not be proved readable."""

    def __init__(self, needle: bytes) -> None:
        super().__init__()
        self._needle = needle

    def unknown_in(self, batch: RecordBatch) -> list[bytes]:
        may_have_it = not batch.source or contains(batch.source, self._needle)
        return [raw for raw in batch.raws if self._needle in raw] if may_have_it else []


def find_record(reading: Reading, key: Sequence[object], *, is_quick: bool) -> Record | None:
    """`key` has a value for each of the key's fields. As in a diff, the last record with it counts.

    Values are compared as text, since a command line can't tell 17 from "17". If it `is_quick`, it overlooks a record
    whose key has a plain letter or digit written as an escape, such as `&#65;`. Raises UnreadableRecords.
    """
    wanted = list(map(_as_text, key))
    own = [part for part, field in zip(wanted, reading.settings.key_fields, strict=True) if field != keys.LIST_FIELD]
    needle = max(re.findall(r"[A-Za-z0-9]+", " ".join(own) if is_quick else ""), key=len, default="").encode()
    end, found = _end_of_last(needle, reading) if needle else math.inf, None
    if end is None:
        return None
    others = _RecordsWithout(needle)
    for batch in reading.batches(others):
        if batch.offset > end:
            break
        if not (raws := others.unknown_in(batch)):
            continue
        some = RecordBatch(raws, list_name=batch.list_name, known_offsets=[batch.offset] * len(raws))
        for raw, one in zip(some.raws, reading.keys(some), strict=True):
            if one is not None and all(map(_is_written_as, one if isinstance(one, tuple) else [one], wanted)):
                found = raw
    return None if found is None else reading.format.parse(RecordBatch([found]))[0]


def require_keys(reading: Reading) -> None:
    """Raises UnreadableRecords if there are records, and none has a key. It stops at the first one that has."""
    has_records = False
    for batch in reading.batches():
        if any(one is not None for one in reading.keys(batch)):
            return
        has_records = True
    if has_records:
        raise UnreadableRecords("no record has a key")


def _end_of_last(needle: bytes, reading: Reading) -> int | None:
    """An offset in the text after which the needle does not stand. None if it stands nowhere."""
    text, offset, end, before = reading.format.text, 0, None, b""
    for chunk in text.file.chunks() if text.codec == "utf-8" else text.chunks():  # its text is no longer than the file
        offset += len(chunk)
        if contains(chunk, needle) or needle in before + chunk[: len(needle)]:
            end = offset
        before = (before + chunk[-len(needle) :])[-len(needle) :]
    return end


def _is_written_as(value: object, text: str) -> bool:
    """The number 2.0 is both "2" and "2.0"."""
    return text == _as_text(value) or (isinstance(value, float) and text == repr(value))


def _as_text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else keys.canonical(value)

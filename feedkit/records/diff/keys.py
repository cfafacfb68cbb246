"""Says what a record's key is, and when two keys or two records are the same. Any thread may use this module."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable
from typing import Any

from feedkit.records.limits import UnreadableRecords
from feedkit.records.shape import Record

KeyValue = str | int | float

MOST_LISTED_FIELDS = 40


def key_of(record: Record, key: str, line: int | None = None) -> KeyValue:
    """An XML attribute may be named with or without its @. An element that has attributes counts by its text."""
    name = key if key in record else f"@{key}"
    if name not in record:
        raise lacks_key("the record", key, record, line)
    value = record[name]
    if isinstance(value, dict):
        value = value.get("#text", value)
    if value is None or value == "":
        raise UnreadableRecords(f"the key {key!r} is empty", line)
    if isinstance(value, bool) or not isinstance(value, KeyValue):
        raise UnreadableRecords(f"the key {key!r} is not a single text or number", line)
    return value


def lacks_key(subject: str, key: str, fields: Iterable[str], line: int | None) -> UnreadableRecords:
    names = [repr(name[:60]) for name in itertools.islice(fields, MOST_LISTED_FIELDS + 1)]
    listed = ", ".join(names[:MOST_LISTED_FIELDS]) + (" and more" if len(names) > MOST_LISTED_FIELDS else "")
    return UnreadableRecords(f"{subject} lacks the key {key!r}; its fields are {listed or 'none'}", line)


def key_bytes(value: KeyValue) -> bytes:
    """Equal for equal keys. The number 1 is not the text "1"."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return b"\xff" + canonical(value)  # UTF-8 never has this byte


def canonical(value: Any) -> bytes:
    """Equal for equal values. The order of fields does not count, and 1.0 is 1, but true is not."""
    return json.dumps(_with_whole_numbers(value), sort_keys=True).encode()


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: inner if type(inner) is str else _with_whole_numbers(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_same(one: Any, other: Any) -> bool:
    if one != other:
        return False
    return isinstance(one, str) or canonical(one) == canonical(other)  # to Python, True is 1


def changed_fields(old: Record, new: Record) -> list[str]:
    """Those that differ, or that only one of the two has."""
    return [name for name in new | old if name not in old or name not in new or not is_same(old[name], new[name])]

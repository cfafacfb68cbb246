"""The limits that keep time and memory bounded while a feed is read. Any thread may use this module."""

from __future__ import annotations

from feedkit.errors import InvalidContent

DEEPEST = 256  # levels of nesting; libxml2 has the same limit
LONGEST_VALUE = 10_000_000  # bytes in a JSON string, or an XML tag, comment or CDATA section; also as in libxml2
MOST_XML_NAMES = 100_000  # different names of elements and attributes, all of which libxml2 keeps
LONGEST_RECORD = 10_000_000  # bytes in a record that is built in memory
LONGEST_CHECKED_RECORD = 2_000_000  # the same for the checks, which many workers run at once
MOST_ATTRIBUTES = 1000  # of one XML element that are read

_ADVICE = "ask the supplier, or set `strict = false` to take it unchecked"


class UnreadableRecords(Exception):
    """The rest of a feed can't be read as records. The text gives the reason, and never quotes a value."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason if line is None else f"line {line}: {reason}")


def too_deep(kind: str) -> InvalidContent:
    return InvalidContent(f"the {kind} is nested more than {DEEPEST} levels deep; {_ADVICE}")


def value_too_long(kind: str) -> InvalidContent:
    return InvalidContent(f"the {kind} has a single value of more than {LONGEST_VALUE // 10**6} MB; {_ADVICE}")


def too_many_names() -> InvalidContent:
    return InvalidContent(f"the XML has more than {MOST_XML_NAMES:,} different names; {_ADVICE}")


def root_too_late(size: int) -> InvalidContent:
    return InvalidContent(f"the XML has no root element in its first {size // 1024} KiB; {_ADVICE}")


def record_too_long(limit: int, line: int | None = None) -> UnreadableRecords:
    return UnreadableRecords(f"a record is longer than {limit // 10**6} MB", line)


def record_too_deep(line: int) -> UnreadableRecords:
    return UnreadableRecords(f"it is nested more than {DEEPEST} levels deep", line)


def without_advice(refusal: InvalidContent) -> UnreadableRecords:
    """For a version that is stored already, so that the advice on how to get it stored does not apply."""
    return UnreadableRecords(str(refusal).removesuffix(f"; {_ADVICE}"))

"""The limits that keep time and memory bounded while a feed is read, and the errors of reading."""

from __future__ import annotations

DEEPEST = 256  # levels of nesting; libxml2 has the same limit
LONGEST_VALUE = 10_000_000  # bytes in a JSON string, or an XML tag, comment or CDATA section; also as in libxml2
LONGEST_RECORD = 10_000_000  # bytes
MOST_PARTS = 250_000  # separators, commas or tags in one record; each becomes an object of about 100 bytes
MOST_ATTRIBUTES = 1000  # of one XML element; lxml's time grows with the square of their number
DEEPEST_TEXT = 20  # XML elements inside each other that have text beside children; each level repeats the inner text

TOO_LONG = f"a record is longer than {LONGEST_RECORD // 10**6} MB"
TOO_MANY_PARTS = f"a record has more than {MOST_PARTS:,} cells, values or tags"


class UnreadableRecords(Exception):
    """The rest of a feed can't be read as records. The text gives the reason, and never quotes a value."""

    def __init__(self, reason: str, line: int | None = None, advice: str = "") -> None:
        self.reason, self.line, self.advice = reason, line, advice
        self.finding = reason if line is None else f"line {line}: {reason}"
        super().__init__(f"{self.finding}; {advice}" if advice else self.finding)


class UndecodableText(UnreadableRecords):
    """The feed needs the setting `encoding`, or another value for it."""


class BadSyntax(UnreadableRecords):
    """The brackets or tags around the records are wrong."""


class CutOff(BadSyntax):
    """XML or JSON ends before all of its brackets or tags are closed."""


class DataAfterEnd(BadSyntax):
    """XML or JSON is whole, and is followed by something else."""


class PastLimit(UnreadableRecords):
    """The checks refuse such a file."""


def too_deep(kind: str) -> PastLimit:
    return PastLimit(f"the {kind} is nested more than {DEEPEST} levels deep")


def value_too_long(kind: str) -> PastLimit:
    return PastLimit(f"the {kind} has a single value of more than {LONGEST_VALUE // 10**6} MB")

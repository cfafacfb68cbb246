"""A version's shape: the few facts by which the next download is judged. Any thread may use this module."""

from __future__ import annotations

import json
import unicodedata
from typing import Any, Literal

import attrs

from feedkit._util.frozen import frozen_for_mypy

Record = dict[str, Any]
FeedFormat = Literal["opaque", "xml", "json", "json lines", "table", "list"]

# Raise this when a fact changes its meaning or its default. Stored shapes are then worked out again from their files.
REVISION = 1
MOST_FIELDS = 100
MOST_LISTS = 20


@attrs.frozen
class ParseResult:
    """What a parser found in a whole file."""

    parses: bool = True
    ends_inside: bool = False
    documents: int = 1


@frozen_for_mypy(kw_only=True)
class Shape:
    """It is stored with the feed, so its size is bounded. The attribute names are the keys of the stored JSON."""

    format: FeedFormat
    has_records: bool = False  # at least one, with a value
    count: int | None = None  # of the records; known for small files only
    fields: tuple[str, ...] = ()  # those that most records have; none for a table that may have no header
    match_date: float | None = None  # of the source's file, if a pattern picked it
    start_hash: int = 0  # of the first records; set only with `allow_empty`
    # XML and JSON
    root: str = ""  # the root element's name, or "object" or "array"
    path: tuple[str, ...] = ()  # from the root to the records
    top_names: tuple[str, ...] = ()  # of the root's children
    lists: tuple[tuple[str, ...], ...] = ()  # the paths of all lists, such as a shop's categories
    # Tables and plain lists
    width: int = 0
    wordiness: int = 0  # see lists.py
    ends_with_line_break: bool = True
    is_log: bool = False
    # Signs of a poor version: one that is damaged, or is a notice
    is_notice: bool = False  # a message in place of the feed, such as "Try again later"
    parses: bool = True
    last_row_is_whole: bool = True
    has_nul_run: bool = False
    has_diagnostics: bool = False

    @property
    def is_damaged(self) -> bool:
        return self.has_nul_run or self.has_diagnostics or not (self.parses and self.last_row_is_whole)

    def to_json(self) -> str:
        """Facts that have their default are left out, as the text is written with each change of the feed's row."""
        facts = {name: value for name, default in _DEFAULTS if (value := getattr(self, name)) != default}
        return _to_json({"revision": REVISION, **facts})

    @classmethod
    def from_json(cls, text: str | None) -> Shape | None:
        """None if there is none, or another revision wrote it."""
        try:
            facts = json.loads(text or "{}")
            if facts.pop("revision", None) != REVISION:
                return None
            for name in "fields", "path", "top_names":
                facts[name] = tuple(facts.get(name, ()))
            facts["lists"] = tuple(map(tuple, facts.get("lists", ())))
            return cls(**facts)
        except (ValueError, TypeError, KeyError, AttributeError):
            return None


_DEFAULTS = [(fact.name, fact.default) for fact in attrs.fields(Shape)]
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def field_key(name: str) -> str:
    """What stays of a field's name when it is saved with another case, spacing or XML prefix."""
    if name.isascii() and name.isalnum():  # as most are
        return name[:200].lower()
    plain = unicodedata.normalize("NFC", name[:200].rpartition(":")[2] or name[:200]).casefold()
    return "".join(filter(str.isalnum, plain))

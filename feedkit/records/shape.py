"""A version's shape: the few facts that are stored with it, so that they outlast its file. Any thread may use this."""

from __future__ import annotations

import json
from contextlib import suppress

import attrs

from feedkit.records.settings import Envelope

# Raise this when a fact changes its meaning or its default. The facts are then worked out again from the files.
REVISION = 2
MOST_FIELDS = 100
MOST_LISTS = 20


@attrs.frozen(kw_only=True)
class Shape:
    """The attribute names are the keys of the stored JSON."""

    format: str  # a format's name, "opaque", or "text" if nobody has looked whether it is a table
    match_date: float | None = None  # of the source's file, if a pattern picked it
    has_next_page: bool = False  # which was not fetched
    is_joined: bool = False  # from several pages
    count: int | None = None  # of the records, if they were counted
    fields: tuple[str, ...] = ()  # those that most records have; none if they have no names of their own
    root: str = ""  # these two are an Envelope
    names_beside: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # of the lists that hold the records
    # Damage
    parses: bool = True
    decodes: bool = True  # as it says of itself, without the setting `encoding`
    has_nul_run: bool = False
    has_diagnostics: bool = False
    revision: int = 0

    @property
    def envelope(self) -> Envelope | None:
        return Envelope(self.root, self.names_beside) if self.root else None

    def to_json(self) -> str:
        """Facts that have their default are left out, as the text is written with each change of the feed's row."""
        facts = {name: value for name, default in _DEFAULTS.items() if (value := getattr(self, name)) != default}
        return json.dumps(facts, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | None) -> Shape | None:
        """Of another revision, it has the facts that still exist."""
        with suppress(ValueError, TypeError, AttributeError):
            facts = {name: value for name, value in json.loads(text or "{}").items() if name in _DEFAULTS}
            facts |= {name: tuple(value) for name, value in facts.items() if isinstance(value, list)}
            return cls(**facts)
        return None


_DEFAULTS = {fact.name: fact.default for fact in attrs.fields(Shape)}

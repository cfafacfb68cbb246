"""The settings that say how a feed's records are read. They are stored with the feed, so a reader needs no config."""

from __future__ import annotations

import attrs

KeySetting = str | tuple[str, ...]  # with a tuple of fields, each key is a tuple

DEFAULT_MAX_LEFT_OUT = 0.1


@attrs.frozen(kw_only=True)
class RecordSettings:
    """Each is None if it is not set. docs/records.md explains them."""

    key: KeySetting | None = None
    encoding: str | None = None
    records: tuple[str, ...] | None = None
    separator: str | None = None
    ignore_fields: tuple[str, ...] | None = None
    max_left_out: float | None = None

    @property
    def ignored(self) -> tuple[str, ...]:
        return self.ignore_fields or ()

    @property
    def key_fields(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else self.key or ()

    @property
    def share_that_may_be_left_out(self) -> float:
        return DEFAULT_MAX_LEFT_OUT if self.max_left_out is None else self.max_left_out


RECORD_KEYS = tuple(attrs.fields_dict(RecordSettings))
NONE_SET = RecordSettings()


@attrs.frozen
class Envelope:
    """What stands around the list of records in XML or JSON.

    A document that has nothing but a part of the feed's usual envelope is an empty export, and not a single record.
    """

    root: str  # the root element's name, or "object" or "array"
    names: tuple[str, ...]  # of the root's first children

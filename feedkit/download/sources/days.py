"""Chooses the day for a location that has `{date:...}` in it. Runs on a worker thread."""

from __future__ import annotations

import datetime
import time
import zlib
from contextlib import suppress

from feedkit.feed_state import NOTE_PREFIX
from feedkit.settings.feed import Settings


def note_key(settings: Settings) -> str:
    """The name under which the day is stored. A `uri=` has its own, so that it can't erase the feed's day."""
    return f"{NOTE_PREFIX}day" if settings.location == settings.configured_location else f"{NOTE_PREFIX}day of uri"


def days_to_try(settings: Settings, stored_note: str) -> list[datetime.date]:
    """Return today and the day before, but no day before the one in `stored_note`."""
    today = datetime.datetime.fromtimestamp(time.time(), settings.timezone).date()
    yesterday = today - datetime.timedelta(days=1)
    stored = _noted_day(settings, stored_note)
    if stored and stored >= today:
        return [stored]
    return [today] if _same_file(settings, today, yesterday) else [today, yesterday]


def is_noted_file(settings: Settings, stored_note: str, day: datetime.date) -> bool:
    """Whether this day's file is the one that `stored_note` was stored with."""
    stored = _noted_day(settings, stored_note)
    return stored is not None and _same_file(settings, stored, day)


def note(settings: Settings, day: datetime.date) -> str:
    """The text to store with that day's file. Its hash of host and path makes it void if `location` is changed."""
    without_query = settings.location.url.partition("?")[0]  # where a key may be rotated
    return f"{zlib.crc32(without_query.encode()) & 0xFFFFFF:x} {day}"


def _same_file(settings: Settings, one: datetime.date, other: datetime.date) -> bool:
    """A location may name only the month."""
    return settings.on(one).location == settings.on(other).location


def _noted_day(settings: Settings, stored_note: str) -> datetime.date | None:
    with suppress(ValueError):
        day = datetime.date.fromisoformat(stored_note.partition(" ")[2])
        if stored_note == note(settings, day):
            return day
    return None

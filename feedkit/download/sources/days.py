"""Chooses the day for a location that has `{date:...}` in it. Runs on a worker thread."""

from __future__ import annotations

import datetime
import time
import zlib
from contextlib import suppress

from feedkit.feed_state import NOTE_PREFIX
from feedkit.settings.feed import Settings

DAY_NOTE = f"{NOTE_PREFIX}day"


def days_to_try(settings: Settings, stored_note: str) -> list[datetime.date]:
    """Return today and the day before, but no day before the stored one. `stored_note` is what `note` gave for that."""
    today = datetime.datetime.fromtimestamp(time.time(), settings.timezone).date()
    yesterday = today - datetime.timedelta(days=1)
    stored = _noted_day(settings, stored_note)
    if stored and stored >= today:
        return [stored]
    is_another_file = settings.on(yesterday).location != settings.on(today).location  # it may name only the month
    return [today, yesterday] if is_another_file else [today]


def note(settings: Settings, day: datetime.date) -> str:
    """Return the text to store with that day's file. It has a hash of the location, as another one starts afresh."""
    return f"{zlib.crc32(settings.location.url.encode()) & 0xFFFFFF:x} {day}"


def _noted_day(settings: Settings, stored_note: str) -> datetime.date | None:
    with suppress(ValueError):
        day = datetime.date.fromisoformat(stored_note.partition(" ")[2])
        if stored_note == note(settings, day):
            return day
    return None

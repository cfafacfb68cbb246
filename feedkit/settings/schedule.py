"""Reads the `schedule` setting, a cron expression, and finds its next time. Any thread may use it."""

from __future__ import annotations

import datetime
import functools
import time

from cronsim import CronSim, CronSimError

from feedkit.settings import values

LONGEST = 500  # characters
NEVER = 32_503_680_000.0  # the year 3000, which unlike infinity can be stored and shown as a date
SHORT_FORMS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
EXPECTED = 'must be a cron expression of minute, hour, day, month and weekday, such as "10 3 * * *"'


def expression(value: object) -> str:
    if not isinstance(value, str) or len(value) > LONGEST:
        raise ValueError(EXPECTED)
    text = " ".join(values.line(value).split())
    return _checked(SHORT_FORMS.get(text.lower(), text))


@functools.lru_cache(4096)
def _checked(text: str) -> str:
    if len(text.split()) != 5:  # cron programs disagree on where a sixth field goes
        raise ValueError(EXPECTED)
    try:
        if has_a_time(text, datetime.timezone.utc):
            return text
    except CronSimError as error:
        raise ValueError(f"{EXPECTED} ({str(error).lower()})") from None
    raise ValueError(f"{EXPECTED} (this one names no time)")


@functools.lru_cache(4096)
def has_a_time(text: str, zone: datetime.tzinfo) -> bool:
    """False also if all of its times are in the hour that the change to summer time skips."""
    return next_time(text, zone, time.time()) != NEVER


def next_time(text: str, zone: datetime.tzinfo, after: float) -> float:
    """The first of the expression's times that is later than `after`, both in Unix seconds."""
    return _next_after_minute(text, zone, after // 60 * 60)


@functools.lru_cache(4096)  # the feeds of a sweep mostly share their schedule and their minute
def _next_after_minute(text: str, zone: datetime.tzinfo, minute: float) -> float:
    times = (one.timestamp() for one in CronSim(text, datetime.datetime.fromtimestamp(minute, zone)))
    # In the hour that a change from summer time repeats, CronSim may begin with a time in that hour's first run.
    return next((one for one in times if one > minute), NEVER)

"""Remembers each feed's failures and new versions for 30 days, for `get_attempts(since=...)`.

The table `attempts` has only a feed's last 20 downloads, most of which change nothing. An event has the same number as
its row there. One `Events` lives for one transaction, on the thread that began it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import attrs

from feedkit import status
from feedkit.cache.catalog import rows
from feedkit.cache.catalog.rows import DamagedRow, key
from feedkit.cache.db.base import MOST_VALUES, Transaction, insert, marks, parts
from feedkit.cache.db.migrations import IS_EVENT, TABLES
from feedkit.feed_state import Feed, Outcome
from feedkit.status import Attempt, Final

KEEP_SECONDS = 30 * 86400
MOST_OF_A_KIND = 5000  # a feed's failures, and apart from those its versions
TRIM_EVERY = 20  # downloads of a feed


@attrs.frozen
class _Event:
    """A new version, or the last of `count` downloads in a row that failed alike."""

    attempt: str  # as JSON
    count: int
    first_date: str
    failed: bool


class Events:
    def __init__(self, transaction: Transaction) -> None:
        self._execute, self._now, self._format = transaction.execute, transaction.now, transaction.format
        self._new: dict[tuple[str, int], _Event] = {}  # by the feed's stored id, and the number
        self._to_trim: dict[str, int] = {}  # a feed's stored id -> how many downloads it has had

    def note(self, feed: Feed, outcome: Outcome, attempt: str) -> None:
        """The feed's download number `feed.attempts` has ended. `feed.last` is still the one before."""
        stored_id, failed = key(feed.feed_id), outcome.error_code is not None
        if feed.attempts % TRIM_EVERY == 0:
            self._to_trim[stored_id] = feed.attempts
        if not (failed or outcome.changed):
            return
        event = _Event(attempt, 1, outcome.status["date"], failed)
        repeats = feed.last and _same_failure(feed.last, outcome.status)
        if repeats and (earlier := self._take(stored_id, feed.attempts - 1)):
            event = attrs.evolve(event, count=earlier.count + 1, first_date=earlier.first_date)
        self._new[stored_id, feed.attempts] = event

    def _take(self, stored_id: str, number: int) -> _Event | None:
        """Remove that event, and return it."""
        if event := self._new.pop((stored_id, number), None):
            return event
        where, values = "feed_id = ? AND number = ?", [stored_id, number]
        for row in self._execute(f"SELECT attempt, count, first_date FROM events WHERE {where}", values):
            self._execute(f"DELETE FROM events WHERE {where}", values)
            with suppress(DamagedRow):
                entry = rows.read_event(*row)
                return _Event(row[0], entry["count"], entry["first_date"], failed=True)
        return None

    def flush(self) -> None:
        new, self._new = self._new, {}
        new_rows = [
            (*at, one.attempt, one.count, one.first_date, int(one.failed), self._now) for at, one in new.items()
        ]
        insert(self._execute, "events", new_rows, "ON CONFLICT (feed_id, number) DO NOTHING")
        to_trim, self._to_trim = self._to_trim, {}
        for part in parts(list(to_trim), MOST_VALUES):
            sql = f"DELETE FROM events WHERE date < ? AND feed_id IN ({marks(len(part))})"
            self._execute(sql, [self._now - KEEP_SECONDS, *part])
        for stored_id, downloads in to_trim.items():
            if downloads > MOST_OF_A_KIND:
                self._drop_surplus(stored_id, failed=True)
                self._drop_surplus(stored_id, failed=False)

    def _drop_surplus(self, stored_id: str, *, failed: bool) -> None:
        kind, values = "feed_id = ? AND failed = ?", [stored_id, int(failed)]
        last_surplus = f"SELECT number FROM events WHERE {kind} ORDER BY number DESC LIMIT 1 OFFSET {MOST_OF_A_KIND}"
        self._execute(f"DELETE FROM events WHERE {kind} AND number <= ({last_surplus})", values * 2)

    def since(self, feed_id: str, seconds: float) -> list[Attempt]:
        """Newest first. Damaged rows are left out."""
        sql = "SELECT number, attempt, count, first_date FROM events WHERE feed_id = ?"
        if self._format == 1:
            sql = f"SELECT number, attempt, 1, NULL FROM attempts WHERE {IS_EVENT} AND feed_id = ?"
        entries: list[Attempt] = []
        number_before = None  # of the download before the last entry's first
        for number, *row in self._execute(f"{sql} ORDER BY number DESC", [key(feed_id)]):
            with suppress(DamagedRow):
                entry = rows.read_event(*row)
                # The failures that format 1 logged have a row each.
                if number == number_before and _same_failure(entry["status"], entries[-1]["status"]):
                    entries[-1]["count"] += entry["count"]
                    entries[-1]["first_date"] = entry["first_date"]
                else:
                    entries.append(entry)
                number_before = number - entry["count"]
        earliest = status.date(min(max(seconds, self._now - KEEP_SECONDS), rows.YEAR_10000 - 1))
        return [entry for entry in entries if entry["status"]["date"] >= earliest]

    def stored_rows(self, feed_ids: Sequence[str]) -> dict[str, list[Any]]:
        """As they are stored, for `add_stored`."""
        if self._format == 1:
            sql = f"SELECT feed_id, number, attempt, 1, NULL, NULL, NULL FROM attempts WHERE {IS_EVENT} AND {{feeds}}"
        else:
            sql = f"SELECT {TABLES['events']} FROM events WHERE {{feeds}}"
        return rows.by_feed(self._execute, sql, feed_ids)

    def add_stored(self, stored_rows: Sequence[Any]) -> None:
        insert(self._execute, "events", stored_rows)


def _same_failure(one: Final, other: Final) -> bool:
    if one["state"] != "failed" or other["state"] != "failed":
        return False
    return (one["error_code"], one["error_message"]) == (other["error_code"], other["error_message"])

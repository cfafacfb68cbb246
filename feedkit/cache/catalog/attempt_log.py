"""The log of ended downloads: each feed's last 20. Waiters in other processes learn their outcomes from it.

Writers run one at a time, so `seq` is also the order of commits. One `AttemptLog` lives for one transaction, on the
thread that began it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from feedkit.cache.catalog import rows
from feedkit.cache.catalog.events import Events
from feedkit.cache.catalog.rows import DamagedRow, key
from feedkit.cache.db.base import Transaction, insert, parts
from feedkit.errors import DownloadCancelled
from feedkit.feed_state import Ending, Feed, Outcome
from feedkit.status import Attempt, PublishedBy

ATTEMPTS_KEPT = 20


class AttemptLog:
    def __init__(self, transaction: Transaction, events: Events) -> None:
        self._execute, self._events = transaction.execute, events
        self._new_rows: list[tuple[str, int, str | None]] = []

    def add(
        self,
        feed: Feed,
        outcome: Outcome | None,
        duration: float = 0,
        received: int = 0,
        origin: PublishedBy = "download",
    ) -> None:
        """Call it before `feed.last` is changed. An entry without an outcome only has waiters decide again."""
        feed.attempts += 1
        attempt = None
        if outcome:
            attempt = rows.attempt_json(outcome, duration, received, origin)
            self._events.note(feed, outcome, attempt)
        self._new_rows.append((key(feed.feed_id), feed.attempts, attempt))

    def flush(self) -> None:
        new_rows, self._new_rows = self._new_rows, []
        insert(self._execute, "attempts (feed_id, number, attempt)", new_rows)
        old = [(stored_id, number - ATTEMPTS_KEPT) for stored_id, number, _ in new_rows if number > ATTEMPTS_KEPT]
        for part in parts(old, 200):
            match = " OR ".join(["(feed_id = ? AND number = ?)"] * len(part))
            self._execute(f"DELETE FROM attempts WHERE {match}", [value for row in part for value in row])

    def of_feed(self, feed_id: str) -> list[Attempt]:
        """Newest first. Damaged rows are left out."""
        attempts = []
        sql = "SELECT attempt FROM attempts WHERE feed_id = ? AND attempt IS NOT NULL ORDER BY number DESC"
        for (attempt,) in self._execute(sql, [key(feed_id)]):
            with suppress(DamagedRow):
                attempts.append(rows.read_attempt(attempt))
        return attempts

    def failing_since(self, feed: Feed) -> str | None:
        """The date of the streak's first failure. For format 1, of the first that the log still has."""
        if feed.failing_since or not feed.streak:
            return feed.failing_since or None
        statuses = [attempt["status"] for attempt in self.of_feed(feed.feed_id)]
        dates = [one["date"] for one in statuses if one.get("error_code") != DownloadCancelled.code]
        return dates[: feed.streak][-1] if dates else None

    def stored_rows(self, feed_ids: Sequence[str]) -> dict[str, list[Any]]:
        """As they are stored, for `add_stored`."""
        sql = "SELECT feed_id, number, attempt FROM attempts WHERE {feeds} ORDER BY feed_id, number"
        return rows.by_feed(self._execute, sql, feed_ids)

    def add_stored(self, stored_rows: list[Any]) -> None:
        self._new_rows += stored_rows

    def position(self) -> int:
        """That of the last entry that has been flushed."""
        return int(self._execute("SELECT COALESCE(MAX(seq), 0) FROM attempts")[0][0])

    def ended_since(self, position: int) -> tuple[list[Ending], int]:
        """The downloads that ended after this position, and the position of the last of them."""
        endings = []
        found = self._execute("SELECT seq, feed_id, attempt FROM attempts WHERE seq > ? ORDER BY seq", [position])
        for _, stored_id, attempt in found:
            outcome = None
            with suppress(DamagedRow):
                outcome = rows.read_outcome(attempt) if attempt else None
            endings.append(Ending(rows.feed_id_of_key(stored_id), outcome))
        return endings, found[-1][0] if found else position

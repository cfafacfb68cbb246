"""Messages that wait for delivery. They are written in the transaction that they tell of.

Only a feed's first message is stored under its target. The later ones wait under `target + BEHIND` and move up one by
one. That keeps their order, and the query for due messages never has to skip over them.

It runs on whichever thread has the transaction: the commit thread posts, and the delivery threads do the rest.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable

import attrs

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.catalog.rows import key, to_json
from feedkit.cache.db.base import MOST_VALUES, insert, marks, parts
from feedkit.status import Final

LIMIT = 100_000
LONGEST_WAIT = 60  # a message seems to be postponed for longer only if the clock was set back, and is then due
BEHIND = "+"
# The occasions that a receiver may hear of: the end of each acknowledged call, of each download, or a new version.
ON_ACK, ON_DOWNLOAD, ON_VERSION, ON_NOTHING = "ack", "download", "version", "never"

log = logging.getLogger("feedkit")

_LINE = "FROM outbox WHERE target = ? AND feed_id = ?"
_IS_DUE = "target = ? AND due NOT BETWEEN ? AND ?"


@attrs.frozen
class Message:
    seq: int
    target: str
    feed_key: str
    body: str
    tries: int


@attrs.frozen
class Outbox:
    """A target is the fingerprint of a receiver's address, so the address itself is never stored."""

    catalog: Catalog

    def post(self, messages: Iterable[tuple[str, Final]]) -> None:
        rows, lines = [], set()
        for target, status in messages:
            line = target, key(status["feed_id"])
            behind = line in lines or self._has_first(*line)
            lines.add(line)
            rows.append((target + BEHIND * behind, line[1], to_json(status), int(bool(status.get("changed")))))
        if rows:
            insert(self.catalog.execute, "outbox (target, feed_id, body, new_version)", rows)
            self._trim()

    def next_due(self, target: str) -> float | None:
        """Seconds until a message for the target can be tried; None if there is none."""
        execute, now = self.catalog.execute, self.catalog.now
        if execute(f"SELECT 1 FROM outbox WHERE {_IS_DUE} LIMIT 1", self._due_values(target)):
            return 0
        due = execute("SELECT MIN(due) FROM outbox WHERE target = ?", [target])[0][0]
        return None if due is None else float(due - now)

    def due(self, target: str, most: int) -> list[Message]:
        """At most one for each feed. Untried messages come first, so that refused ones can't delay them."""
        columns = "seq, target, feed_id, body, tries"
        sql = f"SELECT {columns} FROM outbox WHERE {_IS_DUE} ORDER BY due, seq LIMIT ?"
        return [Message(*row) for row in self.catalog.execute(sql, [*self._due_values(target), most])]

    def all_for(self, target: str, most: int) -> list[Message]:
        """For alerts, which go out together. Oldest first."""
        sql = "SELECT seq, target, feed_id, body, tries FROM outbox WHERE target = ? ORDER BY seq LIMIT ?"
        return [Message(*row) for row in self.catalog.execute(sql, [target, most])]

    def delivered(self, message: Message) -> None:
        self.catalog.execute("DELETE FROM outbox WHERE seq = ?", [message.seq])
        self._move_up(message.target, message.feed_key)

    def postpone(self, message: Message, seconds: float) -> None:
        sql = "UPDATE outbox SET tries = tries + 1, due = ? WHERE seq = ?"
        self.catalog.execute(sql, [self.catalog.now + seconds, message.seq])

    def hurry(self, target: str) -> None:
        """End the waits of the target's messages."""
        now = self.catalog.now
        self.catalog.execute("UPDATE outbox SET due = ? WHERE target = ? AND due > ?", [now, target, now])

    def leased(self, target: str) -> bool:
        holders = self.catalog.execute("SELECT owner FROM couriers WHERE target = ?", [target])
        return any(self.catalog.alive(owner) for (owner,) in holders)

    def lease(self, target: str, owner: str) -> None:
        """Make `owner` the only one that delivers to the target, while it lives. So no message goes out twice."""
        for other, holder in self.catalog.execute("SELECT target, owner FROM couriers"):
            if not self.catalog.alive(holder):
                self.catalog.execute("DELETE FROM couriers WHERE target = ?", [other])
        insert(self.catalog.execute, "couriers", [(target, owner)])

    def _due_values(self, target: str) -> list[object]:
        return [target, math.nextafter(self.catalog.now, math.inf), self.catalog.now + LONGEST_WAIT]

    def _has_first(self, target: str, feed_key: str) -> bool:
        return bool(self.catalog.execute(f"SELECT 1 {_LINE}", [target, feed_key]))

    def _move_up(self, target: str, feed_key: str) -> None:
        if not self._has_first(target, feed_key):
            sql = f"UPDATE outbox SET target = ? WHERE seq = (SELECT MIN(seq) {_LINE})"
            self.catalog.execute(sql, [target, target + BEHIND, feed_key])

    def _trim(self) -> None:
        """Keep the outbox within LIMIT. The message about each feed's newest version is the last to be dropped."""
        execute = self.catalog.execute
        span = execute("SELECT (SELECT MAX(seq) FROM outbox) - (SELECT MIN(seq) FROM outbox)")[0][0]
        if span < LIMIT or execute("SELECT COUNT(*) FROM outbox")[0][0] <= LIMIT:
            return
        rows = execute("SELECT seq, target, feed_id, new_version FROM outbox ORDER BY seq")
        newest = set({(target.rstrip(BEHIND), feed): seq for seq, target, feed, new in rows if new}.values())
        # The newest tenth is kept. Otherwise a dead receiver's backlog would push out a live one's new messages.
        old = sorted(rows[: len(rows) - LIMIT // 10], key=lambda row: row[3] + (row[0] in newest))
        dropped = old[: len(rows) - LIMIT + LIMIT // 100]  # a little more, so that this is not needed again at once
        for seqs in parts([row[0] for row in dropped], MOST_VALUES):
            execute(f"DELETE FROM outbox WHERE seq IN ({marks(len(seqs))})", seqs)
        for _, target, feed_key, _ in dropped:
            if not target.endswith(BEHIND):
                self._move_up(target, feed_key)
        log.error(
            "the outbox is over its limit of %d messages, so %d were dropped, %d of them about a new version; "
            "bring their receiver back",
            *(LIMIT, len(dropped), sum(row[3] for row in dropped)),
        )

"""Messages that wait for delivery. They are written in the transaction that they tell of."""

from __future__ import annotations

import logging
from collections.abc import Iterable

import attrs

from feedkit.cache.catalog import Catalog, key, to_json
from feedkit.status import Final

LIMIT = 100_000
log = logging.getLogger("feedkit")


@attrs.frozen
class Message:
    seq: int
    body: str
    tries: int


@attrs.frozen
class Outbox:
    """A target is the fingerprint of a receiver's address, so the address itself is never stored."""

    catalog: Catalog

    def post(self, messages: Iterable[tuple[str, Final]]) -> None:
        rows = [(to, key(s["feed_id"]), to_json(s), int(bool(s.get("changed")))) for to, s in messages]
        if rows:
            self.catalog.insert("outbox (target, feed_id, body, new_version)", rows)
            self._trim()

    def _trim(self) -> None:
        execute = self.catalog.execute
        span = execute("SELECT (SELECT MAX(seq) FROM outbox) - (SELECT MIN(seq) FROM outbox)")[0][0]
        if span >= LIMIT and (excess := execute("SELECT COUNT(*) FROM outbox")[0][0] - LIMIT) > 0:
            excess += LIMIT // 100  # so that this is not needed again at once
            oldest = "SELECT seq FROM outbox ORDER BY new_version, seq LIMIT ?"
            execute(f"DELETE FROM outbox WHERE seq IN ({oldest})", [excess])
            log.error("over %d messages wait for a receiver; dropped the %d least important", LIMIT, excess)

    def next_due(self, target: str) -> float | None:
        """Seconds until a message for the target can be tried; None if there is none."""
        due = self.catalog.execute(f"SELECT MIN(due) {_FIRST_OF_EACH_FEED}", [target])[0][0]
        return None if due is None else max(0.0, due - self.catalog.now)

    def due(self, target: str, most: int) -> list[Message]:
        sql = f"SELECT seq, body, tries {_FIRST_OF_EACH_FEED} AND due <= ? ORDER BY seq LIMIT ?"
        return [Message(*row) for row in self.catalog.execute(sql, [target, self.catalog.now, most])]

    def delivered(self, message: Message) -> None:
        self.catalog.execute("DELETE FROM outbox WHERE seq = ?", [message.seq])

    def postpone(self, message: Message, seconds: float) -> None:
        sql = "UPDATE outbox SET tries = tries + 1, due = ? WHERE seq = ?"
        self.catalog.execute(sql, [self.catalog.now + seconds, message.seq])

    def lease(self, target: str, owner: str) -> bool:
        """One courier at a time serves a target, for as long as `owner` lives. That keeps the order."""
        for other, holder in self.catalog.execute("SELECT target, owner FROM couriers"):
            if not self.catalog.alive(holder):
                self.catalog.execute("DELETE FROM couriers WHERE target = ?", [other])
            elif other == target:
                return False
        self.catalog.insert("couriers", [(target, owner)])
        return True


_FIRST_OF_EACH_FEED = """FROM outbox o WHERE target = ? AND NOT EXISTS (
    SELECT 1 FROM outbox e WHERE e.target = o.target AND e.feed_id = o.feed_id AND e.seq < o.seq)"""

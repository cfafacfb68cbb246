"""The catalog's SQL, the same for SQLite and PostgreSQL. One `Catalog` lives for one transaction."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from feedkit.cache.db.base import Database, Transaction
from feedkit.feed_state import Check, Claim, Content, Feed, Held, Version
from feedkit.status import Attempt, Final

ATTEMPTS_KEPT = 20
MOST_VALUES = 900  # old SQLite builds bind at most 999 per statement

_FEEDS = """SELECT f.feed_id, state, number, date, object, size, crc
    FROM feeds f LEFT JOIN versions v ON v.feed_id = f.feed_id AND v.number = f.newest"""
_VERSIONS = "SELECT number, date, object, size, crc FROM versions"
_SAVE = """ON CONFLICT (feed_id) DO UPDATE SET state = excluded.state, newest = excluded.newest,
    owner = excluded.owner, wanted_from = excluded.wanted_from, running_on = excluded.running_on,
    held = excluded.held"""

to_json = json.JSONEncoder(default=vars, separators=(",", ":"), check_circular=False).encode


def key(feed_id: str) -> str:
    """An id may hold NUL or lone surrogates, which a text column can't."""
    return feed_id.encode("unicode_escape").decode()


def _feed_id(key: str) -> str:
    return key.encode().decode("unicode_escape")


class Catalog:
    """Feeds are loaded once, changed in memory and written together by `flush`: few statements per batch."""

    def __init__(self, database: Database, transaction: Transaction) -> None:
        self._database, self._transaction = database, transaction
        self.execute, self.salt, self.now = transaction.execute, transaction.salt, transaction.now
        self._feeds: dict[str, Feed] = {}
        self._changed: dict[str, Feed] = {}
        self._attempts: list[tuple[str, int, str | None]] = []
        self._versions: list[tuple[object, ...]] = []
        self._alive: dict[str, bool] = {}
        self.trashed = False

    def fingerprint(self, identity: bytes) -> str:
        return hashlib.blake2b(identity, key=self.salt.encode(), digest_size=16).hexdigest()

    def alive(self, owner: str) -> bool:
        if owner not in self._alive:
            self._alive[owner] = bool(owner) and self._database.alive(self._transaction, owner)
        return self._alive[owner]

    def holds(self, claim: Claim | None) -> bool:
        return claim is not None and (self.alive(claim.owner) or self.alive(claim.runner))

    def problems(self) -> list[str]:
        return self._database.problems(self._transaction)

    # Feeds

    def load(self, feed_ids: Iterable[str]) -> None:
        missing = [feed_id for feed_id in feed_ids if feed_id not in self._feeds]
        for part in _parts(missing, MOST_VALUES):
            self._select(f"f.feed_id IN ({_marks(len(part))})", [key(feed_id) for feed_id in part])
        self._feeds.update((feed_id, Feed(feed_id)) for feed_id in missing if feed_id not in self._feeds)

    def feed(self, feed_id: str) -> Feed:
        if feed_id not in self._feeds:
            self.load([feed_id])
        return self._feeds[feed_id]

    def all_feeds(self) -> list[Feed]:
        return self._select("1 = 1")

    def claimed_by(self, owner: str, most: int = 2**31 - 1) -> list[Feed]:
        self.flush()
        return self._select("owner = ? LIMIT ?", [owner, most])

    def wanted_from(self, owner: str) -> list[Feed]:
        return self._select("wanted_from = ?", [owner])

    def running(self, host: str | None = None) -> list[Feed]:
        """The feeds whose download has a worker, on one host or all."""
        self.flush()
        return self._select("running_on IS NOT NULL") if host is None else self._select("running_on = ?", [host])

    def owners(self) -> list[str]:
        return [owner for (owner,) in self.execute("SELECT DISTINCT owner FROM feeds WHERE owner IS NOT NULL")]

    def save(self, feed: Feed) -> None:
        self._changed[feed.feed_id] = feed

    def flush(self) -> None:
        self.insert("feeds", [_row(feed) for feed in self._changed.values()], _SAVE)
        self.insert("versions", self._versions)
        self.insert("attempts (feed_id, number, attempt)", self._attempts)
        old = [(feed, number - ATTEMPTS_KEPT) for feed, number, _ in self._attempts if number > ATTEMPTS_KEPT]
        for part in _parts(old, 200):
            match = " OR ".join(["(feed_id = ? AND number = ?)"] * len(part))
            self.execute(f"DELETE FROM attempts WHERE {match}", [value for row in part for value in row])
        self._changed, self._versions, self._attempts = {}, [], []

    def insert(self, table: str, rows: Sequence[Sequence[object]], suffix: str = "") -> None:
        for part in _parts(rows, MOST_VALUES // len(rows[0]) if rows else 1):
            marks = ",".join([f"({_marks(len(part[0]))})"] * len(part))
            self.execute(f"INSERT INTO {table} VALUES {marks} {suffix}", [v for row in part for v in row])

    def _select(self, where: str, values: Sequence[object] = ()) -> list[Feed]:
        feeds = map(_feed, self.execute(f"{_FEEDS} WHERE {where}", values))
        return [self._feeds.setdefault(feed.feed_id, feed) for feed in feeds]

    # Versions and their objects

    def versions(self, feed_id: str) -> list[Version]:
        rows = self.execute(f"{_VERSIONS} WHERE feed_id = ? ORDER BY number DESC", [key(feed_id)])
        return [_version(*row) for row in rows]

    def all_versions(self) -> list[tuple[str, Version]]:
        rows = self.execute("SELECT feed_id, number, date, object, size, crc FROM versions")
        return [(_feed_id(feed), _version(*rest)) for feed, *rest in rows]

    def add_version(self, feed_id: str, version: Version) -> None:
        content = version.content
        self._versions.append((key(feed_id), version.number, version.date, content.name, content.size, content.crc))

    def drop_versions(self, feed_id: str, up_to: int) -> list[str]:
        where, values = "FROM versions WHERE feed_id = ? AND number <= ?", [key(feed_id), up_to]
        names = [name for (name,) in self.execute(f"SELECT object {where}", values)]
        self.execute(f"DELETE {where}", values)
        return names

    def known_objects(self) -> set[str]:
        sql = "SELECT object FROM versions UNION SELECT held FROM feeds UNION SELECT object FROM trash"
        return {name for (name,) in self.execute(sql)}

    def in_use(self, name: str) -> bool:
        sql = "SELECT 1 FROM versions WHERE object = ? UNION ALL SELECT 1 FROM feeds WHERE held = ? LIMIT 1"
        return bool(self.execute(sql, [name, name]))

    def trash(self, names: Iterable[str]) -> None:
        rows = [(name, self.now + self._database.grace) for name in set(names)]
        self.insert("trash", rows, "ON CONFLICT (object) DO UPDATE SET due = excluded.due")
        self.trashed |= bool(rows)

    def due_trash(self) -> list[str]:
        return [name for (name,) in self.execute("SELECT object FROM trash WHERE due <= ?", [self.now])]

    def drop_trash(self, name: str) -> None:
        self.execute("DELETE FROM trash WHERE object = ?", [name])

    # The log of ended downloads. Writers run one at a time, so `seq` is also the order of commits.

    def log(self, feed: Feed, attempt: Attempt | None) -> None:
        feed.attempts += 1
        self._attempts.append((key(feed.feed_id), feed.attempts, attempt and to_json(attempt)))

    def attempts(self, feed_id: str) -> list[Attempt]:
        sql = "SELECT attempt FROM attempts WHERE feed_id = ? ORDER BY number DESC"
        return [json.loads(attempt) for (attempt,) in self.execute(sql, [key(feed_id)]) if attempt]

    def drop_attempts(self, feed_id: str) -> None:
        self.flush()
        self.execute("DELETE FROM attempts WHERE feed_id = ?", [key(feed_id)])

    def log_position(self) -> int:
        self.flush()
        return int(self.execute("SELECT COALESCE(MAX(seq), 0) FROM attempts")[0][0])

    def ended_since(self, position: int) -> list[tuple[int, str, Final | None]]:
        rows = self.execute("SELECT seq, feed_id, attempt FROM attempts WHERE seq > ? ORDER BY seq", [position])
        return [(seq, _feed_id(feed), attempt and json.loads(attempt)["status"]) for seq, feed, attempt in rows]

    # Hosts that asked for a pause

    def pause(self, host: str, seconds: float) -> None:
        self.execute("DELETE FROM pauses WHERE until <= ?", [self.now])
        longer = "ON CONFLICT (host) DO UPDATE SET until = excluded.until WHERE pauses.until < excluded.until"
        self.insert("pauses", [(host, self.now + seconds)], longer)

    def resume(self, host: str) -> None:
        self.execute("DELETE FROM pauses WHERE host = ?", [host])

    def pauses(self) -> dict[str, float]:
        """Seconds left, by host."""
        rows = self.execute("SELECT host, until FROM pauses WHERE until > ?", [self.now])
        return {host: until - self.now for host, until in rows}


def _marks(count: int) -> str:
    return ",".join("?" * count)


def _parts(items: Sequence[Any], most: int) -> Iterator[Sequence[Any]]:
    return (items[start : start + most] for start in range(0, len(items), most))


def _version(number: int, date: float, name: str, size: int, crc: int) -> Version:
    return Version(number, date, Content(name, size, crc))


def _feed(row: Sequence[Any]) -> Feed:
    state = json.loads(row[1])
    check, claim, held = state.pop("check"), state.pop("claim"), state.pop("held")
    return Feed(
        _feed_id(row[0]),
        _version(*row[2:]) if row[2] else None,
        Check(**check),
        claim and Claim(**claim),
        held and Held(Content(**held["content"]), held["fingerprint"]),
        **state,
    )


def _row(feed: Feed) -> tuple[object, ...]:
    """The state as JSON, then the parts of it that queries search by."""
    fields = "check", "claim", "held", "last", "keep", "versions", "attempts", "streak"
    claim = feed.claim
    return (
        key(feed.feed_id),
        to_json({field: getattr(feed, field) for field in fields}),
        feed.newest and feed.newest.number,
        claim and claim.owner,
        claim.owner if claim and claim.wanted else None,
        claim.host if claim and (claim.runner or not claim.queued) else None,
        feed.held and feed.held.content.name,
    )

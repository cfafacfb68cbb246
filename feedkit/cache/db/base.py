"""What the catalog needs from a database. SQLite and PostgreSQL each supply it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import attrs

from feedkit.errors import CacheError

FORMAT = 1
PATIENCE = 60.0  # the longest wait for the write lock, in seconds

SCHEMA = """
CREATE TABLE meta (format INTEGER NOT NULL, salt TEXT NOT NULL);
CREATE TABLE feeds (
    feed_id TEXT PRIMARY KEY, state TEXT NOT NULL, newest BIGINT,
    owner TEXT, wanted_from TEXT, running_on TEXT, held TEXT);
CREATE INDEX feeds_owner ON feeds (owner) WHERE owner IS NOT NULL;
CREATE INDEX feeds_wanted ON feeds (wanted_from) WHERE wanted_from IS NOT NULL;
CREATE INDEX feeds_running ON feeds (running_on) WHERE running_on IS NOT NULL;
CREATE INDEX feeds_held ON feeds (held) WHERE held IS NOT NULL;
CREATE TABLE versions (
    feed_id TEXT NOT NULL, number BIGINT NOT NULL, date DOUBLE PRECISION NOT NULL,
    object TEXT NOT NULL, size BIGINT NOT NULL, crc BIGINT NOT NULL, PRIMARY KEY (feed_id, number));
CREATE INDEX versions_object ON versions (object);
CREATE TABLE attempts (
    seq {serial}, feed_id TEXT NOT NULL, number BIGINT NOT NULL, attempt TEXT, UNIQUE (feed_id, number));
CREATE TABLE trash (object TEXT PRIMARY KEY, due DOUBLE PRECISION NOT NULL);
CREATE TABLE pauses (host TEXT PRIMARY KEY, until DOUBLE PRECISION NOT NULL);
CREATE TABLE outbox (
    seq {serial}, target TEXT NOT NULL, feed_id TEXT NOT NULL, body TEXT NOT NULL, new_version INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0, due DOUBLE PRECISION NOT NULL DEFAULT 0);
CREATE INDEX outbox_order ON outbox (target, seq);
CREATE INDEX outbox_feed ON outbox (target, feed_id, seq);
CREATE TABLE couriers (target TEXT PRIMARY KEY, owner TEXT NOT NULL)
"""

# Each table after `meta`, with the columns that a copy needs.
TABLES = {
    "feeds": "feed_id, state, newest, owner, wanted_from, running_on, held",
    "versions": "feed_id, number, date, object, size, crc",
    "attempts": "feed_id, number, attempt",
    "trash": "object, due",
    "pauses": "host, until",
    "outbox": "target, feed_id, body, new_version, tries, due",
    "couriers": "target, owner",
}


class Busy(CacheError):
    """Somebody else kept the write lock for as long as the caller would wait."""

    def __init__(self) -> None:
        super().__init__("the catalog stays locked; look for a stopped process that uses this cache")

    def __reduce__(self) -> Any:
        return CacheError, self.args


class Execute(Protocol):
    def __call__(self, sql: str, values: Sequence[object] = (), /) -> list[Any]: ...


@attrs.frozen
class Transaction:
    execute: Execute  # takes `?` placeholders and returns all rows
    salt: str  # random for each cache, so it also tells one cache from another
    now: float


class Presence(Protocol):
    """A manager's proof of life, which ends with its process."""

    owner: str

    def held(self) -> bool: ...

    def close(self) -> None:
        """Give the proof up. The marker in `work/` stays, so that somebody sweeps up."""


class Database(Protocol):
    grace: float  # how long a pruned object stays, in seconds

    def transaction(self, write: bool, durable: bool, wait: float) -> AbstractContextManager[Transaction]:
        """Writers run one at a time; a reader sees one snapshot. All failures are CacheErrors."""

    def enlist(self) -> Presence:
        """Called under the write lock, like the sweep, so that no marker is seen before it is alive."""

    def alive(self, transaction: Transaction, owner: str) -> bool: ...

    def problems(self, transaction: Transaction) -> list[str]: ...

    def close(self) -> None: ...


def require_format(found: int) -> None:
    if found > FORMAT:
        raise CacheError(
            f"the cache has format {found}, and this feedkit reads up to {FORMAT}; "
            "upgrade feedkit, or use another folder"
        )

"""The SQL for feeds and their versions, the same for SQLite and PostgreSQL.

One `Catalog` lives for one transaction, on the thread that began it. Attempts, events, readers' positions, hosts'
pauses and packs each have a module, and are reached through its attributes.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import attrs

from feedkit.cache.catalog import rows
from feedkit.cache.catalog.attempt_log import AttemptLog
from feedkit.cache.catalog.events import Events
from feedkit.cache.catalog.host_pauses import HostPauses
from feedkit.cache.catalog.packs import BYTES_ON_DISK, ONLY_PLAIN, Pack, Packs
from feedkit.cache.catalog.positions import Positions
from feedkit.cache.catalog.rows import DamagedRow, key
from feedkit.cache.catalog.usage import Usage, UsageCounter
from feedkit.cache.db.base import MOST_VALUES, Database, Transaction, insert, marks, parts
from feedkit.cache.db.migrations import TABLES
from feedkit.errors import CacheError
from feedkit.feed_state import Brief, Claim, Feed, Version

_FEEDS_WITH_NEWEST = "feeds f LEFT JOIN versions v ON v.feed_id = f.feed_id AND v.number = f.newest"
_SAVE = """ON CONFLICT (feed_id) DO UPDATE SET state = excluded.state, newest = excluded.newest,
    owner = excluded.owner, wanted_from = excluded.wanted_from, running_on = excluded.running_on,
    held = excluded.held"""


class Catalog:
    """Feeds are loaded once, changed in memory and written together by `flush`: few statements per batch."""

    def __init__(self, database: Database, transaction: Transaction, *, shares_feeds: bool = False) -> None:
        self._shares_feeds = shares_feeds
        self._database, self._transaction = database, transaction
        self.execute, self.salt, self.now = transaction.execute, transaction.salt, transaction.now
        later_columns = "origin, replaced_at" if transaction.format > 2 else "'download', NULL"
        self._version_columns = f"number, date, object, size, crc, {later_columns}"
        self._feeds: dict[str, Feed] = {}
        self._changed: dict[str, Feed] = {}
        self._versions: list[tuple[object, ...]] = []
        self._alive: dict[str, bool] = {}
        self._usage = UsageCounter(self.execute)
        self.events, self.positions = Events(transaction), Positions(transaction)
        self.attempts = AttemptLog(transaction, self.events)
        self.host_pauses, self.packs = HostPauses(transaction), Packs(transaction)
        self._held_are_loaded = False
        self.trashed = False

    def fingerprint(self, identity: bytes) -> str:
        """A hash with this cache's salt, which is stored in place of addresses and secrets."""
        return hashlib.blake2b(identity, key=self.salt.encode(), digest_size=16).hexdigest()

    def alive(self, owner: str) -> bool:
        if owner not in self._alive:
            self._alive[owner] = bool(owner) and self._database.alive(self._transaction, owner)
        return self._alive[owner]

    def is_live(self, claim: Claim | None) -> bool:
        """Whether the claim counts, because its owner or its runner is alive."""
        return claim is not None and (self.alive(claim.owner) or self.alive(claim.runner))

    def problems(self) -> list[str]:
        return self._database.problems(self._transaction)

    # Feeds

    def load(self, feed_ids: Iterable[str]) -> None:
        """Read these feeds in few statements, so that `feed` needs none."""
        missing = [feed_id for feed_id in feed_ids if feed_id not in self._feeds]
        for part in parts(missing, MOST_VALUES):
            self._select(f"f.feed_id IN ({marks(len(part))})", [key(feed_id) for feed_id in part])
        self._feeds.update((feed_id, Feed(feed_id)) for feed_id in missing if feed_id not in self._feeds)

    def feed(self, feed_id: str) -> Feed:
        if feed_id not in self._feeds:
            self.load([feed_id])
        return self._feeds[feed_id]

    def sound_feed(self, feed_id: str) -> Feed:
        """As `feed`, but a damaged row raises CacheError."""
        feed = self.feed(feed_id)
        if feed.damaged:
            raise damaged(feed_id)
        return feed

    def feed_ids(self) -> list[str]:
        """Of every row, also of forgotten feeds, whose counters stay."""
        return sorted(rows.feed_id_of_key(stored_id) for (stored_id,) in self.execute("SELECT feed_id FROM feeds"))

    def feed_ids_in_any_table(self) -> list[str]:
        found = self.execute("SELECT feed_id FROM feeds UNION SELECT feed_id FROM versions")
        return sorted(rows.feed_id_of_key(stored_id) for (stored_id,) in found)

    def feeds_with_held_download(self) -> list[Feed]:
        if not self._held_are_loaded:
            self._select("held IS NOT NULL")
            self._held_are_loaded = True
        return [feed for feed in self._feeds.values() if feed.held]

    def all_feeds(self) -> list[Feed]:
        return self._select("1 = 1")

    def briefs(self, after: str, most: int) -> tuple[dict[str, Brief | None], str]:
        """The stored feeds among the next rows, and the `after` for the following ones, which is empty at the end."""
        from feedkit.cache.catalog.briefs import read_brief  # msgspec takes 20 ms to load

        sql = f"SELECT f.feed_id, state, number, date, size FROM {_FEEDS_WITH_NEWEST} WHERE f.feed_id > ?"
        found, briefs = self.execute(f"{sql} ORDER BY f.feed_id LIMIT ?", [after, most]), {}
        for stored_id, state, number, date, size in found:
            feed_id, brief = rows.feed_id_of_key(stored_id), read_brief(state, number, date, size)
            if brief or self._read_feed(feed_id, state, [None]).stored:
                briefs[feed_id] = brief
        return briefs, found[-1][0] if len(found) == most else ""

    def failing_feeds(self) -> list[Feed]:
        return self._select("state LIKE ?", ['%"last_failure":%'])

    def claimed_by(self, owner: str, most: int = 2**31 - 1) -> list[Feed]:
        self.flush()
        return self._select("owner = ? LIMIT ?", [owner, most])

    def claimed_ids(self) -> set[str]:
        found = self.execute("SELECT feed_id FROM feeds WHERE owner IS NOT NULL")
        return {rows.feed_id_of_key(stored_id) for (stored_id,) in found}

    def wanted_from(self, owner: str) -> list[Feed]:
        return self._select("wanted_from = ?", [owner])

    def running(self, host: str | None = None) -> list[Feed]:
        """The feeds whose download has a worker, on one host or all."""
        self.flush()
        return self._select("running_on IS NOT NULL") if host is None else self._select("running_on = ?", [host])

    def owners(self) -> list[str]:
        return [owner for (owner,) in self.execute("SELECT DISTINCT owner FROM feeds WHERE owner IS NOT NULL")]

    def save(self, feed: Feed) -> None:
        self._feeds[feed.feed_id] = self._changed[feed.feed_id] = feed

    def add_feed(self, feed: Feed, versions: list[Version], attempt_rows: list[Any], event_rows: list[Any]) -> None:
        """With all of its rows, of which it must have none yet."""
        for version in versions:
            self.add_version(feed.feed_id, version, spare=version != feed.newest)
        self.attempts.add_stored(attempt_rows)
        self.events.add_stored(event_rows)
        self.save(feed)

    def replace_feed(self, feed: Feed, versions: list[Version], attempt_rows: list[Any], event_rows: list[Any]) -> None:
        """Make these all of the feed's own rows. Objects that only its earlier rows named go to the trash."""
        feed_id = feed.feed_id
        self.flush()
        self.trash(name for (name,) in self.execute("SELECT held FROM feeds WHERE feed_id = ?", [key(feed_id)]) if name)
        keeps_versions = bool(versions) and self.versions(feed_id) == versions
        if not keeps_versions:
            self._drop_versions("feed_id = ?", [key(feed_id)])
        for table in "attempts", "events":
            self.execute(f"DELETE FROM {table} WHERE feed_id = ?", [key(feed_id)])
        self.add_feed(feed, [] if keeps_versions else versions, attempt_rows, event_rows)

    def flush(self) -> None:
        insert(self.execute, "feeds", [rows.feed_row(feed) for feed in self._changed.values()], _SAVE)
        insert(self.execute, f"versions ({TABLES['versions']})", self._versions)
        self._changed, self._versions = {}, []
        self.attempts.flush()
        self._usage.flush()
        self.events.flush()
        self.positions.flush()

    def _select(self, where: str, values: Sequence[object] = ()) -> list[Feed]:
        feeds = []
        sql = f"SELECT f.feed_id, state, {self._version_columns} FROM {_FEEDS_WITH_NEWEST} WHERE {where}"
        for stored_id, state, *newest in self.execute(sql, values):
            feed_id = rows.feed_id_of_key(stored_id)
            if feed_id not in self._feeds:
                self._feeds[feed_id] = self._read_feed(feed_id, state, newest)
            feeds.append(self._feeds[feed_id])
        return feeds

    def _read_feed(self, feed_id: str, state: str, newest: Sequence[Any]) -> Feed:
        try:
            if self._shares_feeds:
                return _shared_feed(feed_id, state, *newest)
            return rows.read_feed(feed_id, state, newest)
        except DamagedRow:
            return self._damaged_feed(feed_id)

    def _damaged_feed(self, feed_id: str) -> Feed:
        """Its counters come from the other tables, so that no number is given out twice."""

        def highest(table: str) -> int:
            numbers = self.execute(f"SELECT number FROM {table} WHERE feed_id = ?", [key(feed_id)])
            return max((number for (number,) in numbers if isinstance(number, int)), default=0)

        return Feed(feed_id, versions=highest("versions"), attempts=highest("attempts"), damaged=True)

    # Versions and their objects

    def versions(self, feed_id: str) -> list[Version]:
        """Newest first."""
        return self._versions_where("feed_id = ? ORDER BY number DESC", feed_id)

    def versions_of(self, feed_ids: Sequence[str]) -> dict[str, list[Version]]:
        """As `versions`, in few statements."""
        sql = f"SELECT feed_id, {self._version_columns} FROM versions WHERE {{feeds}} ORDER BY number DESC"
        found = rows.by_feed(self.execute, sql, feed_ids)
        return {feed_id: _sound_versions(row[1:] for row in own) for feed_id, own in found.items()}

    def _versions_where(self, where: str, feed_id: str, *values: object) -> list[Version]:
        sql = f"SELECT {self._version_columns} FROM versions WHERE {where}"
        return _sound_versions(self.execute(sql, [key(feed_id), *values]))

    def first_version(self, feed_id: str, least_number: int) -> Version | None:
        """The feed's oldest version with at least this number. Damaged rows are passed over."""
        sql = f"SELECT {self._version_columns} FROM versions WHERE feed_id = ? AND number >= ? ORDER BY number LIMIT 1"
        while found := self.execute(sql, [key(feed_id), least_number]):
            with suppress(DamagedRow):
                return rows.read_version(found[0])
            if not isinstance(found[0][0], int):
                break
            least_number = found[0][0] + 1
        return None

    def version(self, feed_id: str, number: int) -> Version | None:
        found = self.first_version(feed_id, number)
        return found if found and found.number == number else None

    def versions_from(self, feed_id: str, least_number: int, most: int) -> list[Version]:
        """Oldest first."""
        return self._versions_where("feed_id = ? AND number >= ? ORDER BY number LIMIT ?", feed_id, least_number, most)

    def version_before_newest(self, feed_id: str, count: int) -> Version | None:
        """Of the stored ones. With 0, it is the newest."""
        return _first(self._versions_where("feed_id = ? ORDER BY number DESC LIMIT 1 OFFSET ?", feed_id, count))

    def last_version_before(self, feed_id: str, time: float) -> Version | None:
        where = "feed_id = ? AND date < ? ORDER BY date DESC, number DESC LIMIT 1"
        return _first(self._versions_where(where, feed_id, time))

    def newest_with_checksum(self, feed_id: str, checksum: str) -> Version | None:
        names = [checksum, *(f"{checksum}-{number}" for number in range(2, 10))]  # other bytes with that MD5
        found = self.execute(f"SELECT feed_id, number FROM versions WHERE object IN ({marks(len(names))})", names)
        numbers = [rows.read_size(number) for stored_id, number in found if stored_id == key(feed_id)]
        return self.version(feed_id, max(numbers)) if numbers else None

    def bytes_on_disk(self, feed_id: str) -> list[tuple[int, str, int]]:
        """Each version's number and object, and what that takes. Newest first."""
        source = "versions LEFT JOIN packs USING (object)" if self._transaction.format > 2 else "versions"
        size = BYTES_ON_DISK if self._transaction.format > 2 else "size"
        found = self.execute(
            f"SELECT number, object, {size} FROM {source} WHERE feed_id = ? ORDER BY number DESC", [key(feed_id)]
        )
        return [row for row in found if type(row[0]) is type(row[2]) is int]

    def count_versions(self, feed_id: str | None = None) -> int:
        """Of one feed or all, with damaged rows."""
        where, values = ("", []) if feed_id is None else ("WHERE feed_id = ?", [key(feed_id)])
        return int(self.execute(f"SELECT COUNT(*) FROM versions {where}", values)[0][0])

    def first_dates(self, feed_ids: Sequence[str]) -> dict[str, float]:
        """The date of the oldest version of each of these feeds that has one."""
        sql = "SELECT feed_id, MIN(date) FROM versions WHERE {feeds} GROUP BY feed_id"
        return {feed_id: own[0][1] for feed_id, own in rows.by_feed(self.execute, sql, feed_ids).items() if own}

    def add_version(self, feed_id: str, version: Version, *, spare: bool = False) -> None:
        self._versions.append(rows.version_row(feed_id, version, spare))
        self._usage.note(version.content.name, version.content.size, uses=1, needed_uses=0 if spare else 1)

    def note_replaced(self, feed_id: str, version: Version) -> None:
        """It is no longer the newest."""
        self._flush_versions_of(feed_id)
        sql = "UPDATE versions SET replaced_at = ? WHERE feed_id = ? AND number = ?"
        self.execute(sql, [self.now, key(feed_id), version.number])

    def _flush_versions_of(self, feed_id: str) -> None:
        if any(row[0] == key(feed_id) for row in self._versions):
            self.flush()

    def spare_marks(self, feed_id: str, first: int, last: int) -> dict[Version, bool]:
        """Whether each of the feed's versions with these numbers is spare, that is, may be deleted."""
        sql = f"SELECT spare, {self._version_columns} FROM versions WHERE feed_id = ? AND number BETWEEN ? AND ?"
        found = {}
        for spare, *row in self.execute(sql, [key(feed_id), first, last]):
            with suppress(DamagedRow):
                found[rows.read_version(row)] = bool(spare)
        return found

    def change_spare_mark(self, feed_id: str, version: Version, *, spare: bool) -> None:
        self._flush_versions_of(feed_id)
        sql = "UPDATE versions SET spare = ? WHERE feed_id = ? AND number = ?"
        self.execute(sql, [int(spare), key(feed_id), version.number])
        self._usage.note(version.content.name, version.content.size, uses=0, needed_uses=-1 if spare else 1)

    def drop_versions(self, feed_id: str, up_to: int, *, published_ago: float = 0, replaced_ago: float = 0) -> int:
        """Delete the feed's spare versions up to this number, if they are that old. Returns how many there were."""
        if not (published_ago or replaced_ago):
            return self._drop_versions("feed_id = ? AND number <= ? AND spare = 1", [key(feed_id), up_to])
        # With `+ 0`, the database searches by the date, which few versions match.
        where = "feed_id = ? AND date <= ? AND COALESCE(replaced_at, date) <= ? AND number + 0 <= ? AND spare + 0 = 1"
        times = self.now - max(published_ago, replaced_ago), self.now - replaced_ago
        return self._drop_versions(where, [key(feed_id), *times, up_to])

    def _drop_versions(self, where: str, values: Sequence[object]) -> int:
        """Their objects go to the trash."""
        found = self.execute(f"SELECT object, size, spare FROM versions WHERE {where}", values)
        for name, size, spare in found:
            self._usage.note(name, rows.read_size(size), uses=-1, needed_uses=0 if spare else -1)
        if found:
            self.trash(name for name, _, _ in found)
            self.execute(f"DELETE FROM versions WHERE {where}", values)
        return len(found)

    def oldest_spare(self, most: int) -> list[tuple[str, int, int]]:
        """The feed id, number and bytes on disk of the oldest spare versions."""
        sql = f"""SELECT feed_id, number, {BYTES_ON_DISK} FROM versions LEFT JOIN packs USING (object)
            WHERE spare = 1 ORDER BY date, feed_id, number LIMIT ?"""
        found = self.execute(sql, [most])
        return [(rows.feed_id_of_key(stored_id), number, rows.read_size(size)) for stored_id, number, size in found]

    def usage(self) -> Usage:
        self.flush()
        return self._usage.read()

    def held_objects_with_version(self, *, needed_only: bool) -> set[str]:
        """The held objects that are also some version's."""
        self.flush()
        version = f"SELECT 1 FROM versions WHERE object = held {'AND spare = 0' if needed_only else ''}"
        return {
            name for (name,) in self.execute(f"SELECT held FROM feeds WHERE held IS NOT NULL AND EXISTS ({version})")
        }

    def needed_uses(self, name: str) -> int:
        """How many versions that are not spare have this object: 0, 1, or 2 for several."""
        self.flush()
        return len(self.execute("SELECT 1 FROM versions WHERE object = ? AND spare = 0 LIMIT 2", [name]))

    def known_objects(self) -> set[str]:
        sql = "SELECT object FROM versions UNION SELECT held FROM feeds UNION SELECT object FROM trash"
        return {name for (name,) in self.execute(sql)} | self.packs.names()

    def set_pack(self, name: str, pack: Pack | None) -> None:
        """Record how an object is stored. A base that it no longer has goes to the trash."""
        before = self.packs.get(name)
        if pack == before:
            return
        if self._versions or self._usage.has_changes:
            self.flush()
        self.packs.save(name, pack)
        self._usage.note_packing(name, before or ONLY_PLAIN, pack or ONLY_PLAIN)
        self.trash_at_once((before or ONLY_PLAIN).bases - (pack or ONLY_PLAIN).bases)

    def note_plain(self, name: str) -> None:
        """The object's plain file is in place, and is to stay. Its packed one may be needless now, or damaged."""
        if pack := self.packs.get(name):
            self.set_pack(name, attrs.evolve(pack, has_plain=True))
            self.trash([name])
            self.packs.queue_users([name])

    def needs_plain(self, name: str) -> bool:
        """Whether it is a feed's newest version, or is held."""
        sql = """SELECT 1 FROM versions v JOIN feeds f ON f.feed_id = v.feed_id AND f.newest = v.number WHERE object = ?
            UNION ALL SELECT 1 FROM feeds WHERE held = ? LIMIT 1"""
        return bool(self.execute(sql, [name, name]))

    def has_older_version(self, name: str) -> bool:
        """Whether a version that is not its feed's newest has this object."""
        sql = "SELECT 1 FROM versions JOIN feeds USING (feed_id) WHERE object = ? AND number != newest LIMIT 1"
        return bool(self.execute(sql, [name]))

    def in_use(self, name: str) -> bool:
        sql = "SELECT 1 FROM versions WHERE object = ? UNION ALL SELECT 1 FROM feeds WHERE held = ? LIMIT 1"
        return bool(self.execute(sql, [name, name]))

    def trash(self, names: Iterable[str]) -> None:
        """Have a later transaction delete those files of these objects that nothing needs by then."""
        entries = [(name, self.now + self._database.grace) for name in set(names)]
        insert(self.execute, "trash", entries, "ON CONFLICT (object) DO UPDATE SET due = excluded.due")
        self.trashed |= bool(entries)

    def trash_at_once(self, names: Iterable[str]) -> None:
        """For bases, which nobody has open for long. One that is in the trash already keeps its time."""
        entries = [(name, self.now) for name in names]
        insert(self.execute, "trash", entries, "ON CONFLICT (object) DO NOTHING")
        self.trashed |= bool(entries)

    def due_trash(self) -> list[str]:
        return [name for (name,) in self.execute("SELECT object FROM trash WHERE due <= ?", [self.now])]

    def drop_trash(self, name: str) -> None:
        self.execute("DELETE FROM trash WHERE object = ?", [name])


def _sound_versions(found: Iterable[Sequence[Any]]) -> list[Version]:
    """Damaged rows are left out."""
    versions = []
    for row in found:
        with suppress(DamagedRow):
            versions.append(rows.read_version(row))
    return versions


def _first(versions: list[Version]) -> Version | None:
    return versions[0] if versions else None


@functools.lru_cache(256, typed=True)
def _shared_feed(feed_id: str, state: str, *newest: Any) -> Feed:
    """An equal row gives the same object again. That saves a fifth of a `get_feed` inside the cooldown."""
    return rows.read_feed(feed_id, state, newest)


def damaged(feed_id: str) -> CacheError:
    advice = "`history=0` may still read its last version, and `forget` clears the feed"
    return CacheError("its row in the catalog is damaged", feed_id, advice=advice)

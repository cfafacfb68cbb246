"""The SQL for readers and their positions. readers.py has the rules by which a position moves.

Each publish marks its feed as waiting in its readers' positions, so a reader finds its work without a look at the other
feeds. One `Positions` lives for one transaction, on the thread that began it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import attrs

from feedkit import status
from feedkit.cache.catalog import rows
from feedkit.cache.catalog.rows import DamagedRow, key
from feedkit.cache.db.base import MOST_VALUES, Transaction, insert, marks, parts
from feedkit.cache.db.migrations import POSITIONS_OF_FORMAT_2, TABLES
from feedkit.feed_state import Position
from feedkit.status import ReaderLag

_SAVE = """ON CONFLICT (reader, feed_id) DO UPDATE SET every_version = excluded.every_version,
    finished = excluded.finished, since = excluded.since, holder = excluded.holder, taken = excluded.taken,
    previous = excluded.previous, diffed_by = excluded.diffed_by, unfinished = excluded.unfinished,
    afresh = excluded.afresh"""


@attrs.frozen
class Reader:
    name: str
    all_feeds: bool  # it gets a position in each new feed
    every_version: bool  # for those positions


class Positions:
    """A feed's positions are loaded once, changed in memory and written together by `flush`."""

    def __init__(self, transaction: Transaction) -> None:
        self._execute, self._now, self._format = transaction.execute, transaction.now, transaction.format
        self._readers: dict[str, Reader] | None = None
        self._by_feed: dict[str, dict[str, Position]] = {}
        self._changed: dict[tuple[str, str], Position] = {}

    def readers(self) -> dict[str, Reader]:
        if self._readers is None:
            found = self._execute(f"SELECT {TABLES['readers']} FROM readers") if self._format > 1 else []
            readers = [Reader(rows.feed_id_of_key(name), *map(bool, flags)) for name, *flags in found]
            self._readers = {reader.name: reader for reader in readers}
        return self._readers

    def save_reader(self, reader: Reader) -> None:
        self.readers()[reader.name] = reader
        update = "SET all_feeds = excluded.all_feeds, every_version = excluded.every_version"
        row = key(reader.name), int(reader.all_feeds), int(reader.every_version)
        insert(self._execute, "readers", [row], f"ON CONFLICT (reader) DO UPDATE {update}")

    def drop_reader(self, name: str) -> None:
        self.flush()
        for table in "readers", "positions":
            self._execute(f"DELETE FROM {table} WHERE reader = ?", [key(name)])
        self._readers, self._by_feed = None, {}

    def load(self, feed_ids: Iterable[str]) -> None:
        """Read these feeds' positions in few statements, so that `of_feed` needs none."""
        missing = [feed_id for feed_id in feed_ids if feed_id not in self._by_feed]
        self._by_feed |= {feed_id: {} for feed_id in missing}
        for part in parts(missing if self._format > 1 and self._readers != {} else [], MOST_VALUES):
            for position in self._select(f"feed_id IN ({marks(len(part))})", [key(feed_id) for feed_id in part]):
                self._by_feed[position.feed_id][position.reader] = position

    def of_feed(self, feed_id: str) -> dict[str, Position]:
        """By the reader's name."""
        if feed_id not in self._by_feed:
            self.load([feed_id])
        return self._by_feed[feed_id]

    def needed(self, feed_id: str, number: int) -> bool:
        """Whether some reader needs that version."""
        return any(position.needs(number) for position in self.of_feed(feed_id).values())

    def modes(self, reader: str, feed_ids: Collection[str] | None) -> dict[str, bool]:
        """The `every_version` of the reader's positions in these feeds or in all, by feed id."""
        sql = "SELECT feed_id, every_version FROM positions WHERE"
        found = (row for where, values in _of(reader, feed_ids) for row in self._execute(f"{sql} {where}", values))
        return {rows.feed_id_of_key(stored_id): bool(every_version) for stored_id, every_version in found}

    def skips_versions(self, reader: str) -> bool:
        """Whether any of the reader's positions lacks `every_version`."""
        sql = "SELECT 1 FROM positions WHERE reader = ? AND every_version = 0 LIMIT 1"
        return bool(self._execute(sql, [key(reader)]))

    def waiting(self, reader: str, feed_ids: Collection[str] | None) -> list[Position]:
        conditions = _of(reader, feed_ids)
        return [one for where, values in conditions for one in self._select(f"{where} AND since IS NOT NULL", values)]

    def lags(self) -> list[ReaderLag]:
        lags: list[ReaderLag] = []
        for name in sorted(self.readers()):
            sql = "SELECT COUNT(*), MIN(since) FROM positions WHERE reader = ? AND since IS NOT NULL"
            [(behind, since)] = self._execute(sql, [key(name)])
            lags.append({"reader": name, "behind": behind, "since": status.date(since) if behind else None})
        return lags

    def note_new_version(self, feed_id: str) -> None:
        positions = self.of_feed(feed_id)
        for reader in self.readers().values():
            if reader.all_feeds and reader.name not in positions:
                positions[reader.name] = Position(reader.name, feed_id, reader.every_version)
        for position in positions.values():
            if position.since is None:
                position.since = self._now
                self.save(position)

    def start_afresh(self, position: Position) -> None:
        """The importer's records may be wrong, so it gets the feed again, also without a new version."""
        position.afresh, position.since = True, position.since or self._now
        self.save(position)

    def reset(self, feed_id: str) -> None:
        """The feed's versions are gone."""
        for position in list(self.of_feed(feed_id).values()):
            self.save(Position(position.reader, feed_id, position.every_version, holder=position.holder))

    def save(self, position: Position) -> None:
        self.of_feed(position.feed_id)[position.reader] = position
        self._changed[position.reader, position.feed_id] = position

    def flush(self) -> None:
        changed, self._changed = self._changed, {}
        insert(self._execute, "positions", [rows.position_row(position) for position in changed.values()], _SAVE)

    def _select(self, where: str, values: Sequence[object]) -> list[Position]:
        """A damaged row is left out. The feed's next version replaces it, and its reader then starts afresh."""
        positions = []
        columns = TABLES["positions"] if self._format > 2 else POSITIONS_OF_FORMAT_2
        for row in self._execute(f"SELECT {columns} FROM positions WHERE {where}", values):
            with suppress(DamagedRow):
                positions.append(rows.read_position(row))
        return positions


def _of(reader: str, feed_ids: Collection[str] | None) -> list[tuple[str, list[str]]]:
    """Conditions, each with its values, that together find the reader's positions in these feeds or in all."""
    if feed_ids is None:
        return [("reader = ?", [key(reader)])]
    keys = parts([key(feed_id) for feed_id in feed_ids], MOST_VALUES)
    return [(f"reader = ? AND feed_id IN ({marks(len(part))})", [key(reader), *part]) for part in keys]

"""The SQL for packed objects, and for the feeds whose older versions wait to be packed.

It runs on the thread that has the transaction.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

from feedkit.cache.catalog import rows
from feedkit.cache.catalog.rows import key
from feedkit.cache.db.base import Transaction, insert, marks

# Versions that wait count as taking no room, or a burst of downloads would push out a month of packed ones. If they
# are still waiting after this many seconds, packing does not work, and they count in full.
LONGEST_WAIT_FOR_PACKING = 3600

_QUEUE = """ON CONFLICT (feed_id, owner) DO UPDATE SET bytes = to_pack.bytes + excluded.bytes, from_number =
    CASE WHEN excluded.from_number < to_pack.from_number THEN excluded.from_number ELSE to_pack.from_number END"""


@attrs.frozen
class Pack:
    """How an object is stored. One without a row has only its plain file."""

    size: int = 0  # of its packed file; 0 if it has none
    base: str | None = None  # of that file
    next_base: str | None = None  # of the file that is about to replace it. It is kept from before that file appears.
    has_plain: bool = True  # false once the plain file is in the trash

    @property
    def bases(self) -> set[str]:
        return {name for name in (self.base, self.next_base) if name}

    def bytes_on_disk(self, plain_size: int) -> int:
        return self.size + plain_size * self.has_plain

    def needed_bytes(self, plain_size: int) -> int:
        """Of one of its files. Pruning the older versions would free the other."""
        return plain_size if self.has_plain else self.size


ONLY_PLAIN = Pack()


class QueuedFeed(NamedTuple):
    feed_id: str
    from_number: int  # of the oldest version to look at
    bytes: int  # of the versions that wait
    since: float


# For a query on `versions LEFT JOIN packs USING (object)`.
BYTES_ON_DISK = "COALESCE(packs.size, 0) + versions.size * COALESCE(has_plain, 1)"


class Packs:
    def __init__(self, transaction: Transaction) -> None:
        self._execute, self._now = transaction.execute, transaction.now
        self._has_tables = transaction.format > 2
        self.has_queued = False  # in this transaction

    # Objects

    def get(self, name: str) -> Pack | None:
        sql = "SELECT size, base, next_base, has_plain FROM packs WHERE object = ?"
        found = self._execute(sql, [name]) if self._has_tables else []
        for size, base, next_base, has_plain in found:
            return Pack(rows.read_size(size), base, next_base, bool(has_plain))
        return None

    def save(self, name: str, pack: Pack | None) -> None:
        """Use `Catalog.set_pack`, which keeps the totals right."""
        self._execute("DELETE FROM packs WHERE object = ?", [name])
        if pack:
            insert(self._execute, "packs", [(name, pack.size, pack.base, pack.next_base, int(pack.has_plain))])

    def names(self) -> set[str]:
        return {name for (name,) in self._execute("SELECT object FROM packs")} if self._has_tables else set()

    def based_on(self, name: str) -> list[str]:
        sql = "SELECT object FROM packs WHERE base = ? UNION SELECT object FROM packs WHERE next_base = ?"
        return [other for (other,) in self._execute(sql, [name, name])]

    def longest_chain_below(self, name: str, most: int) -> int:
        """How many patches hang on this object, one on the other. It counts no further than `most`."""
        sql = """WITH RECURSIVE below (object, depth) AS (
            SELECT object, 1 FROM packs WHERE base = ?
            UNION ALL SELECT packs.object, depth + 1 FROM below JOIN packs ON base = below.object WHERE depth < ?
        ) SELECT MAX(depth) FROM below"""
        return self._execute(sql, [name, most])[0][0] or 0

    # The queue. A feed has a row without an owner while it waits, and one with an owner while that one packs it.

    def queue(self, feed_id: str, from_number: int, size: int = 0) -> None:
        """Have the feed's versions looked at from this number on. `size` is that of the versions that now wait."""
        insert(self._execute, "to_pack", [(key(feed_id), "", from_number, size, self._now)], _QUEUE)
        self.has_queued = True

    def queue_users(self, names: Iterable[str]) -> None:
        for name in names:
            sql = "SELECT feed_id, MAX(number) FROM versions WHERE object = ? GROUP BY feed_id"
            for stored_id, number in self._execute(sql, [name]):
                self.queue(rows.feed_id_of_key(stored_id), rows.read_size(number))

    def queued(self, feed_id: str) -> QueuedFeed | None:
        return next(iter(self._queued("feed_id = ?", [key(feed_id)], 1)), None)

    def is_queue_empty(self) -> bool:
        return not self._execute("SELECT 1 FROM to_pack LIMIT 1")

    def free_feeds(self, is_alive: Callable[[str], bool], after: str, most: int) -> list[QueuedFeed]:
        """The next ones in the order of their ids that no living owner is packing."""
        owners = [owner for (owner,) in self._execute("SELECT DISTINCT owner FROM to_pack WHERE owner > ''")]
        alive = ["none", *filter(is_alive, owners)]
        taken = f"SELECT feed_id FROM to_pack WHERE owner > '' AND owner IN ({marks(len(alive))})"
        return self._queued(f"feed_id > ? AND feed_id NOT IN ({taken})", [key(after), *alive], most)

    def _queued(self, where: str, values: list[str], most: int) -> list[QueuedFeed]:
        sql = f"""SELECT feed_id, MIN(from_number), SUM(bytes), MIN(since) FROM to_pack WHERE {where}
            GROUP BY feed_id ORDER BY feed_id LIMIT ?"""
        found = self._execute(sql, [*values, most]) if self._has_tables else []
        return [QueuedFeed(rows.feed_id_of_key(one), number, int(size), since) for one, number, size, since in found]

    def take(self, entry: QueuedFeed, owner: str) -> None:
        self._execute("DELETE FROM to_pack WHERE feed_id = ?", [key(entry.feed_id)])
        insert(self._execute, "to_pack", [(key(entry.feed_id), owner, *entry[1:])])

    def release(self, feed_id: str, owner: str) -> None:
        self._execute("DELETE FROM to_pack WHERE feed_id = ? AND owner = ?", [key(feed_id), owner])

    def waiting_from(self, feed_id: str) -> float:
        """The number from which on the feed's versions count as taking no room."""
        entry = self.queued(feed_id)
        return entry.from_number if entry and not self.is_overdue(entry) else math.inf

    def is_overdue(self, entry: QueuedFeed) -> bool:
        return self._now - entry.since > LONGEST_WAIT_FOR_PACKING

    def waiting_bytes(self) -> int:
        sql = "SELECT SUM(bytes) FROM to_pack WHERE since >= ?"
        return int(self._execute(sql, [self._now - LONGEST_WAIT_FOR_PACKING])[0][0] or 0)

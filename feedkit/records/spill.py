"""The part of a diff's work that may not fit into memory: records in a temporary SQLite file, and repeated hashes.

SQLite makes that file only once its cache is full, and unlinks it at once. So it vanishes even if the process dies.
"""

from __future__ import annotations

import marshal
import sqlite3
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from feedkit._util.threads import Checkpoint

OLD, NEW = 0, 1  # the sides of a diff
MOST_HASHES_IN_A_SET = 100_000  # a set takes 65 bytes for each, so more are divided into parts
HASH_PARTS = 61

# A record's side, its position there, the hash and the text by which it is matched, its marshalled key, and itself.
StoredRecord = tuple[int, int, int, str, bytes, bytes]

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE waiting (part, side, records);
    CREATE INDEX waiting_part ON waiting (part);
    CREATE TABLE records (side, position, hash, identity, key, raw);
    CREATE TABLE repeats (
        side, identity, position, offset, digest, PRIMARY KEY (side, identity, position)) WITHOUT ROWID;
"""
# Of the records with one identity, the last that was added counts. Removals come first, as their side is OLD.
_MAKE_PAIRS = """
    CREATE TABLE pairs AS
    SELECT max(CASE side WHEN 0 THEN rowid END) AS old, max(CASE side WHEN 1 THEN rowid END) AS new
    FROM records GROUP BY hash, identity ORDER BY max(side << 48 | position)
"""
_READ_PAIRS = """
    SELECT coalesce(new.key, old.key), old.raw, new.raw
    FROM pairs LEFT JOIN records old ON old.rowid = pairs.old LEFT JOIN records new ON new.rowid = pairs.new
    ORDER BY pairs.rowid
"""


class HashCounter:
    """Takes 8 bytes for each hash."""

    def __init__(self) -> None:
        self._parts = [array("q")]

    def add(self, hashes: Iterable[int]) -> None:
        if len(self._parts) == 1:
            self._parts[0].extend(hashes)
            if len(self._parts[0]) <= MOST_HASHES_IN_A_SET:
                return
            hashes, self._parts = self._parts[0], [array("q") for _ in range(HASH_PARTS)]
        appenders = [part.append for part in self._parts]
        for one in hashes:
            appenders[one % HASH_PARTS](one)

    def count_different(self) -> int:
        return sum(len(set(part)) for part in self._parts)

    def repeated(self) -> set[int]:
        with_repeats = (part for part in self._parts if len(set(part)) < len(part))
        return {one for part in with_repeats for one in _repeats_in(part)}


def _repeats_in(hashes: array[int]) -> Iterator[int]:
    for remainder in range(4):  # a Counter of all would take twice the memory of the set
        counts = Counter([one for one in hashes if one & 3 == remainder])
        yield from (one for one, count in counts.items() if count > 1)


class RecordStore:
    """Each call raises OSError if the temporary folder is full. Close it when you are done."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.set_progress_handler(checkpoint, 100_000)  # if that raises, the statement ends
        with self._errors():
            self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            self._checkpoint()
            raise OSError(None, str(error)) from None

    def _rows(self, query: str, *arguments: object) -> Iterator[Any]:
        with self._errors():
            # With `yield from`, a reader that stops early would close the cursor, perhaps after its database.
            for row in self._database.execute(query, arguments):  # noqa: UP028
                yield row

    def _insert(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        with self._errors():
            self._database.executemany(statement, rows)

    def set_aside(self, old: dict[bytes, Any], new: dict[bytes, Any], part_count: int) -> None:
        """Move raw records out of these dicts, and keep them for later. Equal ones get into the same part."""
        for side, waiting in (OLD, old), (NEW, new):
            parts: list[dict[bytes, Any]] = [{} for _ in range(part_count)]
            for raw, facts in waiting.items():
                parts[hash(raw) % part_count][raw] = facts
            rows = ((number, side, marshal.dumps(part, 2)) for number, part in enumerate(parts) if part)
            self._insert("INSERT INTO waiting VALUES (?, ?, ?)", rows)
            waiting.clear()

    def take_part(self, number: int) -> tuple[dict[bytes, Any], ...]:
        """What was set aside for each side."""
        sides: tuple[dict[bytes, Any], ...] = {}, {}
        for side, records in self._rows("SELECT side, records FROM waiting WHERE part = ? ORDER BY rowid", number):
            sides[side].update(marshal.loads(records))
        self._insert("DELETE FROM waiting WHERE part = ?", [(number,)])  # so that its room is used again
        return sides

    def add(self, records: Iterable[StoredRecord]) -> None:
        self._insert("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", records)

    def hashes(self) -> Iterator[tuple[int, int, int]]:
        """Each hash of the records, with how many old and how many new ones have it."""
        list(self._rows("CREATE INDEX records_identity ON records (hash, identity, side, position)"))
        return self._rows("SELECT hash, sum(1 - side), sum(side) FROM records GROUP BY hash")

    def having(self, hashes: set[int]) -> set[int]:
        """Those that some record has."""
        return {one for (one,) in self._rows("SELECT hash FROM records") if one in hashes} if hashes else hashes

    def pairs(self) -> Iterator[tuple[bytes, bytes | None, bytes | None]]:
        """For each identity its key, and the old and the new raw record, in the order in which a diff yields them."""
        list(self._rows(_MAKE_PAIRS))
        return self._rows(_READ_PAIRS)

    def add_repeats(self, rows: Iterable[tuple[int, str, int, int, str]]) -> None:
        """Each is a record's side, identity, position, offset in the text, and the digest of its values."""
        self._insert("INSERT INTO repeats VALUES (?, ?, ?, ?, ?)", rows)

    def repeats(self, side: int) -> Iterator[tuple[str, int, int, str]]:
        """The same without the side. Those with one identity stand together, the last one first."""
        columns = "identity, position, offset, digest"
        return self._rows(f"SELECT {columns} FROM repeats WHERE side = ? ORDER BY identity DESC, position DESC", side)

"""Keeps count of the bytes that the stored versions take, so that a budget needs no scan of them.

An object that several versions share counts once, with its plain file, its packed one, or both.
It runs on the thread that has the write transaction.
"""

from __future__ import annotations

import attrs

from feedkit.cache.catalog.packs import ONLY_PLAIN, Pack
from feedkit.cache.catalog.rows import read_size
from feedkit.cache.db.base import MOST_VALUES, Execute, marks, parts


@attrs.frozen
class Usage:
    all_bytes: int
    needed_bytes: int  # of the files that are some feed's newest version, or that a reader needs


@attrs.define
class _UseChange:
    """How a transaction has changed the number of rows that name one file."""

    size: int  # of its plain file
    uses: int = 0
    needed_uses: int = 0


class UsageCounter:
    def __init__(self, execute: Execute) -> None:
        self._execute = execute
        self._changes: dict[str, _UseChange] = {}

    def note(self, name: str, size: int, *, uses: int, needed_uses: int) -> None:
        """Versions with this file were added (+1) or removed (-1), or became needed (+1) or spare (-1)."""
        change = self._changes.setdefault(name, _UseChange(size))
        change.uses += uses
        change.needed_uses += needed_uses

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def flush(self) -> None:
        """Update the totals. The noted changes must all be in the `versions` table by now."""
        changes, self._changes = self._changes, {}
        counts: dict[str, tuple[int, int]] = {}
        packs: dict[str, Pack] = {}
        for names in parts(list(changes), MOST_VALUES):
            sql = f"SELECT object, size, has_plain FROM packs WHERE object IN ({marks(len(names))})"
            packs |= {name: Pack(size, has_plain=bool(plain)) for name, size, plain in self._execute(sql, names)}
            sql = f"SELECT object, COUNT(*), SUM(1 - spare) FROM versions WHERE object IN ({marks(len(names))})"
            counts |= {row[0]: row[1:] for row in self._execute(f"{sql} GROUP BY object", names)}
        all_bytes = needed_bytes = 0
        for name, change in changes.items():
            uses, needed_uses = counts.get(name, (0, 0))
            pack = packs.get(name, ONLY_PLAIN)
            all_bytes += pack.bytes_on_disk(change.size) * _came_or_went(uses - change.uses, uses)
            needed_bytes += pack.needed_bytes(change.size) * _came_or_went(
                needed_uses - change.needed_uses, needed_uses
            )
        self._add(all_bytes, needed_bytes)

    def note_packing(self, name: str, before: Pack, after: Pack) -> None:
        """An object is now stored in another way. Call `flush` first."""
        [(size, spare)] = self._execute("SELECT MAX(size), MIN(spare) FROM versions WHERE object = ?", [name])
        if spare is not None:
            size = read_size(size)
            needed_growth = 0 if spare else after.needed_bytes(size) - before.needed_bytes(size)
            self._add(after.bytes_on_disk(size) - before.bytes_on_disk(size), needed_growth)

    def _add(self, all_bytes: int, needed_bytes: int) -> None:
        if all_bytes or needed_bytes:
            sql = "UPDATE disk_usage SET all_bytes = all_bytes + ?, needed_bytes = needed_bytes + ?"
            self._execute(sql, [all_bytes, needed_bytes])

    def read(self) -> Usage:
        return Usage(*self._execute("SELECT all_bytes, needed_bytes FROM disk_usage")[0])


def _came_or_went(uses_before: int, uses_now: int) -> int:
    """1 if a file got its first use, -1 if it lost its last, and else 0."""
    return (uses_now > 0) - (uses_before > 0)

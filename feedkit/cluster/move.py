"""Moves a cache's catalog from SQLite to PostgreSQL, on the caller's thread."""

from __future__ import annotations

import os

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.db.base import insert
from feedkit.cache.db.migrations import TABLES
from feedkit.cache.db.postgres import Postgres
from feedkit.cache.db.sqlite import FILE
from feedkit.cache.feed_cache import FeedCache
from feedkit.errors import CacheError

ROWS_AT_ONCE = 5000


def migrate(path: str | os.PathLike[str], catalog: str) -> None:
    """Move a cache's catalog, with all of its history, from SQLite to PostgreSQL. It can be repeated if it breaks off.

    Args:
        path: The cache folder.
        catalog: The `postgresql://` address of an empty database.

    Raises:
        CacheError: The folder has no SQLite catalog, downloads are running, or the database is in use or unreachable.
        ConfigError: `catalog` is not a PostgreSQL address.
    """
    with FeedCache(path) as cache:
        if not (cache.path / FILE).exists():
            raise CacheError(f"there is no SQLite catalog in {str(cache.path)!r}", advice="check `feed_cache`")
        target = Postgres(cache.store.folder, catalog)
        # The write lock is held until the folder is marked as moved, after which SQLite's users are refused.
        cache.store.write(lambda transitions: _copy(transitions.catalog, target))


def _copy(source: Catalog, target: Postgres) -> None:
    if any(source.is_live(feed.claim) for feed in source.all_feeds()):
        raise CacheError("downloads are running", advice="stop the programs that use this cache first")
    with target.taking_over(source.salt) as transaction:
        copy = Catalog(target, transaction)
        for table, columns in TABLES.items():
            copy.execute(f"DELETE FROM {table}")  # a new catalog has a row in `disk_usage`
            last = 0
            sql = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {ROWS_AT_ONCE}"
            while rows := source.execute(sql, [last]):
                insert(copy.execute, f"{table} ({columns})", [row[1:] for row in rows])
                last = rows[-1][0]

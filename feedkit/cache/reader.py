"""FeedCache, the cache as its readers see it. Reading needs no manager, no config and no write access.

Each call runs on the caller's thread.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from feedkit.cache import integrity
from feedkit.cache.backup import back_up
from feedkit.cache.catalog import Catalog
from feedkit.cache.store import Store
from feedkit.cache.summaries import summaries
from feedkit.errors import CacheError, VersionNotFound
from feedkit.feed_state import Content, Version
from feedkit.settings import values
from feedkit.settings.feed import checked, feed_id_of
from feedkit.status import Attempt, BackupReport, HistoryEntry, Summary

Self = TypeVar("Self", bound="FeedCache")
FeedIds = Iterable[str | int] | str | int

HELD = "held"  # as `history`, it names the download that waits for `accept`


class FeedStream(io.BufferedReader):
    """A stored version's bytes, as a seekable binary file. It stays readable if the version is pruned.

    Attributes:
        version: Its history entry.
    """

    version: HistoryEntry


class FeedCache:
    """Reads a cache. Safe from any thread and process. It opens nothing until it is used, and reading creates nothing.

    Any call raises CacheError if the catalog can't be read or has a newer format, and ConfigError for a feed id that
    is not an int or a string of 1 to 255 characters.

    Args:
        path: The cache folder.
        catalog: A `postgresql://` address, if the catalog is there and not in the folder.

    Raises:
        ConfigError: An argument is not valid, or `catalog` needs the extra `cluster`.
    """

    def __init__(self, path: str | os.PathLike[str], catalog: str | None = None) -> None:
        self.path = Path(os.path.abspath(checked("feed_cache", lambda: values.path(path, Path()))))
        self.catalog = catalog
        self.store = Store(str(self.path), catalog)

    def __repr__(self) -> str:
        return f"FeedCache({str(self.path)!r})"

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the catalog's connections. Open streams stay readable, and a later call connects again."""
        self.store.database.close()

    def open(self, feed_id: str | int, history: int | str = 0) -> FeedStream:
        """Open a stored version.

        Args:
            feed_id: The feed.
            history: 0 for the newest version, 1 for the one before, and so on. Or a version id such as "v3", a
                checksum, or "held" for the download that waits for `accept`.

        Returns:
            The version's bytes. Close the stream when you are done.

        Raises:
            VersionNotFound: No such version is stored.
            CacheError: The version's file is damaged or missing.
        """
        feed_id, tried = feed_id_of(feed_id), None
        while True:
            content, entry = self.store.read(lambda catalog: _find(catalog, feed_id, history))
            if stream := open_content(self.store, content, entry):
                return stream
            if entry == tried:  # so it was not pruned between the two steps
                problem = "is damaged or missing on disk; downloading the same content again repairs it"
                name = "the held download" if entry["version"] == HELD else entry["version"]
                raise CacheError(f"feed {feed_id!r}: {name} {problem}", feed_id)
            tried = entry

    def get_feed_history(self, feed_id: str | int) -> list[HistoryEntry]:
        """List a feed's stored versions.

        Args:
            feed_id: The feed.

        Returns:
            `{"feed_id", "version", "date", "checksum", "size"}` for each, newest first. Empty for an unknown id.
        """
        feed_id = feed_id_of(feed_id)
        return [version.entry(feed_id) for version in self.store.read(lambda catalog: catalog.versions(feed_id))]

    def get_attempts(self, feed_id: str | int) -> list[Attempt]:
        """Tell how a feed's last 20 downloads ended.

        Args:
            feed_id: The feed.

        Returns:
            `{"status", "duration", "bytes"}` for each, newest first. Empty for an unknown id.
        """
        feed_id = feed_id_of(feed_id)
        return self.store.read(lambda catalog: catalog.attempts(feed_id))

    def list_feeds(self, feed_ids: FeedIds | None = None) -> list[Summary]:
        """Summarise feeds.

        Args:
            feed_ids: One id or several. By default all that are stored, in the order of their ids.

        Returns:
            `{"feed_id", "status", "newest", "checked", "failures", "held", "hold"}` for each. A feed whose row in the
            catalog is damaged is listed as failed, with the code `cache_error`.
        """
        if feed_ids is None:
            return summaries(self.store, None)
        several: Iterable[object] = [feed_ids] if isinstance(feed_ids, str | bytes | int) else feed_ids
        return summaries(self.store, [feed_id_of(feed_id) for feed_id in several])

    def check(self) -> list[str]:
        """Read all that is stored again, and look for damage. Safe while downloads run.

        Returns:
            A sentence for each problem. Empty if the cache is sound. A folder that holds no cache is a problem too.
        """
        return integrity.problems(self.store)

    def remove_strays(self) -> list[str]:
        """Delete the stored files that `check` reports as belonging to no version. It needs write access.

        After an older catalog was restored, those files are the versions that it does not know.

        Returns:
            The names of the deleted files.

        Raises:
            CacheError: The folder holds no cache, or a file can't be deleted.
        """
        return integrity.remove_strays(self.store)

    def backup(self, folder: str | os.PathLike[str]) -> BackupReport:
        """Make a sound, complete copy of the cache, with a SQLite catalog. Safe while downloads run.

        Run again, it verifies the files that the backup has, copies what is new, and removes what was pruned.

        Args:
            folder: A new or empty folder, or one that holds an earlier backup of this cache.

        Returns:
            `{"feeds", "versions", "copied", "copied_bytes"}`: what the backup holds, and what this run copied.

        Raises:
            CacheError: There is no cache, `folder` holds something else or can't be written, or something in the
                cache is damaged. In the last case, all the rest has been backed up.
        """
        return back_up(self.store, os.path.abspath(checked("folder", lambda: values.path(folder, Path()))))


def open_content(store: Store, content: Content, entry: HistoryEntry) -> FeedStream | None:
    """None if the file is missing or damaged."""
    try:
        file = store.objects.open_sound(content)
    except OSError as error:
        feed_id, cause = entry["feed_id"], store.folder.error(error)
        raise CacheError(f"feed {feed_id!r}: {cause}", feed_id, transient=cause.transient) from error
    if not file:
        return None
    stream = FeedStream(file)
    stream.version = entry
    return stream


def _find(catalog: Catalog, feed_id: str, history: object) -> tuple[Content, HistoryEntry]:
    if history != HELD:
        version = _pick(feed_id, catalog.versions(feed_id), history)
        return version.content, version.entry(feed_id)
    if held := catalog.sound_feed(feed_id).held:
        return held.content, held.content.entry(feed_id, HELD, held.date)
    raise VersionNotFound(f"feed {feed_id!r}: nothing is held", feed_id)


def _pick(feed_id: str, versions: list[Version], history: object) -> Version:
    if isinstance(history, str):
        for version in versions:
            if history.lower() in (f"v{version.number}", version.content.checksum):
                return version
    elif type(history) is int and history >= 0:
        with suppress(IndexError):
            return versions[history]
    stored = f"v{versions[-1].number} to v{versions[0].number}" if versions else "none yet"
    raise VersionNotFound(f"feed {feed_id!r}: no version {history!r:.80}; stored: {stored}", feed_id)

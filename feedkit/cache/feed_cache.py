"""FeedCache, the cache as its readers see it. Reading needs no manager, no config and no write access.

Each call runs on the caller's thread.
"""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from feedkit._util.lazy import load
from feedkit.cache.importers import runs
from feedkit.cache.importers.readers import Subscription
from feedkit.cache.importers.updates import Update
from feedkit.cache.maintenance import integrity
from feedkit.cache.store import Store
from feedkit.cache.summaries import stored_feeds, summaries
from feedkit.cache.versions.streams import FeedStream, History, open_version
from feedkit.errors import ConfigError
from feedkit.settings import values
from feedkit.settings.feed import checked, feed_id_of
from feedkit.status import Attempt, BackupReport, Change, HistoryEntry, PackReport, ReaderLag, RecordChange, Summary

Self = TypeVar("Self", bound="FeedCache")
FeedIds = Iterable[str | int] | str | int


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
        runs.release_all(self.store)
        self.store.database.close()

    def open(self, feed_id: str | int, history: History = 0) -> FeedStream:
        """Open a stored version.

        Args:
            feed_id: The feed.
            history: 0 for the newest version, 1 for the one before, and so on. Or a version id such as "v3", a
                checksum, or "held" for the download that waits for `accept`. Or a datetime, a date or ISO text, for the
                version that was the newest then. A date means its end, and a time without a zone is local.

        Returns:
            The version's bytes. Close the stream when you are done.

        Raises:
            VersionNotFound: No such version is stored.
            CacheError: The version's file is damaged or missing, or the temporary folder has no room to unpack it.
        """
        return open_version(self.store, feed_id_of(feed_id), history)

    def diff(
        self, feed_id: str | int, old: History | None = 1, new: History = 0, key: str | Sequence[str] | None = None
    ) -> Iterator[Change]:
        """Compare two stored versions, record by record. Applied to the old records, the changes give the new ones.

        Args:
            feed_id: The feed.
            old: A version, as `history` names it. None stands for one with no records.
            new: A version, as `history` names it.
            key: The field that identifies a record, or a list of fields, which makes each key a tuple. By default the
                feed's `key` setting. Without either, records are only added and removed.

        Returns:
            An iterator of `{"change", "key", "old", "new"}`. `change` is "added", "changed" or "removed". `old` and
            `new` are records as dicts, or None on the missing side.

        Raises:
            VersionNotFound: No such version is stored.
            InvalidContent: A version can't be read as records, or the key would leave too many out. No change has
                been yielded then.
            CacheError: A version's file is damaged or missing, or the system's temporary folder is full.
            ConfigError: `key` is neither a field's name nor a list of such.
        """
        load("feedkit.cache.versions.diffs")
        from feedkit.cache.versions import diffs

        return diffs.diff(self.store, feed_id_of(feed_id), old, new, key)

    def record_history(
        self, feed_id: str | int, key: object, since: datetime.date | str | None = None
    ) -> Iterator[RecordChange]:
        """Follow one record through the stored versions. The feed needs the setting `key`.

        A version that can't be read as records is left out, with a warning in the log.

        Args:
            feed_id: The feed.
            key: The record's value of the feed's key; for a key of several fields, a tuple.
            since: A date or datetime, or one as ISO text. Give only the changes from then on.

        Returns:
            An iterator of `{"version", "date", "change", "old", "new"}`, oldest first, for each version in which the
            record was added, changed or removed. In the oldest stored version, it counts as added.

        Raises:
            ConfigError: The feed has no `key`, or one of another number of fields.
            CacheError: A version's file is damaged or missing.
        """
        load("feedkit.cache.versions.record_history")
        from feedkit.cache.versions.record_history import record_history

        seconds = 0 if since is None else checked("since", lambda: values.moment(since))
        return record_history(self.store, feed_id_of(feed_id), key, seconds)

    def updates(self, reader: str, feed_ids: FeedIds | None = None, every_version: bool = False) -> Iterator[Update]:
        """Go through the feeds that have a version which this reader has not finished. It needs write access.

        A feed comes again in the next call until its update's `done` is called. Processes that share a reader's name
        share its work, and no two have one feed at once.

        Args:
            reader: The importer's name. The first call creates the reader, and from then on the cache keeps the
                versions that it needs.
            feed_ids: One id or several. By default all feeds.
            every_version: Give each version in order, and keep all unread ones. By default, only the newest comes.

        Returns:
            An iterator of updates, longest waiting first. It ends when there is none.
        """
        wanted = None if feed_ids is None else frozenset(id_list(feed_ids))
        run = runs.start(self.store, Subscription(_reader_name(reader), wanted, bool(every_version)))
        return (Update(run, taken) for taken in run.take_all())

    def list_readers(self) -> list[ReaderLag]:
        """Tell how far behind each reader is.

        Returns:
            `{"reader", "behind", "since"}` for each, by name: how many feeds wait, and since when, or None.
        """
        return self.store.read(lambda catalog: catalog.positions.lags())

    def forget_reader(self, name: str) -> None:
        """Drop a reader's positions, and free the versions that were kept for it. If it comes back, it starts afresh.

        Args:
            name: The reader.

        Raises:
            ConfigError: There is no such reader.
        """
        runs.forget_reader(self.store, _reader_name(name))

    def get_feed_history(self, feed_id: str | int) -> list[HistoryEntry]:
        """List a feed's stored versions.

        Args:
            feed_id: The feed.

        Returns:
            `{"feed_id", "version", "date", "checksum", "size", "origin"}` for each, newest first. An unknown id has
            none.
        """
        feed_id = feed_id_of(feed_id)
        return [version.entry(feed_id) for version in self.store.read(lambda catalog: catalog.versions(feed_id))]

    def disk_usage(self, feed_id: str | int) -> dict[str, int]:
        """Tell what a feed's versions take on disk.

        Args:
            feed_id: The feed.

        Returns:
            The bytes by version id, newest first. A content that comes twice counts only for the later version.
        """
        feed_id, counted, usage = feed_id_of(feed_id), set(), {}
        for number, name, size in self.store.read(lambda catalog: catalog.bytes_on_disk(feed_id)):
            usage[f"v{number}"] = 0 if name in counted else size
            counted.add(name)
        return usage

    def get_attempts(self, feed_id: str | int, since: datetime.date | str | None = None) -> list[Attempt]:
        """Tell how a feed's last 20 downloads ended, or list its failures and new versions.

        Args:
            feed_id: The feed.
            since: A date or datetime, or one as ISO text. List each failure and each new version since then, up to 30
                days back. A run of one failure is one entry, which also has `count` and `first_date`.

        Returns:
            `{"status", "duration", "bytes"}` for each, newest first. Empty for an unknown id.
        """
        feed_id = feed_id_of(feed_id)
        if since is None:
            return self.store.read(lambda catalog: catalog.attempts.of_feed(feed_id))
        seconds = checked("since", lambda: values.moment(since))
        return self.store.read(lambda catalog: catalog.events.since(feed_id, seconds))

    def list_feeds(self, feed_ids: FeedIds | None = None) -> list[Summary]:
        """Summarise feeds.

        Args:
            feed_ids: One id or several. By default all that are stored, in the order of their ids.

        Returns:
            `{"feed_id", "status", "newest", "checked", "next_check", "paused", "failures", "failing_since",
            "last_failure", "held", "hold", "host", "moved", "moved_to", "configured"}` for each; the last is None.
            A feed whose row in the catalog is damaged is listed as failed, with the code `cache_error`.
        """
        return list(summaries(self.store, sorted(stored_feeds(self.store)) if feed_ids is None else id_list(feed_ids)))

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
            CacheError: The folder holds no cache, the catalog is damaged, or a file can't be deleted.
        """
        return integrity.remove_strays(self.store)

    def pack(self, progress: Callable[[int, int], object] | None = None) -> PackReport:
        """Pack all older versions now. It needs write access, and is safe while downloads run.

        Managers pack a feed whenever it changes, so this is only for a cache that an earlier release has filled.

        Args:
            progress: Is called now and then with the number of versions that are done, and that of all.

        Returns:
            `{"bytes_before", "bytes_after"}`: what all versions take on disk.

        Raises:
            CacheError: The folder holds no cache, or can't be written.
        """
        load("feedkit.cache.maintenance.packing")
        from feedkit.cache.maintenance.packing import pack_all

        return pack_all(self.store, progress or (lambda done, total: None))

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
        load("feedkit.cache.maintenance.backup")
        from feedkit.cache.maintenance.backup import back_up

        return back_up(self.store, os.path.abspath(checked("folder", lambda: values.path(folder, Path()))))


def id_list(feed_ids: FeedIds) -> list[str]:
    several: Iterable[object] = [feed_ids] if isinstance(feed_ids, str | bytes | int) else feed_ids
    return [feed_id_of(feed_id) for feed_id in several]


def _reader_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= 100:
        raise ConfigError(f"a reader's name is a string of 1 to 100 characters, not {name!r:.40}")
    return name

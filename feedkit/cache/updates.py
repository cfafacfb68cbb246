"""Hands an importer the versions that it has not finished, for `FeedCache.updates`. It runs on the importer's thread.

Each call of `updates` that finds work becomes an owner, as a manager does, and writes its name into the positions that
it takes. Its lock ends with its process, but unlike a manager's it does not expire: an importer that wakes from a
freeze would write old records over those of the one that had taken its place.
"""

from __future__ import annotations

import heapq
import json
import logging
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import TypeVar

from feedkit.cache import diffs, integrity, readers
from feedkit.cache.catalog import Catalog
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, OwnerLock
from feedkit.cache.readers import Subscription, Taken
from feedkit.cache.store import Store
from feedkit.cache.streams import FeedStream, open_version
from feedkit.errors import CacheError, ConfigError, InvalidContent
from feedkit.status import Change, HistoryEntry

T = TypeVar("T")

_runs: weakref.WeakValueDictionary[int, _Run] = weakref.WeakValueDictionary()
log = logging.getLogger("feedkit")


class Update:
    """A version that a reader has not finished. `FeedCache.updates` makes these.

    Any thread may use it. Once a later call of `updates` has taken its feed over, its methods may raise
    VersionNotFound.

    Attributes:
        feed_id: The feed.
        version: The history entry of the version to import.
        previous: That of the last version that this reader finished, or None.
    """

    def __init__(self, run: _Run, feed_id: str, taken: Taken, holder: str) -> None:
        self.feed_id = feed_id
        self.version: HistoryEntry = taken.version.entry(feed_id)
        self.previous: HistoryEntry | None = taken.previous.entry(feed_id) if taken.previous else None
        self._store, self._reader, self._taken, self._holder = run.store, run.wanted.reader, taken, holder
        self._run: _Run | None = run  # until `done`. This reference keeps the run's lock, and so the feed, ours.

    def __repr__(self) -> str:
        previous = self.previous["version"] if self.previous else "nothing"
        return f"<Update of {self.feed_id!r} from {previous} to {self.version['version']}>"

    def open(self) -> FeedStream:
        """Open the version.

        Returns:
            Its bytes. Close the stream when you are done.

        Raises:
            CacheError: Its file is damaged or missing.
        """
        self._require_current()
        return open_version(self._store, self.feed_id, self.version["version"])

    def diff(self, key: diffs.KeyArgument = None) -> Iterator[Change]:
        """Compare the version with `previous`, as `FeedCache.diff` does.

        If an earlier run got changes and never called `done`, it may have applied them. So this also yields what
        undoes those that no longer hold. Apply each change so that applying it twice does no harm.

        Args:
            key: The field that identifies a record. By default the feed's `key` setting.

        Returns:
            An iterator of `{"change", "key", "old", "new"}`.

        Raises:
            InvalidContent: A version can't be read as records, or lacks the key. No change has been yielded then.
            CacheError: A version's file is damaged or missing.
        """
        self._require_current()
        feed_id, number = self.feed_id, self._taken.version.number
        starts = [self.previous["version"] if self.previous else None]
        if self._run:
            others = self._store.read(lambda catalog: readers.other_starts(catalog, self._reader, feed_id, self._taken))
            starts += [f"v{other}" for other in others]
        from_each = (self._changes_from(start, key) for start in starts)
        changes = next(from_each) if len(starts) == 1 else _without_repeats(from_each)
        if first := next(changes, None):
            if self._run:
                _write(self._store, lambda catalog: readers.begin(catalog, self._reader, feed_id, number))
            yield first
            yield from changes

    def _changes_from(self, start: str | None, key: diffs.KeyArgument) -> Iterator[Change]:
        try:
            yield from diffs.diff(self._store, self.feed_id, start, self.version["version"], key)
        except (InvalidContent, CacheError) as error:
            if start and str(error).startswith(f"feed {self.feed_id!r}: {start} "):  # no later version would help
                reload = f"import all of {self.version['version']}, with `old=None` in `FeedCache.diff`"
                error.args = (f"{error}. To get past {start}, {reload}, and call `done`",)
            raise

    def _require_current(self) -> None:
        if self._run and not self._run.allows_this_thread():
            raise readers.taken_over(self.feed_id)

    def done(self) -> None:
        """Record that this version is imported, so that it never comes again. Call it after your own commit.

        Raises:
            CacheError: The catalog can't be written.
        """
        self._require_current()
        if run := self._run:
            wanted, feed_id, number = run.wanted, self.feed_id, self._taken.version.number
            next_since = _write(
                self._store, lambda catalog: readers.finish(catalog, wanted, feed_id, number, self._holder)
            )
            self._run = None
            run.note_done(feed_id, next_since)


class _Run:
    """One call of `updates`. It keeps the feeds that it has taken for as long as its iterator or an Update uses it."""

    def __init__(self, store: Store, wanted: Subscription) -> None:
        self.store, self.wanted, self.thread = store, wanted, threading.get_ident()
        self.has_ended = False
        self._sharing = threading.Lock()  # guards the next two
        self._is_shared = False  # another thread has used one of its updates, and may still be importing
        self._was_replaced = False  # by a later call of `updates`
        self._lock: OwnerLock | None = None
        self._retire: Callable[[], object] = lambda: None
        self._queue: list[tuple[float, str]] = []  # a heap of the feeds' ids, by the time since which they wait
        self._not_done: set[str] = set()
        _runs[id(self)] = self

    def updates(self) -> Iterator[Update]:
        try:
            took_one = True
            while took_one:  # versions may have come meanwhile
                took_one = False
                self._queue = sorted(self.store.read(partial(readers.free_feeds, wanted=self.wanted)))
                while self._queue:
                    if update := self._take(heapq.heappop(self._queue)[1]):
                        took_one = True
                        yield update
        finally:
            self.has_ended = True

    def _take(self, feed_id: str) -> Update | None:
        if feed_id in self._not_done:
            return None
        holder = self._owner_name()
        taken = _write(self.store, lambda catalog: readers.take(catalog, self.wanted, feed_id, holder), durable=False)
        if not taken:
            return None
        self._not_done.add(feed_id)
        return Update(self, feed_id, taken, holder)

    def note_done(self, feed_id: str, next_since: float | None) -> None:
        """Any thread may call it."""
        self._not_done.discard(feed_id)
        if next_since is not None and threading.get_ident() == self.thread:  # otherwise the next round finds it
            heapq.heappush(self._queue, (next_since, feed_id))

    def _owner_name(self) -> str:
        if not self._lock:
            self._lock = self.store.take_owner_lock(LONGEST_LOCK_WAIT, expires=False)
            self._retire = weakref.finalize(self, _retire, self.store, self._lock, os.getpid())
        self._lock.keep_alive()  # this takes it again after a restart of PostgreSQL
        return self._lock.owner

    def allows_this_thread(self) -> bool:
        """Whether this thread may use the run's updates. Its own thread does one thing at a time, and always may."""
        if threading.get_ident() == self.thread:
            return True
        with self._sharing:
            self._is_shared |= not self._was_replaced
            return not self._was_replaced

    def release(self, *, replaced: bool) -> None:
        """Let others have the feeds that this run has taken, unless another thread may be working on one."""
        with self._sharing:
            if self._is_shared:
                return
            self._was_replaced |= replaced
        self._lock = None
        self._retire()


def updates(store: Store, wanted: Subscription) -> Iterator[Update]:
    for run in _open_runs():
        same_reader = (run.store.folder.path, run.wanted.reader) == (store.folder.path, wanted.reader)
        if same_reader and run.has_ended and run.thread == threading.get_ident():
            run.release(replaced=True)  # a variable, such as that of the last loop, may still refer to an update
    if not store.read(partial(readers.is_registered, wanted=wanted)):
        # Creating a cache would hide a mistyped folder. But `every_version` must count from the first download on.
        if problem := integrity.missing_cache(store):
            log.warning("reader %r: %s", wanted.reader, problem)
        if wanted.every_version or not problem:
            _write(store, partial(readers.register, wanted=wanted))
    return _Run(store, wanted).updates()


def release_all(store: Store) -> None:
    """For `FeedCache.close`. A loop on another thread keeps its feeds."""
    for run in _open_runs():
        if run.store is store and (run.has_ended or run.thread == threading.get_ident()):
            run.release(replaced=False)


def forget_reader(store: Store, reader: str) -> None:
    if reader not in store.read(lambda catalog: catalog.positions.readers()):
        raise ConfigError(f"there is no reader {reader!r}; `list_readers` shows their names")
    _write(store, partial(readers.forget, reader=reader))


def _open_runs() -> list[_Run]:
    return [run for reference in _runs.valuerefs() if (run := reference())]


def _retire(store: Store, lock: OwnerLock, pid: int) -> None:
    if os.getpid() == pid:  # a forked child must leave its parent's lock alone
        store.retire(lock)


def _write(store: Store, work: Callable[[Catalog], T], *, durable: bool = True) -> T:
    """Commit, and then delete the files of the versions that this has pruned."""
    result, trashed = store.write(lambda changes: (work(changes.catalog), changes.catalog.trashed), durable=durable)
    if trashed:
        store.clean_up([])
    return result


def _without_repeats(several: Iterable[Iterator[Change]]) -> Iterator[Change]:
    """All changes of the first diff, and those of the others that concern another record."""
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:  # a temporary file, as there may be millions
        seen.execute("CREATE TABLE seen (record TEXT PRIMARY KEY) WITHOUT ROWID")
        for index, changes in enumerate(several):
            for change in changes:
                identity = [change["old"] or change["new"]] if change["key"] is None else change["key"]
                added = seen.execute("INSERT OR IGNORE INTO seen VALUES (?)", [json.dumps(identity, sort_keys=True)])
                if added.rowcount or index == 0:
                    yield change

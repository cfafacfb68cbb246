"""Takes the feeds that wait for an importer, for one call of `FeedCache.updates`. It runs on the importer's thread.

Each call of `updates` that finds work becomes an owner, as a manager does, and writes its name into the positions that
it takes. Its lock ends with its process, but unlike a manager's it does not expire: an importer that wakes from a
freeze would write old records over those of the one that had taken its place.
"""

from __future__ import annotations

import heapq
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, OwnerLock
from feedkit.cache.files import reserve
from feedkit.cache.importers import readers
from feedkit.cache.importers.readers import Subscription, Taken
from feedkit.cache.maintenance import integrity
from feedkit.cache.store import Store
from feedkit.errors import ConfigError

T = TypeVar("T")

_runs: weakref.WeakValueDictionary[int, Run] = weakref.WeakValueDictionary()
log = logging.getLogger("feedkit")


def commit(store: Store, work: Callable[[Catalog], T], *, durable: bool = True) -> T:
    """Commit, and then delete the files of the versions that this has pruned."""

    def attempt() -> T:
        result, trashed = store.write(lambda changes: (work(changes.catalog), changes.catalog.trashed), durable=durable)
        if trashed:
            store.clean_up([])
        return result

    return reserve.spend_if_needed(store.folder, attempt)


class Run:
    """One call of `updates`. It keeps the feeds that it has taken for as long as its iterator or an Update uses it."""

    def __init__(self, store: Store, wanted: Subscription) -> None:
        self.store, self.wanted, self.thread = store, wanted, threading.get_ident()
        self.has_ended = False
        self._sharing = threading.Lock()  # guards the next two
        self._is_shared = False  # another thread has used one of its updates, and may still be importing
        self.was_replaced = False  # by a later call of `updates`
        self._lock: OwnerLock | None = None
        self._retire: Callable[[], object] = lambda: None
        self._queue: list[tuple[float, str]] = []  # a heap of the feeds' ids, by the time since which they wait
        self._not_done: set[str] = set()
        _runs[id(self)] = self

    def take_all(self) -> Iterator[Taken]:
        try:
            took_one = True
            while took_one:  # versions may have come meanwhile
                took_one = False
                self._queue = sorted(self.store.read(partial(readers.free_feeds, wanted=self.wanted)))
                while self._queue:
                    if taken := self._take(heapq.heappop(self._queue)[1]):
                        took_one = True
                        yield taken
        finally:
            self.has_ended = True

    def _take(self, feed_id: str) -> Taken | None:
        if feed_id in self._not_done:
            return None
        holder = self._owner_name()
        taken = commit(self.store, lambda catalog: readers.take(catalog, self.wanted, feed_id, holder), durable=False)
        if taken:
            self._not_done.add(feed_id)
        return taken

    def note_done(self, feed_id: str, next_since: float | None) -> None:
        """Any thread may call it."""
        self._not_done.discard(feed_id)
        if next_since is not None and threading.get_ident() == self.thread:  # otherwise the next round finds it
            heapq.heappush(self._queue, (next_since, feed_id))

    def _owner_name(self) -> str:
        if not self._lock:
            take_lock = partial(self.store.take_owner_lock, LONGEST_LOCK_WAIT, expires=False)
            self._lock = reserve.spend_if_needed(self.store.folder, take_lock)
            self._retire = weakref.finalize(self, _retire, self.store, self._lock, os.getpid())
        self._lock.keep_alive()  # this takes it again after a restart of PostgreSQL
        return self._lock.owner

    def allows_this_thread(self) -> bool:
        """Whether this thread may use the run's updates. Its own thread does one thing at a time, and always may."""
        if threading.get_ident() == self.thread:
            return True
        with self._sharing:
            self._is_shared |= not self.was_replaced
            return not self.was_replaced

    def release(self, *, replaced: bool) -> None:
        """Let others have the feeds that this run has taken, unless another thread may be working on one."""
        with self._sharing:
            if self._is_shared:
                return
            self.was_replaced |= replaced
        self._lock = None
        self._retire()


def start(store: Store, wanted: Subscription) -> Run:
    for run in _open_runs():
        same_reader = (run.store.folder.path, run.wanted.reader) == (store.folder.path, wanted.reader)
        if same_reader and run.has_ended and run.thread == threading.get_ident():
            run.release(replaced=True)  # a variable, such as that of the last loop, may still refer to an update
    if not store.read(partial(readers.is_registered, wanted=wanted)):
        # Creating a cache would hide a mistyped folder. But `every_version` must count from the first download on.
        if problem := integrity.missing_cache(store):
            log.warning("reader %r: %s", wanted.reader, problem)
        if wanted.every_version or not problem:
            commit(store, partial(readers.register, wanted=wanted))
    return Run(store, wanted)


def release_all(store: Store) -> None:
    """For `FeedCache.close`. A loop on another thread keeps its feeds."""
    for run in _open_runs():
        if run.store is store and (run.has_ended or run.thread == threading.get_ident()):
            run.release(replaced=False)


def forget_reader(store: Store, reader: str) -> None:
    if reader not in store.read(lambda catalog: catalog.positions.readers()):
        raise ConfigError(f"there is no reader {reader!r}", advice="`list_readers` shows their names")
    commit(store, partial(readers.forget, reader=reader))


def _open_runs() -> list[Run]:
    return [run for reference in _runs.valuerefs() if (run := reference())]


def _retire(store: Store, lock: OwnerLock, pid: int) -> None:
    if os.getpid() == pid:  # a forked child must leave its parent's lock alone
        store.retire(lock)

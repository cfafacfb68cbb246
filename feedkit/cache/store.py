"""The catalog and the objects together: transactions, and cleaning up after pruning and crashes.

Any thread may read. The actor, its commit thread, the delivery threads and those who call `updates` write.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TypeVar

from feedkit import errors
from feedkit._util import display
from feedkit._util.log import log_with_fields
from feedkit.cache import retention, trash
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, CatalogBusy, Database, OwnerLock, Transaction
from feedkit.cache.db.locks import marker
from feedkit.cache.db.sqlite import Sqlite
from feedkit.cache.files import journal
from feedkit.cache.files.folder import DiskFull, Folder, names, remove
from feedkit.cache.files.objects import Objects
from feedkit.cache.transitions import EndedDownload, Transitions
from feedkit.errors import CacheError, missing_extra
from feedkit.feed_state import Feed

T = TypeVar("T")

# For how long a claim without a living owner is left to wait for another.
ADOPTION_SECONDS = 60  # a delegated download, for a worker
HAND_OVER_SECONDS = 86400  # one that a server's worker has handed over, for the next

BACKUP_MARK = "feedkit-backup"  # a file that lets `backup` overwrite this folder
HANDED_OVER = ".handed-over"  # an empty file in `work/` with this suffix says that its owner has handed its claims over

log = logging.getLogger("feedkit")


class Store:
    """Safe from any thread and process. It opens nothing until it is used."""

    def __init__(self, path: str, catalog: str | None) -> None:
        self.folder = Folder(path)
        self.objects = Objects(self.folder)
        self.commits_that_queued = 0  # counts the commits in this process that have left something to pack
        self.database: Database = Sqlite(self.folder) if catalog is None else _postgres(self.folder, catalog)

    def read(self, work: Callable[[Catalog], T], *, shares_feeds: bool = False) -> T:
        """Run `work` on one snapshot of the catalog.

        With `shares_feeds`, other reads may get the same Feed objects. Never change those, or hand a part to a user.
        """

        def run(transaction: Transaction) -> T:
            return work(Catalog(self.database, transaction, shares_feeds=shares_feeds))

        return self.database.transaction(run, write=False, durable=False, wait=LONGEST_LOCK_WAIT)

    def write(self, work: Callable[[Transitions], T], *, durable: bool = True, wait: float = LONGEST_LOCK_WAIT) -> T:
        """Run `work` under the write lock, and commit. Raises CatalogBusy if the lock is not free within `wait`."""

        def run(transaction: Transaction) -> tuple[T, Transitions]:
            with closing(journal.JournalWriter(self.folder)) as writer:
                transitions = Transitions(Catalog(self.database, transaction), self.objects, writer)
                result = work(transitions)
            transitions.prepare_commit()
            return result, transitions

        try:
            result, committed = self.database.transaction(run, write=True, durable=durable, wait=wait)
        except DiskFull as error:
            raise self.read(partial(retention.explained, error=error)) from None
        self.commits_that_queued += committed.catalog.packs.has_queued
        if log.isEnabledFor(logging.INFO):
            for ended in committed.ended_downloads:
                _log_ended(ended)
        return result

    def take_owner_lock(self, wait: float, *, expires: bool = True) -> OwnerLock:
        """Become an owner. A backup that gets an owner is in use as a cache, and no later backup may overwrite it."""
        lock = self.database.take_owner_lock(wait, expires=expires)
        if os.path.exists(mark := f"{self.folder.path}/{BACKUP_MARK}"):
            _try_to_remove(mark)
        return lock

    @contextmanager
    def as_owner(self) -> Iterator[OwnerLock]:
        """For work that puts files into `work/`, or takes a feed, without a manager. It must delete those files."""
        lock = self.take_owner_lock(LONGEST_LOCK_WAIT, expires=False)
        try:
            yield lock
        finally:
            self.retire(lock)

    def retire(self, lock: OwnerLock) -> None:
        """End an owner that has no claim and has left nothing to clean up."""
        with suppress(OSError):
            remove(marker(self.folder, lock.owner))
        lock.close()

    def hand_over(self, owner: str) -> bool:
        """Leave the owner's claims to the next server worker. It needs no write lock. Returns whether that worked."""
        try:
            os.close(self.folder.create(f"{self.folder.work}/{owner}{HANDED_OVER}"))
        except OSError:
            return False
        return True

    def handed_over(self) -> list[Feed]:
        """The feeds whose downloads wait for a server worker to carry them on."""
        try:
            owners = [name.removesuffix(HANDED_OVER) for name in names(self.folder.work) if name.endswith(HANDED_OVER)]
        except OSError as error:
            raise self.folder.error(error) from error

        def read(catalog: Catalog) -> list[Feed]:
            feeds = [feed for owner in owners if not catalog.alive(owner) for feed in catalog.claimed_by(owner)]
            return [feed for feed in feeds if feed.claim and feed.claim.callback_occasion]

        return self.read(read) if owners else []

    def end_dead_owners(self, transitions: Transitions) -> list[str]:
        """End dead owners' claims, and trash the objects that they placed and may not have committed.

        Returns their other files, relative to the cache folder. Pass those to `clean_up` after the commit.
        """
        catalog = transitions.catalog
        in_work, in_hosts = (_of_dead_owners(catalog, path) for path in (self.folder.work, self.folder.hosts))
        still_needed = set()
        for owner in catalog.owners():
            if catalog.alive(owner):
                continue
            for feed in catalog.claimed_by(owner):
                if not feed.claim:
                    continue
                age = catalog.now - feed.claim.started_at
                if owner + HANDED_OVER in in_work and feed.claim.callback_occasion and age < HAND_OVER_SECONDS:
                    still_needed.add(owner + HANDED_OVER)
                elif not (catalog.is_live(feed.claim) or (feed.claim.remote and age < ADOPTION_SECONDS)):
                    transitions.abort(feed, errors.interrupted())
        catalog.trash(journal.read(self.folder, in_work))
        catalog.trashed |= bool(catalog.due_trash())
        catalog.packs.has_queued |= bool(catalog.packs.free_feeds(catalog.alive, "", 1))
        return [f"work/{name}" for name in set(in_work) - still_needed] + [f"hosts/{name}" for name in in_hosts]

    def clean_up(self, leftovers: list[str], wait: float = LONGEST_LOCK_WAIT) -> None:
        """Delete the objects in the trash, and the `leftovers`. What fails is left to a later clean-up.

        Files go in a later transaction than their rows, so a rollback never leaves a row without its file.
        """
        try:
            self.write(lambda changes: trash.empty(changes.catalog, self.objects), durable=False, wait=wait)
        except CatalogBusy:
            log.debug("the catalog is busy; it is cleaned up later")
        except CacheError as error:
            log.warning("cleaning the cache failed and will be tried again: %s", error)
        for name in leftovers:
            _try_to_remove(f"{self.folder.path}/{name}")


def _log_ended(ended: EndedDownload) -> None:
    """Every record has all of the fields, so that a formatter can name any of them."""
    final = ended.outcome.status
    if final["state"] == "failed":
        result = f"failed ({final['error_code']}): {display.plain(display.detail(final))}"
    else:
        result = display.success(final)
    fields = dict.fromkeys(("version", "checksum", "changed", "error_code", "error_message", "retry_at"))
    fields |= {**final, "duration": ended.duration, "bytes": ended.received}
    fields.pop("error", None)
    received = display.size(ended.received)
    message = "feed %r: %s [%s in %.1f s]"
    log_with_fields(logging.INFO, fields, message, final["feed_id"], result, received, ended.duration)


def _of_dead_owners(catalog: Catalog, folder: str) -> list[str]:
    return [name for name in names(folder) if not catalog.alive(name.partition(".")[0])]


def _try_to_remove(path: str) -> None:
    try:
        remove(path)
    except OSError as error:
        log.warning("cleaning the cache failed and will be tried again: %s", error)


def _postgres(folder: Folder, address: str) -> Database:
    try:
        from feedkit.cache.db.postgres import Postgres
    except ImportError:
        raise missing_extra("`catalog`", "cluster") from None
    return Postgres(folder, address)

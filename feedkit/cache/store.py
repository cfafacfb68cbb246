"""The catalog and the objects together: transactions, and cleaning up after pruning and crashes.

Any thread may read. The actor and the delivery threads write.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from feedkit import errors
from feedkit.cache.catalog import Catalog
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, CatalogBusy, Database, OwnerLock, Transaction
from feedkit.cache.db.locks import marker
from feedkit.cache.db.sqlite import Sqlite
from feedkit.cache.files import journal
from feedkit.cache.files.folder import Folder, names, remove
from feedkit.cache.files.objects import Objects
from feedkit.cache.transitions import Transitions
from feedkit.errors import CacheError, missing_extra

T = TypeVar("T")

ADOPTION_SECONDS = 60  # for how long a delegated download may still be adopted after its owner has died

BACKUP_MARK = "backup"  # a file that lets `backup` overwrite this folder

log = logging.getLogger("feedkit")


class Store:
    """Safe from any thread and process. It opens nothing until it is used."""

    def __init__(self, path: str, catalog: str | None) -> None:
        self.folder = Folder(path)
        self.objects = Objects(self.folder)
        self.database: Database = Sqlite(self.folder) if catalog is None else _postgres(self.folder, catalog)

    def read(self, work: Callable[[Catalog], T]) -> T:
        """Run `work` on one snapshot of the catalog."""

        def run(transaction: Transaction) -> T:
            return work(Catalog(self.database, transaction))

        return self.database.transaction(run, write=False, durable=False, wait=LONGEST_LOCK_WAIT)

    def write(self, work: Callable[[Transitions], T], *, durable: bool = True, wait: float = LONGEST_LOCK_WAIT) -> T:
        """Run `work` under the write lock, and commit. Raises CatalogBusy if the lock is not free within `wait`."""

        def run(transaction: Transaction) -> T:
            transitions = Transitions(Catalog(self.database, transaction), self.objects)
            result = work(transitions)
            transitions.prepare_commit()
            return result

        return self.database.transaction(run, write=True, durable=durable, wait=wait)

    def take_owner_lock(self, wait: float) -> OwnerLock:
        """Become an owner. A backup that gets an owner is in use as a cache, and no later backup may overwrite it."""
        lock = self.database.take_owner_lock(wait)
        if os.path.exists(mark := f"{self.folder.path}/{BACKUP_MARK}"):
            _try_to_remove(mark)
        return lock

    def retire(self, lock: OwnerLock) -> None:
        """End an owner that has no claim and has left nothing to clean up."""
        with suppress(OSError):
            remove(marker(self.folder, lock.owner))
        lock.close()

    def sweep(self, transitions: Transitions) -> list[str]:
        """End dead owners' claims, and trash the objects that they placed and may not have committed.

        Returns their files in `work/`. Pass those to `clean_up` after the commit.
        """
        catalog = transitions.catalog
        leftovers = [name for name in names(self.folder.work) if not catalog.alive(name.partition(".")[0])]
        for owner in catalog.owners():
            if catalog.alive(owner):
                continue
            for feed in catalog.claimed_by(owner):
                claim = feed.claim
                may_be_adopted = claim and claim.remote and catalog.now - claim.started_at < ADOPTION_SECONDS
                if not (may_be_adopted or catalog.holds(claim)):
                    transitions.abort(feed, errors.interrupted())
        catalog.trash(journal.read(self.folder, leftovers))
        catalog.trashed |= bool(catalog.due_trash())
        return leftovers

    def clean_up(self, leftovers: list[str], wait: float = LONGEST_LOCK_WAIT) -> None:
        """Delete the objects in the trash, and these files in `work/`. What fails is left to a later sweep.

        Files go in a later transaction than their rows, so a rollback never leaves a row without its file.
        """
        try:
            self.write(self._empty_trash, durable=False, wait=wait)
        except CatalogBusy:
            log.debug("the catalog is busy; the next sweep cleans up")
        except CacheError as error:
            log.warning("cleaning the cache failed and will be tried again: %s", error)
        for name in leftovers:
            _try_to_remove(f"{self.folder.work}/{name}")

    def _empty_trash(self, transitions: Transitions) -> None:
        catalog = transitions.catalog
        for name in catalog.due_trash():
            if catalog.in_use(name) or _try_to_remove(self.objects.path(name)):
                catalog.drop_trash(name)


def _try_to_remove(path: str) -> bool:
    try:
        remove(path)
    except OSError as error:
        log.warning("cleaning the cache failed and will be tried again: %s", error)
        return False
    return True


def _postgres(folder: Folder, address: str) -> Database:
    try:
        from feedkit.cache.db.postgres import Postgres
    except ImportError:
        raise missing_extra("`catalog`", "cluster") from None
    return Postgres(folder, address)

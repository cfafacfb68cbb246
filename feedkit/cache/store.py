"""The catalog and the objects together: transactions, and cleaning up after pruning and crashes."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from feedkit import status
from feedkit.cache.catalog import Catalog
from feedkit.cache.db.base import PATIENCE, Busy, Database, Presence
from feedkit.cache.db.locks import marker
from feedkit.cache.db.sqlite import Sqlite
from feedkit.cache.files.folder import Folder, names, remove
from feedkit.cache.files.objects import Objects
from feedkit.cache.transitions import Ledger
from feedkit.errors import CacheError, missing_extra

BROKER_SECONDS = 60

log = logging.getLogger("feedkit")


class Store:
    """Safe from any thread and process. It opens nothing until it is used."""

    def __init__(self, path: str, catalog: str | None) -> None:
        self.folder = Folder(path)
        self.objects = Objects(self.folder)
        self.database: Database = Sqlite(self.folder) if catalog is None else _postgres(self.folder, catalog)

    @contextmanager
    def read(self) -> Iterator[Catalog]:
        with self.database.transaction(False, False, PATIENCE) as transaction:
            yield Catalog(self.database, transaction)

    @contextmanager
    def write(self, *, durable: bool = True, wait: float = PATIENCE) -> Iterator[Ledger]:
        with self.database.transaction(True, durable, wait) as transaction:
            ledger = Ledger(Catalog(self.database, transaction), self.objects)
            yield ledger
            ledger.prepare_commit()

    def enlist(self) -> Presence:
        """Call this inside `write`."""
        self.folder.prepare()
        return self.database.enlist()

    def retire(self, presence: Presence) -> None:
        """Leave with no claim held and nothing to sweep up."""
        with suppress(OSError):
            remove(marker(self.folder, presence.owner))
        presence.close()

    def empty_trash(self, wait: float = PATIENCE) -> None:
        """Files go in a later transaction than their rows, so a rollback never leaves a row without its file."""
        with self._chore(), self.write(durable=False, wait=wait) as ledger:
            for name in ledger.catalog.due_trash():
                if not ledger.catalog.in_use(name):
                    remove(self.objects.path(name))
                ledger.catalog.drop_trash(name)

    def sweep(self, ledger: Ledger) -> list[str]:
        """End dead owners' claims and trash what they orphaned. Returns their files, for after the commit."""
        catalog = ledger.catalog
        files = [name for name in names(self.folder.work) if not catalog.alive(name.partition(".")[0])]
        for owner in catalog.owners():
            if not catalog.alive(owner):
                for feed in catalog.claimed_by(owner):
                    # A download that went to the broker may yet reach a worker.
                    claim = feed.claim
                    hopeful = claim and claim.remote and catalog.now - claim.started_at < BROKER_SECONDS
                    if not (hopeful or catalog.holds(claim)):
                        ledger.abort(feed, status.interruption())
        if files:
            catalog.flush()
            catalog.trash(set(names(self.folder.objects)) - catalog.known_objects())
        catalog.trashed |= bool(catalog.due_trash())
        return files

    def clear(self, files: list[str], wait: float) -> None:
        """The second half of a sweep."""
        self.empty_trash(wait)
        with self._chore():
            for name in files:
                remove(f"{self.folder.work}/{name}")

    @contextmanager
    def _chore(self) -> Iterator[None]:
        try:
            yield
        except Busy:
            log.debug("the catalog is busy; the next sweep cleans up")
        except (CacheError, OSError) as error:
            log.warning("cleaning the cache failed and will be tried again: %s", error)


def _postgres(folder: Folder, address: str) -> Database:
    try:
        from feedkit.cache.db.postgres import Postgres
    except ImportError:
        raise missing_extra("`catalog`", "cluster") from None
    return Postgres(folder, address)

"""A manager's standing in the cache: its proof of life, its place in the log, and its share of the chores."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from feedkit.cache.catalog import Catalog
from feedkit.cache.db.base import Presence
from feedkit.cache.store import Store
from feedkit.cache.transitions import Ledger
from feedkit.errors import FeedError
from feedkit.status import Final

LOCK_WAIT = 0.05  # then the actor looks after deadlines and cancels, and tries again
SWEEP_EVERY = 5
ABORT_MOST = 2000  # what can be recorded within close(cancel=True)'s second; the rest is swept up later

log = logging.getLogger("feedkit")
Ending = tuple[str, Final | None]


class Membership:
    """Only the actor uses it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._presence: Presence | None = None
        self._position = 0
        self._swept = 0.0

    @property
    def owner(self) -> str:
        return self._presence.owner if self._presence else ""

    def lost(self) -> bool:
        """Whether the proof of life is gone: the cache was deleted, or the database restarted."""
        return self._presence is not None and not (self._presence.held() and os.path.isdir(self._store.folder.objects))

    def endings(self, catalog: Catalog) -> list[Ending]:
        """The downloads that others have ended since the last look."""
        rows = catalog.ended_since(self._position)
        self._position = rows[-1][0] if rows else self._position
        return [row[1:] for row in rows]

    @contextmanager
    def write(self, on_end: Callable[[str, Final | None], None] | None, *, durable: bool) -> Iterator[Ledger]:
        """A transaction whose `on_end` hears, in order, of each download that ended before or ends within it."""
        store, leftovers = self._store, []
        with store.write(durable=durable, wait=LOCK_WAIT) as ledger:
            catalog = ledger.catalog
            if not self._presence:
                self._presence, self._swept = store.enlist(), float("-inf")
                self._position = catalog.log_position()
            if on_end:
                ledger.on_end = on_end
                for ending in self.endings(catalog):
                    on_end(*ending)
            yield ledger
            if on_end:
                if ledger.needs_sweep or time.monotonic() - self._swept > SWEEP_EVERY:
                    leftovers, self._swept = store.sweep(ledger), time.monotonic()
                self._position = catalog.log_position()
        if catalog.trashed or leftovers:
            store.clear(leftovers, 20 * LOCK_WAIT)

    def skip_log(self) -> None:
        """With no download to watch, what has ended so far is of no interest."""
        self._position = 2**62

    def leave(self, error: FeedError, *, clean: bool) -> None:
        """End our claims with `error` if the catalog lets us. Those that remain die with the proof of life."""
        if not (presence := self._presence):
            return
        self._presence = None
        try:
            if not presence.held():
                clean = False
            else:
                with self._store.write(durable=False, wait=4 * LOCK_WAIT) as ledger:
                    feeds = ledger.catalog.claimed_by(presence.owner, ABORT_MOST)
                    for feed in feeds:
                        ledger.abort(feed, error)
                    clean &= len(feeds) < ABORT_MOST
                    trash = ledger.catalog.due_trash()
                if trash:
                    self._store.empty_trash(LOCK_WAIT)
        except Exception:
            log.debug("could not release the claims", exc_info=True)
            clean = False
        if clean:
            self._store.retire(presence)
        else:
            presence.close()

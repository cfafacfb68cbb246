"""Holds the lock that shows that this manager is alive, and cleans up after dead managers.

It also remembers how far this manager has read the log of ended downloads. The actor's thread uses it, and
lends it to the commit thread for each `commit`.
"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable
from typing import TypeVar

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.db.base import LockState, OwnerLock
from feedkit.cache.files import journal, reserve
from feedkit.cache.store import Store
from feedkit.cache.transitions import Transitions
from feedkit.errors import CacheError, FeedError
from feedkit.feed_state import Ending

T = TypeVar("T")

LOCK_WAIT = 0.05  # for the write lock. Then the actor looks after its downloads, and tries again.
CLEAN_UP_EVERY = 5
MOST_ABORTS = 2000  # what can be recorded within close(cancel=True)'s second; a later clean-up ends the rest
END_OF_LOG = 2**62

log = logging.getLogger("feedkit")


class Owner:
    """This manager, as the owner of claims. It takes its lock at its first commit."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock: OwnerLock | None = None
        self._log_position = END_OF_LOG
        self._cleaned_up_at = float("-inf")
        self.commit_in_doubt = False  # the last commit failed, but the database may have carried it out

    @property
    def name(self) -> str:
        """What its claims carry. Empty while it has no lock."""
        return self._lock.owner if self._lock else ""

    def keep_alive(self) -> LockState:
        """Give a sign of life. Call it at least every `sign_of_life_interval()`. Raises CacheError."""
        if not self._lock:
            return LockState.HELD
        state = self._lock.keep_alive()
        folder = self._store.folder
        return state if os.path.isdir(folder.objects) and os.path.isdir(folder.hosts) else LockState.DELETED

    def since_clean_up(self) -> float:
        return time.monotonic() - self._cleaned_up_at

    def read_endings(self, catalog: Catalog) -> list[Ending]:
        """The downloads that other managers have ended since the last call or commit."""
        endings, self._log_position = catalog.attempts.ended_since(self._log_position)
        return endings

    def skip_endings(self) -> None:
        """Have the next commit ignore all earlier endings. For a manager that waits for no download."""
        self._log_position = END_OF_LOG

    def commit(self, work: Callable[[Transitions], list[T]], *, durable: bool) -> list[T | Ending]:
        """Run `work` in a write transaction, and clean up after dead managers if that is due.

        Returns, in order: the endings that other managers have logged, what `work` returned, and the clean-up's.
        Raises CatalogBusy, having changed nothing, if the write lock is not free soon.
        """
        store, leftovers, needs_clean_up, placed_a_file = self._store, [], False, False
        log_position = self._log_position
        if is_first := not self._lock:
            self._lock, self._cleaned_up_at = store.take_owner_lock(LOCK_WAIT), float("-inf")

        def run(transitions: Transitions) -> list[T | Ending]:
            nonlocal leftovers, needs_clean_up, placed_a_file, log_position
            transitions.catalog.host_pauses.restart_future_ones()
            ended_elsewhere, _ = transitions.catalog.attempts.ended_since(self._log_position)
            events: list[T | Ending] = [*ended_elsewhere, *work(transitions)]
            if transitions.found_dead_owner or self.since_clean_up() > CLEAN_UP_EVERY:
                leftovers, self._cleaned_up_at = store.end_dead_owners(transitions), time.monotonic()
            transitions.catalog.flush()
            log_position = transitions.catalog.attempts.position()
            self.commit_in_doubt = True
            needs_clean_up = transitions.catalog.trashed or bool(leftovers)
            placed_a_file = transitions.placed_a_file
            return [*events, *transitions.take_endings()]

        # We outlive a restart of a database server, and so must our claims.
        durable = durable or store.database.may_restart
        events = store.write(run, durable=durable, wait=LOCK_WAIT)
        self._log_position, self.commit_in_doubt = log_position, False
        if needs_clean_up:
            store.clean_up(leftovers, 20 * LOCK_WAIT)
        if placed_a_file:
            journal.clear(store.folder, self.name)
        if placed_a_file or is_first:
            reserve.keep(store.folder)
        return events

    def leave(self, error: FeedError, *, clean: bool, handed_over: bool = False) -> None:
        """End our claims with `error`, if the catalog lets us, and release the lock, which voids any that remain.

        Args:
            clean: We have left no file in `work/`. Otherwise our marker stays, so that the next manager looks for them.
            handed_over: Leave the claims that another server worker can carry on.
        """
        if not (lock := self._lock):
            return
        self._lock, self.commit_in_doubt = None, False
        if isinstance(error, CacheError) and error.transient:  # the catalog is down or locked, and would only delay us
            lock.close(abruptly=True)
            return

        def abort_claims(transitions: Transitions) -> tuple[int, bool]:
            feeds = transitions.catalog.claimed_by(lock.owner, MOST_ABORTS)
            for feed in feeds:
                if not (handed_over and feed.claim and feed.claim.callback_occasion):
                    transitions.abort(feed, error)
            return len(feeds), bool(transitions.catalog.due_trash())

        aborted_all = False
        try:
            if lock.held():
                count, has_trash = self._store.write(abort_claims, durable=False, wait=4 * LOCK_WAIT)
                aborted_all = count < MOST_ABORTS
                if has_trash:
                    self._store.clean_up([], LOCK_WAIT)
        except Exception:
            log.debug("could not release the claims", exc_info=True)
        if clean and aborted_all:
            self._store.retire(lock)
        else:
            lock.close()

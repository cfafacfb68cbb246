"""Delivers one receiver's messages in rounds, and leaves the receiver alone for a while after failures.

A round runs on a delivery thread. It first takes a lease in the catalog, so that only one process delivers at a time.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.catalog.outbox import Message, Outbox
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, LockState, OwnerLock
from feedkit.cache.store import Store
from feedkit.cache.transitions import Transitions
from feedkit.errors import CacheError, FeedError

BATCH = 100
MOST_ALERTS = 50_000  # in one message
FIRST_WAIT = 0.25
LONGEST_WAIT = 30  # before a refused message is tried again
LONGEST_REST = 5  # before a receiver that seems to be down gets any message

log = logging.getLogger("feedkit")


class Receiver(Protocol):
    identity: bytes  # tells it from other receivers; only its salted hash is stored
    name: str  # safe to log

    def deliver(self, body: str) -> None:
        """Return once the receiver has the message, else raise a FeedError. Never blocks for long."""

    def hang_up(self) -> None:
        """Close the connection; the next delivery opens a new one. Safe while a delivery runs, which may then fail."""


class Delivery:
    """`run` runs on one thread at a time; the rest is safe from any other."""

    def __init__(self, store: Store, receiver: Receiver) -> None:
        self._store, self.receiver = store, receiver
        self.patience = 0.0  # how much longer than usual a manager that closes waits for a round that has begun
        self._retry_all = True  # the next round tries postponed messages too
        self._not_before = 0.0
        self.delivered_at = 0.0
        self._failures = 0  # of untried messages, in a row
        self._owner_lock: OwnerLock | None = None
        self._abandoned = False
        self._lock = threading.Lock()

    def seconds_until_round(self, catalog: Catalog) -> float | None:
        """Seconds until a round is worth it; None if no message waits."""
        outbox, target = Outbox(catalog), catalog.fingerprint(self.receiver.identity)
        if (wait := outbox.next_due(target)) is None:
            return None
        taken = FIRST_WAIT if outbox.leased(target) else 0
        return max(0 if self._retry_all else wait, self._not_before - time.monotonic(), taken)

    def hurry(self) -> None:
        self._retry_all, self._not_before = True, 0

    def run(self) -> None:
        """One round: take the lease, and deliver what is due until the receiver needs a rest."""
        rest = 1.0
        try:
            target = self._lease()
            rest = self._deliver_all(target) if target else 0
        except CacheError as error:
            log.warning("the outbox cannot be updated: %s", error)
        finally:
            self._not_before = time.monotonic() + rest
            self._release()
            if self._abandoned:
                self.receiver.hang_up()

    def abandon(self) -> None:
        """Leave the receiver to other managers at once, even while a delivery hangs."""
        self._abandoned = True
        self._release()
        self.receiver.hang_up()

    def _lease(self) -> str | None:
        """The receiver's target in the outbox, or None if another process is delivering to it."""
        if self._abandoned:
            return None
        # This comes before the write lock, as on PostgreSQL it opens a connection, which may be slow.
        self._owner_lock = lock = self._store.take_owner_lock(LONGEST_LOCK_WAIT)

        def take(transitions: Transitions) -> str | None:
            outbox, target = Outbox(transitions.catalog), transitions.catalog.fingerprint(self.receiver.identity)
            if outbox.leased(target):
                return None
            outbox.lease(target, lock.owner)
            if self._retry_all:
                self._retry_all = False
                outbox.hurry(target)
            return target

        return self._store.write(take, durable=False)

    def _release(self) -> None:
        with self._lock:
            if self._owner_lock:
                self._store.retire(self._owner_lock)
            self._owner_lock = None

    def _holds_lease(self) -> bool:
        """False also if this process was frozen for so long that another may have taken the lease."""
        with self._lock:
            return (
                not self._abandoned and self._owner_lock is not None and self._owner_lock.keep_alive() is LockState.HELD
            )

    def _deliver_all(self, target: str) -> float:
        """Returns the seconds for which the receiver is to be left alone."""
        while self._holds_lease():
            messages = self._store.read(lambda catalog: Outbox(catalog).due(target, BATCH))
            if not messages:
                break
            for message in messages:
                if not self._holds_lease():
                    break
                if not self._deliver(message):
                    # Only the failure of an untried message suggests an outage. The others may be refused for good.
                    self._failures += not message.tries
                    return _doubled(self._failures - 1, LONGEST_REST) if self._failures else 0
        return 0

    def _deliver(self, message: Message) -> bool:
        try:
            self.receiver.deliver(message.body)
        except FeedError as error:
            if not self._abandoned:
                wait = _doubled(message.tries, LONGEST_WAIT)
                problem = "%s did not take a message about feed '%s', which waits %g s: %s"
                log.warning(problem, self.receiver.name, message.feed_key, wait, error)
                self._store.write(lambda changes: Outbox(changes.catalog).postpone(message, wait), durable=False)
            return False
        self._failures, self.delivered_at = 0, time.monotonic()
        if not self._abandoned:  # a closed manager leaves the cache alone
            self._store.write(lambda changes: Outbox(changes.catalog).delivered(message), durable=False)
        return True


class AlertDelivery(Delivery):
    """Once the first alert is due, or the manager closes, all go out as one message."""

    def __init__(self, store: Store, receiver: Receiver) -> None:
        super().__init__(store, receiver)
        self._retry_all = False
        self.patience = 15  # loading Apprise and sending a mail take seconds

    def _deliver_all(self, target: str) -> float:
        messages = self._store.read(lambda catalog: Outbox(catalog).all_for(target, MOST_ALERTS))
        if not (messages and self._holds_lease()):
            return 0

        def for_each(change: Callable[[Outbox, Message], None]) -> None:
            def work(changes: Transitions) -> None:
                for message in messages:
                    change(Outbox(changes.catalog), message)

            if not self._abandoned:
                self._store.write(work, durable=False)

        try:
            self.receiver.deliver(f"[{','.join(message.body for message in messages)}]")
        except FeedError as error:
            wait = _doubled(messages[0].tries + 4, LONGEST_WAIT)
            log.warning("%s did not take an alert, which waits %g s: %s", self.receiver.name, wait, error)
            for_each(partial(Outbox.postpone, seconds=wait))
            return wait
        self.delivered_at = time.monotonic()
        for_each(Outbox.delivered)
        return 0


def _doubled(times: int, most: float) -> float:
    return min(FIRST_WAIT * 2.0 ** min(times, 16), most)

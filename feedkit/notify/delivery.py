"""The way to one receiver: its rounds of delivery, and how long it is left alone after failures."""

from __future__ import annotations

import logging
import threading
import time

from feedkit.cache.catalog import Catalog
from feedkit.cache.db.base import Presence
from feedkit.cache.outbox import Message, Outbox
from feedkit.cache.store import Store
from feedkit.errors import CacheError, FeedError
from feedkit.notify.receiver import Receiver

BATCH = 100
FIRST_WAIT = 0.25
LONGEST_WAIT = 30  # of one message
LONGEST_REST = 5  # of the receiver

log = logging.getLogger("feedkit")


class Route:
    """`run` runs on one thread at a time; the rest is safe from any other."""

    def __init__(self, store: Store, receiver: Receiver) -> None:
        self._store, self.receiver = store, receiver
        self._impatient = True  # the next round tries postponed messages too
        self._not_before = 0.0
        self.delivered_at = 0.0
        self._failures = 0  # of untried messages, in a row
        self._presence: Presence | None = None
        self._abandoned = False
        self._lock = threading.Lock()

    def next_mail(self, catalog: Catalog) -> float | None:
        """Seconds until a round is worth it; None if there is no mail."""
        outbox, target = Outbox(catalog), catalog.fingerprint(self.receiver.identity)
        if (wait := outbox.next_due(target)) is None:
            return None
        taken = FIRST_WAIT if outbox.leased(target) else 0
        return max(0 if self._impatient else wait, self._not_before - time.monotonic(), taken)

    def hurry(self) -> None:
        self._impatient, self._not_before = True, 0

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
        if self._abandoned:
            return None
        with self._store.write(durable=False) as ledger:
            outbox, target = Outbox(ledger.catalog), ledger.catalog.fingerprint(self.receiver.identity)
            if outbox.leased(target):
                return None
            self._presence = presence = self._store.enlist()
            outbox.lease(target, presence.owner)
            if self._impatient:
                self._impatient = False
                outbox.hurry(target)
        return target

    def _release(self) -> None:
        with self._lock:
            if self._presence:
                self._store.retire(self._presence)
            self._presence = None

    def _holds_lease(self) -> bool:
        with self._lock:
            return not self._abandoned and self._presence is not None and self._presence.held()

    def _deliver_all(self, target: str) -> float:
        """Returns the seconds of rest."""
        while self._holds_lease():
            with self._store.read() as catalog:
                messages = Outbox(catalog).due(target, BATCH)
            if not messages:
                break
            for message in messages:
                if not self._holds_lease():
                    break
                if not self._deliver(message):
                    # Only an untried message tells of an outage. The receiver may just dislike the others.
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
                with self._store.write(durable=False) as ledger:
                    Outbox(ledger.catalog).postpone(message, wait)
            return False
        self._failures, self.delivered_at = 0, time.monotonic()
        if not self._abandoned:  # a closed manager leaves the cache alone
            with self._store.write(durable=False) as ledger:
                Outbox(ledger.catalog).delivered(message)
        return True


def _doubled(times: int, most: float) -> float:
    return min(FIRST_WAIT * 2.0 ** min(times, 16), most)

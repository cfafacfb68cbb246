"""Delivers the outbox: at least once, in order per feed, and on threads that no download waits for.

One thread watches the outbox. For each receiver with a due message, it starts a round on a delivery thread.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterable
from functools import partial
from math import inf

from feedkit._util.threads import ThreadPool, daemon_thread
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.store import Store
from feedkit.errors import CacheError
from feedkit.notify.alerts import AlertReceiver
from feedkit.notify.delivery import AlertDelivery, Delivery, Receiver

GIVE_UP_AFTER = 3.0  # `stop` waits no longer than this for the next delivery
LONGEST_FLUSH = 20.0
POLL = 1.0  # for messages that other processes posted or left behind
TEMPORARY_THREADS = 16
TEMPORARY_SECONDS = 60  # a temporary receiver with neither a message nor a download is forgotten after this long

log = logging.getLogger("feedkit")


class Dispatcher:
    """Safe from any thread.

    The manager's own receivers are permanent, and a call's own callback URL is temporary. The temporary ones share
    other threads, so they never delay the permanent ones.
    """

    def __init__(self, store: Store, receivers: Iterable[Receiver]) -> None:
        self._store = store
        self._deliveries: dict[bytes, Delivery] = {}
        self.alerted: dict[bytes, bool] = {}  # for `alerts.register`
        for one in receivers:
            self._deliveries[one.identity] = (AlertDelivery if isinstance(one, AlertReceiver) else Delivery)(store, one)
            if isinstance(one, AlertReceiver):
                self.alerted[one.identity] = one.wants_present_trouble
        self._temporary: dict[bytes, float] = {}  # when a call last named each
        self._in_round: set[Delivery] = set()
        self._permanent_pool = ThreadPool("delivery", None)
        self._temporary_pool = ThreadPool("delivery", None, TEMPORARY_THREADS)
        self._lock = threading.Lock()
        self._woken, self._ended = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._stopped_at = self._tidied_at = inf

    def add(self, receiver: Receiver) -> None:
        """Deliver to a call's callback URL too."""
        identity = receiver.identity
        with self._lock:
            if identity in self._deliveries and identity not in self._temporary:
                return
            if self._tidied_at == inf:  # the first temporary one
                self._temporary_pool.start()
                self._tidied_at = time.monotonic()
            self._temporary[identity] = time.monotonic()
            # The newest login for that address counts. It keeps no connection between rounds.
            self._deliveries.setdefault(identity, Delivery(self._store, receiver)).receiver = receiver
        self.start()
        self.wake()

    def start(self) -> None:
        with self._lock:
            if self._deliveries and not self._thread:
                for _ in self._deliveries.keys() - self._temporary.keys():
                    self._permanent_pool.start()
                thread = daemon_thread(self._watch, "dispatcher")
                thread.start()
                self._thread = thread

    def wake(self) -> None:
        """There may be new messages."""
        self._woken.set()

    def stop(self, flush: float = LONGEST_FLUSH) -> None:
        """Go on for up to `flush` seconds while receivers take messages. The rest waits in the outbox."""
        if flush and self._thread:
            for delivery in self._all():
                delivery.hurry()
            self._stopped_at = time.monotonic()
            self.wake()
            self._thread.join(flush)
        self._ended.set()
        self.wake()
        if self._thread:
            self._thread.join(0.1)

    def _watch(self) -> None:
        try:
            while not self._ended.is_set():
                self._woken.clear()
                stopped_at, started = self._stopped_at, time.monotonic()
                wait = self._start_rounds()
                delivered_at = max((delivery.delivered_at for delivery in self._all()), default=0)
                patience = GIVE_UP_AFTER + max((delivery.patience for delivery in self._in_round.copy()), default=0)
                if stopped_at < inf and time.monotonic() + wait > max(stopped_at, delivered_at) + patience:
                    break
                self._ended.wait(min(time.monotonic() - started, POLL))  # so that looking takes at most half the time
                self._woken.wait(min(wait, POLL))
        finally:
            for delivery in self._all():
                delivery.abandon()
            for pool in self._permanent_pool, self._temporary_pool:
                pool.stop()
                pool.join(time.monotonic() + 0.1)

    def _all(self) -> list[Delivery]:
        with self._lock:
            return list(self._deliveries.values())

    def _start_rounds(self) -> float:
        """Returns the seconds until there may be more to do."""
        in_round = self._in_round.copy()  # before the snapshot, which must show the rounds that are not in here

        def look(catalog: Catalog) -> dict[Delivery, float | None]:
            waits = {one: one.seconds_until_round(catalog) for one in self._all() if one not in in_round}
            self._forget_unused(catalog, [one for one, wait in waits.items() if wait is None])
            return waits

        shortest = 0.1 if in_round else inf
        try:
            waits = self._store.read(look)
        except CacheError as error:
            log.debug("the outbox cannot be read: %s", error)
            return shortest
        for delivery, wait in waits.items():
            if wait is None:
                continue
            if not wait:
                temporary = delivery.receiver.identity in self._temporary
                pool = self._temporary_pool if temporary else self._permanent_pool
                self._in_round.add(delivery)
                pool.run(partial(self._round, delivery, temporary))
            shortest = min(shortest, wait or 0.1)
        return shortest

    def _round(self, delivery: Delivery, temporary: bool) -> None:
        try:
            delivery.run()
        finally:
            if temporary:
                delivery.receiver.hang_up()
            self._in_round.remove(delivery)
            self.wake()

    def _forget_unused(self, catalog: Catalog, without_messages: list[Delivery]) -> None:
        long_ago = time.monotonic() - TEMPORARY_SECONDS
        if self._tidied_at > long_ago or not self._temporary:
            return
        self._tidied_at = time.monotonic()
        claimed = [feed for owner in catalog.owners() for feed in catalog.claimed_by(owner)]
        awaited = {target for feed in claimed if feed.claim for target in feed.claim.targets}
        with self._lock:
            for identity in (delivery.receiver.identity for delivery in without_messages):
                if self._temporary.get(identity, inf) < long_ago and catalog.fingerprint(identity) not in awaited:
                    del self._temporary[identity], self._deliveries[identity]

"""Delivers the outbox: at least once, in order per feed, and on threads that no download waits for."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from math import inf

from feedkit._util.threads import Pool, Thread
from feedkit.cache.catalog import Catalog
from feedkit.cache.store import Store
from feedkit.errors import CacheError
from feedkit.notify.delivery import Route
from feedkit.notify.receiver import Receiver

PATIENCE = 3.0  # `stop` gives up after this long without a delivery
LONGEST_FLUSH = 20.0
POLL = 1.0  # for what other processes posted or left behind
GUEST_THREADS = 16
GUEST_SECONDS = 60  # a guest with neither a message nor a download is forgotten after this long

log = logging.getLogger("feedkit")


class Courier:
    """Safe from any thread. One thread watches the outbox, and each receiver with mail gets a round on another.

    A guest is a call's own callback URL. Guests have their own threads, so they never hold up the manager's receivers.
    """

    def __init__(self, store: Store, receivers: Iterable[Receiver]) -> None:
        self._store = store
        self._routes = {receiver.identity: Route(store, receiver) for receiver in receivers}
        self._guests: dict[bytes, float] = {}  # when each was last asked for
        self._busy: set[Route] = set()
        self._own_pool, self._guest_pool = Pool("courier", None), Pool("courier", None, GUEST_THREADS)
        self._lock = threading.Lock()
        self._woken, self._ended = threading.Event(), threading.Event()
        self._thread: Thread | None = None
        self._stopped_at = self._tidied_at = inf
        self.expecting: Callable[[], bool] = bool  # whether downloads are under way

    def add(self, receiver: Receiver) -> None:
        identity = receiver.identity
        with self._lock:
            if identity in self._guests or identity not in self._routes:
                if self._tidied_at == inf:  # the first guest
                    self._guest_pool.start()
                    self._tidied_at = time.monotonic()
                self._guests[identity] = time.monotonic()
                # The newest login for that address counts. Guests keep no connection between rounds.
                self._routes.setdefault(identity, Route(self._store, receiver)).receiver = receiver
        self.start()

    def start(self) -> None:
        with self._lock:
            if self._routes and not self._thread:
                for _ in self._routes.keys() - self._guests.keys():
                    self._own_pool.start()
                thread = Thread(self._watch, "courier")
                thread.start()
                self._thread = thread

    def wake(self) -> None:
        self._woken.set()

    def stop(self, flush: float = LONGEST_FLUSH) -> None:
        """Go on for up to `flush` seconds while receivers take messages. The rest waits in the outbox."""
        if flush and self._thread:
            for route in self._all():
                route.hurry()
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
                next_mail = self._start_rounds()
                delivered_at = max((route.delivered_at for route in self._all()), default=0)
                if stopped_at < inf and time.monotonic() + next_mail > max(stopped_at, delivered_at) + PATIENCE:
                    break
                self._ended.wait(min(time.monotonic() - started, POLL))  # with many guests, a look is costly
                self._woken.wait(min(next_mail, POLL))
        finally:
            for route in self._all():
                route.abandon()
            for pool in self._own_pool, self._guest_pool:
                pool.stop()
                pool.join(time.monotonic() + 0.1)

    def _all(self) -> list[Route]:
        with self._lock:
            return list(self._routes.values())

    def _start_rounds(self) -> float:
        """Returns the seconds until there may be more to do."""
        busy, expecting = self._busy.copy(), self.expecting()  # both before the snapshot
        next_mail = 0.1 if busy else inf
        try:
            with self._store.read() as catalog:
                due = {route: route.next_mail(catalog) for route in self._all() if route not in busy}
                self._forget_guests(catalog, [route for route in due if due[route] is None], expecting)
        except CacheError as error:
            log.debug("the outbox cannot be read: %s", error)
            return next_mail
        for route, wait in due.items():
            if wait is None:
                continue
            if not wait:
                guest = route.receiver.identity in self._guests
                self._busy.add(route)
                (self._guest_pool if guest else self._own_pool).run(partial(self._round, route, guest))
            next_mail = min(next_mail, wait or 0.1)
        return next_mail

    def _round(self, route: Route, guest: bool) -> None:
        try:
            route.run()
        finally:
            if guest:
                route.receiver.hang_up()
            self._busy.remove(route)
            self.wake()

    def _forget_guests(self, catalog: Catalog, without_mail: list[Route], expecting: bool) -> None:
        long_ago = time.monotonic() - GUEST_SECONDS
        if self._tidied_at > long_ago or not self._guests:
            return
        self._tidied_at = time.monotonic()
        feeds = [feed for owner in catalog.owners() for feed in catalog.claimed_by(owner)] if expecting else []
        awaited = {target for feed in feeds if feed.claim for target in feed.claim.targets}
        with self._lock:
            for identity in (route.receiver.identity for route in without_mail):
                if self._guests.get(identity, inf) < long_ago and catalog.fingerprint(identity) not in awaited:
                    del self._guests[identity], self._routes[identity]

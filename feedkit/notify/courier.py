"""Delivers the outbox: at least once, in order per feed, and on threads that no download waits for."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

import attrs

from feedkit.cache.database import Presence
from feedkit.cache.outbox import Message, Outbox
from feedkit.cache.store import Store
from feedkit.errors import CacheError, FeedError
from feedkit.notify.receiver import Receiver
from feedkit.threads import Pool, Thread

FLUSH_SECONDS = 3.0
POLL = 1.0  # for what other processes posted or left behind
LONGEST_WAIT = 30
ROUND = 100
THREADS = 16
GUEST_SECONDS = 60  # a call's own callback URL is forgotten after this long without a message or a download

log = logging.getLogger("feedkit")


@attrs.define
class _Route:
    receiver: Receiver
    guest_until: float = float("inf")
    busy: bool = False
    not_before: float = 0


class Courier:
    """Safe from any thread. One thread watches the outbox, and each receiver with mail gets a round on another."""

    def __init__(self, store: Store, receivers: Iterable[Receiver]) -> None:
        self._store = store
        self._routes = {receiver.identity: _Route(receiver) for receiver in receivers}
        self._rounds = Pool("courier", None, THREADS)
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._thread: Thread | None = None
        self._end = float("inf")
        self.expecting: Callable[[], bool] = bool  # whether downloads are under way

    def add(self, receiver: Receiver) -> None:
        with self._lock:
            route = self._routes.setdefault(receiver.identity, _Route(receiver, 0))
            route.guest_until = max(route.guest_until, time.monotonic() + GUEST_SECONDS)
        self.start()

    def start(self) -> None:
        with self._lock:
            if self._routes and not self._thread:
                self._rounds.start()
                thread = Thread(self._watch, "courier")
                thread.start()
                self._thread = thread

    def wake(self) -> None:
        self._woken.set()

    def stop(self, seconds: float = FLUSH_SECONDS) -> None:
        """Deliver what can be delivered in that time. The rest waits in the outbox."""
        self._end = min(self._end, time.monotonic() + seconds)
        self.wake()
        if self._thread and seconds:
            self._thread.join(seconds + 0.5)

    def _watch(self) -> None:
        while time.monotonic() < self._end:
            self._woken.clear()
            stopping = self._end != float("inf")
            try:
                next_mail = self._start_rounds()
            except CacheError as error:
                log.debug("the outbox cannot be read: %s", error)
                next_mail = float("inf")
            if stopping and time.monotonic() + next_mail > self._end:
                break
            self._woken.wait(min(next_mail, POLL))
        self._end = 0
        self._rounds.stop()
        self._rounds.join(time.monotonic() + 0.1)
        for route in list(self._routes.values()):
            if not route.busy:
                route.receiver.hang_up()

    def _start_rounds(self) -> float:
        """Returns the seconds until there may be more to do."""
        now, waits = time.monotonic(), [float("inf")]
        idle = [route for route in list(self._routes.values()) if not route.busy]
        if len(idle) < len(self._routes):
            waits.append(0.1)
        with self._store.read() as catalog:
            due = [Outbox(catalog).next_due(catalog.fingerprint(route.receiver.identity)) for route in idle]
        for route, wait in zip(idle, due, strict=True):
            if wait is None:
                self._forget_if_unused(route, now)
            elif wait := max(wait, route.not_before - now):
                waits.append(wait)
            else:
                route.busy = True
                self._rounds.run(partial(self._round, route))
                waits.append(0.1)
        return min(waits)

    def _forget_if_unused(self, route: _Route, now: float) -> None:
        with self._lock:
            if route.guest_until < now and not self.expecting():
                del self._routes[route.receiver.identity]
                route.receiver.hang_up()

    def _round(self, route: _Route) -> None:
        presence: Presence | None = None
        try:
            with self._store.write(durable=False) as ledger:
                presence, outbox = self._store.enlist(), Outbox(ledger.catalog)
                target = ledger.catalog.fingerprint(route.receiver.identity)
                leased = outbox.lease(target, presence.owner)
            if not leased or not self._deliver_all(route.receiver, target):
                route.not_before = time.monotonic() + (0.25 if leased else 0.1)
        except CacheError as error:
            log.warning("the outbox cannot be updated: %s", error)
            route.not_before = time.monotonic() + POLL
        finally:
            if presence:
                self._store.retire(presence)
            if not self._end:
                route.receiver.hang_up()
            route.busy = False
            self.wake()

    def _deliver_all(self, receiver: Receiver, target: str) -> bool:
        """False after a failure. That message waits longer each time, while other feeds' go ahead."""
        while self._end:
            with self._store.read() as catalog:
                messages = Outbox(catalog).due(target, ROUND)
            if not messages:
                break
            for message in messages:
                if not self._end or not self._deliver(receiver, message):
                    return False
        return True

    def _deliver(self, receiver: Receiver, message: Message) -> bool:
        try:
            receiver.deliver(message.body)
        except FeedError as error:
            wait = min(0.25 * 2.0 ** min(message.tries, 16), LONGEST_WAIT)
            log.warning("%s did not take a message; next try in %g s: %s", receiver.name, wait, error)
            with self._store.write(durable=False) as ledger:
                Outbox(ledger.catalog).postpone(message, wait)
            return False
        with self._store.write(durable=False) as ledger:
            Outbox(ledger.catalog).delivered(message)
        return True

"""Chooses which download runs next. One that waits for a host slot, a pause or a retry holds no worker.

Only the actor's thread uses it, so it has no lock. The time is passed in.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Generic, TypeVar

import attrs

from feedkit.policy import LONGEST_RETRY_AFTER, SHORT_WAIT

T = TypeVar("T")

URGENT = -(2**62)  # added to an urgent item's rank


@attrs.frozen(eq=False)
class _Entry(Generic[T]):
    item: T
    host: str
    not_before: float
    rank: int  # the lowest goes first


class Scheduler(Generic[T]):
    """First come, first served, with urgent items first. At most `workers` run, and `per_host` for one host."""

    def __init__(self, workers: float, per_host: int) -> None:
        self._workers, self._per_host = workers, per_host
        self._arrivals = itertools.count()
        self._waiting: dict[T, _Entry[T]] = {}  # an entry that is in a heap but not here has been withdrawn
        # Each waiting entry is in one of these heaps: ready to be tried, waiting for a time, or for its host.
        self._ready: list[tuple[int, _Entry[T]]] = []
        self._timers: list[tuple[float, int, _Entry[T]]] = []
        self._parked: defaultdict[str, list[tuple[int, _Entry[T]]]] = defaultdict(list)
        self._running: dict[T, str] = {}  # each with its host
        self._running_on: Counter[str] = Counter()
        # Until when each host has asked to be left alone.
        self._short_pauses: dict[str, float] = {}
        self._stored_pauses: dict[str, float] = {}

    def add(self, item: T, host: str, *, urgent: bool, not_before: float = 0) -> None:
        """Queue an item, or, if it already waits, queue it anew. An empty `host` has no limit."""
        rank = next(self._arrivals) + (URGENT if urgent else 0)
        entry = self._waiting[item] = _Entry(item, host, not_before, rank)
        heapq.heappush(self._ready, (rank, entry))

    def remove(self, item: T) -> None:
        """Drop a waiting item, or free a running one's worker and slot."""
        self._waiting.pop(item, None)
        if (host := self._running.pop(item, None)) is not None:
            self._running_on[host] -= 1
            if not self._running_on[host]:
                del self._running_on[host]
            self._unpark(host)

    def has_waiting(self) -> bool:
        """Whether any item waits for a worker or a host slot."""
        return bool(self._ready or self._parked)

    def pause(self, host: str, seconds: float, now: float) -> None:
        """Obey a Retry-After. A long one lasts only until `replace_pauses`, as the catalog is to keep it."""
        self._short_pauses = {other: end for other, end in self._short_pauses.items() if end > now}
        pauses = self._stored_pauses if seconds > SHORT_WAIT else self._short_pauses
        pauses[host] = max(now + min(seconds, LONGEST_RETRY_AFTER), pauses.get(host, 0))

    def replace_pauses(self, seconds_left: Mapping[str, float], now: float) -> None:
        """Take over the pauses in the catalog, which any process may have begun or lifted."""
        self._stored_pauses = {host: now + seconds for host, seconds in seconds_left.items()}

    def pause_left(self, host: str, now: float) -> float:
        return max(self._stored_pauses.get(host, now), self._short_pauses.get(host, now)) - now

    def start_next(self, now: float) -> T | None:
        """The item to start, which now counts as running. One whose host has a long pause comes too, to be failed."""
        while self._timers and self._timers[0][0] <= now:
            _, rank, entry = heapq.heappop(self._timers)
            heapq.heappush(self._ready, (rank, entry))
        while self._ready and len(self._running) < self._workers:
            rank, entry = heapq.heappop(self._ready)
            host, pause = entry.host, self.pause_left(entry.host, now)
            start = max(entry.not_before, now + pause if pause <= SHORT_WAIT else 0)
            if self._waiting.get(entry.item) is not entry:
                self._unpark(host)
            elif start > now:
                heapq.heappush(self._timers, (start, rank, entry))
                self._unpark(host)
            elif host and self._running_on[host] >= self._per_host:
                heapq.heappush(self._parked[host], (rank, entry))
            else:
                del self._waiting[entry.item]
                self._running_on[host] += 1
                self._running[entry.item] = host
                return entry.item
        return None

    def next_timer(self) -> float:
        """When `start_next` may have an item that it has not now."""
        return self._timers[0][0] if self._timers else math.inf

    def _unpark(self, host: str) -> None:
        """Give the host's first parked item another try."""
        if parked := self._parked.get(host):
            heapq.heappush(self._ready, heapq.heappop(parked))
            if not parked:
                del self._parked[host]

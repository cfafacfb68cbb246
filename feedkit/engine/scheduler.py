"""Chooses which download runs next. One that waits for a host slot, a pause or a retry holds no worker.

Only the actor's thread uses it, so it has no lock. The time is passed in.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

import attrs

from feedkit.policy import LONGEST_RETRY_AFTER, SHORT_WAIT

T = TypeVar("T")

URGENT = -(2**62)  # added to an urgent item's rank
EXTRA_AFTER = 1.0  # seconds


@attrs.frozen
class Limits:
    workers: int
    per_host: int
    max_cache_size: int | None


@attrs.frozen(eq=False)
class _Entry(Generic[T]):
    item: T
    host: str
    counts_for_host: bool
    not_before: float
    urgent_since: float | None
    rank: int  # the lowest goes first


class Scheduler(Generic[T]):
    """First come, first served, with urgent items first. At most `workers` run, and `per_host` for one host.

    An urgent item that has waited for EXTRA_AFTER may take one of the `extra_workers`.
    """

    def __init__(self, workers: float, per_host: int, extra_workers: int = 0) -> None:
        self._workers, self._per_host, self._extra_workers = workers, per_host, extra_workers
        self._arrivals = itertools.count()
        self._waiting: dict[T, _Entry[T]] = {}  # an entry that is in a heap but not here has been withdrawn
        # Each waiting entry is in one of these heaps: ready to be tried, waiting for a time, or for its host.
        self._ready: list[tuple[int, _Entry[T]]] = []
        self._timers: list[tuple[float, int, _Entry[T]]] = []
        self._parked: defaultdict[str, list[tuple[int, _Entry[T]]]] = defaultdict(list)
        self._running: dict[T, _Entry[T]] = {}
        self._running_on: Counter[str] = Counter()
        self._taken_elsewhere: dict[str, float] = {}  # hosts whose slots other managers have, and when to try again
        # Until when each host has asked to be left alone.
        self._short_pauses: dict[str, float] = {}
        self._stored_pauses: dict[str, float] = {}

    def add(
        self, item: T, host: str, *, urgent_since: float | None, not_before: float = 0, counts_for_host: bool = True
    ) -> None:
        """Queue an item, or, if it already waits, queue it anew. An empty `host` has no limit."""
        rank = next(self._arrivals) + (0 if urgent_since is None else URGENT)
        entry = _Entry(item, host, counts_for_host and bool(host), not_before, urgent_since, rank)
        self._waiting[item] = entry
        heapq.heappush(self._ready, (rank, entry))

    def remove(self, item: T) -> None:
        """Drop a waiting item, or free a running one's worker and slot."""
        self._waiting.pop(item, None)
        if (entry := self._running.pop(item, None)) and entry.counts_for_host:
            self._running_on[entry.host] -= 1
            if not self._running_on[entry.host]:
                del self._running_on[entry.host]
            self._taken_elsewhere.pop(entry.host, None)
            self._unpark(entry.host)

    def put_back(self, item: T, until: float) -> None:
        """Undo `start_next`, as other managers have the host's slots. The item keeps its place in the queue."""
        entry = self._running[item]
        self.remove(item)
        self._waiting[item] = entry
        heapq.heappush(self._parked[entry.host], (entry.rank, entry))
        self._taken_elsewhere[entry.host] = until

    def has_waiting(self) -> bool:
        """Whether any item waits for a worker or a host slot."""
        return bool(self._ready or self._parked)

    def count_waiting_for_a_worker(self) -> int:
        """It includes those that may then still have to wait for their host, and some that were withdrawn."""
        return len(self._ready)

    def waiting_behind(self, item: T) -> Iterator[T]:
        """The items that wait for this running one's worker or host slot."""
        entries = itertools.chain(self._ready, self._parked.get(self._running[item].host, ()))
        return (entry.item for _, entry in entries if self._waiting.get(entry.item) is entry)

    def pause(self, host: str, seconds: float, now: float) -> None:
        """Obey a Retry-After. A long one lasts only until `replace_pauses`, as the catalog is to keep it."""
        self._short_pauses = {other: end for other, end in self._short_pauses.items() if end > now}
        pauses = self._stored_pauses if seconds > SHORT_WAIT else self._short_pauses
        pauses[host] = max(now + min(seconds, LONGEST_RETRY_AFTER), pauses.get(host, 0))

    def replace_pauses(self, seconds_left: Mapping[str, float], now: float) -> None:
        """Copy the pauses in the catalog, which any process may have begun or lifted."""
        self._stored_pauses = {host: now + seconds for host, seconds in seconds_left.items()}

    def pause_left(self, host: str, now: float) -> float:
        return max(self._stored_pauses.get(host, now), self._short_pauses.get(host, now)) - now

    def start_next(self, now: float) -> T | None:
        """The item to start, which now counts as running. One whose host has a long pause comes too, to be failed."""
        self._wake(now)
        while self._ready and self._has_worker_for(self._ready[0][1], now):
            rank, entry = heapq.heappop(self._ready)
            host, pause = entry.host, self.pause_left(entry.host, now)
            start = max(entry.not_before, now + pause if pause <= SHORT_WAIT else 0)
            if self._waiting.get(entry.item) is not entry:
                self._unpark(host)
            elif start > now:
                heapq.heappush(self._timers, (start, rank, entry))
                self._unpark(host)
            elif host in self._taken_elsewhere or (entry.counts_for_host and self._is_full(host)):
                heapq.heappush(self._parked[host], (rank, entry))
            else:
                self._running[entry.item] = self._waiting.pop(entry.item)
                if entry.counts_for_host:
                    self._running_on[host] += 1
                if not self._is_full(host):
                    self._unpark(host)
                return entry.item
        return None

    def next_timer(self) -> float:
        """When the next wait for a retry, a pause or another manager ends."""
        return min(self._timers[0][0] if self._timers else math.inf, *self._taken_elsewhere.values(), math.inf)

    def _wake(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            _, rank, entry = heapq.heappop(self._timers)
            heapq.heappush(self._ready, (rank, entry))
        for host in [host for host, until in self._taken_elsewhere.items() if until <= now]:
            del self._taken_elsewhere[host]
            self._unpark(host)

    def _has_worker_for(self, entry: _Entry[T], now: float) -> bool:
        may_take_extra = entry.urgent_since is not None and now - entry.urgent_since >= EXTRA_AFTER
        return len(self._running) < self._workers + (self._extra_workers if may_take_extra else 0)

    def _is_full(self, host: str) -> bool:
        return self._running_on[host] >= self._per_host

    def _unpark(self, host: str) -> None:
        """Give the host's first parked item another try."""
        if parked := self._parked.get(host):
            heapq.heappush(self._ready, heapq.heappop(parked))
            if not parked:
                del self._parked[host]

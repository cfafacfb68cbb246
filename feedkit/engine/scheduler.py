"""Who runs next. A job that waits for a host slot, a pause or a retry holds no worker. Pure: time is passed in."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from typing import Generic, TypeVar

import attrs

from feedkit.policy import SHORT_WAIT

T = TypeVar("T")


@attrs.define(eq=False)
class _Ticket(Generic[T]):
    item: T
    host: str
    not_before: float
    rank: int


class Schedule(Generic[T]):
    """First come, first served, urgent items first. Not safe across threads."""

    def __init__(self, workers: int, per_host: int) -> None:
        self._workers, self._per_host = workers, per_host
        self._count = itertools.count()
        self._tickets: dict[T, _Ticket[T]] = {}  # a ticket in a heap but not here is void
        self._ready: list[tuple[int, _Ticket[T]]] = []
        self._timers: list[tuple[float, int, _Ticket[T]]] = []
        self._parked: defaultdict[str, list[tuple[int, _Ticket[T]]]] = defaultdict(list)
        self._busy: Counter[str] = Counter()
        self._slow_down: dict[str, float] = {}
        self.running: dict[T, str] = {}
        self.pauses: dict[str, float] = {}  # the catalog's, by host: until when

    def add(self, item: T, host: str, *, urgent: bool, not_before: float = 0) -> None:
        ticket = self._tickets[item] = _Ticket(item, host, not_before, next(self._count) - urgent * 2**62)
        heapq.heappush(self._ready, (ticket.rank, ticket))

    def hurry(self, item: T) -> None:
        if (ticket := self._tickets.get(item)) and ticket.rank >= 0:
            self.add(item, ticket.host, urgent=True, not_before=ticket.not_before)

    def remove(self, item: T) -> None:
        """Drop a waiting item, or free a running one's worker and slot."""
        self._tickets.pop(item, None)
        if (host := self.running.pop(item, None)) is not None:
            self._busy[host] -= 1
            if not self._busy[host]:
                del self._busy[host]
            self._unpark(host)

    def slow_down(self, host: str, until: float, now: float) -> None:
        self._slow_down = {other: end for other, end in self._slow_down.items() if end > now}
        self._slow_down[host] = max(until, self._slow_down.get(host, 0))

    def pause_left(self, host: str, now: float) -> float:
        return max(self.pauses.get(host, now), self._slow_down.get(host, now)) - now

    def start_next(self, now: float) -> T | None:
        """An item whose host has a long pause is handed out too: it should fail, not wait."""
        while self._timers and self._timers[0][0] <= now:
            heapq.heappush(self._ready, heapq.heappop(self._timers)[1:])
        while self._ready and len(self.running) < self._workers:
            rank, ticket = heapq.heappop(self._ready)
            host, pause = ticket.host, self.pause_left(ticket.host, now)
            start = max(ticket.not_before, now + pause if pause <= SHORT_WAIT else 0)
            if self._tickets.get(ticket.item) is not ticket:
                self._unpark(host)
            elif start > now:
                heapq.heappush(self._timers, (start, rank, ticket))
                self._unpark(host)
            elif host and self._busy[host] >= self._per_host:
                heapq.heappush(self._parked[host], (rank, ticket))
            else:
                del self._tickets[ticket.item]
                self._busy[host] += 1
                self.running[ticket.item] = host
                return ticket.item
        return None

    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else float("inf")

    def _unpark(self, host: str) -> None:
        if parked := self._parked.get(host):
            heapq.heappush(self._ready, heapq.heappop(parked))
            if not parked:
                del self._parked[host]

"""Implements `feedkit sync --watch`, which submits each feed when it is due. Runs on the main thread.

On SIGHUP, a manager with the new config takes over. The old one stays open until its downloads have ended.
"""

from __future__ import annotations

import gc
import heapq
import math
import random
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from feedkit import DownloadManager, FeedError, SourceUnavailable
from feedkit._util.display import timestamp
from feedkit.cli import terminal
from feedkit.cli.bars import bars
from feedkit.cli.managers import require_known
from feedkit.cli.sweep import Sweep, SweepResult

ListIds = Callable[[DownloadManager], list[str]]

# All in seconds.
SHORTEST_WAIT = 1.0  # between two checks of a feed; also how often SIGHUP and paused feeds are looked for
LONGEST_WAIT = 300.0  # a feed's secret, or its settings on a config server, may change and make it due
LONGEST_WAIT_AFTER_FAILURE = 60.0  # if that has started no back-off, as with a missing secret
LIST_EVERY = 60.0  # a config server or a table may gain and lose feeds


def watch(open_sweep: Callable[[], Sweep], list_ids: ListIds, named: list[str], force: bool) -> NoReturn:
    """Watch the feeds that `list_ids` gives. The `named` ones must be known. `force` applies to the first round."""
    hangups: list[int] = []
    signal.signal(signal.SIGHUP, lambda number, _: hangups.append(number))
    current, earlier = _Watcher(open_sweep(), list_ids), list[Sweep]()
    try:
        for feed_id in named:
            with suppress(SourceUnavailable):  # the config server may come back, but a mistyped id stays wrong
                require_known(current.sweep.manager, feed_id)
        while True:
            with bars(current.sweep.manager, current.sweep.is_quiet) as redraw:
                while not hangups:
                    force &= not current.submit_due(force, earlier)
                    current.collect()
                    earlier = [sweep for sweep in earlier if _is_still_working(sweep)]
                    redraw(current.sweep.counts.total(), len(current.sweep.pending))
                    if not (current.sweep.pending or earlier):
                        time.sleep(min(current.seconds_until_due(), SHORTEST_WAIT))
            hangups.clear()
            gc.collect()  # a closed manager's parts refer to each other, and Python seldom looks at such old objects
            try:
                reopened = open_sweep()
            except FeedError as error:
                terminal.complain(f"{error}; going on with the config as it was")
            else:
                earlier.append(current.sweep)
                current = _Watcher(reopened, list_ids)
                terminal.say("the config was read again")
    finally:
        for sweep in current.sweep, *earlier:
            sweep.manager.close(cancel=True)


def _is_still_working(sweep: Sweep) -> bool:
    """Print what has ended. Close the sweep's manager once that is all."""
    sweep.collect()
    if not sweep.pending:
        sweep.manager.close()
    return bool(sweep.pending)


class _Watcher:
    """Knows when each feed of one manager is due. Times are those of the monotonic clock."""

    def __init__(self, sweep: Sweep, list_ids: ListIds) -> None:
        self.sweep, self._list_ids = sweep, list_ids
        self._ids: dict[str, None] = {}
        self._next_listing = -math.inf
        # Each watched feed is pending in the sweep, or in one of these two.
        self._timers: list[tuple[float, str]] = []  # a heap
        self._paused: set[str] = set()
        self._next_look_at_paused = -math.inf
        self._waits_after_failure: dict[str, float] = {}

    def submit_due(self, force: bool, earlier: list[Sweep]) -> bool:
        """Returns whether any feed was due. One that an earlier sweep is to report waits, so as to be reported once."""
        now = time.monotonic()
        due = [*self._newly_listed(now), *self._resumed(now)]
        while self._timers and self._timers[0][0] <= now:
            due.append(heapq.heappop(self._timers)[1])
        busy = {feed_id for feed_id in due if any(feed_id in sweep.pending for sweep in earlier)}
        for feed_id in busy:
            heapq.heappush(self._timers, (now + SHORTEST_WAIT, feed_id))
        self.sweep.submit([feed_id for feed_id in due if feed_id in self._ids and feed_id not in busy], force)
        return bool(due)

    def collect(self) -> None:
        for result in self.sweep.collect():
            if result.kind == "paused":
                self._paused.add(result.feed_id)
            else:
                # The jitter spreads out the checks of machines that have the same schedule.
                wait = min(max(self._wait_after(result), SHORTEST_WAIT), LONGEST_WAIT) + random.uniform(0, 0.2)
                heapq.heappush(self._timers, (time.monotonic() + wait, result.feed_id))

    def seconds_until_due(self) -> float:
        return max(0.0, self._timers[0][0] - time.monotonic()) if self._timers else math.inf

    def _wait_after(self, result: SweepResult) -> float:
        summary, last_wait = result.summary, self._waits_after_failure.pop(result.feed_id, 0)
        if result.kind == "failed" and not (summary and "retry_at" in summary["status"]):
            wait = min(max(2 * last_wait, SHORTEST_WAIT), LONGEST_WAIT_AFTER_FAILURE)
            self._waits_after_failure[result.feed_id] = wait
            return wait
        return timestamp(summary["next_check"]) - time.time() if summary and summary["next_check"] else 0

    def _newly_listed(self, now: float) -> list[str]:
        if now < self._next_listing:
            return []
        self._next_listing = now + LIST_EVERY
        try:
            self._ids = dict.fromkeys(self._list_ids(self.sweep.manager))
        except FeedError as error:
            terminal.complain(error)
        watched = {*self.sweep.pending, *self._paused, *(feed_id for _, feed_id in self._timers)}
        return [feed_id for feed_id in self._ids if feed_id not in watched]

    def _resumed(self, now: float) -> list[str]:
        if now < self._next_look_at_paused:
            return []
        self._next_look_at_paused = now + SHORTEST_WAIT
        summaries = self.sweep.summaries(list(self._paused))
        resumed = [feed_id for feed_id, summary in summaries.items() if summary and not summary["paused"]]
        self._paused.difference_update(resumed)
        return resumed

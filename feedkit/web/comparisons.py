"""Compares files in the background, and remembers the findings. Request threads ask; threads of its own do the work.

A process compares one small and one large pair at a time, so a small feed never waits for a large one. There is no
queue: a page that finds the turn taken asks again at its next refresh. The threads write nothing to the cache, so the
process may exit or fork at any moment.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

import attrs
from cachetools import LRUCache, TTLCache

from feedkit import FeedError, VersionNotFound
from feedkit._util.fork import PerProcess
from feedkit._util.threads import daemon_thread
from feedkit.records.text import Checkpoint
from feedkit.web.evidence import FilePair, PairFindings, unreadable

LARGE_PAIR = 10_000_000  # bytes
MOST_REMEMBERED = 100
RETRY_SECONDS = 60  # after a fault that may pass, such as a full disk
QUICK_SECONDS = 0.2  # a request waits this long for the comparison that it has started
WORK_SECONDS = 0.02  # a comparison works this long before it lets other threads run

log = logging.getLogger("feedkit")


class _Abandoned(Exception):
    """Nobody waits for this comparison any more, and somebody waits for another."""


@attrs.define
class _RunningComparison:
    pair: FilePair
    asked_at: float
    abandoned: bool = False
    slept_at: float = 0

    def checkpoint(self) -> None:
        if self.abandoned:
            raise _Abandoned
        if time.monotonic() - self.slept_at >= WORK_SECONDS:
            time.sleep(0.001)  # lets requests run, which under gevent they otherwise could not
            self.slept_at = time.monotonic()


@attrs.define
class _ComparisonState:
    """The lock guards the rest. Findings are kept by their pair's key."""

    lock: threading.Lock = attrs.Factory(lambda: threading.Lock())  # gevent may replace `Lock` after the import
    running: dict[bool, _RunningComparison] = attrs.Factory(dict)  # by whether the pair is large
    finished: LRUCache[str, PairFindings] = attrs.Factory(lambda: LRUCache(MOST_REMEMBERED))
    failed: TTLCache[str, PairFindings] = attrs.Factory(lambda: TTLCache(MOST_REMEMBERED, RETRY_SECONDS))

    def known(self, pair: FilePair) -> PairFindings | None:
        return self.finished.get(pair.key) or self.failed.get(pair.key)


class Comparisons:
    """`compare` does the work. One that nobody has asked for in `abandon_after` seconds gives way to another."""

    def __init__(self, compare: Callable[[FilePair, Checkpoint], PairFindings], abandon_after: float = 15) -> None:
        self._compare, self._abandon_after = compare, abandon_after
        self._states = PerProcess(_ComparisonState)

    def findings(self, pair: FilePair) -> PairFindings | None:
        """None if they are not ready. Ask again then."""
        state, now = self._states.get(), time.monotonic()
        with state.lock:
            if known := state.known(pair):
                return known
            if running := state.running.get(_is_large(pair)):
                if running.pair.key == pair.key:
                    running.asked_at = now
                elif now - running.asked_at >= self._abandon_after:
                    running.abandoned = True
                return None
            comparison = _RunningComparison(pair, now)
            thread = daemon_thread(lambda: self._run(state, comparison), "comparison")
            thread.start()
            state.running[_is_large(pair)] = comparison
        thread.join(QUICK_SECONDS)
        with state.lock:
            return state.known(pair)

    def _run(self, state: _ComparisonState, comparison: _RunningComparison) -> None:
        pair, findings, failure = comparison.pair, None, None
        try:
            findings = self._compare(pair, comparison.checkpoint)
        except (_Abandoned, VersionNotFound):
            log.debug("a comparison for feed %r is no longer needed", pair.new["feed_id"])
        except FeedError as error:
            failure = unreadable(error)
        except Exception:
            log.exception("comparing two versions of feed %r failed", pair.new["feed_id"])
            failure = PairFindings(problem="an unexpected error, which is in the server's log")
        with state.lock:
            del state.running[_is_large(pair)]
            if findings:
                state.finished[pair.key] = findings
            if failure:
                state.failed[pair.key] = failure


def _is_large(pair: FilePair) -> bool:
    return pair.size >= LARGE_PAIR

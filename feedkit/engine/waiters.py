"""The calls that wait for each feed's download to end. Only the actor's thread uses it."""

from __future__ import annotations

import time

import attrs

from feedkit import errors
from feedkit.engine.futures import Replies
from feedkit.engine.messages import Call, Fetch, Get, Start, Submit
from feedkit.errors import DownloadInterrupted, FeedError
from feedkit.feed_state import Outcome


@attrs.frozen
class _Waiter:
    call: Call
    shares_outcome: bool  # otherwise it wants other bytes, and is decided again after the download


class Waiters:
    def __init__(self, replies: Replies) -> None:
        self._replies = replies
        self._by_feed: dict[str, list[_Waiter]] = {}

    def add(self, call: Call, *, shares_outcome: bool) -> None:
        self._by_feed.setdefault(call.feed_id, []).append(_Waiter(call, shares_outcome))

    def any_left(self, feed_id: str) -> bool:
        """False if their callers have all cancelled their futures."""
        return not all(waiter.call.answer.cancelled() for waiter in self._by_feed.get(feed_id, ()))

    def release(self, feed_id: str, download_id: str, outcome: Outcome | None) -> list[Call]:
        """Answer those that share the download's outcome. Returns the calls that are to be decided again.

        If the download was interrupted or its outcome is unknown, `get_feed` and `submit` try again themselves.
        """
        outcome = outcome or Outcome.failed(feed_id, download_id, time.time(), errors.interrupted())
        interrupted = outcome.error_code == DownloadInterrupted.code
        again: list[Call] = []
        for waiter in self._by_feed.pop(feed_id, ()):
            call = waiter.call
            tries_again = interrupted and isinstance(call, Get | Submit)
            if waiter.shares_outcome and not tries_again:
                self._replies.settle(call, outcome)
            elif call.answer.cancelled():
                self._replies.reply(call, None)
            else:
                assert isinstance(call, Fetch)
                call.began_download = False
                again.append(call)
        return again

    def fail_all(self, error: FeedError, *, handed_over: bool = False) -> None:
        """If `handed_over`, the callback of an ACK is left to the manager that carries the download on."""
        by_feed, self._by_feed = self._by_feed, {}
        for waiters in by_feed.values():
            for waiter in waiters:
                if handed_over and isinstance(waiter.call, Start) and waiter.call.spec.callback_occasion:
                    self._replies.reply(waiter.call, None)
                else:
                    self._replies.fail(waiter.call, error)

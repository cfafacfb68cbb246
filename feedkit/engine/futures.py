"""How answers reach callers: through futures, and through callbacks on their own threads.

The actor's thread runs `Replies`. User code never runs on the actor's thread, or on a worker's.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from feedkit._util.future import InterruptSafeFuture
from feedkit._util.threads import ThreadPool
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import Adopt, Call, FailToStart, Fetch, Publish, RunCallback, Start
from feedkit.errors import FeedError
from feedkit.feed_state import Outcome
from feedkit.status import Callback, Finished

CALLBACK_THREADS = 32


class Replies:
    """Gives each call exactly one last answer, through `settle`, `fail` or `reply`."""

    def __init__(self, inbox: Inbox, engine: object) -> None:
        self._inbox = inbox
        self._unanswered: dict[Call, None] = {}  # in the order of their arrival
        self.threads = ThreadPool("callback", engine, CALLBACK_THREADS)

    def expect(self, call: Call) -> None:
        self._unanswered[call] = None

    def acknowledge(self, call: Start, result: str, download_id: str) -> None:
        """Give `start_download` its ACK. The call stays unanswered until its callback can be run."""
        call.acknowledged_id = download_id
        _resolve(call.answer, {"feed_id": call.feed_id, "download_id": download_id, "result": result})

    def settle(self, call: Call, outcome: Outcome) -> None:
        """Answer with how a download ended, and run the call's callback if it is to hear of that."""
        if callback := _callback_for(call, outcome):
            work = RunCallback(partial(callback, outcome.status.copy()))
            self._inbox.count(work)
            self.run_callback(work)
        self.reply(call, False if isinstance(call, Adopt) else outcome.error() or outcome.status.copy())

    def fail(self, call: Call, error: FeedError) -> None:
        """Answer with an error that is not stored as a download's outcome."""
        if isinstance(call, FailToStart):  # its caller must hear of its settings, whatever else has failed
            error = call.error
        download_id = call.acknowledged_id if isinstance(call, Start) else None
        outcome = Outcome.failed(call.feed_id, download_id or "", time.time(), error)
        if download_id is not None:
            self.settle(call, outcome)
        else:
            self.reply(call, error if error.feed_id == call.feed_id else outcome.error())

    def fail_all(self, error: FeedError) -> None:
        for call in list(self._unanswered):
            self.fail(call, error)

    def reply(self, call: Call, value: object) -> None:
        """An exception as `value` is raised in the caller."""
        _resolve(call.answer, value)
        self._unanswered.pop(call, None)
        self._inbox.done(call)

    def run_callback(self, work: RunCallback) -> None:
        def run() -> None:
            try:
                work.function()
            finally:
                self._inbox.done(work)

        self.threads.run(run)


def _callback_for(call: Call, outcome: Outcome) -> Callback | None:
    """A callback hears how each ACK ended, and of each version that one of its manager's calls has added."""
    if isinstance(call, Start):
        return call.callback
    if isinstance(call, Publish) or (isinstance(call, Fetch) and call.began_download):
        return call.callback if outcome.changed else None
    return None


def _resolve(future: Future[Any], value: object) -> None:
    with suppress(InvalidStateError):  # its caller cancelled it, or it has its ACK
        if isinstance(value, BaseException):
            future.set_exception(value)
        else:
            future.set_result(value)


class FeedFuture(InterruptSafeFuture[Finished]):
    """What `submit` returns. A plain Future would run its done-callbacks on the actor's thread."""

    def __init__(self, inbox: Inbox) -> None:
        super().__init__()
        self._inbox = inbox
        super().add_done_callback(_wake_waiters)

    def add_done_callback(self, fn: Callable[[Future[Finished]], object]) -> None:
        def send_to_callback_thread(future: Future[Finished]) -> None:
            try:
                self._inbox.send(RunCallback(partial(fn, future)), while_closing=True)
            except RuntimeError:  # the manager is closed, so this is the caller's own thread
                fn(future)

        super().add_done_callback(send_to_callback_thread)


def _wake_waiters(future: Future[Any]) -> None:
    """`wait` and `as_completed` see a cancel only once an executor has taken note of it."""
    if future.cancelled():
        future.set_running_or_notify_cancel()

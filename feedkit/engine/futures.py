"""How outcomes reach callers. User code runs on callback threads, never on the actor or a worker."""

from __future__ import annotations

import copy
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from feedkit import status
from feedkit._util.threads import Pool
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import Cancel, Request
from feedkit.errors import FeedError
from feedkit.status import Final, Finished

CALLBACK_THREADS = 32


class Answers:
    """Each accepted Request or Cancel gets exactly one of `settle`, `reply` and `refuse`."""

    def __init__(self, inbox: Inbox, crew: object) -> None:
        self._inbox = inbox
        self.threads = Pool("callback", crew, CALLBACK_THREADS)

    def call_back(self, function: Callable[[], object]) -> None:
        """Raises RuntimeError once the manager is closed."""

        def run() -> None:
            try:
                function()
            finally:
                self._inbox.end()

        self._inbox.begin(insider=True)
        self.threads.run(run)

    def acknowledge(self, request: Request, result: str, download_id: str) -> None:
        if request.kind == "start":
            _resolve(request.answer, {"feed_id": request.feed_id, "download_id": download_id, "result": result})

    def settle(self, request: Request, outcome: Final) -> None:
        if request.callback and (request.kind == "start" or (request.started and outcome.get("changed"))):
            self.call_back(partial(request.callback, outcome.copy()))
        if request.kind == "adopt":
            self.reply(request, False)
        else:
            self.reply(request, status.error_of(outcome) if outcome["state"] == "failed" else outcome.copy())

    def refuse(self, command: Request | Cancel, error: FeedError) -> None:
        own = copy.copy(error)
        own.feed_id = command.feed_id
        self.reply(command, own)

    def reply(self, command: Request | Cancel, value: object) -> None:
        _resolve(command.answer, value)
        self._inbox.end()


def _resolve(future: Future[Any], value: object) -> None:
    with suppress(InvalidStateError):  # its caller cancelled it, or it has its ACK
        future.set_exception(value) if isinstance(value, BaseException) else future.set_result(value)


class FeedFuture(Future[Finished]):
    """What `submit` returns. A plain Future would run its done-callbacks on the actor."""

    def __init__(self, answers: Answers) -> None:
        super().__init__()
        self._answers = answers
        super().add_done_callback(_wake_waiters)

    def add_done_callback(self, fn: Callable[[Future[Finished]], object]) -> None:
        def hand_over(future: Future[Finished]) -> None:
            try:
                self._answers.call_back(partial(fn, future))
            except RuntimeError:
                fn(future)

        super().add_done_callback(hand_over)


def _wake_waiters(future: Future[Any]) -> None:
    """`wait` and `as_completed` see a cancel only once an executor has taken note of it."""
    if future.cancelled():
        future.set_running_or_notify_cancel()

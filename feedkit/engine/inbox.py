"""The queue of messages to the actor, and the accepted work that `close` waits for. Safe from any thread."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress

from feedkit.engine.messages import AttemptEnded, Call, Message, RunCallback


class Inbox:
    """Work counts as unfinished from `send` until `done`. Once the inbox is closing and has none, it is finished."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector or a signal handler may call `close` anywhere
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()  # None only wakes the actor
        self._unfinished: set[Call | RunCallback] = set()
        self.closing = False
        self.aborted = False  # it is closing, and the unfinished work is to be interrupted
        self.hands_over = False  # the interrupted downloads are left to the next server worker

    @property
    def idle(self) -> bool:
        return not self._unfinished

    @property
    def finished(self) -> bool:
        with self._lock:
            return self.closing and self.idle

    def require_open(self, *, while_closing: bool) -> None:
        """During `close`, only callbacks and cancels may add work. Those pass `while_closing`."""
        if self.finished or (self.closing and not while_closing):
            raise RuntimeError("this DownloadManager is closed")

    def send(self, work: Call | RunCallback, *, while_closing: bool) -> None:
        with self._lock:
            self.require_open(while_closing=while_closing)
            try:
                self._unfinished.add(work)
            finally:  # so that Ctrl-C can't come between the two steps
                self._queue.put(work)

    def report(self, ended: AttemptEnded) -> None:
        """For executors. If the actor has gone, the attempt's file is deleted."""
        with self._lock:
            if not self.finished:
                self._queue.put(ended)
                return
        ended.result.discard()

    def count(self, callback: RunCallback) -> None:
        """For the actor: count in a callback that it starts itself."""
        with self._lock:
            self._unfinished.add(callback)

    def done(self, work: Call | RunCallback) -> None:
        with self._lock:
            self._unfinished.discard(work)
            if self.finished:
                self.wake()

    def wake(self) -> None:
        self._queue.put(None)

    def take(self, timeout: float) -> Iterator[Message]:
        """For the actor: wait up to `timeout` for a message, then yield those that have arrived by now."""
        with suppress(queue.Empty):
            if message := self._queue.get(timeout=max(timeout, 0)):
                yield message
        for _ in range(self._queue.qsize()):
            if message := self._queue.get():
                yield message

    def close(self, *, abort: bool, hand_over: bool = False) -> None:
        with self._lock:
            self.closing = True
            self.hands_over |= hand_over
            self.aborted |= abort
            self.wake()

"""The queue of messages to the actor, and the accepted work that `close` waits for. Safe from any thread."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from feedkit.engine.messages import AttemptEnded, Call, Message, RunCallback


class Inbox:
    """Work counts as unfinished from `send` until `done`. Once the inbox is closing and has none, it is finished."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector or a signal handler may call `close` anywhere
        # Not a queue.SimpleQueue: on Python 3.10, its `get` with a timeout of 0 now and then waits for ever.
        self._messages: deque[Message] = deque()
        self._no_news = threading.Lock()  # the actor sleeps on it, and `wake` releases it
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
                self._messages.append(work)
                self.wake()

    def report(self, ended: AttemptEnded) -> None:
        """For executors. If the actor has gone, the attempt's file is deleted."""
        with self._lock:
            if not self.finished:
                self._messages.append(ended)
                self.wake()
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
        if self._no_news.locked():
            with suppress(RuntimeError):  # another thread has just woken it
                self._no_news.release()

    def take(self, timeout: float) -> Iterator[Message]:
        """For the actor: wait up to `timeout` for a message, then yield those that have arrived by now."""
        self._no_news.acquire(timeout=0 if self._messages else max(timeout, 0))
        for _ in range(len(self._messages)):
            yield self._messages.popleft()

    def close(self, *, abort: bool, hand_over: bool = False) -> None:
        with self._lock:
            self.closing = True
            self.hands_over |= hand_over
            self.aborted |= abort
            self.wake()

"""A future that stays usable if Ctrl-C strikes a thread that waits for it."""

from __future__ import annotations

import _thread
import threading
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class InterruptSafeFuture(Future[T]):
    """A plain Future guards its state with threading.Condition, whose `with` methods are written in Python.

    Ctrl-C inside them leaves the lock taken, and the thread that sets the result then blocks for ever.
    """

    def __init__(self) -> None:
        super().__init__()
        self._condition = _Condition()  # type: ignore[assignment]


class _Condition(_thread.RLock):  # type: ignore[misc]
    """The part of threading.Condition that futures use. It is its own lock, so `with` runs no Python code."""

    __slots__ = ("_sleepers",)

    def __init__(self) -> None:
        self._sleepers: set[threading.Lock] = set()

    def wait(self, timeout: float | None = None) -> None:
        sleeper = threading.Lock()
        sleeper.acquire()
        self._sleepers.add(sleeper)
        try:
            self.release()
            sleeper.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            self.acquire()
            self._sleepers.discard(sleeper)

    def notify_all(self) -> None:
        while self._sleepers:
            self._sleepers.pop().release()

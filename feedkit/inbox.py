"""The command queue, and the count of accepted work that `close` waits for. Safe from any thread."""

from __future__ import annotations

import threading
from collections import deque

from feedkit.commands import Cancel, Command, Request

BATCH = 256


class Inbox:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may call `close` anywhere
        self._arrived, self._idle = threading.Condition(self._lock), threading.Condition(self._lock)
        self._front: deque[Command] = deque()
        self._submits: deque[Request] = deque()
        self._unfinished = 0
        self._due = False
        self.closing = False
        self.aborted = False

    @property
    def closed(self) -> bool:
        return self.closing and not self._unfinished

    def begin(self, *, insider: bool) -> None:
        """Count one piece of work in. While closing, only work that comes from other work is let in."""
        with self._lock:
            if self.closed or (self.closing and not insider):
                raise RuntimeError("this DownloadManager is closed")
            self._unfinished += 1

    def end(self) -> None:
        with self._lock:
            self._unfinished -= 1
            if not self._unfinished:
                self._idle.notify_all()
                if self.closing:
                    self._arrived.notify()

    def put(self, command: Command, *, patient: bool = False) -> bool:
        """Blocking calls overtake submits, but a cancel never overtakes its own feed's. False once closed.

        A `patient` command does not wake the actor until there is a full batch.
        """
        with self._lock:
            if self.closed:
                return False
            if isinstance(command, Request) and command.kind == "submit":
                self._submits.append(command)
            else:
                if isinstance(command, Cancel):
                    self._front += (one for one in self._submits if one.feed_id == command.feed_id)
                    self._submits = deque(one for one in self._submits if one.feed_id != command.feed_id)
                self._front.append(command)
            if not patient or len(self._front) >= BATCH:
                self.wake()
            return True

    def wake(self) -> None:
        with self._lock:
            self._due = True
            self._arrived.notify()

    def take(self, timeout: float, most: int = BATCH) -> list[Command] | None:
        """Up to `most` commands, perhaps none after `timeout`. None when all is done for good."""
        with self._lock:
            if not (self._due or self.closed):
                self._arrived.wait(timeout)
            if self.closed and not self._front:
                return None
            batch = [self._front.popleft() for _ in range(min(most, len(self._front)))]
            batch += [self._submits.popleft() for _ in range(min(most - len(batch), len(self._submits)))]
            self._due = bool(self._front or self._submits)
            return batch

    def close(self, *, abort: bool) -> None:
        with self._lock:
            self.closing = True
            self.aborted |= abort
            self.wake()

    def wait_idle(self, timeout: float | None) -> bool:
        with self._lock:
            return self._idle.wait_for(lambda: not self._unfinished, timeout)

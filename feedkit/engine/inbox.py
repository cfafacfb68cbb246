"""The command queue, and the count of accepted work that `close` waits for. Safe from any thread."""

from __future__ import annotations

import threading
from collections import deque

from feedkit.engine.messages import Cancel, Command, Report, Request

BATCH = 256


class Inbox:
    """A command is accepted by one append and counted when it is taken, so Ctrl-C can't come between the two."""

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
    def idle(self) -> bool:
        with self._lock:
            return not (self._unfinished or self._front or self._submits)

    def require_open(self, *, insider: bool) -> None:
        """While closing, only work that comes from other work is let in."""
        if self.closing and (self.idle or not insider):
            raise RuntimeError("this DownloadManager is closed")

    def accept(self, command: Request | Cancel, *, insider: bool) -> None:
        with self._lock:
            self.require_open(insider=insider)
            self.put(command)

    def begin(self, *, insider: bool) -> None:
        """Count in a piece of work that is no command."""
        with self._lock:
            self.require_open(insider=insider)
            self._unfinished += 1

    def end(self) -> None:
        with self._lock:
            self._unfinished -= 1
            self._tell_if_idle()

    def put(self, command: Command, *, patient: bool = False) -> bool:
        """Blocking calls overtake submits, but a cancel never overtakes its own feed's. False once closed.

        A `patient` command does not wake the actor until there is a full batch.
        """
        with self._lock:
            if self.closing and self.idle:
                return False
            if isinstance(command, Request) and command.kind == "submit":
                self._submits.append(command)
            else:
                if isinstance(command, Cancel):
                    own = [one for one in self._submits if one.feed_id == command.feed_id]
                    self._submits = deque(one for one in self._submits if one.feed_id != command.feed_id)
                    self._front += own
                self._front.append(command)
            if not patient or len(self._front) >= BATCH:
                self.wake()
            return True

    def wake(self) -> None:
        with self._lock:
            self._due = True
            self._arrived.notify()

    def take(self, timeout: float, most: int) -> list[Command] | None:
        """Up to `most` commands, perhaps none after `timeout`. None when all is done for good."""
        with self._lock:
            if not (self._due or (self.closing and self.idle)):
                self._arrived.wait(timeout)
            if self.closing and self.idle:
                return None
            batch = [self._front.popleft() for _ in range(min(most, len(self._front)))]
            batch += [self._submits.popleft() for _ in range(min(most - len(batch), len(self._submits)))]
            for command in batch:
                if not isinstance(command, Report) and not command.counted:
                    command.counted = True
                    self._unfinished += 1
            self._due = bool(self._front or self._submits)
            self._tell_if_idle()
            return batch

    def close(self, *, abort: bool) -> None:
        with self._lock:
            self.closing = True
            self.aborted |= abort
            self.wake()

    def wait_idle(self) -> None:
        with self._lock:
            if not self.idle:
                self.wake()
                self._idle.wait_for(lambda: self.idle)

    def _tell_if_idle(self) -> None:
        if self.idle:
            self._idle.notify_all()
            if self.closing:
                self._arrived.notify()

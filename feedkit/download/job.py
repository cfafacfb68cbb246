"""A Job is one download's cancel token and progress counters. The actor and the download's worker share it."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from feedkit._util.threads import CHECK_SECONDS
from feedkit.download.transcript import Transcript
from feedkit.errors import DownloadCancelled


class Job:
    """Each counter has one writer, and any thread may read it. Any thread may call `stop`."""

    def __init__(self, retries_allowed: int = 0) -> None:
        self._retries_allowed = retries_allowed
        self.transcript: Transcript | None = None  # only a probe keeps one
        # The worker writes these.
        self.bytes = 0
        self.size: int | None = None
        self.resumes = 0  # of a broken transfer, within one attempt; each uses up a retry
        self.transferring = True  # false once the source is closed, while the checks run
        self.validating = False  # it is in the checks that include the user's `validate`
        self.moved_to: str | None = None  # from the first answer of the feed's own address; as in AttemptResult
        self.while_waiting: Callable[[], None] | None = None  # see `doing_while_waiting`
        # The actor writes these.
        self.queued = True
        self.retries = 0  # attempts after the first

        self.stopped = False
        self._lock = threading.Lock()
        # Each socket to shut down on a stop, with the object that keeps its descriptor open until `unwatch`.
        self._sockets: list[tuple[socket.socket, socket.socket | socket.SocketIO]] = []

    @property
    def retries_used(self) -> int:
        return self.retries + self.resumes

    def has_retry_left(self) -> bool:
        return self.retries_used < self._retries_allowed

    def use_up_retries(self) -> None:
        """For a worker that has retried by itself, so that the attempt is not repeated."""
        self.resumes = max(self.resumes, self._retries_allowed)

    def successor(self) -> Job:
        """A new job for the same download, after this one was stopped. It has the retries that are left."""
        return Job(self._retries_allowed - self.retries_used)

    def stop(self) -> None:
        """Wake the worker from any blocked read or handshake, and make it end at its next `raise_if_stopped`."""
        with self._lock:
            self.stopped = True
            for sock, _ in self._sockets:
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)  # not TLS's shutdown: only the worker may use TLS

    def raise_if_stopped(self) -> None:
        """Raise if the job was stopped. A socket that was shut down looks like a clean end, so workers must ask."""
        if self.stopped:
            raise DownloadCancelled("the download was stopped")

    def sleep(self, seconds: float) -> None:
        """Raises soon after the job is stopped."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.05))
            self.raise_if_stopped()

    @contextmanager
    def doing_while_waiting(self, work: Callable[[], None]) -> Iterator[None]:
        """Have the worker call `work` after each HTTP request of the block, before it waits for the answer."""
        self.while_waiting = work
        try:
            yield
        finally:
            self.while_waiting = None

    @contextmanager
    def holding(self, lock: threading.Lock, longest_wait: float) -> Iterator[None]:
        """Hold a lock that only avoids duplicate requests. After `longest_wait`, the block runs without it."""
        give_up_at = time.monotonic() + longest_wait
        while not (is_held := lock.acquire(timeout=CHECK_SECONDS)) and time.monotonic() < give_up_at:
            self.raise_if_stopped()
        try:
            yield
        finally:
            if is_held:
                lock.release()

    def watch(self, sock: socket.socket, *, final: bool = False) -> None:
        """Have a stop shut this socket down. Unless it is `final`, TLS may wrap it later."""
        with self._lock:
            self.raise_if_stopped()
            if final:  # an open file keeps the descriptor from being closed and reused, and costs no system call
                self._sockets.append((sock, sock.makefile("rb", 0)))
            else:  # TLS may yet take the descriptor over
                duplicate = socket.fromfd(sock.fileno(), socket.AF_INET, socket.SOCK_STREAM)
                self._sockets.append((duplicate, duplicate))

    def unwatch(self) -> None:
        with self._lock:
            while self._sockets:
                self._sockets.pop()[1].close()


@contextmanager
def stopped_after(seconds: float) -> Iterator[Job]:
    """A job that stops itself after `seconds`, for a request whose deadline no actor enforces."""
    job = Job()
    timer = threading.Timer(seconds, job.stop)
    timer.daemon = True
    with suppress(RuntimeError):  # no new threads at interpreter exit
        timer.start()
    try:
        yield job
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        job.unwatch()

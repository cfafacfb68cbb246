"""One download's cancel token and progress counters."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from feedkit.errors import DownloadCancelled


class Job:
    """The worker writes the counters and anyone reads them. Any thread may call `stop`."""

    def __init__(self, retries: int = 0) -> None:
        self.bytes = 0
        self.size: int | None = None
        self.queued = True
        self.retries_left = retries
        self.stopped = False
        self._lock = threading.Lock()
        self._sockets: list[tuple[socket.socket, socket.socket | socket.SocketIO]] = []  # each with our hold on it

    def stop(self) -> None:
        """Wake the worker from any blocked read or handshake, and make its next `check` raise."""
        with self._lock:
            self.stopped = True
            for sock, _ in self._sockets:
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)  # below TLS, whose state is the worker's

    def check(self) -> None:
        if self.stopped:
            raise DownloadCancelled("the download was stopped")

    def watch(self, sock: socket.socket, *, final: bool = False) -> None:
        with self._lock:
            self.check()
            if final:  # an open file keeps the descriptor from being closed and reused, and costs no system call
                self._sockets.append((sock, sock.makefile("rb", 0)))
            else:  # TLS may yet take the descriptor over
                duplicate = socket.fromfd(sock.fileno(), socket.AF_INET, socket.SOCK_STREAM)
                self._sockets.append((duplicate, duplicate))

    def unwatch(self) -> None:
        with self._lock:
            while self._sockets:
                self._sockets.pop()[1].close()

    def take_retry(self) -> bool:
        self.retries_left -= 1
        return self.retries_left >= 0


@contextmanager
def stopped_after(seconds: float) -> Iterator[Job]:
    """A token for a request that no actor watches over, so that a dripping server can't hold it for ever."""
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

"""feedkit's own threads and thread pools.

They are daemon threads, because the standard pool makes the interpreter run all of its queued tasks even after Ctrl-C.
"""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from feedkit._util.future import InterruptSafeFuture

T = TypeVar("T")
Checkpoint = Callable[[], None]  # is called now and then, and may raise to cancel

CHECK_SECONDS = 0.05  # how often a wait that no socket can end looks for a stop
log = logging.getLogger("feedkit")


def daemon_thread(target: Callable[[], object], name: str, engine: object = None) -> threading.Thread:
    """`engine` marks a thread as one manager's, so that it never waits for that manager to close.

    This is no subclass, because gevent may replace `threading.Thread` after this module is imported.
    """
    thread = threading.Thread(target=target, name=f"feedkit-{name}", daemon=True)
    vars(thread)["engine"] = engine
    return thread


def in_background(work: Callable[[], T], name: str) -> Future[T]:
    """Run it on a thread of its own, or at once if none can be started, as at interpreter exit."""
    future = InterruptSafeFuture[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        daemon_thread(run, name).start()
    except RuntimeError:
        run()
    return future


class ThreadPool:
    """Starts a thread whenever a task would otherwise wait, up to `limit`. Safe from any thread."""

    def __init__(self, name: str, engine: object, limit: float = float("inf")) -> None:
        self._name, self._engine, self._limit = name, engine, limit
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0

    def start(self) -> None:
        """Start one thread now: at interpreter exit it may be too late."""
        thread = daemon_thread(self._work, self._name, self._engine)
        thread.start()
        self._threads.append(thread)

    def run(self, task: Callable[[], object]) -> None:
        with self._lock:
            self._unfinished += 1
            if len(self._threads) < min(self._unfinished, self._limit):
                try:
                    self.start()
                except RuntimeError:
                    log.debug("cannot start a %s thread; those that run carry on", self._name)
        self._tasks.put(task)

    def stop(self) -> None:
        """Let each thread end after the tasks queued so far."""
        with self._lock:
            self._limit = 0
        self._tasks.put(None)

    def join(self, until: float) -> None:
        for thread in self._threads:
            thread.join(max(0, until - time.monotonic()))

    def _work(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except BaseException:
                log.exception("a %s raised", self._name)
            del task
            with self._lock:
                self._unfinished -= 1
        self._tasks.put(None)


class HelperThread(Generic[T]):
    """Applies `work` to items on a second thread, in order, at most `depth` items behind."""

    def __init__(self, work: Callable[[T], object], depth: int) -> None:
        self._work = work
        self._items: queue.SimpleQueue[T | None] = queue.SimpleQueue()
        self._depth = depth
        self._room: threading.Semaphore | None = None
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    def __enter__(self) -> HelperThread[T]:
        return self

    def put(self, item: T, *, wait: bool = True) -> None:
        """With `wait` false, an item that finds the queue full is dropped."""
        if self._room is None:
            self._room = threading.Semaphore(self._depth)
            thread = daemon_thread(self._drain, "helper")
            try:
                thread.start()
                self._thread = thread
            except RuntimeError:
                log.debug("cannot start a thread; working inline")
        if self._thread is None:
            self._work(item)
        elif self._room.acquire(wait):
            self._items.put(item)

    def __exit__(self, *_: object) -> None:
        """Wait for the work, and raise what it raised."""
        if self._thread:
            self._items.put(None)
            self._thread.join()
        self._thread = self._room = None
        error, self._error = self._error, None
        if error:
            raise error

    def _drain(self) -> None:
        assert self._room
        while (item := self._items.get()) is not None:
            try:
                self._work(item)
            except BaseException as error:
                self._error = error
            self._room.release()

"""A manager's threads in one process: started by the first call, ended by `close` or at exit."""

from __future__ import annotations

import atexit
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from feedkit.actor import Actor
from feedkit.answers import Answers
from feedkit.cache.store import Store
from feedkit.commands import Cancel, Request
from feedkit.inbox import Inbox
from feedkit.notify.courier import Courier
from feedkit.process import PerProcess
from feedkit.runner import Runner
from feedkit.status import Status
from feedkit.threads import Thread

ABORT_SECONDS = 0.8

_running: PerProcess[set[Crew]] = PerProcess(set)


class Crew:
    """Safe from any thread. Making one starts nothing."""

    def __init__(self, store: Store, new_runner: Callable[[Inbox, Crew], Runner], courier: Courier) -> None:
        self._store, self.courier = store, courier
        self.inbox = Inbox()
        self.answers = Answers(self.inbox, self)
        self._runner = new_runner(self.inbox, self)
        self.actor = Actor(store, self.inbox, self.answers, self._runner, courier.wake)
        courier.expecting = lambda: bool(self.actor.watches)
        self._thread: Thread | None = None
        self._pools = [*self._runner.pools, self.answers.threads]
        self._starting = threading.Lock()
        self._exiting = False

    @property
    def inside(self) -> bool:
        """Whether the caller is a callback, or other user code on one of our threads."""
        return getattr(threading.current_thread(), "crew", None) is self

    def require_open(self) -> None:
        if self.inbox.closed or (self.inbox.closing and not self.inside):
            raise RuntimeError("this DownloadManager is closed")

    def start(self) -> None:
        with self._starting:
            if self._thread or self.inbox.closing:
                return
            for pool in self._pools:
                pool.start()
            self.courier.start()
            thread = Thread(self._run, "actor", self)
            thread.start()
            self._thread = thread
            _running.get().add(self)

    def send(self, command: Request | Cancel) -> None:
        if self._exiting and threading.current_thread().daemon and not self.inside:
            raise RuntimeError("the interpreter is exiting")  # or such a thread could keep it from that
        if not self._thread:
            self.start()
        self.inbox.begin(insider=self.inside or isinstance(command, Cancel))
        self.inbox.put(command)

    @contextmanager
    def working(self) -> Iterator[None]:
        """For a call that works on the caller's thread, and that `close` must wait for."""
        self.start()
        self.inbox.begin(insider=self.inside)
        try:
            yield
        finally:
            self.inbox.end()

    def show_live_counters(self, status: Status) -> None:
        """The catalog has this manager's progress only as of the last tick."""
        watch = self.actor.watches.get(status["feed_id"])
        if status["state"] != "in_progress" or not watch or watch.claim.download_id != status["download_id"]:
            return
        if watch.job and not watch.sent_away:
            status["bytes"], status["queued"] = watch.job.bytes, watch.job.queued
            if (size := watch.job.size) is not None:
                status["size"] = size

    def close(self, *, cancel: bool) -> None:
        with self._starting:
            self.inbox.close(abort=cancel)
        if cancel:
            self.courier.stop(0)
        if not self._thread or self.inside:
            return
        try:
            while self._thread.is_alive() and not self.inbox.aborted:
                self._thread.join(0.1)
        except BaseException:  # Ctrl-C while we wait
            self.close(cancel=True)
            raise
        self._thread.join(ABORT_SECONDS)

    def drain(self) -> None:
        """At exit. It stays open, as other threads and exit handlers may have more to ask."""
        self._exiting = True
        try:
            if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                self.close(cancel=True)
            elif not self.inbox.aborted:
                self.inbox.wait_idle(None)
        except KeyboardInterrupt:
            self.close(cancel=True)

    def _run(self) -> None:
        try:
            self.actor.run()
        finally:
            self.courier.stop()
            until = time.monotonic() + 0.3
            for pool in self._pools:
                pool.stop()
                pool.join(until)
            self._runner.close()
            self._store.database.close()
            _running.get().discard(self)


def _drain_all(*, last: bool = False) -> None:
    # A multiprocessing child runs no plain exit handlers, so this may be the last chance all the same.
    alone = all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate())
    child = (module := sys.modules.get("multiprocessing")) and module.parent_process()
    for crew in list(_running.get()):
        crew.drain()
    if last or (alone and child):
        for crew in list(_running.get()):
            crew.close(cancel=crew.inbox.aborted)


# The first runs while callbacks can still use thread pools, and is the one that concurrent.futures uses.
with suppress(RuntimeError):  # imported during exit
    threading._register_atexit(_drain_all)  # type: ignore[attr-defined]
atexit.register(_drain_all, last=True)

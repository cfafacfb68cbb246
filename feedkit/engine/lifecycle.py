"""A manager's threads in one process: started by the first call, ended by `close` or at exit."""

from __future__ import annotations

import atexit
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from feedkit._util.fork import PerProcess
from feedkit._util.threads import Thread
from feedkit.cache.store import Store
from feedkit.engine.actor import Actor
from feedkit.engine.executor import Runner
from feedkit.engine.futures import Answers
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import Cancel, Request
from feedkit.notify.dispatcher import Courier
from feedkit.status import Status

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
        self._starting = threading.RLock()
        self._callers: set[int] = set()
        self.exiting = False

    @property
    def inside(self) -> bool:
        """Whether the caller is a callback, or other user code on one of our threads."""
        return getattr(threading.current_thread(), "crew", None) is self

    def require_open(self) -> None:
        self.inbox.require_open(insider=self.inside)

    def start(self) -> None:
        if self._thread:
            return
        with self._mid_call(), self._starting:
            if self._thread or self.inbox.closing:
                return
            _running.get().add(self)
            for pool in self._pools:
                pool.start()
            self.courier.start()
            thread = Thread(self._run, "actor", self)
            thread.start()
            self._thread = thread

    def send(self, command: Request | Cancel) -> None:
        caller = threading.current_thread()
        if self.exiting and caller.daemon and not getattr(caller, "crew", None):
            raise RuntimeError("the interpreter is exiting")  # or such a thread could keep it from that
        self.start()
        with self._mid_call():
            self.inbox.accept(command, insider=self.inside or isinstance(command, Cancel))

    @contextmanager
    def _mid_call(self) -> Iterator[None]:
        """A signal handler may call `close` on a thread that holds our locks. It must not wait then."""
        try:
            self._callers.add(threading.get_ident())
            yield
        finally:
            self._callers.discard(threading.get_ident())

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
        if not self._thread or self.inside or threading.get_ident() in self._callers:
            return
        try:
            while self._thread.is_alive() and not self.inbox.aborted:
                self._thread.join(0.1)
        except BaseException:  # Ctrl-C while we wait
            self.close(cancel=True)
            raise
        self._thread.join(ABORT_SECONDS)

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


def _other_threads() -> list[threading.Thread]:
    """Those that keep the process alive."""
    skipped = threading.current_thread(), threading.main_thread()
    return [thread for thread in threading.enumerate() if not thread.daemon and thread not in skipped]


def _drain(*, close: bool) -> None:
    """Wait for all managers' work. They stay open until all is done, as one's callback may call another."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    try:
        while not interrupted and (busy := [c for c in list(_running.get()) if not (c.inbox.idle or c.inbox.aborted)]):
            for crew in list(_running.get()):
                crew.exiting = True
            busy[0].inbox.wait_idle()
    except KeyboardInterrupt:
        interrupted = True
    if close or interrupted:
        for crew in list(_running.get()):
            crew.close(cancel=interrupted)


def _drain_after_other_threads() -> None:
    while threads := _other_threads():
        threads[0].join()
    _drain(close=True)


def _on_main_thread_end() -> None:
    """Plain exit handlers run later, and in a multiprocessing child not at all."""
    child = bool((module := sys.modules.get("multiprocessing")) and module.parent_process())
    if not _other_threads() or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _drain(close=child)
    elif child:
        threading.Thread(target=_drain_after_other_threads, name="feedkit-exit", daemon=False).start()


with suppress(RuntimeError):  # imported during exit
    threading._register_atexit(_on_main_thread_end)  # type: ignore[attr-defined]
atexit.register(_drain, close=True)

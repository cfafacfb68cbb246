"""An Engine is one manager's threads in one process. The first call starts them; `close` or the exit ends them.

Callers' threads use it. The exit handlers at the end of this file run on the main thread.
"""

from __future__ import annotations

import atexit
import math
import sys
import threading
import time
import weakref
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from feedkit._util import descriptors
from feedkit._util.fork import PerProcess
from feedkit._util.future import InterruptSafeFuture
from feedkit._util.threads import daemon_thread
from feedkit.cache.db.connections import without_fork
from feedkit.cache.store import Store
from feedkit.download.job import Job
from feedkit.engine.futures import Replies
from feedkit.engine.handover import in_multiprocessing_child, in_server_worker
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import Call, Cancel, Get
from feedkit.engine.scheduler import Limits
from feedkit.notify.dispatcher import Dispatcher
from feedkit.status import Status

if TYPE_CHECKING:
    from feedkit.engine.executor import NewExecutor

ABORT_SECONDS = 0.8  # how long `close(cancel=True)` waits for the actor
EXIT_POLL = 0.01
SERVER_EXIT_SECONDS = 0.6  # how long a server's worker waits for its work at exit, before it hands it over

_running: PerProcess[set[Engine]] = PerProcess(set)


class Engine:
    """Safe from any thread. Making one starts nothing."""

    def __init__(self, store: Store, new_executor: NewExecutor | None, dispatcher: Dispatcher, limits: Limits) -> None:
        """Without `new_executor`, the downloads run in this process."""
        self._store, self._new_executor, self._dispatcher, self._limits = store, new_executor, dispatcher, limits
        self.inbox = Inbox()
        self._live_jobs: dict[str, Job] = {}
        self._thread: threading.Thread | None = None  # the actor's
        self._starting = threading.RLock()
        self._sending_threads: set[int] = set()
        self._bounded_gets: weakref.WeakValueDictionary[object, Get] = weakref.WeakValueDictionary()
        self.exiting = False

    @property
    def is_engine_thread(self) -> bool:
        """Whether the caller is a callback, or other user code on one of this engine's threads."""
        return getattr(threading.current_thread(), "engine", None) is self

    def require_open(self) -> None:
        self.inbox.require_open(while_closing=self.is_engine_thread)

    def start(self) -> None:
        """Start the threads, unless they run. The actor's thread starts the others, where no Ctrl-C can strike."""
        if not (self._thread or self.inbox.closing):
            started = InterruptSafeFuture[None]()
            daemon_thread(partial(self._run, started), "actor", self).start()
            started.result()

    def send(self, call: Call) -> None:
        """Hand a call to the actor. Raises RuntimeError if the manager is closed."""
        caller = threading.current_thread()
        if self.exiting and caller.daemon and not getattr(caller, "engine", None):
            raise RuntimeError("the interpreter is exiting")  # or such a thread could delay the exit for ever
        if self.is_engine_thread and caller.name in ("feedkit-actor", "feedkit-commit"):  # it would wait for itself
            raise RuntimeError("a log handler can't have the manager change anything; use a callback")
        self.start()
        ident = threading.get_ident()
        try:
            self._sending_threads.add(ident)
            self.inbox.send(call, while_closing=self.is_engine_thread or isinstance(call, Cancel))
        finally:
            self._sending_threads.discard(ident)

    def send_or_share(self, call: Get) -> Get:
        """For callers that may stop waiting. They share one call, so that none pile up during a long download."""
        spec = call.spec
        alike = spec.feed_id, spec.settings.identity(), spec.force, spec.repair
        if (earlier := self._bounded_gets.get(alike)) and not earlier.answer.done():
            return earlier
        self.send(call)
        self._bounded_gets[alike] = call
        return call

    def show_live_counters(self, status: Status) -> None:
        """Update a status from its job, if that runs here. The catalog has its progress only as of the last poll."""
        if status["state"] == "in_progress" and (job := self._live_jobs.get(status["download_id"])):
            status["bytes"], status["queued"] = job.bytes, job.queued
            if (size := job.size) is not None:
                status["size"] = size

    def close(self, *, cancel: bool) -> None:
        with self._starting:
            self.inbox.close(abort=cancel)
        if cancel:
            self._dispatcher.stop(0)
        # A signal handler may call this in the middle of `send`, while its thread has the inbox's lock.
        would_wait_for_itself = self.is_engine_thread or threading.get_ident() in self._sending_threads
        if not self._thread or would_wait_for_itself:
            return
        try:
            while self._thread.is_alive() and not self.inbox.aborted:
                self._thread.join(0.1)
        except BaseException:  # Ctrl-C while we wait
            self.close(cancel=True)
            raise
        self._thread.join(ABORT_SECONDS)

    def _run(self, started: Future[None]) -> None:
        """On a new thread. If two callers started one at once, only the first becomes the actor's."""
        try:
            with self._starting:
                if not (self._thread or self.inbox.closing):
                    without_fork(self._build)  # a child would wait for ever for an import that was under way
                    for pool in self._pools:
                        pool.start()
                    self._dispatcher.start()
                    _running.get().add(self)
                    self._thread = threading.current_thread()
        except BaseException as error:
            started.set_exception(descriptors.OutOfDescriptors() if descriptors.are_to_blame(error) else error)
            return
        started.set_result(None)
        if self._thread is threading.current_thread():
            try:
                self._actor.run()
                self._packer.finish()
            finally:
                self._stop_threads()

    def _build(self) -> None:
        """These modules, with requests and the checks, take longer to load than all that a cached answer needs."""
        from feedkit.cache.owner import Owner
        from feedkit.engine.actor import Actor
        from feedkit.engine.committer import Committer
        from feedkit.engine.executor import LocalExecutor
        from feedkit.engine.packer import Packer

        store, inbox, dispatcher, budget = self._store, self.inbox, self._dispatcher, self._limits.max_cache_size
        self._executor = executor = (self._new_executor or LocalExecutor)(store.objects, inbox, self)
        self._packer, replies, owner = Packer(store, inbox, budget, self), Replies(inbox, self), Owner(store)
        committer = Committer(owner, inbox, self._packer, dispatcher.alerted, executor.delegates, budget, self)
        self._actor = Actor(
            store, inbox, self._limits, executor, replies, dispatcher, owner, committer, self._live_jobs
        )
        self._pools = [*executor.pools, replies.threads, committer.thread]

    def _stop_threads(self) -> None:
        self._dispatcher.stop()
        until = time.monotonic() + 0.3
        for pool in *self._pools, self._packer.thread:
            pool.stop()
            pool.join(until)
        self._executor.close()
        self._store.database.close()
        _running.get().discard(self)


def _other_threads() -> list[threading.Thread]:
    """Those that keep the process alive."""
    skipped = threading.current_thread(), threading.main_thread()
    return [thread for thread in threading.enumerate() if not thread.daemon and thread not in skipped]


def _ends_in_ctrl_c() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


def _wait_for_all_work(*, close: bool) -> None:
    """All managers stay open until all are idle, because one's callback may call another."""
    interrupted, hand_over = _ends_in_ctrl_c(), in_server_worker()
    until = time.monotonic() + (SERVER_EXIT_SECONDS if hand_over else math.inf)
    try:
        while not interrupted and time.monotonic() < until and _any_busy(list(_running.get())):
            for engine in list(_running.get()):
                engine.exiting = True
            time.sleep(EXIT_POLL)
    except KeyboardInterrupt:
        interrupted = True
    if interrupted or (hand_over and (close or _any_busy(list(_running.get())))):
        for engine in (engines := list(_running.get())):  # first tell all, so that they end side by side
            engine.inbox.close(abort=True, hand_over=hand_over)
        for engine in engines:
            engine.close(cancel=True)
    elif close:
        for engine in list(_running.get()):
            engine.close(cancel=False)


def _any_busy(engines: list[Engine]) -> bool:
    return not all(engine.inbox.idle or engine.inbox.aborted for engine in engines)


def _close_after_other_threads() -> None:
    while threads := _other_threads():
        threads[0].join()
    _wait_for_all_work(close=True)


def _on_main_thread_end() -> None:
    """Runs before the `atexit` handlers, which a multiprocessing child does not run at all."""
    is_child = in_multiprocessing_child()
    if not _other_threads() or _ends_in_ctrl_c():
        _wait_for_all_work(close=is_child)
    elif is_child:
        threading.Thread(target=_close_after_other_threads, name="feedkit-exit", daemon=False).start()


with suppress(RuntimeError):  # imported during exit
    threading._register_atexit(_on_main_thread_end)  # type: ignore[attr-defined]
atexit.register(_wait_for_all_work, close=True)

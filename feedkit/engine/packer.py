"""Packs older versions on a thread of its own, so that no call waits for that. cache/maintenance/packing.py does it.

The commit thread wakes it. When the manager closes, the actor's thread does what is left.
"""

from __future__ import annotations

import logging
import threading
import time

from feedkit._util.threads import ThreadPool
from feedkit.cache.maintenance.packing import pack_queued
from feedkit.cache.store import Store
from feedkit.engine.inbox import Inbox
from feedkit.errors import CacheError

GATHER_SECONDS = 0.25  # for which it waits, so that the feeds of a sweep share their transactions
LOCK_WAIT = 5  # for the write lock. A frozen process that has it must not keep `close` waiting for long.
REST_SECONDS = 300  # after a lasting failure, such as a full disk

log = logging.getLogger("feedkit")


class _ManagerAborted(Exception):
    pass


class Packer:
    def __init__(self, store: Store, inbox: Inbox, budget: int | None, engine: object) -> None:
        self._store, self._inbox, self._budget = store, inbox, budget
        self.thread = ThreadPool("pack", engine, 1)  # it starts with its first task
        self._answered = store.commits_that_queued
        self._is_scheduled = False
        self._working = threading.Lock()
        self._closing = threading.Event()
        self._resting_until = 0.0

    def wake(self) -> None:
        if not self._is_scheduled and self._answered != self._store.commits_that_queued:
            self._is_scheduled = True
            self.thread.run(self._gather_and_pack)

    def finish(self) -> None:
        self._closing.set()
        self._pack()

    def _gather_and_pack(self) -> None:
        self._closing.wait(0 if self._budget else GATHER_SECONDS)  # with a budget, a download may need the room
        self._is_scheduled = False
        self._pack()

    def _pack(self) -> None:
        with self._working:
            try:
                self._checkpoint()
                if self._answered != self._store.commits_that_queued and time.monotonic() >= self._resting_until:
                    self._answered = self._store.commits_that_queued
                    pack_queued(self._store, self._budget, self._checkpoint, LOCK_WAIT)
            except _ManagerAborted:
                pass
            except Exception as error:
                may_pass = isinstance(error, CacheError) and error.transient
                self._resting_until = 0 if may_pass else time.monotonic() + REST_SECONDS
                level, has_cause = logging.DEBUG if may_pass else logging.WARNING, isinstance(error, CacheError)
                log.log(level, "packing failed and will be tried again: %s", error, exc_info=not has_cause)

    def _checkpoint(self) -> None:
        time.sleep(0)  # under gevent, this lets requests go on
        if self._inbox.aborted:
            raise _ManagerAborted

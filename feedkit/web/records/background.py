"""Reads whole feeds in the background, and remembers what came of it. Request threads ask; its own threads do the work.

A process runs one small and one large task at a time, so a small feed never waits for a large one. There is no queue:
a page that finds the turn taken asks again at its next refresh. The threads write nothing to the cache, so the process
may exit or fork at any moment.
"""

from __future__ import annotations

import hashlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import attrs
from cachetools import LRUCache, TTLCache

from feedkit import FeedError, VersionNotFound
from feedkit._util.fork import PerProcess
from feedkit._util.threads import Checkpoint, daemon_thread
from feedkit.errors import problem_text

R = TypeVar("R")

LARGE_TASK = 10_000_000  # bytes
MOST_REMEMBERED = 10_000_000  # characters of all results
RETRY_SECONDS = 60  # after a fault, which may pass
QUICK_SECONDS = 0.2  # a request waits this long for the task that it has started
WORK_SECONDS = 0.02  # a task works this long before it lets other threads run

log = logging.getLogger("feedkit")


@attrs.frozen
class Task(Generic[R]):
    feed_id: str
    inputs: object  # all that the result depends on
    size: int  # the bytes that it reads
    run: Callable[[Checkpoint], R]  # raises VersionNotFound if a file has gone

    @property
    def key(self) -> str:
        return hashlib.blake2s(ascii((self.feed_id, self.inputs)).encode(), digest_size=12).hexdigest()


@attrs.frozen
class Answer(Generic[R]):
    """With only a key, it is still being worked out."""

    key: str
    result: R | None = None
    problem: str | None = None
    on_screen: bool = False  # the browser has it, and keeps it

    @property
    def is_ready(self) -> bool:
        return bool(self.on_screen or self.result or self.problem)


class _Abandoned(Exception):
    """Nobody waits for this task any more, and somebody waits for another."""


@attrs.define
class _RunningTask:
    key: str
    asked_at: float
    abandoned: bool = False
    slept_at: float = 0

    def checkpoint(self) -> None:
        if self.abandoned:
            raise _Abandoned
        if time.monotonic() - self.slept_at >= WORK_SECONDS:
            time.sleep(0.001)  # lets requests run, which under gevent they otherwise could not
            self.slept_at = time.monotonic()


class _Tasks:
    """The lock guards the rest."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.running: dict[bool, _RunningTask] = {}  # by whether it is large
        self.finished = LRUCache[str, Answer[Any]](MOST_REMEMBERED, lambda one: min(len(repr(one)), MOST_REMEMBERED))
        self.failed: TTLCache[str, Answer[Any]] = TTLCache(100, RETRY_SECONDS)

    def known(self, key: str) -> Answer[Any] | None:
        return self.finished.get(key) or self.failed.get(key)


class Background:
    """A task that nobody has asked for in `abandon_after` seconds gives way to another."""

    def __init__(self, abandon_after: float = 15) -> None:
        self._abandon_after = abandon_after
        self._states = PerProcess(_Tasks)

    def answer(self, task: Task[R], keys_on_screen: list[str]) -> Answer[R]:
        """Ask again until it is ready. What is on screen may be from another process, and is not worked out again."""
        state, now, key, is_large = self._states.get(), time.monotonic(), task.key, task.size >= LARGE_TASK
        if key in keys_on_screen:
            return Answer(key, on_screen=True)
        with state.lock:
            if known := state.known(key):
                return known
            if running := state.running.get(is_large):
                if running.key == key:
                    running.asked_at = now
                elif now - running.asked_at >= self._abandon_after:
                    running.abandoned = True
                return Answer(key)
            started = _RunningTask(key, now)
            thread = daemon_thread(lambda: _run(state, task, started), "comparison")
            thread.start()
            state.running[is_large] = started
        thread.join(QUICK_SECONDS)
        with state.lock:
            return state.known(key) or Answer(key)


def _run(state: _Tasks, task: Task[R], running: _RunningTask) -> None:
    answer = None
    try:
        answer = Answer(task.key, task.run(running.checkpoint))
    except (_Abandoned, VersionNotFound):
        log.debug("a task for feed %r is no longer needed", task.feed_id)
    except FeedError as error:
        answer = Answer(task.key, problem=problem_text(error.fields()))
    except Exception:
        log.exception("reading versions of feed %r failed", task.feed_id)
        answer = Answer(task.key, problem="an unexpected error, which is in the server's log")
    with state.lock:
        del state.running[task.size >= LARGE_TASK]
        if answer:
            (state.failed if answer.problem else state.finished)[task.key] = answer

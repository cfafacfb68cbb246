"""A process's catalog connections. None of them crosses a fork."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Generic, TypeVar

from feedkit._util.fork import PerProcess, in_uwsgi_master

C = TypeVar("C")
KEEP_IDLE = 8


class _Gate:
    """Lets a fork wait until no connection is in use, and holds new users back until it is over."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.pools: weakref.WeakSet[Pool[object]] = weakref.WeakSet()
        self.users = 0
        self.forks = 0


_gate = PerProcess(_Gate)


@contextmanager
def no_fork() -> Iterator[None]:
    """For any use of a database library, whose own mutexes a child would inherit locked. It must not be nested."""
    gate = _gate.get()
    with gate.changed:
        while gate.forks:
            gate.changed.wait()
        gate.users += 1
    try:
        yield
    finally:
        with gate.changed:
            gate.users -= 1
            if gate.forks:
                gate.changed.notify_all()


class Pool(Generic[C]):
    """`close` gets each connection to drop, and whether it is the pool's last."""

    def __init__(self, connect: Callable[[], C], usable: Callable[[C], bool], close: Callable[[C, bool], None]):
        self._connect, self._usable, self._close = connect, usable, close
        self._idle: list[C] = []
        self._lock = threading.RLock()
        self._keep = True
        self.open = 0
        gate = _gate.get()
        with gate.changed:
            gate.pools.add(self)  # type: ignore[arg-type]

    @contextmanager
    def connection(self) -> Iterator[C]:
        with no_fork():
            connection = self._take()
            try:
                yield connection
            finally:
                with self._lock:
                    if self._keep and len(self._idle) < KEEP_IDLE and not in_uwsgi_master():
                        self._idle.append(connection)
                    else:
                        self._drop(connection)

    def close(self) -> None:
        """Close the idle connections, and those in use as they come back. The pool can be used again."""
        with self._lock:
            self._keep = False
            while self._idle:
                self._drop(self._idle.pop())

    def _take(self) -> C:
        with self._lock:
            self._keep = True
            while self._idle:
                connection = self._idle.pop()
                if self._usable(connection):
                    return connection
                self._drop(connection)
            self.open += 1
        try:
            return self._connect()
        except BaseException:
            with self._lock:
                self.open -= 1
            raise

    def _drop(self, connection: C) -> None:
        self.open -= 1
        self._close(connection, not self.open)


class Pools(Generic[C]):
    """A Pool for each process. Its connections close when `holder` is collected, or at exit."""

    def __init__(
        self, holder: object, connect: Callable[[], C], usable: Callable[[C], bool], close: Callable[[C, bool], None]
    ) -> None:
        self._pools = PerProcess(lambda: Pool(connect, usable, close))
        weakref.finalize(holder, self.close)

    def connection(self) -> AbstractContextManager[C]:
        return self._pools.get().connection()

    def close(self) -> None:
        if pool := self._pools.peek():
            pool.close()


def _before_fork() -> None:
    gate = _gate.get()
    with gate.changed:
        gate.forks += 1
        gate.changed.wait_for(lambda: not gate.users)
        for pool in list(gate.pools):
            pool.close()


def _after_fork() -> None:
    gate = _gate.get()
    with gate.changed:
        gate.forks -= 1
        gate.changed.notify_all()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)

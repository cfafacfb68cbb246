"""A process's catalog connections, for any thread. None of them stays open across a fork.

Ctrl-C may strike a caller's thread anywhere in here. So each lock is a plain one in a `with` block, and each release is
a single call in a `finally` block: Python runs no signal handler before either has taken effect.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from feedkit._util.fork import PerProcess, in_uwsgi_master

C = TypeVar("C")
T = TypeVar("T")

KEEP_IDLE = 8
FORK_POLL = 0.001  # seconds between looks, for a fork that waits for users and for users who wait for a fork


class _ForkGate:
    """Lets a fork wait until no connection is in use, and makes new users wait until the fork is over."""

    def __init__(self) -> None:
        self.users: set[object] = set()
        self.forking_threads: set[int] = set()
        self.pools: weakref.WeakSet[ConnectionPool[Any]] = weakref.WeakSet()  # only a user adds to it


_gate = PerProcess(_ForkGate)


def without_fork(work: Callable[[], T]) -> T:
    """Run `work` while no thread forks. A child would inherit a database library's own mutexes locked.

    Calls must not be nested: the inner one would wait for a fork that waits for the outer one.
    """
    gate, user = _gate.get(), object()
    try:
        try:
            gate.users.add(user)
            while gate.forking_threads:
                gate.users.discard(user)
                time.sleep(FORK_POLL)
                gate.users.add(user)
            return work()
        finally:
            gate.users.discard(user)
    finally:  # Python 3.10 can run the handler for Ctrl-C just as an error from `work` enters the block above
        gate.users.discard(user)


class _PoolState(Generic[C]):
    """A pool's state in one process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.idle: list[C] = []
        self.open: weakref.WeakSet[C] = weakref.WeakSet()  # weak, so one that Ctrl-C made us lose gets collected
        self.keep_idle = True


class ConnectionPool(Generic[C]):
    """Lends connections. `close` gets each connection to drop, and whether it is the pool's last."""

    def __init__(self, connect: Callable[[], C], usable: Callable[[C], bool], close: Callable[[C, bool], None]) -> None:
        self._connect, self._usable, self._close = connect, usable, close
        self._connections = PerProcess(_PoolState[C])

    def use(self, work: Callable[[C], T]) -> T:
        """Run `work` with a connection. It must leave no transaction open when it returns or raises an Exception."""
        return without_fork(lambda: self._lend(work))

    def close(self, *, in_use_too: bool = False) -> None:
        """Close the idle connections, and the others as they come back. The pool can be used again."""
        if not (connections := self._connections.peek()):
            return
        with connections.lock:
            connections.keep_idle = False
            closing = list(connections.open if in_use_too else connections.idle)
            connections.idle.clear()
            for connection in closing:
                self._drop(connections, connection)

    def _lend(self, work: Callable[[C], T]) -> T:
        connections = self._connections.get()
        connection = self._take(connections)
        try:
            result = work(connection)
        except BaseException as error:
            # After Ctrl-C the connection may be in the middle of a statement.
            self._give_back(connections, connection, reusable=isinstance(error, Exception))
            raise
        self._give_back(connections, connection, reusable=True)
        return result

    def _take(self, connections: _PoolState[C]) -> C:
        with connections.lock:
            connections.keep_idle = True
            while connections.idle:
                connection = connections.idle.pop()
                if self._usable(connection):
                    return connection
                self._drop(connections, connection)
        _gate.get().pools.add(self)
        connection = self._connect()
        with connections.lock:
            connections.open.add(connection)
        return connection

    def _give_back(self, connections: _PoolState[C], connection: C, *, reusable: bool) -> None:
        with connections.lock:
            has_room = connections.keep_idle and len(connections.idle) < KEEP_IDLE
            if reusable and has_room and not in_uwsgi_master():
                connections.idle.append(connection)
            else:
                self._drop(connections, connection)

    def _drop(self, connections: _PoolState[C], connection: C) -> None:
        # It is closed first, so that a fork still finds it if Ctrl-C strikes in between.
        self._close(connection, len(connections.open) <= 1)
        connections.open.discard(connection)


def _before_fork() -> None:
    gate = _gate.get()
    gate.forking_threads.add(threading.get_ident())
    while gate.users:
        time.sleep(FORK_POLL)
    for pool in list(gate.pools):
        pool.close(in_use_too=True)  # with no user left, any that is not idle was lost to Ctrl-C


def _after_fork() -> None:
    _gate.get().forking_threads.discard(threading.get_ident())


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)

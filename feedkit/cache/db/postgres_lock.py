"""The lock in PostgreSQL that shows that a manager, a delivery or a reader is alive. One thread uses it at a time."""

from __future__ import annotations

import math
import os
import secrets
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import psycopg

from feedkit.cache.db import base, migrations
from feedkit.cache.db.base import LockState
from feedkit.cache.db.locks import marker
from feedkit.cache.db.postgres_connection import PostgresConnection, is_quiet, rows_of
from feedkit.cache.files.folder import Folder

_owner_locks: weakref.WeakSet[SessionOwnerLock] = weakref.WeakSet()


class SessionOwnerLock:
    """The owner is alive while this connection holds its advisory lock. Its name is the lock's key and its birth time.

    The server ends a session that stays idle for `idle_timeout`, unless that is 0. Any statement is a sign of life.
    """

    def __init__(
        self,
        folder: Folder,
        connect: Callable[[], PostgresConnection],
        explained: Callable[[], AbstractContextManager[None]],
        idle_timeout: float,
    ) -> None:
        self._idle_timeout = idle_timeout
        self._connect, self._explained, self._key = connect, explained, secrets.randbits(62)
        self._has_lapsed, self._last_sign = False, 0.0
        with explained():
            self._take()
            try:
                [(stored, born)] = rows_of(self.connection, "SELECT format, extract(epoch FROM now()) FROM meta")
                migrations.require_known(migrations.format_of(stored))
                # The lock comes before the marker, so no clean-up sees the marker of a live owner without its lock.
                self.owner = f"{self._key}-{math.ceil(1000 * born)}"
                self._marker = marker(folder, self.owner)
                folder.prepare()
                os.close(folder.create(self._marker))
            except BaseException:
                self.connection.close()
                raise

    def keep_alive(self) -> LockState:
        with self._explained():
            if lapsed := not self.held():
                self._has_lapsed = True
                self.connection.close()
                self._take()
            elif time.monotonic() - self._last_sign >= base.sign_of_life_interval() / 2:
                self.connection.execute("SELECT 1")
                self._last_sign = time.monotonic()
        if not os.path.exists(self._marker):
            return LockState.TAKEN_OVER if self._has_lapsed else LockState.DELETED
        return LockState.REGAINED if lapsed else LockState.HELD

    def _take(self) -> None:
        self.connection = self._connect()
        _owner_locks.add(self)
        try:
            # PostgreSQL has this setting from version 14 on.
            timeout = "SELECT set_config(name, ?, false) FROM pg_settings WHERE name = 'idle_session_timeout'"
            rows_of(self.connection, timeout, [f"{self._idle_timeout * 1000:.0f}"])
            rows_of(self.connection, "SELECT pg_advisory_lock(?::bigint)", [self._key])
        except BaseException:
            self.connection.close()
            raise
        self._last_sign = time.monotonic()

    def held(self) -> bool:
        return is_quiet(self.connection)

    def close(self, *, abruptly: bool = False) -> None:
        with suppress(psycopg.Error, OSError):  # the server would notice the closed socket only a moment later
            if not abruptly and self.held():
                self.connection.execute("SELECT pg_advisory_unlock_all()")
        self.connection.close()


def _drop_inherited_owner_locks() -> None:
    """A child's copy of the socket would keep a killed parent's claims alive."""
    for lock in list(_owner_locks):
        if not lock.connection.closed:
            with open(os.devnull, "rb", buffering=0) as nothing:
                os.dup2(nothing.fileno(), lock.connection.fileno(), inheritable=False)
    _owner_locks.clear()


os.register_at_fork(after_in_child=_drop_inherited_owner_locks)

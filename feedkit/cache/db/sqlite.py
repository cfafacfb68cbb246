"""The embedded catalog: one SQLite file in WAL mode, for the processes of one machine."""

from __future__ import annotations

import fcntl
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from feedkit.cache.db import locks
from feedkit.cache.db.base import FORMAT, SCHEMA, Busy, Presence, Transaction, require_format
from feedkit.cache.db.connections import Pools, no_fork
from feedkit.cache.files.folder import Folder, remove, sync_path
from feedkit.errors import CacheError

FILE = "catalog.sqlite3"
MOVED = "catalog.postgresql"  # holds the salt of the catalog that serves this folder instead

# Each open connection, as (pid, catalog path). A child that finds its parent's here was forked without hooks.
_open: list[tuple[int, str]] = []


class Connection(sqlite3.Connection):
    inode = 0
    machine: int | None = None
    durable: bool | None = None

    def rows(self, sql: str, values: Sequence[object] = (), /) -> list[Any]:
        return self.execute(sql, values).fetchall()


class Sqlite:
    grace = 0.0  # on a local disk an open file survives its deletion

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path = path = os.path.join(folder.path, FILE)
        self._pools = Pools(self, partial(_connect, folder, path), partial(_current, path), partial(_close, path))

    @contextmanager
    def transaction(self, write: bool, durable: bool, wait: float) -> Iterator[Transaction]:
        try:
            with self._connection(write) as connection:
                try:
                    found, salt = _begin(connection, write, durable, wait)
                    self._require_not_moved()
                    require_format(found)
                    yield Transaction(connection.rows, salt, time.time())
                    connection.commit()
                finally:
                    connection.rollback()
        except (OSError, sqlite3.OperationalError) as error:
            raise self._folder.error(error) from error
        except sqlite3.DatabaseError as error:
            problem = f"is damaged ({error}); restore it from a backup, or start with an empty folder"
            raise CacheError(f"the catalog {self._path!r} {problem}") from error

    def _connection(self, write: bool) -> Any:
        try:
            os.stat(self._path)
        except FileNotFoundError:
            self._require_not_moved()
            if not write:  # reading creates nothing
                return _empty()
            with no_fork():
                self._create()
        return self._pools.connection()

    def _require_not_moved(self) -> None:
        if os.access(f"{self._folder.path}/{MOVED}", os.F_OK):
            raise CacheError("this cache's catalog is in PostgreSQL; set `catalog` to its address") from None

    def _create(self) -> None:
        """Build it under another name: switching to WAL ignores the busy timeout, so first opens would clash."""
        self._folder.prepare()
        draft = f"{self._path}.new"
        lock = self._folder.create(f"{self._path}.lock", flags=os.O_RDWR)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.path.exists(self._path):
                return
            for suffix in "-wal", "-shm", ".new", ".new-journal", ".new-wal", ".new-shm":
                remove(self._path + suffix)
            os.close(self._folder.create(draft))
            with closing(_with_schema(draft)) as connection:
                connection.execute("PRAGMA journal_mode=wal")
            sync_path(draft)
            os.replace(draft, self._path)
            sync_path(self._folder.path)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a child forked meanwhile would keep it
            os.close(lock)

    def enlist(self) -> Presence:
        return locks.LockFile(self._folder)

    def alive(self, transaction: Transaction, owner: str) -> bool:
        return locks.is_alive(self._folder, owner)

    def problems(self, transaction: Transaction) -> list[str]:
        return [f"catalog: {text}" for (text,) in transaction.execute("PRAGMA integrity_check") if text != "ok"]

    def close(self) -> None:
        self._pools.close()


@contextmanager
def _empty() -> Iterator[Connection]:
    with no_fork(), closing(_with_schema(":memory:")) as connection:
        yield connection


def _with_schema(path: str) -> Connection:
    connection = sqlite3.connect(path, factory=Connection, isolation_level=None)
    try:
        schema = SCHEMA.format(serial="INTEGER PRIMARY KEY AUTOINCREMENT")
        meta = f"INSERT INTO meta VALUES ({FORMAT}, '{secrets.token_hex(16)}')"
        connection.executescript(f"PRAGMA synchronous=OFF; BEGIN; {schema}; {meta}; COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


def _connect(folder: Folder, path: str) -> Connection:
    if any(pid != os.getpid() and known == path for pid, known in list(_open)):
        raise CacheError(
            "this process was forked, without Python's fork hooks, while the cache was open; "
            "close the manager before the fork, or first use it afterwards"
        )
    machine = locks.claim_machine(folder)
    try:
        inode = os.stat(path).st_ino
        connection = sqlite3.connect(
            _uri(path, "rw"), timeout=0.01, factory=Connection, isolation_level=None, check_same_thread=False, uri=True
        )
    except BaseException:
        if machine is not None:
            os.close(machine)
        raise
    connection.inode, connection.machine = inode, machine
    _open.append((os.getpid(), path))
    return connection


def _uri(path: str, mode: str) -> str:
    return f"file://{quote(os.fsencode(path))}?mode={mode}"


def _current(path: str, connection: Connection) -> bool:
    """People delete the cache folder under a running app."""
    try:
        return os.stat(path).st_ino == connection.inode
    except OSError:
        return False


def _close(path: str, connection: Connection, last: bool) -> None:
    # The last connection to close deletes -wal and -shm, and without those a read-only user can't open the
    # catalog. A read-only connection leaves them.
    if last and _current(path, connection):
        with suppress(sqlite3.Error), closing(sqlite3.connect(_uri(path, "ro"), timeout=0.2, uri=True)) as keeper:
            keeper.execute("SELECT 1 FROM meta").fetchall()
            connection.close()
    connection.close()
    if connection.machine is not None:
        os.close(connection.machine)
    _open.remove((os.getpid(), path))


def _begin(connection: Connection, write: bool, durable: bool, wait: float) -> tuple[int, str]:
    """Our own wait, as SQLite's sleeps ever longer and so starves whoever has waited longest."""
    started = time.monotonic()
    while True:
        try:
            if write and connection.durable != durable:
                level = "FULL" if durable else "NORMAL"
                connection.executescript(f"PRAGMA synchronous={level}; PRAGMA fullfsync=ON")
                connection.durable = durable
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            for found, salt in connection.rows("SELECT format, salt FROM meta"):
                return found, salt
            raise sqlite3.DatabaseError("it has no format version")
        except sqlite3.OperationalError as error:
            connection.rollback()
            waited = time.monotonic() - started
            if "no such table" in str(error):
                raise sqlite3.DatabaseError("it has no format version") from error
            if "lock" not in str(error):
                # A read-only user must sit out a writer that is just rebuilding the WAL index.
                if write or waited > 0.5:
                    raise
                time.sleep(0.01)
            elif waited >= wait:
                raise Busy from None

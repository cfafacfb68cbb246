"""The embedded catalog: one SQLite file in WAL mode, for the processes of one machine. Safe from any thread."""

from __future__ import annotations

import fcntl
import io
import os
import secrets
import sqlite3
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from feedkit._util.descriptors import OutOfDescriptors
from feedkit.cache.db import locks, migrations
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, CatalogBusy, OwnerLock, Transaction
from feedkit.cache.db.connections import ConnectionPool, without_fork
from feedkit.cache.files.folder import Folder, names, remove, sync_path
from feedkit.errors import CacheError

T = TypeVar("T")

FILE = "catalog.sqlite3"
MOVED = "catalog.postgresql"  # holds the salt of the catalog that serves this folder instead
OLDEST_LIBRARY = (3, 24)  # the first with `INSERT ... ON CONFLICT`
LONGEST_WAL = 4 << 20  # bytes; a longer write-ahead log is copied into the catalog's file

# A child that finds one of its parent's connections here was forked without Python's fork hooks.
# One that Ctrl-C has kept from reaching the pool is not here. It has run no statement, and so holds no lock.
_used_connections: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()


class Connection(sqlite3.Connection):
    pid = 0  # of the process that opened it
    path = ""
    inode = 0
    machine_lock: io.FileIO | None = None
    durable: bool | None = None

    def rows(self, sql: str, values: Sequence[object] = (), /) -> list[Any]:
        return self.execute(sql, values).fetchall()


class Sqlite:
    grace = 0.0  # on a local disk an open file survives its deletion
    may_restart = False

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path = path = os.path.join(folder.path, FILE)
        self._pool = ConnectionPool(partial(_connect, folder, path), _is_current, _close)
        weakref.finalize(self, self._pool.close)

    def transaction(self, work: Callable[[Transaction], T], *, write: bool, durable: bool, wait: float) -> T:
        def run(connection: Connection) -> T:
            _used_connections[id(connection)] = connection
            try:
                found, salt = _begin(connection, write, durable, wait)
                self._require_not_moved()
                migrations.require_known(found)
                if write:
                    migrations.migrate(connection.rows, found)
                result = work(Transaction(connection.rows, salt, time.time(), migrations.FORMAT if write else found))
                connection.commit()
                if write:
                    _checkpoint_if_due(connection)
                return result
            finally:
                connection.rollback()

        _require_new_enough()
        try:
            if not self._exists():
                self._require_not_moved()
                self._require_not_lost()
                if not write:  # reading creates nothing
                    return without_fork(partial(_on_empty_catalog, run))
                without_fork(self._create)
            return self._pool.use(run)
        except (OSError, sqlite3.OperationalError) as error:
            # SQLite does not say why. If we may use the file, it lacked a descriptor, though one may be free by now.
            if "unable to open" in str(error) and all(map(_is_usable, (self._path, self._folder.path))):
                raise OutOfDescriptors from error
            raise self._folder.error(error) from error
        except sqlite3.DatabaseError as error:
            advice = "move the cache folder away, and restore a backup's whole folder or start with an empty one"
            raise CacheError(f"the catalog {self._path!r} is damaged ({error})", advice=advice) from error

    def checkpoint(self) -> None:
        """Make the catalog's file complete without its write-ahead log. It waits for readers of older snapshots."""
        deadline = time.monotonic() + LONGEST_LOCK_WAIT
        while not self.transaction(lambda _: _checkpoint(self._path), write=True, durable=True, wait=LONGEST_LOCK_WAIT):
            if time.monotonic() > deadline:
                raise CatalogBusy
            time.sleep(0.01)

    def _exists(self) -> bool:
        try:
            os.stat(self._path)
        except FileNotFoundError:
            return False
        return True

    def _require_not_lost(self) -> None:
        """A new, empty catalog would hide that all stored versions have lost their rows."""
        if names(self._folder.objects) and not self._exists():  # in this order, as the catalog is created first
            raise CacheError(
                f"the cache at {self._folder.path!r} has stored files, but its {FILE} is gone",
                advice="restore a backup's whole folder, "
                "or move the folder `objects` elsewhere to start with an empty cache",
            )

    def _require_not_moved(self) -> None:
        if os.access(f"{self._folder.path}/{MOVED}", os.F_OK):
            raise CacheError("this cache's catalog is in PostgreSQL", advice="set `catalog` to its address") from None

    def _create(self) -> None:
        """Build the catalog under another name: switching to WAL fails at once if another process has it open."""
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

    def take_owner_lock(self, wait: float, *, expires: bool) -> OwnerLock:
        taken: list[OwnerLock] = []

        def take(_: Transaction) -> None:
            self._folder.prepare()
            taken.append(locks.FileOwnerLock(self._folder, expires))

        try:  # under the write lock, so that no clean-up sees the marker before it is locked
            self.transaction(take, write=True, durable=False, wait=wait)
        except BaseException:
            for lock in taken:
                lock.close()
            raise
        return taken[0]

    def alive(self, transaction: Transaction, owner: str) -> bool:
        return locks.is_alive(self._folder, owner)

    def problems(self, transaction: Transaction) -> list[str]:
        return [f"catalog: {text}" for (text,) in transaction.execute("PRAGMA integrity_check") if text != "ok"]

    def close(self) -> None:
        self._pool.close()


def _require_new_enough() -> None:
    if sqlite3.sqlite_version_info < OLDEST_LIBRARY:
        oldest = ".".join(map(str, OLDEST_LIBRARY))
        raise CacheError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and feedkit needs {oldest} or later",
            advice="upgrade the system's SQLite, or use another build of Python",
        )


def _is_usable(path: str) -> bool:
    return os.access(path, os.R_OK | os.W_OK)


def _on_empty_catalog(work: Callable[[Connection], T]) -> T:
    with closing(_with_schema(":memory:")) as connection:
        return work(connection)


def _with_schema(path: str) -> Connection:
    connection = sqlite3.connect(path, factory=Connection, isolation_level=None)
    try:
        connection.executescript("PRAGMA synchronous=OFF; BEGIN")
        migrations.create(connection.rows, secrets.token_hex(16), "INTEGER PRIMARY KEY AUTOINCREMENT")
        connection.commit()
    except BaseException:
        connection.close()
        raise
    return connection


def _connect(folder: Folder, path: str) -> Connection:
    others = [reference() for reference in _used_connections.valuerefs()]
    if any(other and other.pid != os.getpid() and other.path == path for other in others):
        raise CacheError(
            "this process was forked, without Python's fork hooks, while the cache was open",
            advice="close the manager before the fork, or first use it afterwards",
        )
    machine_lock = locks.lock_machine(folder)
    try:
        inode = os.stat(path).st_ino
        connection = sqlite3.connect(
            _uri(path, "rw"), timeout=0.01, factory=Connection, isolation_level=None, check_same_thread=False, uri=True
        )
    except BaseException:
        if machine_lock:
            machine_lock.close()
        raise
    connection.pid, connection.path, connection.inode, connection.machine_lock = os.getpid(), path, inode, machine_lock
    connection.text_factory = _decode
    return connection


def _decode(text: bytes) -> str:
    """By default, one row that is not UTF-8 would fail the whole query."""
    return text.decode(errors="replace")


def _uri(path: str, mode: str) -> str:
    return f"file://{quote(os.fsencode(path))}?mode={mode}"


def _is_current(connection: Connection) -> bool:
    """Whether the file at the catalog's path is still the open one. People delete the folder under a running app."""
    try:
        return os.stat(connection.path).st_ino == connection.inode
    except OSError:
        return False


def _close(connection: Connection, last: bool) -> None:
    # The last connection to close deletes -wal and -shm, and without those a read-only user can't open the
    # catalog. If a read-only connection closes last, they stay.
    if last and _is_current(connection):
        read_only = _uri(connection.path, "ro")
        with suppress(sqlite3.Error), closing(sqlite3.connect(read_only, timeout=0.2, uri=True)) as keeper:
            keeper.execute("SELECT 1 FROM meta").fetchall()
            connection.close()
    connection.close()
    _used_connections.pop(id(connection), None)
    if connection.machine_lock:
        connection.machine_lock.close()


def _checkpoint_if_due(connection: Connection) -> None:
    """Copy a long write-ahead log into the catalog's file. If that fails, the next commit tries again."""
    with suppress(OSError, sqlite3.Error):
        if os.stat(f"{connection.path}-wal").st_size > LONGEST_WAL and _is_current(connection):
            connection.execute("BEGIN IMMEDIATE")  # the caller rolls it back
            _checkpoint(connection.path)


def _checkpoint(path: str) -> bool:
    """Copy the write-ahead log into the catalog's file, and return whether all of it was copied.

    The caller must hold the write lock. Before SQLite 3.51.3, a commit that overlaps a checkpoint can be lost:
    https://sqlite.org/wal.html#walresetbug. SQLite's automatic checkpoints run without the write lock, so they are
    switched off. A connection can't checkpoint inside its own transaction, so this opens a second one.
    """
    with closing(sqlite3.connect(_uri(path, "rw"), factory=Connection, uri=True)) as second:
        second.executescript("PRAGMA synchronous=FULL; PRAGMA checkpoint_fullfsync=ON")
        [(busy, pages, copied)] = second.rows("PRAGMA wal_checkpoint(PASSIVE)")
    return not busy and copied == pages


def _begin(connection: Connection, write: bool, durable: bool, wait: float) -> tuple[int, str]:
    """Begin a transaction, and return the catalog's format and salt.

    We wait for the lock ourselves. SQLite's own wait sleeps ever longer, so whoever has waited longest gets it last.
    """
    started = time.monotonic()
    while True:
        try:
            if write and connection.durable is None:  # only once, as it discards the prepared statements
                connection.executescript(
                    f"PRAGMA fullfsync=ON; PRAGMA wal_autocheckpoint=0; PRAGMA journal_size_limit={LONGEST_WAL}"
                )
            if write and connection.durable != durable:
                connection.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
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
                # A read-only user must wait for a writer that is just rebuilding the WAL index.
                if write or waited > 0.5:
                    raise
                time.sleep(0.01)
            elif waited >= wait:
                raise CatalogBusy from None
            else:
                time.sleep(0.0001)  # SQLite has waited in C. Under gevent, this lets other greenlets run.

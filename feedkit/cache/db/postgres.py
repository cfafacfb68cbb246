"""The shared catalog: the same tables in PostgreSQL, for managers on many machines. Safe from any thread."""

from __future__ import annotations

import math
import os
import re
import secrets
import select
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from feedkit._util import descriptors
from feedkit.cache.db import base, migrations, sqlite
from feedkit.cache.db.base import CatalogBusy, LockState, OwnerLock, Transaction
from feedkit.cache.db.connections import ConnectionPool
from feedkit.cache.db.locks import marker
from feedkit.cache.files.folder import Folder, names, sync, sync_path
from feedkit.errors import CacheError, ConfigError

T = TypeVar("T")

ANSWER_WITHIN = 15.0  # seconds of silence from the server, beyond a wait for a lock, after which we give up
RECONNECT_SECONDS = 15  # after the server has started, earlier owners count as alive for so long

SETUP_LOCK = 0x6665656B6974
# Both sides give up on a silent peer within about 20 s, which frees a dead machine's claims.
_CLIENT = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 5, "keepalives_count": 3}
_CLIENT |= {"tcp_user_timeout": 20_000}
_SERVER = """SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET idle_in_transaction_session_timeout = '30s'; SET tcp_user_timeout = '30s';
    SET plan_cache_mode = force_custom_plan"""
_META = "SELECT format, salt, extract(epoch FROM clock_timestamp())::float8 FROM meta"

# Until a move from SQLite has ended, `meta` holds the format plus this. Only such a catalog may be overwritten.
MOVING = 1000

_owner_locks: weakref.WeakSet[SessionOwnerLock] = weakref.WeakSet()


class PostgresConnection(psycopg.Connection[Any]):
    """Gives up on a server that is frozen. Its machine still answers keepalives, and psycopg has no read timeout."""

    lock_wait = 0.0  # for so many more seconds, the server may be silent now

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """psycopg runs an exchange as a generator. It resumes that with the socket's events, or with 0 if none came."""
        heard_at, events = time.monotonic(), None
        while True:
            try:
                wanted = steps.send(events)
            except StopIteration as end:
                result: T = end.value
                return result
            if events := (yield wanted):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > ANSWER_WITHIN + self.lock_wait:
                self.close()
                raise psycopg.OperationalError(f"no answer within {ANSWER_WITHIN:g} s")


class Postgres:
    grace = 3600.0  # on a network mount, an open file does not survive its deletion by another machine
    may_restart = True

    def __init__(self, folder: Folder, address: str) -> None:
        try:
            if not address.startswith(("postgresql://", "postgres://")):
                raise ValueError
            options = _CLIENT | conninfo_to_dict(address)
            if "@" in str(options.get("host", "")) + str(options.get("dbname", "")):
                raise ValueError  # a piece of the password
        except (ValueError, psycopg.Error):
            raise ConfigError("catalog must be a postgresql:// address, with its password percent-encoded") from None
        self._folder, self._options = folder, options
        self._name = f"postgresql://{options.get('host', '')}:{options.get('port', 5432)}"
        self._pool = ConnectionPool(partial(_checked_connection, folder, options), _is_usable, _close)
        weakref.finalize(self, self._pool.close)

    def transaction(self, work: Callable[[Transaction], T], *, write: bool, durable: bool, wait: float) -> T:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        if write:  # one writer at a time, as in SQLite; readers are not blocked
            milliseconds = int(max(wait, 0.25) * 1000)
            begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {milliseconds}"
            begin += "" if durable else "; SET LOCAL synchronous_commit = off"
            begin += "; LOCK TABLE meta IN EXCLUSIVE MODE"

        def run(connection: PostgresConnection) -> T:
            execute = partial(_rows, connection)
            try:
                connection.lock_wait = wait if write else 0
                cursor = connection.execute(f"{begin}; {_META}".encode(), prepare=False)
                connection.lock_wait = 0
                while cursor.nextset():
                    pass
                [(stored, salt, now)] = cursor.fetchall()
                found = _format(stored)
                migrations.require_known(found)
                if write:
                    if stored != found:  # the move broke off just before its end
                        execute("UPDATE meta SET format = ?", [found])
                    connection.lock_wait = base.LONGEST_LOCK_WAIT  # a migration's statements may be slow
                    migrations.migrate(execute, found)
                    connection.lock_wait = 0
                result = work(Transaction(execute, salt, now, migrations.FORMAT if write else found))
                connection.commit()
                return result
            except Exception:  # after Ctrl-C, the pool closes the connection instead
                with suppress(psycopg.Error):
                    connection.rollback()
                raise

        with self._explained():
            return self._pool.use(run)

    @contextmanager
    def taking_over(self, salt: str) -> Iterator[Transaction]:
        """Gives empty tables to copy a SQLite catalog into. After the block, this catalog serves the folder."""
        with self._explained(), _connect(self._options) as connection:
            execute = partial(_rows, connection)
            with connection.transaction():
                if found_salt := _locked_salt(connection):
                    stored = execute("SELECT format FROM meta")[0][0]
                    is_unfinished_move = found_salt == salt and stored != _format(stored)
                    if not is_unfinished_move:
                        raise CacheError(f"{self._name} already holds a catalog; use an empty database")
                    execute(f"DROP TABLE IF EXISTS meta, {', '.join(migrations.TABLES)}")
                _create(connection, salt)
                execute("UPDATE meta SET format = ?", [MOVING + migrations.FORMAT])
                yield Transaction(execute, salt, 0, migrations.FORMAT)
            _bind(self._folder, salt)
            execute("UPDATE meta SET format = ?", [migrations.FORMAT])

    def take_owner_lock(self, wait: float, *, expires: bool) -> OwnerLock:
        connect = partial(_checked_connection, self._folder, self._options)
        return SessionOwnerLock(self._folder, connect, self._explained, base.LONGEST_SILENCE if expires else 0)

    def alive(self, transaction: Transaction, owner: str) -> bool:
        """A restart of the server frees all locks, so it gives their owners time to take them again."""
        if not (name := re.fullmatch(r"([0-9]{1,19})(?:-([0-9]{1,19}))?", owner)):
            return False
        sql = """SELECT NOT pg_try_advisory_xact_lock_shared(?::bigint), extract(epoch FROM pg_postmaster_start_time()),
            extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())"""
        [(locked, server_start, uptime)] = transaction.execute(sql, [int(name[1])])
        predates_server = name[2] is not None and int(name[2]) < 1000 * server_start
        return bool(locked or (predates_server and uptime < RECONNECT_SECONDS))

    def problems(self, transaction: Transaction) -> list[str]:
        return []

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.LockNotAvailable:
            raise CatalogBusy from None
        except psycopg.Error as error:
            if descriptors.are_to_blame(error):
                raise descriptors.OutOfDescriptors from None
            reason = str(error).partition("\n")[0]
            problem = f"the catalog {self._name} cannot be used ({reason}); check `catalog`, or try later"
            # These states mean a broken connection, a shutdown or start, a session's timeout, and no free connection.
            lost_connection = isinstance(error, psycopg.OperationalError) and not error.sqlstate
            may_pass = lost_connection or (error.sqlstate or "").startswith(("08", "57", "25P03", "53300"))
            raise CacheError(problem, transient=may_pass) from None
        except OSError as error:
            raise self._folder.error(error) from error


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
                [(stored, born)] = _rows(self.connection, "SELECT format, extract(epoch FROM now()) FROM meta")
                migrations.require_known(_format(stored))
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
            _rows(self.connection, timeout, [f"{self._idle_timeout * 1000:.0f}"])
            _rows(self.connection, "SELECT pg_advisory_lock(?::bigint)", [self._key])
        except BaseException:
            self.connection.close()
            raise
        self._last_sign = time.monotonic()

    def held(self) -> bool:
        return _is_quiet(self.connection)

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


def _format(stored: int) -> int:
    """The format that a number in `meta` stands for. Format 1 marked an unfinished move with 0."""
    return max(1, stored - MOVING if stored > MOVING else stored)


def _rows(connection: PostgresConnection, sql: str, values: Sequence[object] = (), /) -> list[Any]:
    cursor = connection.execute(sql.replace("?", "%s").encode(), values)
    return cursor.fetchall() if cursor.rownumber is not None else []


def _is_quiet(connection: PostgresConnection) -> bool:
    """An idle connection has something to read only when the server has ended it."""
    if connection.closed:
        return False
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return not poll.poll(0)


def _is_usable(connection: PostgresConnection) -> bool:
    return _is_quiet(connection) and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE


def _close(connection: PostgresConnection, last: bool) -> None:
    connection.close()


def _connect(options: dict[str, Any]) -> PostgresConnection:
    connection = PostgresConnection.connect(autocommit=True, client_encoding="utf8", **options)
    connection.execute(_SERVER)
    return connection


def _checked_connection(folder: Folder, options: dict[str, Any]) -> PostgresConnection:
    """A connection to this folder's own catalog: another's would name files that are not here."""
    connection = _connect(options)
    try:
        if not (bound := _bound_to(folder)) or _salt(connection) != bound:
            with connection.transaction():
                _set_up(folder, connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _set_up(folder: Folder, connection: PostgresConnection) -> None:
    salt, bound = _locked_salt(connection), _bound_to(folder)
    if not bound and os.path.exists(os.path.join(folder.path, sqlite.FILE)):
        raise CacheError(f"the cache at {folder.path!r} has a SQLite catalog; `feedkit migrate` moves it")
    if salt is None and not names(folder.objects):
        salt = bound or secrets.token_hex(16)
        _create(connection, salt)
        _bind(folder, salt)
    elif salt is None or salt != bound:
        raise CacheError(
            f"the folder {folder.path!r} and the database in `catalog` don't belong together; "
            "check both settings, and that the folder is mounted"
        )


def _salt(connection: PostgresConnection) -> str | None:
    exists = _rows(connection, "SELECT to_regclass('couriers')")[0][0]
    return _rows(connection, "SELECT salt FROM meta")[0][0] if exists else None


def _locked_salt(connection: PostgresConnection) -> str | None:
    _rows(connection, f"SELECT pg_advisory_xact_lock({SETUP_LOCK})")
    _rows(connection, "SELECT 1 FROM pg_class LIMIT 0")  # makes this session see tables that were made meanwhile
    return _salt(connection)


def _create(connection: PostgresConnection, salt: str) -> None:
    migrations.create(partial(_rows, connection), salt, "BIGSERIAL PRIMARY KEY")


def _bound_to(folder: Folder) -> str | None:
    with suppress(FileNotFoundError):
        return Path(folder.path, sqlite.MOVED).read_text()
    return None


def _bind(folder: Folder, salt: str) -> None:
    folder.prepare()
    path = os.path.join(folder.path, sqlite.MOVED)
    with open(folder.create(f"{path}.new", flags=os.O_WRONLY | os.O_TRUNC), "wb", buffering=0) as file:
        file.write(salt.encode())
        sync(file.fileno())
    os.replace(f"{path}.new", path)
    sync_path(folder.path)

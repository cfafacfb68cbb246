"""The shared catalog: the same tables in PostgreSQL, for managers on many machines."""

from __future__ import annotations

import os
import secrets
import select
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from feedkit.cache.db import sqlite
from feedkit.cache.db.base import FORMAT, SCHEMA, TABLES, Busy, Transaction, require_format
from feedkit.cache.db.connections import Pools
from feedkit.cache.db.locks import marker
from feedkit.cache.files.folder import Folder, names, sync, sync_path
from feedkit.errors import CacheError, ConfigError

Connection = psycopg.Connection[Any]

SETUP_LOCK = 0x6665656B6974
# Both sides give up on a silent peer within about 20 s, which frees a dead machine's claims.
_CLIENT = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 5, "keepalives_count": 3}
_CLIENT |= {"tcp_user_timeout": 20_000}
_SERVER = """SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET idle_in_transaction_session_timeout = '45s'; SET plan_cache_mode = force_custom_plan"""
_META = "SELECT format, salt, extract(epoch FROM clock_timestamp())::float8 FROM meta"

MOVING = 0  # the format until a move has ended. Only such a catalog may be overwritten.
_MOVED = f"UPDATE meta SET format = {FORMAT}"

_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Postgres:
    grace = 3600.0  # on a network mount, an open file does not survive its deletion by another machine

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
        self._pools = Pools(self, partial(_checked_connection, folder, options), _is_quiet, _close)

    @contextmanager
    def transaction(self, write: bool, durable: bool, wait: float) -> Iterator[Transaction]:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        if write:  # one writer at a time, as in SQLite; readers are not blocked
            patience = int(max(wait, 0.25) * 1000)
            begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {patience}"
            begin += "" if durable else "; SET LOCAL synchronous_commit = off"
            begin += "; LOCK TABLE meta IN EXCLUSIVE MODE"
        with self._explained(), self._pools.connection() as connection:
            try:
                cursor = connection.execute(f"{begin}; {_META}".encode(), prepare=False)
                while cursor.nextset():
                    pass
                [(found, salt, now)] = cursor.fetchall()
                require_format(found)
                if write and found == MOVING:  # the move broke off just before its end
                    _rows(connection, _MOVED)
                yield Transaction(partial(_rows, connection), salt, now)
                connection.commit()
            finally:
                with suppress(psycopg.Error):
                    connection.rollback()

    @contextmanager
    def taking_over(self, salt: str) -> Iterator[Transaction]:
        """Empty tables to copy a SQLite catalog into. On leaving, this catalog serves the folder."""
        with self._explained(), _connect(self._options) as connection:
            with connection.transaction():
                found = _locked_salt(connection)
                if found and (found != salt or _rows(connection, "SELECT format FROM meta") != [(MOVING,)]):
                    raise CacheError(f"{self._name} already holds a catalog; use an empty database")
                if found:  # an earlier move broke off
                    connection.execute(f"DROP TABLE meta, {', '.join(TABLES)}".encode())
                _create(connection, salt, MOVING)
                yield Transaction(partial(_rows, connection), salt, 0)
            _bind(self._folder, salt)
            _rows(connection, _MOVED)

    def enlist(self) -> Session:
        return Session(self._folder, _checked_connection(self._folder, self._options))

    def alive(self, transaction: Transaction, owner: str) -> bool:
        sql = "SELECT pg_try_advisory_xact_lock_shared(?::bigint)"
        return owner.isdigit() and len(owner) < 20 and not transaction.execute(sql, [int(owner)])[0][0]

    def problems(self, transaction: Transaction) -> list[str]:
        return []

    def close(self) -> None:
        self._pools.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.LockNotAvailable:
            raise Busy from None
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0]
            raise CacheError(
                f"the catalog {self._name} cannot be used ({reason}); check `catalog`, or try later"
            ) from None
        except OSError as error:
            raise self._folder.error(error) from error


class Session:
    """A manager is alive while this connection holds its advisory lock."""

    def __init__(self, folder: Folder, connection: Connection) -> None:
        self.connection, self.owner = connection, str(secrets.randbits(62))
        self._marker = marker(folder, self.owner)
        _sessions.add(self)
        try:
            connection.execute("SELECT pg_advisory_lock(%s::bigint)", [int(self.owner)])
            os.close(folder.create(self._marker))
        except BaseException:
            connection.close()
            raise

    def held(self) -> bool:
        return _is_quiet(self.connection)

    def close(self) -> None:
        with suppress(psycopg.Error):  # the server would notice the closed socket only a moment later
            if self.held():
                self.connection.execute("SELECT pg_advisory_unlock_all()")
        self.connection.close()


def _disown_sessions() -> None:
    """A child's copy of the socket would keep a killed parent's claims alive."""
    for session in list(_sessions):
        if not session.connection.closed:
            with open(os.devnull, "rb", buffering=0) as nothing:
                os.dup2(nothing.fileno(), session.connection.fileno(), inheritable=False)
    _sessions.clear()


os.register_at_fork(after_in_child=_disown_sessions)


def _rows(connection: Connection, sql: str, values: Sequence[object] = (), /) -> list[Any]:
    cursor = connection.execute(sql.replace("?", "%s").encode(), values)
    return cursor.fetchall() if cursor.rownumber is not None else []


def _is_quiet(connection: Connection) -> bool:
    """An idle connection has something to read only when the server has ended it."""
    if connection.closed:
        return False
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return not poll.poll(0)


def _close(connection: Connection, last: bool) -> None:
    connection.close()


def _connect(options: dict[str, Any]) -> Connection:
    connection = psycopg.connect(autocommit=True, client_encoding="utf8", **options)
    connection.execute(_SERVER)
    return connection


def _checked_connection(folder: Folder, options: dict[str, Any]) -> Connection:
    """A connection to this folder's own catalog: with another's, the sweep would delete every object."""
    connection = _connect(options)
    try:
        if not (bound := _bound_to(folder)) or _salt(connection) != bound:
            with connection.transaction():
                _set_up(folder, connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _set_up(folder: Folder, connection: Connection) -> None:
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


def _salt(connection: Connection) -> str | None:
    exists = _rows(connection, "SELECT to_regclass('couriers')")[0][0]
    return _rows(connection, "SELECT salt FROM meta")[0][0] if exists else None


def _locked_salt(connection: Connection) -> str | None:
    _rows(connection, f"SELECT pg_advisory_xact_lock({SETUP_LOCK})")
    _rows(connection, "SELECT 1 FROM pg_class LIMIT 0")  # takes in the tables made while we waited
    return _salt(connection)


def _create(connection: Connection, salt: str, format: int = FORMAT) -> None:
    connection.execute(SCHEMA.format(serial="BIGSERIAL PRIMARY KEY").encode())
    _rows(connection, "INSERT INTO meta VALUES (?, ?)", [format, salt])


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

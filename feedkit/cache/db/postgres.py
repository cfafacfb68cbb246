"""The shared catalog: the same tables in PostgreSQL, for managers on many machines. Safe from any thread."""

from __future__ import annotations

import os
import re
import secrets
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from feedkit._util import descriptors
from feedkit.cache.db import base, migrations, sqlite
from feedkit.cache.db.base import CatalogBusy, OwnerLock, Transaction
from feedkit.cache.db.connections import ConnectionPool
from feedkit.cache.db.postgres_connection import CLIENT_OPTIONS, PostgresConnection, connect, is_usable, rows_of
from feedkit.cache.db.postgres_lock import SessionOwnerLock
from feedkit.cache.files.folder import Folder, names, sync, sync_path
from feedkit.errors import CacheError, ConfigError

T = TypeVar("T")

RECONNECT_SECONDS = 15  # after the server has started, earlier owners count as alive for so long

SETUP_LOCK = 0x6665656B6974
_META = "SELECT format, salt, extract(epoch FROM clock_timestamp())::float8 FROM meta"


class Postgres:
    grace = 3600.0  # on a network mount, an open file does not survive its deletion by another machine
    may_restart = True

    def __init__(self, folder: Folder, address: str) -> None:
        try:
            if not address.startswith(("postgresql://", "postgres://")):
                raise ValueError
            options = CLIENT_OPTIONS | conninfo_to_dict(address)
            if "@" in str(options.get("host", "")) + str(options.get("dbname", "")):
                raise ValueError  # a piece of the password
        except (ValueError, psycopg.Error):
            raise ConfigError(
                "catalog must be a postgresql:// address, with its password percent-encoded, "
                "and only with options that libpq knows"
            ) from None
        self._folder, self._options = folder, options
        self._name = f"postgresql://{options.get('host', '')}:{options.get('port', 5432)}"
        self._pool = ConnectionPool(partial(_checked_connection, folder, options), is_usable, _close)
        weakref.finalize(self, self._pool.close)

    def transaction(self, work: Callable[[Transaction], T], *, write: bool, durable: bool, wait: float) -> T:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        if write:  # one writer at a time, as in SQLite; readers are not blocked
            milliseconds = int(max(wait, 0.25) * 1000)
            begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {milliseconds}"
            begin += "" if durable else "; SET LOCAL synchronous_commit = off"
            begin += "; LOCK TABLE meta IN EXCLUSIVE MODE"

        def run(connection: PostgresConnection) -> T:
            execute = partial(rows_of, connection)
            try:
                connection.lock_wait = wait if write else 0
                cursor = connection.execute(f"{begin}; {_META}".encode(), prepare=False)
                connection.lock_wait = 0
                while cursor.nextset():
                    pass
                [(stored, salt, now)] = cursor.fetchall()
                found = migrations.format_of(stored)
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
        with self._explained(), connect(self._options) as connection:
            execute = partial(rows_of, connection)
            with connection.transaction():
                if found_salt := _locked_salt(connection):
                    stored = execute("SELECT format FROM meta")[0][0]
                    is_unfinished_move = found_salt == salt and stored != migrations.format_of(stored)
                    if not is_unfinished_move:
                        raise CacheError(f"{self._name} already holds a catalog", advice="use an empty database")
                    execute(f"DROP TABLE IF EXISTS meta, {', '.join(migrations.TABLES)}")
                _create(connection, salt)
                execute("UPDATE meta SET format = ?", [migrations.MOVING + migrations.FORMAT])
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
            problem = f"the catalog {self._name} cannot be used ({reason})"
            # These states mean a broken connection, a shutdown or start, a session's timeout, and no free connection.
            lost_connection = isinstance(error, psycopg.OperationalError) and not error.sqlstate
            may_pass = lost_connection or (error.sqlstate or "").startswith(("08", "57", "25P03", "53300"))
            raise CacheError(problem, advice="check `catalog`, or try later", transient=may_pass) from None
        except OSError as error:
            raise self._folder.error(error) from error


def _close(connection: PostgresConnection, last: bool) -> None:
    connection.close()


def _checked_connection(folder: Folder, options: dict[str, Any]) -> PostgresConnection:
    """A connection to this folder's own catalog: another's would name files that are not here."""
    connection = connect(options)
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
        raise CacheError(f"the cache at {folder.path!r} has a SQLite catalog", advice="`feedkit migrate` moves it")
    if salt is None and not names(folder.objects):
        salt = bound or secrets.token_hex(16)
        _create(connection, salt)
        _bind(folder, salt)
    elif salt is None or salt != bound:
        raise CacheError(
            f"the folder {folder.path!r} and the database in `catalog` don't belong together",
            advice="check both settings, and that the folder is mounted",
        )


def _salt(connection: PostgresConnection) -> str | None:
    exists = rows_of(connection, "SELECT to_regclass('couriers')")[0][0]
    return rows_of(connection, "SELECT salt FROM meta")[0][0] if exists else None


def _locked_salt(connection: PostgresConnection) -> str | None:
    rows_of(connection, f"SELECT pg_advisory_xact_lock({SETUP_LOCK})")
    rows_of(connection, "SELECT 1 FROM pg_class LIMIT 0")  # makes this session see tables that were made meanwhile
    return _salt(connection)


def _create(connection: PostgresConnection, salt: str) -> None:
    migrations.create(partial(rows_of, connection), salt, "BIGSERIAL PRIMARY KEY")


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

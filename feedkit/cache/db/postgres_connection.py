"""A connection to PostgreSQL that gives up on a silent server. One thread uses it at a time."""

from __future__ import annotations

import select
import time
from collections.abc import Generator, Sequence
from typing import Any, TypeVar

import psycopg

from feedkit.errors import CacheError

T = TypeVar("T")

OLDEST_SERVER = 12  # the first with `plan_cache_mode` and `tcp_user_timeout`
ANSWER_WITHIN = 15.0  # seconds of silence from the server, beyond a wait for a lock, after which we give up
POOLER_ROUNDS = 5  # other clients of a pooler may hide its mode in one round

# Both sides give up on a silent peer within about 20 s, which frees a dead machine's claims.
CLIENT_OPTIONS = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 5, "keepalives_count": 3}
CLIENT_OPTIONS |= {"tcp_user_timeout": 20_000}
_SERVER = """SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET idle_in_transaction_session_timeout = '30s'; SET tcp_user_timeout = '30s';
    SET plan_cache_mode = force_custom_plan"""

# Undoes what the server, the role or the address may have set. We time our waits ourselves, and a transaction that has
# waited for a lock must see what was committed meanwhile. The last two settings came with PostgreSQL 14 and 17.
_DEFAULTS = """SET statement_timeout = 0; SET lock_timeout = 0; SET default_transaction_isolation = 'read committed';
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')
"""

_poolers_in_session_mode: set[str] = set()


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


def connect(options: dict[str, Any]) -> PostgresConnection:
    options = {**options, "client_encoding": "utf8"}  # whatever the address says: another may not carry all of our text
    connection = PostgresConnection.connect(autocommit=True, **options)
    try:
        if (major := connection.info.server_version // 10_000) < OLDEST_SERVER:
            problem = f"`catalog` is on PostgreSQL {major}, and feedkit needs {OLDEST_SERVER} or later"
            raise CacheError(problem, advice="upgrade the server")
        _require_own_session(connection, options)
        connection.execute(f"{_DEFAULTS}; {_SERVER}")
    except BaseException:
        connection.close()
        raise
    return connection


def _require_own_session(connection: PostgresConnection, options: dict[str, Any]) -> None:
    """Refuse a pooler that lends a server's session for one transaction only, before anything is set or locked in it.

    A pooler gives its clients a made-up process id. It lends sessions if the real id changes between two statements,
    or if a second client gets the same one.
    """
    address = connection.info.dsn
    if address in _poolers_in_session_mode or (first := _server_process(connection)) == connection.info.backend_pid:
        return
    with PostgresConnection.connect(autocommit=True, **options) as other:
        for _ in range(POOLER_ROUNDS):
            if _server_process(connection) != first or _server_process(other) == first:
                finding = "`catalog` is behind a pooler that shares sessions, such as PgBouncer in transaction mode"
                raise CacheError(finding, advice="use its session mode, or connect to PostgreSQL directly")
    _poolers_in_session_mode.add(address)


def _server_process(connection: PostgresConnection) -> int:
    [(process_id,)] = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()
    return int(process_id)


def rows_of(connection: PostgresConnection, sql: str, values: Sequence[object] = (), /) -> list[Any]:
    cursor = connection.execute(sql.replace("?", "%s").encode(), values)
    return cursor.fetchall() if cursor.rownumber is not None else []


def is_quiet(connection: PostgresConnection) -> bool:
    """An idle connection has something to read only when the server has ended it."""
    if connection.closed:
        return False
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return not poll.poll(0)


def is_usable(connection: PostgresConnection) -> bool:
    return is_quiet(connection) and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE

"""A connection to PostgreSQL that gives up on a silent server. One thread uses it at a time."""

from __future__ import annotations

import select
import time
from collections.abc import Generator, Sequence
from typing import Any, TypeVar

import psycopg

T = TypeVar("T")

ANSWER_WITHIN = 15.0  # seconds of silence from the server, beyond a wait for a lock, after which we give up

# Both sides give up on a silent peer within about 20 s, which frees a dead machine's claims.
CLIENT_OPTIONS = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 5, "keepalives_count": 3}
CLIENT_OPTIONS |= {"tcp_user_timeout": 20_000}
_SERVER = """SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET idle_in_transaction_session_timeout = '30s'; SET tcp_user_timeout = '30s';
    SET plan_cache_mode = force_custom_plan"""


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
    connection = PostgresConnection.connect(autocommit=True, client_encoding="utf8", **options)
    connection.execute(_SERVER)
    return connection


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

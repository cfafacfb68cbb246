"""Publishes messages to a durable queue on Redis or an AMQP broker.

`deliver` runs on a delivery thread. Another thread may call `hang_up` meanwhile.
"""

from __future__ import annotations

import ssl
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from feedkit._util.fork import PerProcess
from feedkit.errors import ConfigError, SourceUnavailable, missing_extra
from feedkit.settings.services import TIMEOUT, ServiceConfig

SCHEMES = ("redis", "rediss", "amqp", "amqps")


class _Publisher(NamedTuple):
    """A kombu connection, and its channel for publishing."""

    connection: Any
    channel: Any


def broker_name(key: str, url: str) -> str:
    """Check a broker's address, and return the part of it that is safe to show."""
    with suppress(ValueError):
        parts = urlsplit(url)
        stray_at = "@" in parts.path + parts.query + parts.fragment  # then the "host" is a piece of the login
        if url.partition("://")[0] in SCHEMES and parts.hostname and not stray_at:
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            return f"{parts.scheme}://{host}" + (f":{parts.port}" if parts.port else "")
    schemes = ", ".join(f"{scheme}://" for scheme in SCHEMES)
    raise ConfigError(f"{key} must be an address that begins with {schemes}, with its password percent-encoded")


def broker_options(url: str) -> dict[str, Any]:
    """Arguments for a kombu Connection. Its defaults wait for ever on a frozen broker and verify no certificate."""
    options: dict[str, Any] = {"connect_timeout": TIMEOUT}
    if url.startswith("redis"):
        options["transport_options"] = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT}
        if url.startswith("rediss"):
            options["ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    else:
        options["transport_options"] = {"confirm_publish": True, "read_timeout": TIMEOUT, "write_timeout": TIMEOUT}
        if url.startswith("amqps"):
            options["ssl"] = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": urlsplit(url).hostname}
    options["transport_options"]["max_retries"] = 0
    return options


class Bus:
    """The Receiver for the `messaging` setting. It keeps its connection open between deliveries."""

    def __init__(self, config: ServiceConfig) -> None:
        self.name = f"messaging {broker_name('messaging', config.url)}"
        self._url, self._queue, self._amqp = config.url, config.queue, config.url.startswith("amqp")
        if len(config.queue.encode()) > 255:
            raise ConfigError("messaging: queue must be at most 255 bytes long")
        # The identity leaves out the login, so that a backlog survives a change of password.
        self.identity = f"{self.name}/{urlsplit(config.url).path.strip('/')} {config.queue}".encode()
        self._idle: PerProcess[list[_Publisher]] = PerProcess(list)
        try:
            # Imported here, as the first delivery may come at interpreter exit, or while another thread forks.
            import kombu

            import_module("amqp" if self._amqp else "redis")
            self._new_connection = partial(kombu.Connection, config.url)
            self._new_connection(**broker_options(config.url))
        except ImportError:
            raise missing_extra("`messaging`", "messaging") from None
        except Exception:  # its text may quote the password
            raise ConfigError("messaging has an option that kombu does not know, or a bad password encoding") from None

    def deliver(self, body: str) -> None:
        connection, channel = self._take_idle() or (self._new_connection(**broker_options(self._url)), None)
        try:
            if self._amqp:  # a Redis list needs no declaring
                self._declare(connection.default_channel)
            # AMQP publishes on a separate channel: a refused declaration resets its channel, which ends confirmations.
            channel = channel or (connection.channel() if self._amqp else connection.default_channel)
            # The default exchange needs no binding, which Redis would lose with its data.
            connection.Producer(channel).publish(
                body,
                exchange="",
                routing_key=self._queue,
                content_type="application/json",
                content_encoding="utf-8",
                delivery_mode="persistent",
                timeout=TIMEOUT,
                confirm_timeout=TIMEOUT,
            )
        except Exception as error:  # each transport raises its own, and their texts may quote the address
            self._close(connection)
            kind = type(error.__cause__ or error).__name__
            raise SourceUnavailable(
                f"publishing failed with {kind}", advice="check the broker and `messaging`"
            ) from None
        self._idle.get().append(_Publisher(connection, channel))

    def hang_up(self) -> None:
        while publisher := self._take_idle():
            self._close(publisher.connection)

    def _declare(self, channel: Any) -> None:
        """Create the queue if it is missing. One that exists keeps its type and arguments.

        This runs before every delivery, as someone may have deleted the queue.
        """
        try:
            channel.queue_declare(self._queue, passive=True)
        except channel.connection.channel_errors:
            channel.queue_declare(self._queue, durable=True, auto_delete=False)

    def _take_idle(self) -> _Publisher | None:
        with suppress(IndexError):
            return self._idle.get().pop()
        return None

    def _close(self, connection: Any) -> None:
        # On AMQP, `release` waits for the broker. On Redis, `collect` changes the process's default socket time-out.
        with suppress(Exception):
            (connection.collect if self._amqp else connection.release)()

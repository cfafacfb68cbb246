"""A receiver that is a durable queue on Redis or an AMQP broker."""

from __future__ import annotations

import importlib.util
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from feedkit.config.neighbours import TIMEOUT, Neighbour
from feedkit.errors import ConfigError, SourceUnavailable, missing_extra
from feedkit.process import PerProcess

SCHEMES = ("redis", "rediss", "amqp", "amqps")


def broker_name(key: str, url: str) -> str:
    """Check a broker's address, and return the part of it that is safe to show."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in SCHEMES and parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
            return f"{parts.scheme}://{parts.hostname}" + (f":{parts.port}" if parts.port else "")
    schemes = ", ".join(f"{scheme}://" for scheme in SCHEMES)
    raise ConfigError(f"{key} must be an address that begins with {schemes}, with its password percent-encoded")


def broker_options(url: str) -> dict[str, Any]:
    """Arguments for a kombu Connection. Its defaults wait for ever on a frozen broker and verify no certificate."""
    options: dict[str, Any] = {"connect_timeout": TIMEOUT}
    if url.startswith("redis"):
        options["transport_options"] = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT}
        if url.startswith("rediss") and "ssl_" not in url:
            options["ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    else:
        options["transport_options"] = {"confirm_publish": True, "read_timeout": TIMEOUT, "write_timeout": TIMEOUT}
        if url.startswith("amqps") and "ssl_" not in url:
            options["ssl"] = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": urlsplit(url).hostname}
    options["transport_options"]["max_retries"] = 0
    return options


class Bus:
    def __init__(self, config: Neighbour) -> None:
        self.name = f"messaging {broker_name('messaging', config.url)}"
        if not importlib.util.find_spec("kombu"):
            raise missing_extra("`messaging`", "messaging")
        self._url, self._queue = config.url, config.queue
        # Without the login, so that a backlog survives a change of password.
        self.identity = f"{self.name}{urlsplit(config.url).path} {config.queue}".encode()
        self._open: PerProcess[list[Any]] = PerProcess(list)

    def deliver(self, body: str) -> None:
        import kombu

        connections = self._open.get()
        try:
            if not connections:
                connections.append(kombu.Connection(self._url, **broker_options(self._url)))
            channel = connections[0].default_channel
            # Declared each time, so that a later consumer gets it even if the queue was deleted meanwhile.
            kombu.Queue(self._queue, durable=True, channel=channel).queue_declare()
            # The default exchange needs no binding, which Redis would lose with its data.
            kombu.Producer(channel).publish(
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
            self.hang_up()
            raise SourceUnavailable(f"publishing failed with {type(error).__name__}") from None

    def hang_up(self) -> None:
        connections = self._open.get()
        while connections:
            with suppress(Exception):
                connections.pop().collect(socket_timeout=1)

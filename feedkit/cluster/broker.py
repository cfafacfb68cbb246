"""Sends the Celery task to the broker, on the sender thread of a caller's manager."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import celery
import kombu

from feedkit.cache.decisions import FetchSpec
from feedkit.errors import SourceUnavailable
from feedkit.notify.bus import broker_name, broker_options

TASK = "feedkit.download"
QUEUE = kombu.Queue("feedkit.downloads", kombu.Exchange(""), "feedkit.downloads", max_priority=9)
REST_SECONDS = 0.2  # for this long after a new connection failed, each send fails at once


class Sender:
    """One connection to the broker, for one thread. Its methods raise SourceUnavailable."""

    def __init__(self, url: str) -> None:
        self._url, self._name = url, broker_name("broker", url)
        self._app = celery.Celery(set_as_current=False, fixups=[])
        self._connection: Any = None
        self._failed_at = float("-inf")
        self._last_error = ""

    def send(self, spec: FetchSpec, download_id: str, urgent: bool) -> None:
        # Redis serves low numbers first, and AMQP high ones.
        first, last = (0, 9) if self._url.startswith("redis") else (9, 0)
        self._with_channel(
            lambda channel: self._app.send_task(
                TASK,
                (spec.feed_id, download_id, spec.uri, spec.repair),
                argsrepr=repr(spec.feed_id),  # what Celery logs; `uri` may hold a key
                producer=kombu.Producer(channel, auto_declare=False),
                queue=QUEUE,
                priority=first if urgent else last,
                serializer="json",
                ignore_result=True,
                retry=False,
            )
        )

    def queue_length(self) -> int:
        return int(self._with_channel(lambda channel: QUEUE(channel).queue_declare().message_count))

    def close(self) -> None:
        if self._connection:
            with suppress(Exception):
                self._connection.collect(socket_timeout=1)
        self._connection = None

    def _with_channel(self, action: Callable[[Any], Any]) -> Any:
        """A kept connection may have died unnoticed, so after its failure a new one is tried."""
        while time.monotonic() - self._failed_at > REST_SECONDS:
            is_new = not self._connection
            try:
                self._connection = self._connection or kombu.Connection(self._url, **broker_options(self._url))
                return action(self._connection.default_channel)
            except Exception as error:  # each transport raises its own, and their texts may quote the address
                self.close()
                self._last_error = type(error).__name__
                if is_new:
                    self._failed_at = time.monotonic()
        problem = f"the broker {self._name} failed with {self._last_error}"
        raise SourceUnavailable(problem, advice="check `broker`, or try later", own_fault=True, transient=True)

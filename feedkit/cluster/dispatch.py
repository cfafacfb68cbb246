"""With a broker, running a job means sending it to Celery, and sending it again if it got lost.

A message only points at a claim in the catalog. A worker must adopt that claim first, so a repeat is harmless.
"""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

import celery
import kombu

from feedkit._util.threads import Pool
from feedkit.cache.catalog import Catalog
from feedkit.cache.files.objects import Objects
from feedkit.engine.executor import Runner
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import Watch
from feedkit.errors import SourceUnavailable
from feedkit.notify.bus import broker_name, broker_options

TASK = "feedkit.download"
QUEUE = kombu.Queue("feedkit.downloads", kombu.Exchange(""), "feedkit.downloads", max_priority=9)
LOOK_EVERY = 1.0
OVERDUE = 8.0  # seconds after which a message that no worker has adopted may be lost
MOST_DEATHS = 5
OLDEST = 64

log = logging.getLogger("feedkit")


class Sender:
    """One connection to the broker, used by one thread."""

    def __init__(self, url: str) -> None:
        self._url, self._name = url, broker_name("broker", url)
        self._app = celery.Celery(set_as_current=False, fixups=[])
        self._connection: Any = None
        self._failed_at = float("-inf")

    def send(self, watch: Watch, urgent: bool) -> None:
        order = watch.order
        self._with_channel(
            lambda channel: self._app.send_task(
                TASK,
                (order.feed_id, watch.claim.download_id, watch.uri, order.repair),
                argsrepr=repr(order.feed_id),  # what Celery logs; `uri` may hold a key
                producer=kombu.Producer(channel, auto_declare=False),
                queue=QUEUE,
                # Redis serves low numbers first, and AMQP high ones.
                priority=0 if urgent == self._url.startswith("redis") else 9,
                serializer="json",
                ignore_result=True,
                retry=False,
            )
        )

    def backlog(self) -> int:
        return int(self._with_channel(lambda channel: QUEUE(channel).queue_declare().message_count))

    def close(self) -> None:
        if self._connection:
            with suppress(Exception):
                self._connection.collect(socket_timeout=1)
        self._connection = None

    def _with_channel(self, action: Any) -> Any:
        reason = "a moment ago"
        # A kept connection may have died unseen, so it gets a second try. A frozen broker gets a rest.
        while time.monotonic() - self._failed_at > 0.2:
            fresh = not self._connection
            try:
                self._connection = self._connection or kombu.Connection(self._url, **broker_options(self._url))
                return action(self._connection.default_channel)
            except Exception as error:  # each transport raises its own, and their texts may quote the address
                self.close()
                reason = f"with {type(error).__name__}"
                if fresh:
                    self._failed_at = time.monotonic()
        raise SourceUnavailable(f"the broker {self._name} failed {reason}; check `broker`, or try later")


class RemoteRunner(Runner):
    """A sent job keeps its host slot, so workers rarely have to put one back for `per_host`."""

    remote = True
    tick = 0.02  # a job's end is only seen in the catalog

    def __init__(self, url: str, objects: Objects, workers: int, per_host: int, inbox: Inbox, crew: object) -> None:
        super().__init__(objects, 2**31, per_host, inbox, crew)  # Celery limits how many run
        self._sender, self._sending = Sender(url), Pool("sender", crew, 1)
        self.pools.append(self._sending)
        self._deaths: dict[Watch, set[str]] = {}
        self._looked = 0.0
        self._backlog = 0
        self._asking = False

    def close(self) -> None:
        super().close()
        self._sender.close()

    def hurry(self, watch: Watch) -> None:
        with self._lock:
            if watch.urgent or not (watch.job and watch.sent_away):
                return
            watch.urgent = True
            if watch in self._schedule.running:
                self._send_again([watch])
            else:
                self.add(watch)

    def remove(self, watch: Watch) -> None:
        self._deaths.pop(watch, None)
        super().remove(watch)

    def look_after_jobs(self, catalog: Catalog) -> None:
        now = time.monotonic()
        if now - self._looked < LOOK_EVERY:
            return
        self._looked = now
        super().look_after_jobs(catalog)
        runners = {feed.claim.download_id: feed.claim.runner for feed in catalog.running() if feed.claim}
        overdue = []
        with self._lock:
            sent = list(self._schedule.running)
        for watch in sent:
            runner = runners.get(watch.claim.download_id)
            if not watch.sent_away or (runner and catalog.alive(runner)):
                continue
            if runner and runner not in self._deaths.setdefault(watch, set()):
                self._survive(watch, runner)
            elif now - watch.since > OVERDUE:
                overdue.append(watch)
        if overdue and not self._asking:
            self._asking = True
            self._sending.run(partial(self._chase, overdue))

    def _begin(self, watch: Watch, now: float) -> bool:
        if not watch.sent_away:
            return super()._begin(watch, now)
        watch.since = now
        self._sending.run(partial(self._send_first, watch))
        return False

    def _survive(self, watch: Watch, runner: str) -> None:
        self._deaths[watch].add(runner)
        if len(self._deaths[watch]) < MOST_DEATHS:
            self._send_again([watch])
        else:
            self._fail(watch, SourceUnavailable(f"{MOST_DEATHS} workers died while they fetched it; see their logs"))

    def _send_again(self, watches: list[Watch]) -> None:
        self._sending.run(partial(self._resend, watches, True))

    # On the sender's thread

    def _send_first(self, watch: Watch) -> None:
        try:
            if watch.job and not watch.job.stopped:
                self._sender.send(watch, watch.urgent)
        except SourceUnavailable as error:
            self._fail(watch, error, blameless=True)

    def _resend(self, watches: list[Watch], urgent: bool) -> None:
        try:
            for watch in watches:
                watch.since = time.monotonic()
                self._sender.send(watch, urgent or watch.urgent)
        except SourceUnavailable as error:
            log.warning("%s", error)

    def _chase(self, overdue: list[Watch]) -> None:
        """These sit in the queue, or a killed worker had prefetched them, or the broker lost them."""
        try:
            before, self._backlog = self._backlog, self._sender.backlog()
            if not self._backlog:
                self._resend(overdue, False)
            elif self._backlog < before:  # workers are busy, and would have reached the oldest by now
                self._resend(overdue[:OLDEST], True)
        except SourceUnavailable as error:
            log.warning("%s", error)
        finally:
            self._asking = False

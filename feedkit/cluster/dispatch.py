"""The executor of a manager with a broker. It delegates downloads to Celery workers, and sends lost ones again.

A message only points at a claim in the catalog. A worker must adopt that claim first, so a repeat is harmless.
The actor's thread calls the executor, and one sender thread does all the talking to the broker.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from functools import partial

import attrs

from feedkit._util.threads import ThreadPool
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.files.objects import Objects
from feedkit.cache.transitions import AttemptResult
from feedkit.cluster.broker import Sender
from feedkit.engine.active import ActiveDownload, State
from feedkit.engine.executor import FaultTimer, LocalExecutor
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import AttemptEnded
from feedkit.errors import SourceUnavailable

LOOK_EVERY = 1.0  # for lost messages and dead workers, in seconds
OVERDUE = 8.0  # seconds after which a message that no worker has adopted may be lost
NEW_CALL_SECONDS = 1.0  # a download that is sent this soon after its call counts as a new call
MOST_DEATHS = 5  # of workers, during one download
MOST_RESENT = 64  # overdue messages that are sent again at one look, while the queue is not empty


@attrs.define
class _Sent:
    at: float
    dead_runners: set[str] = attrs.Factory(set)


class CeleryExecutor:
    """On a Celery worker, the same executor runs the downloads that the worker has adopted, on local threads."""

    delegates = True
    poll_interval = 0.02  # a delegated download's end is only seen in the catalog

    def __init__(self, url: str, objects: Objects, inbox: Inbox, engine: object) -> None:
        self._inbox, self._local = inbox, LocalExecutor(objects, inbox, engine)
        self._sender, self._sender_thread = Sender(url), ThreadPool("sender", engine, 1)
        self.pools = [*self._local.pools, self._sender_thread]
        self._sent: dict[ActiveDownload, _Sent] = {}  # oldest first
        self._looked_at = 0.0
        self._checking_queue = threading.Event()
        # Only the sender thread uses these.
        self._queue_length = 0
        self._outage = FaultTimer()

    def counts_for_host(self, download: ActiveDownload) -> bool:
        """Workers enforce `per_host` when they adopt a download. Counting here too spares them most refusals."""
        return download.runs_elsewhere and not download.urgent

    def start(self, download: ActiveDownload) -> None:
        if download.runs_elsewhere:
            self._sent[download] = _Sent(time.monotonic())
            self._sender_thread.run(partial(self._send_first, download))
        else:
            self._local.start(download)

    def hurry(self, download: ActiveDownload) -> None:
        self._sent[download].at = time.monotonic()
        self._sender_thread.run(partial(self._send_again, [download], urgent=True))

    def stop(self, download: ActiveDownload) -> None:
        self._sent.pop(download, None)
        self._local.stop(download)

    def poll(self, catalog: Catalog) -> None:
        now = time.monotonic()
        if now - self._looked_at < LOOK_EVERY or not self._sent:
            return
        self._looked_at = now
        runners = {feed.claim.download_id: feed.claim.runner for feed in catalog.running() if feed.claim}
        overdue = []
        for download, sent in self._sent.items():
            if download.state is not State.DELEGATED:  # it waits for the broker to come back
                continue
            runner = runners.get(download.claim.download_id)
            if runner and catalog.alive(runner):
                continue
            if runner and runner not in sent.dead_runners:
                sent.dead_runners.add(runner)
                self._after_death(download)
            elif now - sent.at > OVERDUE:
                overdue.append(download)
        if overdue and not self._checking_queue.is_set():
            self._checking_queue.set()
            self._sender_thread.run(partial(self._send_if_lost, {one: self._sent[one] for one in overdue}))

    def close(self) -> None:
        self._local.close()
        self._sender.close()

    def _after_death(self, download: ActiveDownload) -> None:
        if len(self._sent[download].dead_runners) < MOST_DEATHS:
            self.hurry(download)
        else:
            error = SourceUnavailable(
                f"{MOST_DEATHS} workers died while they fetched it", advice="see their logs", own_fault=True
            )
            self._inbox.report(AttemptEnded(download, download.job, AttemptResult(error=error)))

    # On the sender thread

    def _send_first(self, download: ActiveDownload) -> None:
        if download.job.stopped:
            return
        try:
            self._send(download, urgent=False)
        except SourceUnavailable as error:
            # A new call fails at once. A download that was accepted before the broker failed waits for it.
            was_queued = download.attempt_began - download.accepted_at > NEW_CALL_SECONDS
            self._report([download], error, may_wait=was_queued or download.accepted_at < self._outage.last_success)

    def _send_again(self, downloads: list[ActiveDownload], *, urgent: bool) -> None:
        """If that fails, they become overdue, and are tried again then."""
        with suppress(SourceUnavailable):
            for download in downloads:
                self._send(download, urgent=urgent)

    def _send_if_lost(self, overdue: dict[ActiveDownload, _Sent]) -> None:
        """These still wait in the queue, or a killed worker had prefetched them, or the broker lost them."""
        try:
            before, self._queue_length = self._queue_length, self._sender.queue_length()
            lost = []
            if not self._queue_length:
                lost = list(overdue)
            elif self._queue_length < before:  # workers are at work, and would have reached the oldest by now
                lost = list(overdue)[:MOST_RESENT]
            for download in lost:
                overdue[download].at = time.monotonic()
            self._send_again(lost, urgent=bool(self._queue_length))
        except SourceUnavailable as error:
            self._report(list(overdue), error, may_wait=True)
        finally:
            self._checking_queue.clear()

    def _send(self, download: ActiveDownload, *, urgent: bool) -> None:
        self._sender.send(download.spec, download.claim.download_id, urgent or download.urgent)
        self._outage.note_success()

    def _report(self, downloads: list[ActiveDownload], error: SourceUnavailable, *, may_wait: bool) -> None:
        passing = self._outage.note_failure() and may_wait
        for download in downloads:
            self._inbox.report(
                AttemptEnded(download, download.job, AttemptResult(error=error, blameless=True), passing)
            )

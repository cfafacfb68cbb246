"""The actor's hands: it starts this manager's jobs on workers, retries them, and stops them."""

from __future__ import annotations

import random
import time
from functools import partial

from feedkit import policy
from feedkit.cache.catalog import Catalog
from feedkit.cache.ledger import Ledger, Result
from feedkit.cache.objects import Objects
from feedkit.commands import Command, Report, Watch
from feedkit.download import Download
from feedkit.errors import SourceUnavailable
from feedkit.inbox import Inbox
from feedkit.schedule import Schedule
from feedkit.sources.http.client import Connections
from feedkit.threads import Pool


class Runner:
    """Runs on the actor's thread, apart from `_work`."""

    remote = False
    tick = 0.1

    def __init__(self, objects: Objects, workers: int, per_host: int, inbox: Inbox, crew: object) -> None:
        self._objects, self._inbox, self.per_host = objects, inbox, per_host
        self._schedule = Schedule[Watch](workers, per_host)
        self._begun: set[Watch] = set()  # running here, or waiting for a retry
        self.next_timer = self._schedule.next_timer
        self._connections = Connections()
        # The schedule sets the limit. A thread stuck in DNS after a cancel must not count against it.
        self._workers = Pool("worker", crew)
        self.pools = [self._workers]

    def close(self) -> None:
        self._connections.close()

    def hurry(self, watch: Watch) -> None:
        watch.urgent = True
        self._schedule.hurry(watch)

    def remove(self, watch: Watch) -> None:
        self._schedule.remove(watch)
        self._begun.discard(watch)
        if watch.job:
            watch.job.stop()

    def set_pauses(self, seconds_left: dict[str, float]) -> None:
        now = time.monotonic()
        self._schedule.pauses = {host: now + left for host, left in seconds_left.items()}

    def start_jobs(self, owner: str) -> None:
        now = time.monotonic()
        while watch := self._schedule.start_next(now):
            pause = self._schedule.pause_left(watch.claim.host, now)
            if pause > policy.SHORT_WAIT and not watch.order.force:
                problem = f"{watch.claim.host} asked for a pause, of which {pause:.0f} s are left; try later"
                self._inbox.put(Report(watch, Result(error=SourceUnavailable(problem, retry_after=pause))))
            else:
                self._start(watch, owner, now)

    def _start(self, watch: Watch, owner: str, now: float) -> None:
        assert watch.job
        watch.since, watch.job.queued = now, False
        self._begun.add(watch)
        download = Download(watch.order.settings, watch.decision, watch.job, self._objects, owner, self._connections)
        self._workers.run(partial(self._work, watch, download))

    def _work(self, watch: Watch, download: Download) -> None:
        result = download.run()
        if (download.job.stopped or not self._inbox.put(Report(watch, result))) and result.staged:
            result.staged.discard()

    def absorbs(self, command: Command) -> bool:
        """Free a reporting job's slot. True if the catalog need not hear of it: it is late, or will retry."""
        if not isinstance(command, Report):
            return False
        watch, result, now = command.watch, command.result, time.monotonic()
        assert watch.job
        if watch not in self._schedule.running:
            if result.staged:
                result.staged.discard()
            return True
        self._schedule.remove(watch)
        if not (error := result.error):
            return False
        if 0 < error.retry_after <= policy.SHORT_WAIT:
            self._schedule.slow_down(watch.claim.host, now + error.retry_after, now)
        settings = watch.order.settings
        wait = policy.retry_wait(error, settings.retries - watch.job.retries_left, random.random())
        watch.spent += now - watch.since + (wait or 0)
        if wait is None or watch.spent >= settings.deadline or not watch.job.take_retry():
            return False
        watch.job.queued = True
        self.add(watch, now + wait)
        return True

    def look_after_jobs(self, catalog: Catalog) -> None:
        self.set_pauses(catalog.pauses())
        now = time.monotonic()
        for watch in self._begun:
            settings = watch.order.settings
            if watch.job and watch in self._schedule.running and watch.spent + now - watch.since > settings.deadline:
                problem = f"took longer than {settings.deadline:g} s; raise `deadline` if it needs that long"
                self._inbox.put(Report(watch, Result(error=SourceUnavailable(f"{settings.location} {problem}"))))
                watch.job.stop()

    def unpublished(self) -> list[Watch]:
        return [watch for watch in self._begun if watch.published != watch.counters()]

    def publish(self, ledger: Ledger, watches: list[Watch]) -> None:
        for watch in watches:
            assert watch.job
            watch.published = watch.counters()
            ledger.progress(watch.order.feed_id, watch.claim, watch.job)

    def add(self, watch: Watch, not_before: float = 0) -> None:
        # For a job that a Celery worker has adopted, the catalog has counted the host's slots.
        host = "" if watch.claim.runner else watch.claim.host
        self._schedule.add(watch, host, urgent=watch.urgent, not_before=not_before)

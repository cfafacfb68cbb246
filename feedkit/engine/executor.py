"""The actor's hands: it starts this manager's jobs on workers, retries them, and stops them."""

from __future__ import annotations

import random
import threading
import time
from functools import partial

from feedkit import policy
from feedkit._util.threads import Pool
from feedkit.cache.catalog import Catalog
from feedkit.cache.files.objects import Objects
from feedkit.cache.transitions import Ledger, Result
from feedkit.download.attempt import Download
from feedkit.download.sources.http.client import Connections
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import Report, Watch
from feedkit.engine.scheduler import Schedule
from feedkit.errors import FeedError, SourceUnavailable


class Runner:
    """The actor calls it. A worker that ends a try takes its next job itself, so no slot idles through a commit."""

    remote = False
    tick = 0.1

    def __init__(self, objects: Objects, workers: int, per_host: int, inbox: Inbox, crew: object) -> None:
        self._objects, self._inbox, self.per_host = objects, inbox, per_host
        self._lock = threading.RLock()
        self._schedule = Schedule[Watch](workers, per_host)
        self._begun: set[Watch] = set()  # running here, or waiting for a retry
        self._connections = Connections()
        # The schedule sets the limit. A thread stuck in DNS after a cancel must not count against it.
        self._workers = Pool("worker", crew)
        self.pools = [self._workers]

    def close(self) -> None:
        self._connections.close()

    def add(self, watch: Watch, not_before: float = 0) -> None:
        # A Celery worker counts the host's slots in the catalog when it adopts a job, so an urgent one is sent at once.
        host = "" if watch.claim.runner or (watch.claim.remote and watch.urgent) else watch.claim.host
        with self._lock:
            self._schedule.add(watch, host, urgent=watch.urgent, not_before=not_before)

    def hurry(self, watch: Watch) -> None:
        with self._lock:
            watch.urgent = True
            self._schedule.hurry(watch)

    def remove(self, watch: Watch) -> None:
        with self._lock:
            self._schedule.remove(watch)
            self._begun.discard(watch)
        if watch.job:
            watch.job.stop()

    def set_pauses(self, seconds_left: dict[str, float]) -> None:
        now = time.monotonic()
        self._schedule.pauses = {host: now + left for host, left in seconds_left.items()}

    def next_timer(self) -> float:
        with self._lock:
            return self._schedule.next_timer()

    def start_jobs(self) -> None:
        while watch := self._next_job():
            self._workers.run(partial(self._work, watch))

    def look_after_jobs(self, catalog: Catalog) -> None:
        self.set_pauses(catalog.pauses())
        with self._lock:
            now = time.monotonic()
            for watch in self._begun & self._schedule.running.keys():
                settings = watch.order.settings
                if watch.job and watch.spent + now - watch.since > settings.deadline:
                    problem = f"took longer than {settings.deadline:g} s; raise `deadline` if it needs that long"
                    self._fail(watch, SourceUnavailable(f"{settings.location} {problem}"))
                    watch.job.stop()

    def unpublished(self) -> list[Watch]:
        """The jobs whose progress is worth a write. One that has only just begun may be over by the next tick."""
        with self._lock:
            young = time.monotonic() - Runner.tick
            return [watch for watch in self._begun if watch.since < young and watch.published != watch.counters()]

    def publish(self, ledger: Ledger, watches: list[Watch]) -> None:
        for watch in watches:
            assert watch.job
            watch.published = watch.counters()
            ledger.progress(watch.order.feed_id, watch.claim, watch.job)

    def _next_job(self) -> Watch | None:
        with self._lock:
            now = time.monotonic()
            while watch := self._schedule.start_next(now):
                pause = self._schedule.pause_left(watch.claim.host, now)
                if pause > policy.SHORT_WAIT and not watch.order.force:
                    problem = f"{watch.claim.host} asked for a pause, of which {pause:.0f} s are left; try later"
                    self._fail(watch, SourceUnavailable(problem, retry_after=pause))
                elif self._begin(watch, now):
                    break
            return watch

    def _begin(self, watch: Watch, now: float) -> bool:
        """True if it runs on one of our own workers."""
        assert watch.job
        watch.since, watch.job.queued = now, False
        self._begun.add(watch)
        return True

    def _fail(self, watch: Watch, error: FeedError, *, blameless: bool = False) -> None:
        with self._lock:
            if watch in self._schedule.running:
                self._schedule.remove(watch)
                self._inbox.put(Report(watch, Result(error=error, blameless=blameless)))

    # On a worker's thread

    def _work(self, watch: Watch | None) -> None:
        while watch and (job := watch.job):
            owner = watch.claim.runner or watch.claim.owner
            result = Download(watch.order.settings, watch.decision, job, self._objects, owner, self._connections).run()
            with self._lock:
                stopped = job.stopped or watch not in self._schedule.running
                self._schedule.remove(watch)
                retries = not stopped and result.error is not None and self._retry(watch, result.error)
                if not retries:
                    self._begun.discard(watch)
                following = None if stopped else self._next_job()
            # In a sweep, reports wait for the next tick and share a commit.
            patient = following is not None and not watch.urgent and not result.error
            if retries:
                self._inbox.wake()
            elif (stopped or not self._inbox.put(Report(watch, result), patient=patient)) and result.staged:
                result.staged.discard()
            watch = following

    def _retry(self, watch: Watch, error: FeedError) -> bool:
        assert watch.job
        settings, host, now = watch.order.settings, watch.claim.host, time.monotonic()
        if error.retry_after > policy.SHORT_WAIT:  # until the catalog has it
            self._schedule.pauses[host] = now + min(error.retry_after, policy.LONGEST_RETRY_AFTER)
        elif error.retry_after:
            self._schedule.slow_down(host, now + error.retry_after, now)
        wait = policy.retry_wait(error, settings.retries - watch.job.retries_left, random.random())
        watch.spent += now - watch.since + (wait or 0)
        if wait is None or watch.spent >= settings.deadline or not watch.job.take_retry():
            return False
        watch.job.queued = True
        self.add(watch, now + wait)
        return True

"""Starts queued downloads, and decides what follows each attempt: a retry, or a Finish for the actor to commit.

It moves a download between QUEUED, RUNNING, DELEGATED and ENDING; the table in actor.py has those steps. Only the
actor's thread uses it.
"""

from __future__ import annotations

import logging
import math
import random
import time

from feedkit import policy
from feedkit._util.display import plain
from feedkit._util.log import log_with_fields
from feedkit.cache.slots import HostFile, HostSlots
from feedkit.cache.store import Store
from feedkit.cache.transitions import AttemptResult
from feedkit.download.job import Job
from feedkit.engine.active import ActiveDownload, State
from feedkit.engine.backlog import Backlog
from feedkit.engine.executor import Executor
from feedkit.engine.hung_hosts import HungHosts
from feedkit.engine.messages import AttemptEnded, Finish
from feedkit.engine.scheduler import Limits, Scheduler
from feedkit.errors import FeedError, InvalidContent, SourceUnavailable

LOOK_AGAIN = 0.05  # seconds between tries, while another manager has the host or an earlier attempt is in `validate`
MOST_RESTARTS = 4  # of a download that server workers hand over
SLOW = 1000  # bytes a second
SHOW_PROGRESS_AFTER = 0.1  # a shorter attempt is not worth a write of its counters


class Attempts:
    def __init__(
        self,
        store: Store,
        limits: Limits,
        executor: Executor,
        slots: HostSlots,
        backlog: Backlog,
        live_jobs: dict[str, Job],
    ) -> None:
        self._store, self._executor, self._slots, self._backlog = store, executor, slots, backlog
        self._live_jobs = live_jobs  # by download id; callers' threads read the counters in it
        workers = math.inf if executor.delegates else limits.workers
        self._scheduler = Scheduler[ActiveDownload](workers, limits.per_host, extra_workers=limits.workers // 4)
        self._hung_hosts = HungHosts()
        self._host_slots: dict[ActiveDownload, HostFile] = {}
        self._slots_until_commit: dict[ActiveDownload, HostFile] = {}
        self._hosts_waited_for: set[str] = set()  # other managers have had their slots
        self._attempted: set[ActiveDownload] = set()  # those that have had an attempt here, and so have progress
        self._on_workers: dict[str, Job] = {}  # by feed id: the last attempt whose thread has not returned

    def add(self, download: ActiveDownload) -> None:
        if not download.runs_elsewhere:
            self._live_jobs[download.claim.download_id] = download.job
        self._enqueue(download)

    def hurry(self, download: ActiveDownload) -> None:
        """A blocking call waits for it."""
        if download.urgent:
            return
        download.urgent = True
        if download.state is State.QUEUED:
            self._enqueue(download)
        elif download.state is State.DELEGATED:
            self._executor.hurry(download)

    def finish(self, download: ActiveDownload, result: AttemptResult, *, can_wait: bool = False) -> None:
        """Free the download's worker and slot at once, and have the next commit record its result.

        After a Retry-After, it keeps the slot until other managers can see that pause in the catalog.
        """
        if result.error and result.error.retry_after and (slot := self._host_slots.pop(download, None)):
            self._slots_until_commit[download] = slot
        self._stop(download)
        self._backlog.add(Finish(download, result), can_wait=can_wait)

    def remove(self, download: ActiveDownload) -> None:
        """The download is no longer active."""
        if download.state is not State.ENDING:  # otherwise `finish` has stopped it
            self._stop(download)
        if slot := self._slots_until_commit.pop(download, None):
            self._slots.remove(slot)
        self._live_jobs.pop(download.claim.download_id, None)

    def next_timer(self) -> float:
        return min(self._scheduler.next_timer(), self._slots.next_expiry())

    def count_waiting_for_a_worker(self) -> int:
        return self._scheduler.count_waiting_for_a_worker()

    # Starting

    def start_due(self) -> None:
        now = time.monotonic()
        try:
            while download := self._scheduler.start_next(now):
                self._start(download, now)
        finally:
            self._slots.release_unused(now)

    def release_all_slots(self) -> None:
        """Call it when no download is left."""
        self._slots.release_unused(math.inf)

    def _start(self, download: ActiveDownload, now: float) -> None:
        earlier = self._on_workers.get(download.feed_id)
        if download.claim.restarts > MOST_RESTARTS:
            problem = f"the server replaced its worker {download.claim.restarts} times during the transfer"
            advice = "raise its limit of requests for a worker, or fetch this feed with `feedkit sync`"
            self.finish(download, AttemptResult(error=SourceUnavailable(problem, advice=advice, own_fault=True)))
        elif error := self._host_is_paused(download, now) or self._hung_hosts.error_for(download, now):
            self.finish(download, AttemptResult(error=error))
        elif download.runs_elsewhere:
            download.state, download.attempt_began = State.DELEGATED, now
            self._executor.start(download)
        elif earlier and earlier.validating:
            self._wait_for_earlier_validate(download, now)
        elif self._take_host_slot(download, now):
            download.state, download.job.queued = State.RUNNING, False
            download.attempt_began, download.measured_from = now, (now, 0)
            self._attempted.add(download)
            self._on_workers[download.feed_id] = download.job
            self._executor.start(download)

    def _host_is_paused(self, download: ActiveDownload, now: float) -> FeedError | None:
        pause = self._scheduler.pause_left(download.claim.host, now)
        if pause <= policy.SHORT_WAIT or download.spec.force:
            return None
        problem = f"{download.claim.host} asked for a pause, of which {pause:.0f} s are left"
        return SourceUnavailable(problem, advice="try later", transient=True, retry_after=pause)

    def _wait_for_earlier_validate(self, download: ActiveDownload, now: float) -> None:
        """A stopped attempt is still in `validate`, which nothing can interrupt. A second one could hang there too."""
        settings = download.spec.settings
        download.blocked_since = min(download.blocked_since, now)
        if now - download.blocked_since < min(settings.timeout, settings.deadline):
            self._enqueue(download, now + LOOK_AGAIN)
        else:
            problem = "`validate` has not returned from an earlier download"
            error = InvalidContent(problem, advice="give it a time limit, and restart the process", own_fault=True)
            self.finish(download, AttemptResult(error=error, blameless=True))

    def _take_host_slot(self, download: ActiveDownload, now: float) -> bool:
        """If the download can't start, it is put back into the queue."""
        if not (host := download.claim.host):
            return True
        slot, may_start = None, False
        try:
            if slot := self._slots.take(host, now):
                may_start = download.spec.force or not self._paused_while_we_waited(host, now)
            else:
                self._hosts_waited_for.add(host)
        finally:
            if slot and may_start:
                self._host_slots[download] = slot
            else:
                self._scheduler.put_back(download, now + LOOK_AGAIN)
                if slot:
                    self._slots.give_back(slot)
        return may_start

    def _paused_while_we_waited(self, host: str, now: float) -> bool:
        """Whether the manager that had the slot before has stored a Retry-After. Our last poll may be older."""
        if host not in self._hosts_waited_for:
            return False
        if seconds := self._store.read(lambda catalog: catalog.host_pauses.seconds_left()).get(host):
            self._scheduler.pause(host, seconds, now)
            return True
        self._hosts_waited_for.remove(host)
        return False

    # After an attempt

    def ended(self, ended: AttemptEnded) -> None:
        download, result, now = ended.download, ended.result, time.monotonic()
        if self._on_workers.get(download.feed_id) is ended.job:
            del self._on_workers[download.feed_id]
        if ended.job is not download.job or download.state not in (State.RUNNING, State.DELEGATED):
            result.discard()  # that attempt was stopped
            return
        if ended.passing_fault:
            self._enqueue(download, now + policy.FAULT_RETRY)
            return
        if download.state is State.RUNNING and not result.blameless:
            self._note_for_host(download, result.error, now)
            if result.error and self._retry(download, result.error, now):
                return
        # In a sweep, the results wait for the next poll and share one commit.
        in_sweep = self._scheduler.has_waiting() and not download.urgent and not result.error
        self.finish(download, result, can_wait=in_sweep)

    def _note_for_host(self, download: ActiveDownload, error: FeedError | None, now: float) -> None:
        took = now - download.attempt_began
        waited_in_vain = took >= download.spec.settings.timeout and download.job.bytes < SLOW * took
        if error and error.transient and waited_in_vain:
            self._hung_hosts.note_timeout(download, now)
        else:
            self._hung_hosts.note_answer(download)
        if error:
            self._obey_retry_after(download, error, now)

    def _obey_retry_after(self, download: ActiveDownload, error: FeedError, now: float) -> None:
        if error.retry_after:
            self._scheduler.pause(download.claim.host, error.retry_after, now)

    def _retry(self, download: ActiveDownload, error: FeedError, now: float) -> bool:
        """Queue the download again, if the error is transient and retries and time are left."""
        job = download.job
        wait = policy.retry_wait(error, job.retries_used, random.random())
        if wait is None or not job.has_retry_left() or download.past_deadline(now + wait):
            return False
        job.retries += 1
        fields = {"feed_id": download.feed_id, "download_id": download.claim.download_id, "error_code": error.code}
        message = "feed %r: retry %d in %.1f s: %s"
        log_with_fields(logging.DEBUG, fields, message, download.feed_id, job.retries, wait, plain(error))
        download.seconds_used += now + wait - download.attempt_began
        self._enqueue(download, now + wait)
        return True

    # At each poll

    def set_pauses(self, seconds_left: dict[str, float]) -> None:
        """Copy the hosts' pauses as the catalog has them."""
        now = time.monotonic()
        self._scheduler.replace_pauses(seconds_left, now)
        for finish in self._backlog.finishes():  # the catalog does not know of their pauses yet
            if finish.result.error:
                self._obey_retry_after(finish.download, finish.result.error, now)

    def check_running(self) -> None:
        """End the downloads that have passed their deadline, and have a very slow one give way.

        Only one gives way at each poll, since that may be enough for all who wait.
        """
        now, one_gave_way = time.monotonic(), False
        for download in [one for one in self._attempted if one.state is State.RUNNING]:
            if download.past_deadline(now):
                self.finish(download, AttemptResult(error=policy.past_deadline(download.spec.settings)))
            elif _stayed_slow(download, now) and not one_gave_way and self._keeps_others_waiting(download):
                download.gave_way = one_gave_way = True
                self._send_to_back(download, now)

    def recount_host_slots(self) -> None:
        """While this manager counted as dead, others may have taken its slots. Its downloads then give them up."""
        now = time.monotonic()
        for download, slot in list(self._host_slots.items()):
            if self._slots.revoke_if_surplus(slot):
                del self._host_slots[download]
                self._send_to_back(download, now)

    def with_new_progress(self) -> list[ActiveDownload]:
        began_before = time.monotonic() - SHOW_PROGRESS_AFTER
        shown = [download for download in self._attempted if download.attempt_began < began_before]
        return [download for download in shown if download.stored_counters != download.counters()]

    def _keeps_others_waiting(self, download: ActiveDownload) -> bool:
        host = download.claim.host
        blocked_here = any(not other.gave_way for other in self._scheduler.waiting_behind(download))
        return blocked_here or bool(host and self._slots.wanted_by_others(host))

    def _send_to_back(self, download: ActiveDownload, now: float) -> None:
        self._executor.stop(download)
        download.job = download.job.successor()
        download.seconds_used += now - download.attempt_began
        self.add(download)

    # The steps that all of the above share

    def _enqueue(self, download: ActiveDownload, not_before: float = 0) -> None:
        self._free_slots(download)
        download.state, download.job.queued = State.QUEUED, True
        download.not_before = max(download.not_before, not_before)
        self._scheduler.add(
            download,
            download.claim.host,
            urgent_since=time.monotonic() if download.urgent else None,
            not_before=download.not_before,
            counts_for_host=self._executor.counts_for_host(download),
        )

    def _stop(self, download: ActiveDownload) -> None:
        download.state = State.ENDING
        self._executor.stop(download)
        self._free_slots(download)
        self._attempted.discard(download)

    def _free_slots(self, download: ActiveDownload) -> None:
        self._scheduler.remove(download)
        if slot := self._host_slots.pop(download, None):
            self._slots.give_back(slot)


def _stayed_slow(download: ActiveDownload, now: float) -> bool:
    """Whether the transfer has been under SLOW for a whole `timeout`. If it was faster, a new measurement begins."""
    since, bytes_then = download.measured_from
    job, seconds = download.job, now - since
    # The margin lets a silent server run into its timeout first.
    if download.gave_way or download.urgent or not job.transferring or seconds < 1.1 * download.spec.settings.timeout:
        return False
    if 0 <= job.bytes - bytes_then < SLOW * seconds:
        return True
    download.measured_from = now, job.bytes
    return False

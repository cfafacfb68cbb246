"""The actor: the one thread that changes this manager's queues, slots, retries and waiters.

A download is active here from the commit that claims its feed until the commit that ends it. Meanwhile it is:

    QUEUED      waiting for a worker, a host slot or the time of its retry
    RUNNING     in an attempt on a worker thread (download/attempt.py)
    DELEGATED   sent to another manager by the cluster's executor; that manager retries it and commits its result
    ENDING      over, with its result waiting in the backlog for a commit
    WATCHING    run by another manager that claimed it first; calls here wait for it

    From                Event                                                 To
    ------------------  ----------------------------------------------------  ---------------------
    (none)              a call finds the feed due, and claims it              QUEUED
    (none)              a call finds the feed claimed by another manager      WATCHING
    QUEUED              the scheduler gives it a slot                         RUNNING or DELEGATED
    QUEUED              its host has asked for a long pause                   ENDING
    RUNNING             the attempt fails, and may be retried                 QUEUED
    RUNNING             the attempt ends otherwise, or the deadline passes    ENDING
    DELEGATED           the executor gives it up                              ENDING
    QUEUED, RUNNING,    `cancel_download` is called on this manager           ENDING
      DELEGATED
    any                 a commit, here or in another process, ends the claim  (none): waiters get the outcome
    WATCHING            its owner has died                                    (none): waiters decide again
    any                 `close(cancel=True)`, or the catalog fails            (none): waiters get that error

Each turn of the loop receives messages, starts attempts, commits a batch of commands in one transaction, and acts on
what was committed. Callers hear only of what is committed. While there are downloads, the actor also polls the catalog
to learn what other processes did, such as cancelling one of ours. It does no network I/O and runs no user code.

If this process dies, its owner lock dies with it, which voids its claims. The next manager that looks ends those
downloads as `interrupted`, and deletes their files (cache/owner.py). The stored versions stay as they were, because
an attempt writes only to `work/`, and only the holder of the claim can publish (cache/transitions.py).
"""

from __future__ import annotations

import logging
import math
import random
import time
from contextlib import suppress

from feedkit import errors, policy
from feedkit.cache.catalog import Catalog
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, CatalogBusy
from feedkit.cache.decisions import Decision
from feedkit.cache.owner import LOCK_WAIT, Owner
from feedkit.cache.store import Store
from feedkit.cache.transitions import AttemptResult, Transitions
from feedkit.download.job import Job
from feedkit.engine.active import ActiveDownload, State
from feedkit.engine.backlog import Backlog
from feedkit.engine.batch import Applied, ManagerFacts, apply_batch, needs_sync
from feedkit.engine.executor import Executor
from feedkit.engine.futures import Replies
from feedkit.engine.inbox import Inbox
from feedkit.engine.limits import Limits
from feedkit.engine.messages import AttemptEnded, Call, Cancel, Fetch, Finish, Get, Message, RunCallback, Start
from feedkit.engine.scheduler import Scheduler
from feedkit.engine.waiters import Waiters
from feedkit.errors import CacheError, FeedError, SourceUnavailable
from feedkit.feed_state import Ending, Outcome
from feedkit.notify.dispatcher import Dispatcher

IDLE_SWEEP = 60  # seconds between the sweeps of a manager that has nothing to do
SHOW_PROGRESS_AFTER = 0.1  # a shorter attempt is not worth a write of its counters

log = logging.getLogger("feedkit")


class Actor:
    def __init__(
        self,
        store: Store,
        inbox: Inbox,
        limits: Limits,
        executor: Executor,
        replies: Replies,
        dispatcher: Dispatcher,
        live_jobs: dict[str, Job],
    ) -> None:
        self._store, self._inbox, self._limits, self._executor = store, inbox, limits, executor
        self._scheduler = Scheduler[ActiveDownload](math.inf if executor.delegates else limits.workers, limits.per_host)
        self._replies, self._dispatcher = replies, dispatcher
        self._live_jobs = live_jobs  # by download id; callers' threads read the counters in it
        self._owner, self._backlog, self._waiters = Owner(store), Backlog(), Waiters(replies)
        self._downloads: dict[str, ActiveDownload] = {}  # by feed id
        self._attempted: set[ActiveDownload] = set()  # those that have had an attempt here, and so have progress
        self._polled_at = time.monotonic()
        self._busy_since = math.inf  # since when another process has kept us from committing

    def run(self) -> None:
        """Returns once the manager is closed and all of its work is done."""
        while not self._inbox.finished:
            try:
                self._turn()
            except FeedError as error:
                self._fail_everything(error)
            except BaseException as error:
                log.exception("the actor failed")
                self._fail_everything(CacheError(f"unexpected {type(error).__name__} in the manager; see the log"))
        self._fail_everything(errors.interrupted(), clean=True)
        for message in self._inbox.take(0):
            self._receive(message)  # only reports of stopped attempts are left, whose files this deletes

    def _turn(self) -> None:
        wake_at = min(self._next_poll(), self._scheduler.next_timer())
        for message in self._inbox.take(0 if self._backlog.due else wake_at - time.monotonic()):
            self._receive(message)
        if self._inbox.aborted:
            self._fail_everything(errors.interrupted(), clean=True)
            return
        self._start_attempts()
        poll_due = time.monotonic() >= self._next_poll()
        if not (self._backlog.due or poll_due):
            return
        if self._owner.lost_lock():
            problem = "the cache was deleted, or its database restarted; try again"
            self._drop_downloads(CacheError(problem, transient=True))
        is_idle_owner = self._owner.name and not self._downloads and not self._inbox.closing
        if self._backlog or is_idle_owner:  # an empty commit sweeps up after dead managers
            self._commit()
            self._start_attempts()
        if poll_due:
            if self._downloads:
                self._poll()
                self._start_attempts()
            self._polled_at = time.monotonic()

    def _next_poll(self) -> float:
        return self._polled_at + (self._executor.poll_interval if self._downloads else IDLE_SWEEP)

    # Messages

    def _receive(self, message: Message) -> None:
        if isinstance(message, AttemptEnded):
            self._attempt_ended(message.download, message.result)
        elif isinstance(message, RunCallback):
            self._replies.run_callback(message)
        else:
            self._replies.expect(message)
            self._backlog.add(message)
            if isinstance(message, Cancel):
                self._cancel(message.feed_id)

    def _cancel(self, feed_id: str) -> None:
        """Stop our own download at once, as the Cancel's commit may have to wait. That commit ends the claim."""
        download = self._downloads.get(feed_id)
        if download and download.state not in (State.ENDING, State.WATCHING):
            self._finish(download, AttemptResult(error=errors.cancelled(), blameless=True))

    # Attempts

    def _enqueue(self, download: ActiveDownload) -> None:
        download.state, download.job.queued = State.QUEUED, True
        host = self._executor.host_slot(download)
        self._scheduler.add(download, host, urgent=download.urgent, not_before=download.not_before)

    def _start_attempts(self) -> None:
        now = time.monotonic()
        while download := self._scheduler.start_next(now):
            pause = self._scheduler.pause_left(download.claim.host, now)
            if pause > policy.SHORT_WAIT and not download.spec.force:
                problem = f"{download.claim.host} asked for a pause, of which {pause:.0f} s are left; try later"
                error = SourceUnavailable(problem, transient=True, retry_after=pause)
                self._finish(download, AttemptResult(error=error))
                continue
            if download.runs_elsewhere:
                download.state = State.DELEGATED
            else:
                download.state, download.attempt_began, download.job.queued = State.RUNNING, now, False
                self._attempted.add(download)
            self._executor.start(download)

    def _attempt_ended(self, download: ActiveDownload, result: AttemptResult) -> None:
        if download.state not in (State.RUNNING, State.DELEGATED):  # it was stopped meanwhile
            result.discard()
            return
        if result.error:
            self._obey_retry_after(download, result.error)
            if download.state is State.RUNNING and self._retry(download, result.error):
                return
        # In a sweep, the results wait for the next poll and share one commit.
        in_sweep = self._scheduler.has_waiting() and not download.urgent and not result.error
        self._finish(download, result, can_wait=in_sweep)

    def _obey_retry_after(self, download: ActiveDownload, error: FeedError) -> None:
        if error.retry_after:
            self._scheduler.pause(download.claim.host, error.retry_after, time.monotonic())

    def _retry(self, download: ActiveDownload, error: FeedError) -> bool:
        """Queue the download again, if the error is transient and retries and time are left."""
        job, now = download.job, time.monotonic()
        wait = policy.retry_wait(error, job.retries_used, random.random())
        if wait is None or not job.has_retry_left() or download.past_deadline(now + wait):
            return False
        job.retries += 1
        download.seconds_used += now + wait - download.attempt_began
        download.not_before = now + wait
        self._scheduler.remove(download)
        self._enqueue(download)
        return True

    def _finish(self, download: ActiveDownload, result: AttemptResult, *, can_wait: bool = False) -> None:
        """Free the download's slot at once, and have the next commit record its result."""
        self._stop(download)
        self._backlog.add(Finish(download, result), can_wait=can_wait)

    def _stop(self, download: ActiveDownload) -> None:
        download.state = State.ENDING
        self._scheduler.remove(download)
        self._attempted.discard(download)
        self._executor.stop(download)

    def _hurry(self, download: ActiveDownload) -> None:
        if download.urgent:
            return
        download.urgent = True
        if download.state is State.QUEUED:
            self._enqueue(download)
        elif download.state is State.DELEGATED:
            self._executor.hurry(download)

    # The commit, and what follows from it

    def _commit(self) -> None:
        batch = self._backlog.take()
        finishes = [command for command in batch if isinstance(command, Finish)]
        # A download that is no longer active must not publish: its waiters have had another answer.
        stale = {one for one in finishes if self._downloads.get(one.feed_id) is not one.download}
        commands, has_messages = [command for command in batch if command not in stale], False

        def work(transitions: Transitions) -> list[Applied | Ending]:
            nonlocal has_messages
            this_manager = ManagerFacts(self._owner.name, self._executor.delegates, self._limits.max_cache_size)
            events = apply_batch(transitions, commands, this_manager)
            self._read_pauses(transitions.catalog)
            has_messages = bool(transitions.messages)
            return events

        if not self._downloads:
            self._owner.skip_endings()
        try:
            events = self._owner.commit(work, durable=needs_sync(commands))
        except BaseException as error:
            self._backlog.put_back(batch)
            self._busy_since = min(self._busy_since, time.monotonic())
            if isinstance(error, CatalogBusy) and time.monotonic() - self._busy_since < LONGEST_LOCK_WAIT:
                return
            raise
        self._busy_since = math.inf
        for finish in finishes:
            finish.result.discard()
        if has_messages:
            self._dispatcher.wake()
        for event in events:
            if isinstance(event, Ending):
                self._ended(event)
            else:
                self._answer(event)

    def _answer(self, applied: Applied) -> None:
        call, result = applied.call, applied.result
        if isinstance(result, Decision):
            self._act_on(call, result)
        elif isinstance(result, Outcome):
            self._replies.settle(call, result)
        elif isinstance(result, FeedError):
            self._replies.fail(call, result)
        else:
            self._replies.reply(call, result)

    def _act_on(self, call: Call, decision: Decision) -> None:
        if decision.outcome:  # a cooldown or a back-off
            self._acknowledge(call, decision.verdict, decision.last_download_id)
            self._replies.settle(call, decision.outcome)
            return
        assert decision.claim
        if decision.verdict == "due":
            self._add_download(decision, urgent=isinstance(call, Get))
            self._waiters.add(call, shares_outcome=True)
            if isinstance(call, Fetch):
                call.began_download = True
            self._acknowledge(call, "started", decision.claim.download_id)
        elif isinstance(call, Start):
            self._replies.fail(call, errors.still_running(call.feed_id))
        else:
            if call.feed_id not in self._downloads:
                self._downloads[call.feed_id] = ActiveDownload(decision, decision.claim, State.WATCHING, Job())
            self._waiters.add(call, shares_outcome=decision.joinable)
            if isinstance(call, Get):
                self._hurry(self._downloads[call.feed_id])

    def _acknowledge(self, call: Call, result: str, download_id: str) -> None:
        if isinstance(call, Start):
            for webhook in call.webhooks:
                self._dispatcher.add(webhook)
            self._replies.acknowledge(call, result, download_id)

    def _add_download(self, decision: Decision, *, urgent: bool) -> None:
        assert decision.claim
        download = ActiveDownload(decision, decision.claim, State.QUEUED, Job(decision.spec.settings.retries), urgent)
        if earlier := self._downloads.get(download.feed_id):  # we have adopted one that we watched or delegated
            self._stop(earlier)
        self._downloads[download.feed_id] = download
        if not download.runs_elsewhere:
            self._live_jobs[download.claim.download_id] = download.job
        self._enqueue(download)

    def _ended(self, ending: Ending) -> None:
        if not (download := self._downloads.pop(ending.feed_id, None)):
            return
        self._stop(download)
        download_id, outcome = download.claim.download_id, ending.outcome
        self._live_jobs.pop(download_id, None)
        if outcome and outcome.download_id != download_id:  # its own outcome has already left the log
            outcome = None
        for call in self._waiters.release(ending.feed_id, download_id, outcome):
            self._backlog.add(call)

    # The poll

    def _poll(self) -> None:
        """Hear what other processes did, enforce the deadlines, and show other processes our progress."""
        for ending in self._store.read(self._read_news):
            self._ended(ending)
        now = time.monotonic()
        for download in [one for one in self._attempted if one.state is State.RUNNING and one.past_deadline(now)]:
            settings = download.spec.settings
            problem = f"took longer than {settings.deadline:g} s; raise `deadline` if it needs that long"
            self._finish(download, AttemptResult(error=SourceUnavailable(f"{settings.location} {problem}")))
        shown = [one for one in self._attempted if now - one.attempt_began > SHOW_PROGRESS_AFTER]
        if moved := [one for one in shown if one.stored_counters != one.counters()]:
            with suppress(CatalogBusy):
                self._store.write(lambda changes: _store_progress(changes, moved), durable=False, wait=LOCK_WAIT)

    def _read_news(self, catalog: Catalog) -> list[Ending]:
        endings = self._owner.read_endings(catalog)
        for feed_id, download in self._downloads.items():
            if download.state is State.WATCHING:
                worth_watching = catalog.holds(download.claim) and self._waiters.any_left(feed_id)
                endings += [] if worth_watching else [Ending(feed_id, None)]
        for feed in catalog.wanted_from(self._owner.name):
            if wanted := self._downloads.get(feed.feed_id):
                self._hurry(wanted)
        self._read_pauses(catalog)
        self._executor.poll(catalog)
        return endings

    def _read_pauses(self, catalog: Catalog) -> None:
        self._scheduler.replace_pauses(catalog.pauses(), time.monotonic())
        for finish in self._backlog.finishes():  # the catalog does not know of their pauses yet
            if finish.result.error:
                self._obey_retry_after(finish.download, finish.result.error)

    # When the manager as a whole can't go on, every caller still gets an answer. The next call starts afresh.

    def _fail_everything(self, error: FeedError, *, clean: bool = False) -> None:
        self._busy_since, self._polled_at = math.inf, time.monotonic()
        try:
            for command in self._backlog.take(math.inf):
                if isinstance(command, Finish):
                    command.result.discard()
            self._drop_downloads(error, clean=clean)
        except BaseException:
            log.exception("the actor failed to clean up")
        self._replies.fail_all(error)

    def _drop_downloads(self, error: FeedError, *, clean: bool = False) -> None:
        downloads, self._downloads = self._downloads, {}
        self._live_jobs.clear()
        try:
            for download in downloads.values():
                self._stop(download)
        finally:
            self._owner.leave(error, clean=clean)
            self._waiters.fail_all(error)
        self._dispatcher.wake()


def _store_progress(transitions: Transitions, downloads: list[ActiveDownload]) -> None:
    transitions.catalog.load(download.feed_id for download in downloads)
    for download in downloads:
        download.stored_counters = counters = download.counters()
        transitions.progress(download.feed_id, download.claim, *counters)

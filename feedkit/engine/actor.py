"""The actor: the one thread that changes this manager's queues, slots, retries and waiters.

A download is active here from the commit that claims its feed until the commit that ends it. Meanwhile it is:

    QUEUED      waiting for a worker, a host slot or the time of its retry
    RUNNING     in an attempt on a worker thread (download/attempt.py)
    DELEGATED   sent to another manager by the cluster's executor; that manager retries it and commits its result
    ENDING      over, with its result waiting in the backlog for a commit
    WATCHING    run by another manager that claimed it first; calls here wait for it

    From        Event                                                            To
    ----------  ---------------------------------------------------------------  ---------------------------------
    (none)      a call finds the feed due, and claims it                         QUEUED
    (none)      a call finds the feed claimed by another manager                 WATCHING
    QUEUED      it gets a worker and a host slot                                 RUNNING or DELEGATED
    QUEUED      its host sent a long Retry-After, or hangs on other downloads    ENDING
    RUNNING     a transient error, with `retries` and `deadline` to spare        QUEUED, for a wait that doubles
    RUNNING     it is very slow while others wait (once)                         QUEUED, at the back
    RUNNING     any other result, or its `deadline` passes                       ENDING
    DELEGATED   the executor gives it up                                         ENDING
    RUNNING     no free descriptor here; that is waited out for up to 30 s       QUEUED, without using up a retry
    DELEGATED   the broker is down; that is waited out for as long               QUEUED, without using up a retry
    RUNNING     a cancel or `pause` on this manager: its job is stopped at once  ENDING
    QUEUED      the same cancel or `pause`                                       ENDING
    DELEGATED   the same cancel or `pause`                                       ENDING
    any         a commit ends the claim: ours, or a cancel in another process    (none): waiters get the outcome
    WATCHING    its owner has died or is frozen                                  (none): waiting calls start over
    any         we were frozen, and another manager has taken over               (none): waiting calls start over
    any         `close(cancel=True)`, or the catalog fails for good              (none): waiters get that error
    any         a web server's worker exits (handover.py)                        (none): the next one carries it on

engine/attempts.py makes the steps between QUEUED, RUNNING, DELEGATED and ENDING. This file makes the others.

An error is transient if whoever raised it expects the same request to work soon: a timeout, a broken transfer or a 503
is, but a 404, a refused login or bad content that arrived whole is not. A failed download starts the feed's back-off,
unless the source is not to blame, as after a cancel or a crash.

Each turn of the loop receives messages, starts attempts, commits a batch of commands in one transaction, and acts on
what was committed. Callers hear only of what is committed. The transaction itself runs on the commit thread, while the
actor goes on starting attempts. As long as there are downloads, the actor also polls the catalog to learn what other
processes did. It talks to no source, and runs no user code.

If this process dies, its owner lock dies with it, which voids its claims. So does being frozen: the actor must give a
sign of life at least every 30 s. The next manager that commits ends those downloads as `interrupted`, and deletes
their files (cache/owner.py). Callback URLs then hear of that through the outbox; callables die with their process.
The stored versions stay as they were, because an attempt writes only to `work/`, and only the holder of the claim can
publish (cache/transitions.py).
"""

from __future__ import annotations

import logging
import math
import time
from concurrent.futures import Future
from contextlib import suppress

from feedkit import errors, policy
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, CatalogBusy, LockState, sign_of_life_interval
from feedkit.cache.decisions import Decision
from feedkit.cache.owner import LOCK_WAIT, Owner
from feedkit.cache.slots import HostSlots
from feedkit.cache.store import Store
from feedkit.cache.transitions import AttemptResult, Transitions
from feedkit.download.job import Job
from feedkit.engine.active import ActiveDownload, State
from feedkit.engine.attempts import Attempts
from feedkit.engine.backlog import Backlog
from feedkit.engine.batch import Applied
from feedkit.engine.committer import Committed, Committer
from feedkit.engine.executor import Executor
from feedkit.engine.futures import Replies
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import AttemptEnded, Call, Cancel, Fetch, Finish, Get, Pause, RunCallback, Start
from feedkit.engine.scheduler import Limits
from feedkit.engine.waiters import Waiters
from feedkit.errors import CacheError, FeedError
from feedkit.feed_state import Ending, Outcome
from feedkit.notify.dispatcher import Dispatcher

IDLE_CLEAN_UP = 60  # seconds after which even an idle manager commits, to clean up after dead ones
# Seconds between checks that our downloads still have their claims. One vanishes if the catalog is replaced.
VERIFY_EVERY = 3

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
        owner: Owner,
        committer: Committer,
        live_jobs: dict[str, Job],
    ) -> None:
        self._store, self._inbox, self._executor = store, inbox, executor
        self._replies, self._dispatcher = replies, dispatcher
        self._owner, self._committer = owner, committer
        self._backlog = Backlog(lambda: self._attempts.count_waiting_for_a_worker())
        self._waiters = Waiters(replies)
        slots = HostSlots(store, self._owner, limits.per_host)
        self._attempts: Attempts = Attempts(store, limits, executor, slots, self._backlog, live_jobs)
        self._downloads: dict[str, ActiveDownload] = {}  # by feed id
        self._polled_at = self._verified_at = time.monotonic()
        self._committed_at = -math.inf  # when the last commit that worked began; a read may work although commits can't
        self._fault_since = math.inf  # since when it has failed, or been locked by another process
        self._resume_at = 0.0  # when to try it again

    def run(self) -> None:
        """Returns once the manager is closed and all of its work is done."""
        while not self._inbox.finished:
            try:
                try:
                    self._turn()
                except CacheError as error:
                    self._wait_out(error)
            except FeedError as error:
                self._fail_everything(error)
            except BaseException as error:
                log.exception("the actor failed")
                self._fail_everything(
                    CacheError(f"unexpected {type(error).__name__} in the manager", advice="see the log")
                )
        self._fail_everything(errors.interrupted(), clean=True)
        self._receive(0)  # only reports of stopped attempts are left, whose files this deletes

    def _turn(self) -> None:
        wake_at = min(self._backlog.due_at, self._next_poll(), self._attempts.next_timer())
        self._receive(max(wake_at, self._resume_at) - time.monotonic())
        now = time.monotonic()
        if self._inbox.aborted:
            self._fail_everything(errors.interrupted(), clean=True, hand_over=self._inbox.hands_over)
            return
        if now < self._resume_at:
            return
        poll_due = now >= self._next_poll()
        if not (poll_due or now >= self._backlog.due_at):
            self._attempts.start_due()
            return
        self._keep_alive()
        self._attempts.start_due()
        clean_up_due = self._owner.name and self._owner.since_clean_up() > IDLE_CLEAN_UP and not self._inbox.closing
        if self._backlog or clean_up_due or self._owner.commit_in_doubt:
            self._commit()
        if poll_due:
            if self._downloads:
                self._poll()
            self._polled_at = time.monotonic()
        self._attempts.start_due()
        self._fault_since = math.inf

    def _next_poll(self) -> float:
        return self._polled_at + (self._executor.poll_interval if self._downloads else sign_of_life_interval())

    def _receive(self, timeout: float) -> None:
        for message in self._inbox.take(timeout):
            if isinstance(message, AttemptEnded):
                self._attempts.ended(message)
            elif isinstance(message, RunCallback):
                self._replies.run_callback(message)
            else:
                self._replies.expect(message)
                self._backlog.add(message)
                if isinstance(message, Cancel | Pause):
                    self._cancel(message.feed_id)

    def _cancel(self, feed_id: str) -> None:
        """Stop our own download at once, as the command's commit may have to wait. That commit ends the claim."""
        download = self._downloads.get(feed_id)
        if download and download.state not in (State.ENDING, State.WATCHING):
            self._attempts.finish(download, AttemptResult(error=errors.cancelled(), blameless=True))

    def _keep_alive(self) -> None:
        state = self._owner.keep_alive()
        if state is LockState.DELETED:
            self._drop_downloads(CacheError("the cache was deleted", advice="try again", transient=True))
        elif state is LockState.REGAINED:
            self._attempts.recount_host_slots()
        elif state is LockState.TAKEN_OVER:
            self._owner.leave(errors.interrupted(), clean=False)
            for feed_id in list(self._downloads):
                self._ended(Ending(feed_id, None))

    # The commit, and what follows from it

    def _commit(self) -> None:
        began, batch = time.monotonic(), self._backlog.take()
        finishes = [command for command in batch if isinstance(command, Finish)]
        # A download that is no longer active must not publish: its waiters have had another answer.
        stale = {one for one in finishes if self._downloads.get(one.feed_id) is not one.download}
        commit = self._committer.start([command for command in batch if command not in stale], self._downloads)
        try:
            self._serve_attempts_until(commit)
        finally:
            if commit.exception():
                self._backlog.put_back(batch)
        committed, self._committed_at = commit.result(), began
        self._attempts.set_pauses(committed.pauses)
        for finish in finishes:
            finish.result.discard()
        if committed.posted_messages:
            self._dispatcher.wake()
        for event in committed.events:
            if isinstance(event, Ending):
                self._ended(event)
            else:
                self._answer(event)

    def _serve_attempts_until(self, commit: Future[Committed]) -> None:
        with suppress(CacheError):  # from taking a host slot. The turn meets it again after the commit.
            while not (commit.done() or self._inbox.aborted):
                self._attempts.start_due()
                self._receive(min(self._attempts.next_timer() - time.monotonic(), 1))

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
        if decision.outcome:  # a cooldown, a back-off or a pause
            self._acknowledge(call, decision.verdict, decision.last_download_id)
            self._replies.settle(call, decision.outcome)
            return
        assert decision.claim
        if decision.verdict == "due":
            if earlier := self._downloads.get(call.feed_id):  # we are to run one that we had watched or delegated
                self._attempts.remove(earlier)
            job, urgent = Job(decision.spec.settings.retries), isinstance(call, Get)
            download = ActiveDownload(decision, decision.claim, State.QUEUED, job, urgent)
            self._downloads[call.feed_id] = download
            self._attempts.add(download)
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
                self._attempts.hurry(self._downloads[call.feed_id])

    def _acknowledge(self, call: Call, result: str, download_id: str) -> None:
        if isinstance(call, Start):
            for webhook in call.webhooks:
                self._dispatcher.add(webhook)
            self._replies.acknowledge(call, result, download_id)

    def _ended(self, ending: Ending) -> None:
        if not (download := self._downloads.pop(ending.feed_id, None)):
            return
        self._attempts.remove(download)
        download_id, outcome = download.claim.download_id, ending.outcome
        if outcome and outcome.download_id != download_id:
            outcome = None  # it is a later download's. Ours is no longer recorded, so the waiting calls start over.
        for call in self._waiters.release(ending.feed_id, download_id, outcome):
            self._backlog.add(call)

    # The poll

    def _poll(self) -> None:
        """Hear what other processes did, look after the running attempts, and show other processes their progress."""
        for ending in self._store.read(self._read_news):
            self._ended(ending)
        self._attempts.check_running()
        if moved := self._attempts.with_new_progress():
            with suppress(CatalogBusy):
                self._store.write(lambda changes: _store_progress(changes, moved), durable=False, wait=LOCK_WAIT)

    def _read_news(self, catalog: Catalog) -> list[Ending]:
        endings = self._owner.read_endings(catalog)
        for feed_id, download in self._downloads.items():
            if download.state is State.WATCHING:
                worth_waiting = catalog.is_live(download.claim) and self._waiters.any_left(feed_id)
                endings += [] if worth_waiting else [Ending(feed_id, None)]
        if time.monotonic() - self._verified_at > VERIFY_EVERY:
            self._verified_at = time.monotonic()
            endings += [Ending(feed_id, None) for feed_id in self._downloads.keys() - catalog.claimed_ids()]
        for feed in catalog.wanted_from(self._owner.name):  # a `get_feed` of another manager waits for it
            if wanted := self._downloads.get(feed.feed_id):
                self._attempts.hurry(wanted)
        self._attempts.set_pauses(catalog.host_pauses.seconds_left())
        self._executor.poll(catalog)
        return endings

    # Failures of the manager as a whole

    def _wait_out(self, error: CacheError) -> None:
        """Keep the accepted work through a fault that may pass. Raises any other, and one that has lasted too long."""
        now, locked = time.monotonic(), isinstance(error, CatalogBusy)
        self._fault_since = min(self._fault_since, now)
        if not error.transient or now - self._fault_since > (LONGEST_LOCK_WAIT if locked else policy.LONGEST_FAULT):
            raise error
        if locked:  # by another process's commit, which is normal. All calls wait for that, and deadlines still apply.
            self._attempts.check_running()
            return
        self._receive(0)
        for call in self._backlog.take_calls_since(self._committed_at):  # new calls fail at once
            self._replies.fail(call, error)
        self._resume_at = now + policy.FAULT_RETRY
        if not (self._downloads or self._backlog):
            raise error

    def _fail_everything(self, error: FeedError, *, clean: bool = False, hand_over: bool = False) -> None:
        """Every caller gets an answer, and the next call starts afresh."""
        self._fault_since, self._resume_at, self._polled_at = math.inf, 0, time.monotonic()
        try:
            for command in self._backlog.take_all():
                if isinstance(command, Finish):
                    command.result.discard()
            self._drop_downloads(error, clean=clean, hand_over=hand_over)
        except BaseException:
            log.exception("the actor failed to clean up")
        self._replies.fail_all(error)

    def _drop_downloads(self, error: FeedError, *, clean: bool = False, hand_over: bool = False) -> None:
        downloads, self._downloads = self._downloads, {}
        handed_over = hand_over and bool(downloads) and self._store.hand_over(self._owner.name)
        try:
            for download in downloads.values():
                self._attempts.remove(download)
            self._attempts.release_all_slots()
        finally:
            self._owner.leave(error, clean=clean, handed_over=handed_over)
            self._waiters.fail_all(error, handed_over=handed_over)
        self._dispatcher.wake()


def _store_progress(transitions: Transitions, downloads: list[ActiveDownload]) -> None:
    transitions.catalog.load(download.feed_id for download in downloads)
    for download in downloads:
        download.stored_counters = counters = download.counters()
        transitions.progress(download.feed_id, download.claim, *counters)

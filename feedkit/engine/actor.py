"""The one thread that owns the command queue, the watches and the futures; its runner has the slots and timers.

Each turn it runs a batch of commands in one transaction, and only after the commit acts on what was decided.
It does no network I/O and runs no user code.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from feedkit import status
from feedkit.cache.catalog import Catalog
from feedkit.cache.db.base import PATIENCE, Busy
from feedkit.cache.owner import Membership
from feedkit.cache.store import Store
from feedkit.cache.transitions import Decision, Ledger, still_running
from feedkit.download.job import Job
from feedkit.engine.executor import Runner
from feedkit.engine.futures import Answers
from feedkit.engine.inbox import BATCH, Inbox
from feedkit.engine.messages import Cancel, Command, Report, Request, Watch
from feedkit.errors import CacheError, FeedError
from feedkit.status import Final

IDLE_SWEEP = 60
log = logging.getLogger("feedkit")
Effect = Callable[[], object]


class Actor:
    def __init__(self, store: Store, inbox: Inbox, answers: Answers, runner: Runner, posted: Effect) -> None:
        self._store, self._inbox, self._answers, self._runner = store, inbox, answers, runner
        self._posted = posted  # tells the courier of new messages
        self._member = Membership(store)
        self._batch: list[Command] = []  # taken from the inbox, not yet committed
        self._busy_since: float | None = None
        self._next_tick = 0.0
        self.watches: dict[str, Watch] = {}  # by feed id; other threads may read it

    def run(self) -> None:
        while (taken := self._inbox.take(self._patience(), BATCH - len(self._batch))) is not None:
            self._batch += taken
            try:
                if self._inbox.aborted:
                    self._give_up(status.interruption(), clean=True)
                else:
                    self._turn()
            except FeedError as error:
                self._give_up(error)
            except BaseException as error:
                log.exception("the actor failed")
                self._give_up(CacheError(f"unexpected {type(error).__name__} in the manager; see the log"))
        self._give_up(status.interruption(), clean=True)

    def _patience(self) -> float:
        if self._batch:
            return 0
        return min(self._next_tick, self._runner.next_timer()) - time.monotonic() if self.watches else IDLE_SWEEP

    def _turn(self) -> None:
        if self._member.lost():
            self._drop_watches(CacheError("the cache was deleted, or its database restarted; try again"))
        if self._batch or (self._member.owner and not self.watches and not self._inbox.closing):
            self._commit()
        if self.watches and time.monotonic() >= self._next_tick:
            self._tick()
            self._next_tick = time.monotonic() + self._runner.tick
        self._runner.start_jobs()

    # In the transaction: decide, and return what to do once that is committed.

    def _commit(self) -> None:
        effects: list[Effect] = []
        if not self.watches:
            self._member.skip_log()
        durable = any(not isinstance(command, Request) for command in self._batch)
        try:
            with self._member.write(lambda *end: effects.append(partial(self._ended, *end)), durable=durable) as ledger:
                ledger.catalog.load(command.feed_id for command in self._batch)
                for command in self._batch:
                    effects.append(self._decide(ledger, command))
                self._runner.set_pauses(ledger.catalog.pauses())
        except Busy:
            self._busy_since = self._busy_since or time.monotonic()
            if time.monotonic() - self._busy_since > PATIENCE:
                raise
            return
        self._discard_staged()
        self._batch, self._busy_since = [], None
        if ledger.messages:
            self._posted()
        for effect in effects:
            effect()

    def _decide(self, ledger: Ledger, command: Command) -> Effect:
        owner = self._member.owner
        if isinstance(command, Cancel):
            return partial(self._answers.reply, command, ledger.cancel(command.feed_id))
        if isinstance(command, Report):
            watch = command.watch
            if watch.job and self.watches.get(command.feed_id) is watch:  # or its waiters have had another answer
                ledger.finish(watch.order, watch.claim, watch.job, command.result)
            return bool
        if command.kind == "adopt":
            decision = ledger.adopt(command.order, command.download_id, owner, self._runner.per_host)
            if isinstance(decision, bool):
                return partial(self._answers.reply, command, decision)
        else:
            decision = ledger.begin(command.order, owner, urgent=command.urgent, remote=self._runner.remote)
        return partial(self._decided, command, decision)

    # After the commit

    def _decided(self, request: Request, decision: Decision) -> None:
        if decision.outcome:
            self._answers.acknowledge(request, decision.verdict, decision.last_id)
            self._answers.settle(request, decision.outcome)
            return
        assert decision.claim
        if decision.verdict == "due":
            watch = Watch(request.order, decision, decision.claim, Job(request.order.settings.retries), request.uri)
            self._replace_watch(watch)
            watch.joined.append(request)
            request.started, watch.urgent = True, request.urgent
            self._runner.add(watch)
            self._answers.acknowledge(request, "started", decision.claim.download_id)
        elif request.kind == "start":
            self._answers.refuse(request, still_running(request.feed_id))
        else:
            watch = self.watches.setdefault(request.feed_id, Watch(request.order, decision, decision.claim))
            (watch.joined if decision.joinable else watch.behind).append(request)
            if request.urgent:
                self._runner.hurry(watch)

    def _replace_watch(self, watch: Watch) -> None:
        """A Celery worker may have been waiting for the download that it now runs."""
        if earlier := self.watches.get(watch.order.feed_id):
            self._runner.remove(earlier)
            watch.joined, watch.behind = earlier.joined, earlier.behind
        self.watches[watch.order.feed_id] = watch

    def _ended(self, feed_id: str, outcome: Final | None) -> None:
        if not (watch := self.watches.pop(feed_id, None)):
            return
        self._runner.remove(watch)
        if outcome and outcome["download_id"] != watch.claim.download_id:
            outcome = None  # its own row has already left the log
        take_over = not outcome or outcome.get("error_code") == "interrupted"
        for request in watch.joined:
            if take_over and request.kind in ("get", "submit"):
                watch.behind.append(request)
            else:
                lost = status.failed(feed_id, watch.claim.download_id, time.time(), status.interruption())
                self._answers.settle(request, outcome or lost)
        for request in watch.behind:
            request.started = False
            if request.answer.cancelled():
                self._answers.reply(request, None)
            else:
                self._inbox.put(request)

    def _tick(self) -> None:
        """A few times a second: hear what other processes did, and show them our progress."""
        with self._store.read() as catalog:
            endings = self._member.endings(catalog)
            orphans = [id for id, watch in self.watches.items() if not watch.job and _in_vain(catalog, watch)]
            for feed in catalog.wanted_from(self._member.owner):
                if watch := self.watches.get(feed.feed_id):
                    self._runner.hurry(watch)
            self._runner.look_after_jobs(catalog)
        for ending in endings:
            self._ended(*ending)
        for feed_id in orphans:
            self._ended(feed_id, None)
        if moved := self._runner.unpublished():
            with suppress(Busy), self._member.write(None, durable=False) as ledger:
                ledger.catalog.load(watch.order.feed_id for watch in moved)
                self._runner.publish(ledger, moved)

    # When all else fails, every caller still gets an answer.

    def _give_up(self, error: FeedError, *, clean: bool = False) -> None:
        self._discard_staged()
        self._drop_watches(error, clean=clean)
        batch, self._batch, self._busy_since = self._batch, [], None
        for command in batch:
            if not isinstance(command, Report):
                self._answers.refuse(command, error)

    def _drop_watches(self, error: FeedError, *, clean: bool = False) -> None:
        watches, self.watches = self.watches, {}
        for watch in watches.values():
            self._runner.remove(watch)
        self._member.leave(error, clean=clean)
        self._posted()
        for feed_id, watch in watches.items():
            outcome = status.failed(feed_id, watch.claim.download_id, time.time(), error)
            for request in watch.joined + watch.behind:
                if request.kind == "adopt":
                    self._answers.refuse(request, error)
                else:
                    self._answers.settle(request, outcome)

    def _discard_staged(self) -> None:
        for command in self._batch:
            if isinstance(command, Report) and command.result.staged:
                command.result.staged.discard()


def _in_vain(catalog: Catalog, watch: Watch) -> bool:
    """Whether another manager's download has lost its owner, or all who waited for it here."""
    return not catalog.holds(watch.claim) or all(one.answer.cancelled() for one in watch.joined + watch.behind)

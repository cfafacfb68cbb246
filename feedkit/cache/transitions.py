"""Every change to a feed: begin, finish, cancel, accept, forget. One `Ledger` is one write transaction.

A claim settles all races: progress, failure and publishing apply only while a download's id holds it.
"""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable, Mapping
from functools import partial

import attrs
from attrs import evolve

from feedkit import policy, status
from feedkit.cache.catalog import Catalog
from feedkit.cache.files import folder
from feedkit.cache.files.objects import Objects
from feedkit.cache.files.staging import Staged
from feedkit.cache.outbox import Outbox
from feedkit.download.job import Job
from feedkit.errors import ConfigError, DownloadCancelled, DownloadStillRunning, FeedError, UnknownFeed, VersionNotFound
from feedkit.feed_state import Check, Claim, Content, Feed, Held, Version
from feedkit.settings.feed import Settings
from feedkit.status import Final

# A target hears of every ACK, of every download, or of new versions only.
ON_ACK, ON_DOWNLOAD, ON_VERSION = "ack", "download", "version"


@attrs.frozen
class Order:
    """What a caller asks for."""

    feed_id: str
    settings: Settings
    force: bool = False
    repair: bool = False  # the caller found the newest version damaged
    targets: Mapping[bytes, str] = {}  # receiver's identity -> occasion


@attrs.frozen
class Decision:
    verdict: policy.Verdict
    claim: Claim | None = None  # if running or due
    joinable: bool = False  # the running download would give this caller the right bytes
    outcome: Final | None = None  # if in cooldown or back-off
    last_id: str = ""
    newest: Version | None = None
    check: Check = attrs.Factory(Check)  # if due, it holds validators only if they can be trusted


@attrs.frozen
class Result:
    """What a worker brings back. With both `staged` and `error`, the file is held for `accept`."""

    staged: Staged | None = None
    error: FeedError | None = None
    validators: Mapping[str, str] | None = None  # None if there was no transfer
    stamp: str = ""
    blameless: bool = False  # the error is not the source's, so it starts no back-off


def look(catalog: Catalog, objects: Objects, order: Order) -> Decision:
    """Decide without changing anything, so a reader can do it too."""
    feed, settings, now = catalog.feed(order.feed_id), order.settings, catalog.now
    fingerprint, running = catalog.fingerprint(settings.identity()), catalog.holds(feed.claim)
    decide = partial(policy.decide, running=running, force=order.force, cooldown=settings.cooldown, now=now)
    check = policy.valid_check(feed, fingerprint, on_disk=not order.repair)
    if decide(check) in ("cooldown", "backoff"):  # otherwise the worker looks at the file
        check = policy.valid_check(feed, fingerprint, _on_disk(objects, feed) and not order.repair)
    verdict = decide(check)
    claim = feed.claim if running else None
    joinable = claim is not None and claim.fingerprint == check.fingerprint and claim.forced >= order.force
    outcome: Final | None = None
    if verdict == "backoff":
        outcome = check.failure
    elif verdict == "cooldown" and feed.newest:
        outcome = policy.outcome(feed.feed_id, check, feed.newest, settings, changed=False)
    elif not policy.trusts_validators(check, force=order.force, revalidate_after=settings.revalidate_after, now=now):
        check = Check(check.fingerprint)
    last_id = feed.last["download_id"] if feed.last else ""
    return Decision(verdict, claim, joinable, outcome, last_id, feed.newest, check)


def _on_disk(objects: Objects, feed: Feed) -> bool:
    return feed.newest is not None and objects.present(feed.newest.content)


class Ledger:
    def __init__(self, catalog: Catalog, objects: Objects) -> None:
        self.catalog, self.objects = catalog, objects
        self.on_end: Callable[[str, Final | None], None] = lambda feed_id, outcome: None
        self.messages: list[tuple[str, Final]] = []
        self.needs_sweep = False
        self._placed = False
        prefix = secrets.token_hex(14)
        self._ids = (f"{prefix}{number:04x}" for number in itertools.count())

    def prepare_commit(self) -> None:
        self.catalog.flush()
        Outbox(self.catalog).post(self.messages)
        if self._placed:  # a row must never name a file that a power cut could take back
            folder.sync_path(self.objects.folder.objects)

    def begin(self, order: Order, owner: str, *, urgent: bool, remote: bool) -> Decision:
        """Decide, and claim the feed if it is due."""
        feed = self.catalog.feed(order.feed_id)
        self._bury(feed)
        decision = look(self.catalog, self.objects, order)
        if decision.outcome:
            self._tell(self._keys(order.targets), decision.outcome, {ON_ACK})
        elif feed.claim:
            if urgent and feed.claim.queued and feed.claim.owner != owner and not feed.claim.wanted:
                self._set_claim(feed, evolve(feed.claim, wanted=True))
        else:
            fingerprint, host = decision.check.fingerprint, order.settings.location.host
            targets, now = self._keys(order.targets), self.catalog.now
            claim = Claim(next(self._ids), owner, fingerprint, order.force, now, host, targets, remote)
            self._set_claim(feed, claim)
            return evolve(decision, claim=claim)
        return decision

    def adopt(self, order: Order, download_id: str, runner: str, per_host: int) -> Decision | bool:
        """Take a queued download over for a Celery worker. Otherwise say whether to try again later."""
        catalog, feed = self.catalog, self.catalog.feed(order.feed_id)
        claim = feed.claim
        if not claim or claim.download_id != download_id or catalog.alive(claim.runner):
            return False
        decision = look(catalog, self.objects, evolve(order, force=claim.forced))
        if decision.check.fingerprint != claim.fingerprint:
            self.abort(feed, ConfigError("the worker has other settings for it than the caller; give both one config"))
            return False
        others = catalog.running(claim.host) if claim.host else []
        if sum(bool(other.claim and catalog.alive(other.claim.runner)) for other in others) >= per_host:
            return True
        self.needs_sweep |= bool(claim.runner)
        self._set_claim(feed, evolve(claim, runner=runner, queued=False, wanted=False, bytes=0))
        return Decision("due", feed.claim, newest=feed.newest, check=decision.check)

    def reject(self, feed_id: str, download_id: str, error: FeedError) -> None:
        """A Celery worker can't make sense of the feed."""
        feed = self.catalog.feed(feed_id)
        if feed.claim and feed.claim.download_id == download_id and not self.catalog.alive(feed.claim.runner):
            self.abort(feed, type(error)("on the worker, " + str(error).removeprefix(f"feed {feed_id!r}: ")))

    def progress(self, feed_id: str, claim: Claim, job: Job) -> None:
        if (feed := self._holding(feed_id, claim)) and feed.claim:
            self._set_claim(feed, evolve(feed.claim, bytes=job.bytes, size=job.size, queued=job.queued))

    def finish(self, order: Order, claim: Claim, job: Job, result: Result) -> None:
        if not (feed := self._holding(order.feed_id, claim)):
            return
        if result.error and result.blameless:
            self.abort(feed, result.error)
            return
        claim = evolve(claim, bytes=job.bytes)
        settings, error, content, stamp = order.settings, result.error, None, result.stamp
        if settings.configured or feed.keep is None:
            feed.keep = settings.history
        if result.staged:
            try:
                content, stamp = result.staged.place()
                self._placed = True
            except OSError as failure:
                error = self.objects.folder.error(failure)
        on_disk = not error or (_on_disk(self.objects, feed) and not order.repair)
        check = policy.valid_check(feed, claim.fingerprint, on_disk)
        if error:
            if content:
                self._hold(feed, Held(content, claim.fingerprint))
            self._fail(feed, claim, check, error, settings.cooldown)
            return
        changed = content is not None and self._publish(feed, content)
        assert feed.newest
        now = self.catalog.now
        since, validators = check.transferred_at, check.validators
        if result.validators is not None:
            since, validators = now, result.validators
        number, download_id = feed.newest.number, claim.download_id
        feed.check = Check(claim.fingerprint, number, download_id, now, since, validators, stamp)
        self._hold(feed, None)
        if claim.forced and claim.host:
            self.catalog.resume(claim.host)
        self._end(feed, claim, policy.outcome(feed.feed_id, feed.check, feed.newest, settings, changed))

    def cancel(self, feed_id: str) -> bool:
        feed = self.catalog.feed(feed_id)
        running = self.catalog.holds(feed.claim)
        error = DownloadCancelled("the download was cancelled; it can be started again")
        self.abort(feed, error if running else status.interruption())
        return running

    def abort(self, feed: Feed, error: FeedError) -> None:
        """End a download for a reason that is not the source's fault, so with no back-off."""
        if claim := feed.claim:
            self._end(feed, claim, status.failed(feed.feed_id, claim.download_id, self.catalog.now, error))

    def accept(self, feed_id: str, targets: Mapping[bytes, str]) -> status.Finished:
        feed, now = self._idle(feed_id), self.catalog.now
        if not (held := feed.held) or not self.objects.present(held.content):
            raise VersionNotFound(f"feed {feed_id!r}: `max_shrink` holds nothing to accept", feed_id)
        changed = self._publish(feed, held.content)
        assert feed.newest
        claim = Claim(next(self._ids), "", held.fingerprint, True, now, "", self._keys(targets))
        feed.check = Check(held.fingerprint, feed.newest.number, claim.download_id, now)
        self._hold(feed, None)
        outcome = status.finished(feed_id, claim.download_id, now, feed.newest, changed)
        self._end(feed, claim, outcome)
        return outcome

    def forget(self, feed_id: str) -> None:
        """Only the counters stay, so that no version id is reused."""
        feed = self._idle(feed_id)
        if not feed.stored:
            raise UnknownFeed(f"feed {feed_id!r}: nothing is stored under this id", feed_id)
        self.catalog.trash(self.catalog.drop_versions(feed_id, feed.versions))
        self._hold(feed, None)
        self.catalog.drop_attempts(feed_id)
        feed.newest, feed.check, feed.last, feed.keep, feed.streak = None, Check(), None, None, 0
        self.catalog.log(feed, None)  # for a waiter that had not read the last row yet
        self.catalog.save(feed)

    def _holding(self, feed_id: str, claim: Claim) -> Feed | None:
        feed = self.catalog.feed(feed_id)
        if not (holder := feed.claim) or holder.download_id != claim.download_id:
            return None
        # The caller of a remote download may speak for it only while no worker does.
        return (
            feed if holder.runner == claim.runner or not (claim.runner or self.catalog.alive(holder.runner)) else None
        )

    def _idle(self, feed_id: str) -> Feed:
        feed = self.catalog.feed(feed_id)
        self._bury(feed)
        if feed.claim:
            raise still_running(feed_id)
        return feed

    def _bury(self, feed: Feed) -> None:
        if feed.claim and not self.catalog.holds(feed.claim):
            self.abort(feed, status.interruption())
            self.needs_sweep = True

    def _set_claim(self, feed: Feed, claim: Claim | None) -> None:
        feed.claim = claim
        self.catalog.save(feed)

    def _publish(self, feed: Feed, content: Content) -> bool:
        if feed.newest and feed.newest.content == content:  # a damaged file was repaired
            return False
        feed.versions += 1
        feed.newest = Version(feed.versions, self.catalog.now, content)
        self.catalog.add_version(feed.feed_id, feed.newest)
        if feed.keep and feed.versions > feed.keep:
            self.catalog.trash(self.catalog.drop_versions(feed.feed_id, feed.versions - feed.keep))
        return True

    def _hold(self, feed: Feed, held: Held | None) -> None:
        if feed.held:
            self.catalog.trash([feed.held.content.name])
        feed.held = held

    def _fail(self, feed: Feed, claim: Claim, check: Check, error: FeedError, cooldown: float) -> None:
        now, failures = self.catalog.now, check.failures + 1
        outcome = status.failed(feed.feed_id, claim.download_id, now, error)
        if wait := policy.backoff(failures, cooldown, error.retry_after):
            outcome["retry_at"] = status.date(now + wait)
        feed.check = evolve(check, failure=outcome, failures=failures, failed_at=now, retry_at=now + wait)
        if error.retry_after:
            self.catalog.pause(claim.host, min(error.retry_after, policy.LONGEST_RETRY_AFTER))
        self._end(feed, claim, outcome)

    def _end(self, feed: Feed, claim: Claim, outcome: Final) -> None:
        feed.last = outcome
        if outcome["state"] == "finished":
            feed.streak = 0
        elif outcome["error_code"] != DownloadCancelled.code:
            feed.streak += 1
        self._set_claim(feed, None)
        duration = round(max(0.0, self.catalog.now - claim.started_at), 3)
        self.catalog.log(feed, {"status": outcome, "duration": duration, "bytes": claim.bytes})
        self._tell(claim.targets, outcome, {ON_ACK, ON_DOWNLOAD, ON_VERSION if outcome.get("changed") else ""})
        self.on_end(feed.feed_id, outcome)

    def _keys(self, targets: Mapping[bytes, str]) -> dict[str, str]:
        return {self.catalog.fingerprint(identity): occasion for identity, occasion in targets.items()}

    def _tell(self, targets: Mapping[str, str], outcome: Final, occasions: set[str]) -> None:
        self.messages += [(target, outcome) for target, occasion in targets.items() if occasion in occasions]


def still_running(feed_id: str) -> DownloadStillRunning:
    return DownloadStillRunning(f"feed {feed_id!r}: a download is running; wait for it, or cancel it", feed_id)

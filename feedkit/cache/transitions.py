"""How a download changes its feed's state: begin, finish and cancel. The actor has its commit thread run them.

What an operator asks for, such as `accept` or `rollback`, is made of the same steps in operations.py.

A download first records its id on the feed, as a claim. Only that id may report progress, fail or publish, so the
result of a cancelled download is dropped.

Many commands share one transaction. So a method that refuses its command raises before it changes anything.
"""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Mapping

import attrs
from attrs import evolve

from feedkit import errors, policy
from feedkit.cache import retention
from feedkit.cache.catalog import alerts
from feedkit.cache.catalog.alerts import StoredAlert
from feedkit.cache.catalog.feeds import Catalog, damaged
from feedkit.cache.catalog.outbox import ON_ACK, ON_DOWNLOAD, ON_VERSION, Outbox
from feedkit.cache.decisions import (
    Decision,
    FetchSpec,
    decide,
    judged_by,
    newest_is_usable,
    part_fingerprint,
    record_settings,
)
from feedkit.cache.files.journal import JournalWriter
from feedkit.cache.files.objects import Objects
from feedkit.cache.files.staging import Staged
from feedkit.errors import CacheError, DownloadCancelled, FeedError
from feedkit.feed_state import Baseline, Claim, Content, Ending, Feed, Held, Outcome, SourceCheck, Version
from feedkit.settings.feed import Settings
from feedkit.status import Final, PublishedBy


@attrs.frozen
class AttemptResult:
    """What one attempt came to.

    | `staged` | `error` | Meaning                            |
    |----------|---------|------------------------------------|
    | a file   | None    | Publish the file.                  |
    | a file   | set     | Hold the file for `accept`.        |
    | None     | None    | The newest version is still right. |
    | None     | set     | The attempt failed.                |
    """

    staged: Staged | None = None
    error: FeedError | None = None
    validators: Mapping[str, str] | None = None  # None if there was no transfer
    stamp: str = ""  # of the newest version's file, if the attempt found it sound
    shape: str | None = None  # of the staged file, as the checks describe it
    has_records: bool = False  # so later downloads are compared with the staged file, once it is published
    held_field: str | None = None  # that the reason for a hold is about
    moved_to: str | None = None  # as in Check; None if the address gave no answer
    blameless: bool = False  # the error is not the source's, so it starts no back-off

    def discard(self) -> None:
        """Delete the staged file, unless it has been moved into the store."""
        if self.staged:
            self.staged.discard()


@attrs.frozen
class EndedDownload:
    """What the logger is told after the commit."""

    outcome: Outcome
    duration: float
    received: int


class Transitions:
    """The changes of one write transaction."""

    def __init__(self, catalog: Catalog, objects: Objects, journal: JournalWriter) -> None:
        self.catalog, self.objects, self._journal = catalog, objects, journal
        self.messages: list[tuple[str, Final]] = []  # for the outbox: the target, and the status to send
        self.alerts: list[StoredAlert] = []
        self.ended_downloads: list[EndedDownload] = []
        self.found_dead_owner = False
        self._endings: list[Ending] = []
        self.placed_a_file = False
        prefix = secrets.token_hex(14)
        self._new_ids = (f"{prefix}{number:04x}" for number in itertools.count())

    def take_endings(self) -> list[Ending]:
        """The downloads that this transaction has ended since the last call, in order."""
        endings, self._endings = self._endings, []
        return endings

    def prepare_commit(self) -> None:
        self.catalog.flush()
        alerts.post(self.catalog, self.alerts)
        Outbox(self.catalog).post(self.messages)
        if self.placed_a_file:  # a row must never name a file that a power cut could take back
            self.objects.sync()

    def begin(self, spec: FetchSpec, owner: str, *, urgent: bool, remote: bool) -> Decision:
        """Decide, and claim the feed for `owner` if it is due."""
        feed = self.catalog.sound_feed(spec.feed_id)
        self._release_dead_claim(feed)
        decision = decide(self.catalog, self.objects, spec)
        if decision.outcome:
            self._update_without_download(feed, decision)
            self._post(self._fingerprints(spec.targets), decision.outcome, {ON_ACK})
        elif feed.claim:
            queued_elsewhere = feed.claim.queued and feed.claim.owner != owner
            if urgent and queued_elsewhere and not feed.claim.wanted:
                self.set_claim(feed, evolve(feed.claim, wanted=True))
        else:
            fingerprint, host = decision.last_check.fingerprint, spec.settings.location.host
            targets, now = self._fingerprints(spec.targets), self.catalog.now
            decision.claim = Claim(
                next(self._new_ids),
                owner,
                fingerprint,
                spec.force,
                now,
                host,
                targets,
                remote,
                callback_occasion=spec.callback_occasion,
            )
            self.set_claim(feed, decision.claim)
        return decision

    def fail_to_start(self, feed_id: str, error: FeedError, targets: Mapping[bytes, str]) -> None:
        """Record that a call could not get the feed's settings. It starts no back-off, as the source was not asked."""
        feed = self.catalog.feed(feed_id)
        self._release_dead_claim(feed)
        may_be_no_feed = error.transient and not feed.stored  # the config server is down
        if feed.claim or feed.paused or feed.damaged or may_be_no_feed:
            return
        claim = self.claim_without_download(targets)
        self.end(feed, claim, Outcome.failed(feed_id, claim.download_id, self.catalog.now, error))
        feed.could_not_start = True

    def carry_on(self, spec: FetchSpec, handed_over: Claim, owner: str, *, remote: bool) -> Decision | None:
        """Become the owner of a download that was handed over. None if it is gone, or has other settings."""
        feed = self.catalog.feed(spec.feed_id)
        claim, fingerprint = feed.claim, self.catalog.fingerprint(spec.settings.identity())
        if not claim or (claim.download_id, claim.owner) != (handed_over.download_id, handed_over.owner):
            return None
        if (claim.fingerprint, claim.remote) != (fingerprint, remote):
            return None
        if self.catalog.alive(claim.runner):  # a worker of the cluster is still at it
            self.set_claim(feed, evolve(claim, owner=owner))
        else:
            restarts = claim.restarts + (0 if claim.queued else 1)
            self.set_claim(feed, evolve(claim, owner=owner, wanted=False, queued=True, bytes=0, restarts=restarts))
        decision = decide(self.catalog, self.objects, spec)
        assert feed.claim
        return evolve(decision, verdict="due", claim=evolve(feed.claim, runner=""))

    def progress(self, feed_id: str, claim: Claim, received: int, size: int | None, queued: bool) -> None:
        """Store a download's counters, for other processes to read."""
        feed = self.catalog.feed(feed_id)
        if feed.claim and self._may_report(feed, claim):
            self.set_claim(feed, evolve(feed.claim, bytes=received, size=size, queued=queued))

    def finish(self, spec: FetchSpec, claim: Claim, result: AttemptResult, received: int, budget: int | None) -> None:
        """Record how a download ended, if it still holds the claim. `budget` is the manager's `max_cache_size`."""
        feed = self.catalog.feed(spec.feed_id)
        if feed.damaged:
            self._end_damaged(feed, claim)
            return
        if not self._may_report(feed, claim):
            return
        if result.error and result.blameless:
            self.abort(feed, result.error)
            return
        if result.staged and result.staged.is_lost():
            self.abort(feed, errors.interrupted("its file was removed while the cache could not be written"))
            return
        if received != claim.bytes:
            claim = evolve(claim, bytes=received)
        retention.update_limits(feed, spec.settings)
        self._store_record_settings(feed, spec.settings)
        content, stamp = None, result.stamp
        if result.staged:
            try:
                retention.require_room(self.catalog, feed, result.staged.content, budget, publishing=not result.error)
                content, stamp = self.place(result.staged, claim.runner or claim.owner)
            except (CacheError, OSError) as error:
                explained = error if isinstance(error, CacheError) else self.objects.folder.error(error)
                if explained.transient:  # the actor tries the whole transaction again
                    raise
                self._fail(feed, spec, claim, attrs.evolve(result, error=explained))
                return
        if result.error:
            if content:
                self._hold(feed, spec, claim, content, result)
            self._fail(feed, spec, claim, result)
        elif self._succeed(feed, spec, claim, content, stamp, result).changed:
            retention.make_room(self.catalog, budget)

    def cancel(self, feed_id: str) -> bool:
        """End the feed's download. False if none was running."""
        feed = self.catalog.sound_feed(feed_id)
        running = self.catalog.is_live(feed.claim)
        self.abort(feed, errors.cancelled() if running else errors.interrupted())
        return running

    def abort(self, feed: Feed, error: FeedError) -> None:
        """End a download for a reason that is not the source's fault, so with no back-off."""
        if claim := feed.claim:
            self.end(feed, claim, Outcome.failed(feed.feed_id, claim.download_id, self.catalog.now, error))

    # The steps that operations.py uses too

    def claim_without_download(self, targets: Mapping[bytes, str]) -> Claim:
        """For an outcome that is logged and announced like a download's. It is never stored."""
        return Claim(next(self._new_ids), "", "", True, self.catalog.now, "", self._fingerprints(targets))

    def release_waiters(self, feed_id: str) -> None:
        """Have all calls that wait for the feed decide again, in any process."""
        self.catalog.attempts.add(self.catalog.feed(feed_id), None)
        self._endings.append(Ending(feed_id, None))

    def set_claim(self, feed: Feed, claim: Claim | None) -> None:
        feed.claim = claim
        self.catalog.save(feed)

    def require_idle(self, feed: Feed) -> None:
        self._release_dead_claim(feed)
        if feed.claim:
            raise errors.still_running(feed.feed_id)

    def place(self, staged: Staged, owner: str) -> tuple[Content, str]:
        """Make it its object's plain file. Returns its content and its stamp."""
        content, stamp = staged.place(self._journal, owner)
        self.placed_a_file = True
        self.catalog.note_plain(content.name)
        return content, stamp

    def publish(self, feed: Feed, content: Content, origin: PublishedBy) -> bool:
        """Make `content` the newest version. False if it already is, as when a damaged file was repaired."""
        if feed.newest and feed.newest.content == content:
            return False
        if replaced := feed.newest:
            self.catalog.note_replaced(feed.feed_id, replaced)
            if not self.catalog.positions.needed(feed.feed_id, replaced.number):
                self.catalog.change_spare_mark(feed.feed_id, replaced, spare=True)
        feed.versions += 1
        feed.newest = Version(feed.versions, self.catalog.now, content, origin)
        feed.rolled_back = tuple(one for one in feed.rolled_back if one != content)
        self.catalog.add_version(feed.feed_id, feed.newest)
        self.catalog.positions.note_new_version(feed.feed_id)
        if replaced:
            retention.queue_for_packing(self.catalog, feed, replaced)
        return True

    def update_baseline(self, feed: Feed, part: str, shape: str | None, has_records: bool) -> None:
        assert feed.newest
        old = feed.baseline
        if has_records:
            feed.baseline = Baseline(part, feed.newest.content, shape)
        elif old and old.part != part:
            still_applies = not old.part or old.content == feed.newest.content
            feed.baseline = evolve(old, part=part) if still_applies else None

    def drop_held(self, feed: Feed) -> None:
        if feed.held:
            self.catalog.trash([feed.held.content.name])
        feed.held = None

    def end(self, feed: Feed, claim: Claim, outcome: Outcome, origin: PublishedBy = "download") -> None:
        self._announce(feed, claim, outcome, origin)
        feed.host = claim.host if claim.fingerprint else feed.host
        feed.last, feed.could_not_start = outcome.status, False
        if outcome.status["state"] == "failed" and outcome.error_code != DownloadCancelled.code:
            feed.failing_since = self.catalog.attempts.failing_since(feed) or outcome.status["date"]
            feed.streak, feed.last_failure = feed.streak + 1, outcome.status.copy()
        if origin == "download":
            self._note_trouble(feed, outcome.status)
        self.set_claim(feed, None)

    def _note_trouble(self, feed: Feed, final: Final) -> None:
        if alert := alerts.note(feed, final):
            self.alerts.append(alert)

    # The steps of a download

    def _update_without_download(self, feed: Feed, decision: Decision) -> None:
        """Store what the caller's settings have changed. `row_is_outdated` tells callers when this is needed."""
        settings, before = decision.spec.settings, evolve(feed)
        assert decision.outcome
        self._store_record_settings(feed, settings)
        if settings.configured and not feed.paused:
            feed.due_at = policy.due_at(decision.last_check, settings)
            if feed.could_not_start:  # the settings work again, so the feed is as its last download left it
                feed.last, feed.could_not_start = decision.outcome.status.copy(), False
                if feed.last["state"] == "failed":
                    feed.last_failure = feed.last.copy()
                elif feed.succeeded_at >= feed.check.checked_at:  # otherwise the cooldown is that of an `accept`
                    feed.end_streak()
                self._note_trouble(feed, feed.last)
        if feed != before:
            self.catalog.save(feed)

    def _store_record_settings(self, feed: Feed, settings: Settings) -> None:
        """With other settings a version has other records, so what importers have of the feed is outdated."""
        before, feed.record_settings = feed.record_settings, record_settings(feed, settings)
        if feed.newest and feed.record_settings != before:
            for position in self.catalog.positions.of_feed(feed.feed_id).values():
                self.catalog.positions.start_afresh(position)

    def _may_report(self, feed: Feed, claim: Claim) -> bool:
        """Whether the manager that has `claim` is the one to report on the feed's download."""
        stored = feed.claim
        if not stored or stored.download_id != claim.download_id:
            return False
        if stored.runner == claim.runner:
            return True
        # Once another manager has adopted a download, only that one reports. If it dies, the owner does again.
        is_owner = not claim.runner
        return is_owner and not self.catalog.alive(stored.runner)

    def _release_dead_claim(self, feed: Feed) -> None:
        if feed.claim and not self.catalog.is_live(feed.claim):
            self.abort(feed, errors.interrupted())
            self.found_dead_owner = True

    def _succeed(
        self, feed: Feed, spec: FetchSpec, claim: Claim, new: Content | None, stamp: str, result: AttemptResult
    ) -> Outcome:
        now, before = self.catalog.now, policy.valid_check(feed, claim.fingerprint, on_disk=True)
        changed = new is not None and self.publish(feed, new, "download")
        assert feed.newest
        self.update_baseline(
            feed, part_fingerprint(self.catalog, feed, spec.settings), result.shape, result.has_records
        )
        transferred_at, validators = before.transferred_at, before.validators
        if result.validators is not None:
            transferred_at, validators = now, result.validators
        feed.check = SourceCheck(
            claim.fingerprint,
            feed.newest.number,
            claim.download_id,
            began_at=claim.started_at,
            checked_at=now,
            transferred_at=transferred_at,
            validators=validators,
            stamp=stamp,
            moved_to=result.moved_to or "",
        )
        feed.due_at = policy.due_at(feed.check, spec.settings)
        self.drop_held(feed)
        if claim.forced and claim.host:
            self.catalog.host_pauses.end(claim.host)
        retention.prune(self.catalog, feed)
        outcome = policy.outcome(feed.feed_id, feed.check, feed.newest, spec.settings, changed)
        feed.succeeded_at = now
        if not outcome.error_code:
            feed.end_streak()
        self.end(feed, claim, outcome)
        return outcome

    def _hold(self, feed: Feed, spec: FetchSpec, claim: Claim, content: Content, result: AttemptResult) -> None:
        assert result.error
        now = self.catalog.now
        held_since = feed.held.date if feed.held and feed.held.content == content else now
        scheduled_at, cooldown = policy.waits_after(claim.started_at, spec.settings)
        self.drop_held(feed)
        feed.held = Held(
            content,
            claim.fingerprint,
            date=held_since,
            code=result.error.code,
            reason=result.error.fields(),
            validators=result.validators or {},
            transferred_at=now,
            part=part_fingerprint(self.catalog, feed, spec.settings),
            shape=result.shape,
            has_records=result.has_records,
            field=result.held_field,
            judged_by=judged_by(self.catalog, feed.record_settings),
            scheduled_at=scheduled_at,
            cooldown=cooldown,
        )

    def _fail(self, feed: Feed, spec: FetchSpec, claim: Claim, result: AttemptResult) -> None:
        """End a download with an error that counts against the source, and begin the back-off."""
        assert result.error
        check = policy.valid_check(feed, claim.fingerprint, newest_is_usable(self.objects, feed, spec))
        check = check if result.moved_to is None else evolve(check, moved_to=result.moved_to)
        now, failures, error = self.catalog.now, check.failures + 1, result.error
        wait = policy.backoff(failures, policy.cooldown(spec.settings), error.retry_after)
        error = retention.explained(self.catalog, error)
        outcome = Outcome.failed(feed.feed_id, claim.download_id, now, error, retry_at=now + wait if wait else 0)
        feed.check = evolve(check, failure=outcome, failures=failures, failed_at=now, retry_at=now + wait)
        feed.due_at = policy.due_at(check, spec.settings)
        if error.retry_after:
            self.catalog.host_pauses.begin(claim.host, min(error.retry_after, policy.LONGEST_RETRY_AFTER))
        self.end(feed, claim, outcome)

    def _end_damaged(self, feed: Feed, claim: Claim) -> None:
        """The row was damaged during the download. It stays as it is, but all who wait must hear of the end."""
        outcome = Outcome.failed(feed.feed_id, claim.download_id, self.catalog.now, damaged(feed.feed_id))
        self._announce(feed, claim, outcome)

    def _announce(self, feed: Feed, claim: Claim, outcome: Outcome, origin: PublishedBy = "download") -> None:
        """Tell other processes through the log, receivers through the outbox, and the actor through the endings."""
        duration = round(max(0.0, self.catalog.now - claim.started_at), 3)
        self.catalog.attempts.add(feed, outcome, duration, claim.bytes, origin)
        self.ended_downloads.append(EndedDownload(outcome, duration, claim.bytes))
        occasions = {ON_ACK, ON_DOWNLOAD, ON_VERSION} if outcome.changed else {ON_ACK, ON_DOWNLOAD}
        self._post(claim.targets, outcome, occasions)
        self._endings.append(Ending(feed.feed_id, outcome))

    def _fingerprints(self, targets: Mapping[bytes, str]) -> dict[str, str]:
        return {self.catalog.fingerprint(identity): occasion for identity, occasion in targets.items()}

    def _post(self, targets: Mapping[str, str], outcome: Outcome, occasions: set[str]) -> None:
        self.messages += [(target, outcome.status) for target, occasion in targets.items() if occasion in occasions]

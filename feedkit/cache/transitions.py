"""Every change to a feed's state: begin, finish, cancel, accept and forget. The actor has its commit thread run them.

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
from feedkit.cache.catalog import Catalog, damaged
from feedkit.cache.decisions import Decision, FetchSpec, decide, newest_is_usable, source_fingerprint
from feedkit.cache.files import folder
from feedkit.cache.files.objects import Objects
from feedkit.cache.files.staging import Staged
from feedkit.cache.outbox import ON_ACK, ON_DOWNLOAD, ON_VERSION, Outbox
from feedkit.errors import CacheError, DownloadCancelled, FeedError, VersionNotFound
from feedkit.feed_state import Baseline, Check, Claim, Content, Ending, Feed, Held, Outcome, Version
from feedkit.status import Final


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
    blameless: bool = False  # the error is not the source's, so it starts no back-off

    def discard(self) -> None:
        """Delete the staged file, unless it has been moved into the store."""
        if self.staged:
            self.staged.discard()


class Transitions:
    """The changes of one write transaction."""

    def __init__(self, catalog: Catalog, objects: Objects) -> None:
        self.catalog, self.objects = catalog, objects
        self.messages: list[tuple[str, Final]] = []  # for the outbox: the target, and the status to send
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
        Outbox(self.catalog).post(self.messages)
        if self.placed_a_file:  # a row must never name a file that a power cut could take back
            folder.sync_path(self.objects.folder.objects)

    def begin(self, spec: FetchSpec, owner: str, *, urgent: bool, remote: bool) -> Decision:
        """Decide, and claim the feed for `owner` if it is due."""
        feed = self.catalog.sound_feed(spec.feed_id)
        self._release_dead_claim(feed)
        decision = decide(self.catalog, self.objects, spec)
        if decision.outcome:
            self._post(self._fingerprints(spec.targets), decision.outcome, {ON_ACK})
        elif feed.claim:
            queued_elsewhere = feed.claim.queued and feed.claim.owner != owner
            if urgent and queued_elsewhere and not feed.claim.wanted:
                self.set_claim(feed, evolve(feed.claim, wanted=True))
        else:
            fingerprint, host = decision.check.fingerprint, spec.settings.location.host
            targets, now = self._fingerprints(spec.targets), self.catalog.now
            claim = Claim(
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
            self.set_claim(feed, claim)
            return evolve(decision, claim=claim)
        return decision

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
        claim = evolve(claim, bytes=received)
        retention.update_limits(feed, spec.settings)
        content, stamp = None, result.stamp
        if result.staged:
            try:
                retention.require_room(self.catalog, feed, result.staged.content, budget, publishing=not result.error)
                content, stamp = result.staged.place(claim.runner or claim.owner)
            except (CacheError, OSError) as error:
                explained = error if isinstance(error, CacheError) else self.objects.folder.error(error)
                if explained.transient:  # the actor tries the whole transaction again
                    raise
                self._fail(feed, spec, claim, explained)
                return
            self.placed_a_file = True
        if result.error:
            if content:
                self._hold(feed, spec, claim, content, result)
            self._fail(feed, spec, claim, result.error)
        elif self._succeed(feed, spec, claim, content, evolve(result, stamp=stamp)).changed:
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
            self._end(feed, claim, Outcome.failed(feed.feed_id, claim.download_id, self.catalog.now, error))

    def accept(self, feed_id: str, checksum: str | None, targets: Mapping[bytes, str], budget: int | None) -> Outcome:
        """Publish the held download; with a `checksum`, only if it has that one."""
        feed, now = self.catalog.sound_feed(feed_id), self.catalog.now
        self._require_idle(feed)
        held = feed.held
        if not held or not self.objects.present(held.content):
            raise VersionNotFound(f"feed {feed_id!r}: nothing is held, so there is nothing to accept", feed_id)
        if checksum is not None and checksum.lower() != held.content.checksum:
            problem = f"the held download has the checksum {held.content.checksum}, not {checksum!r:.40}"
            raise VersionNotFound(f"feed {feed_id!r}: {problem}; look at it again before you accept it", feed_id)
        retention.require_room(self.catalog, feed, held.content, budget, publishing=True)
        changed = self._publish(feed, held.content)
        assert feed.newest
        self._update_baseline(feed, held.source, held.shape, held.has_records)
        claim = Claim(next(self._new_ids), "", held.fingerprint, True, now, "", self._fingerprints(targets))
        number = feed.newest.number
        feed.check = Check(held.fingerprint, number, claim.download_id, now, held.transferred_at, held.validators)
        self._drop_held(feed)
        outcome = Outcome.finished(feed_id, claim.download_id, now, feed.newest, changed)
        retention.prune(self.catalog, feed)
        self._end(feed, claim, outcome)
        if changed:
            retention.make_room(self.catalog, budget)
        return outcome

    def forget(self, feed_id: str) -> None:
        """Drop all that is stored, also from a damaged row. The counters stay, so that no version id is reused."""
        feed = self.catalog.feed(feed_id)
        self._require_idle(feed)
        if not feed.stored:
            raise errors.nothing_stored(feed_id)
        blank = Feed(feed_id, versions=feed.versions, attempts=feed.attempts)
        self.catalog.replace_feed(blank, [], [])
        self.catalog.log(blank, None)  # for a waiter in another process that had not read the last attempt yet
        self._endings.append(Ending(feed_id, None))  # a damaged row may have hidden a download's claim

    def set_claim(self, feed: Feed, claim: Claim | None) -> None:
        feed.claim = claim
        self.catalog.save(feed)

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

    def _require_idle(self, feed: Feed) -> None:
        self._release_dead_claim(feed)
        if feed.claim:
            raise errors.still_running(feed.feed_id)

    def _release_dead_claim(self, feed: Feed) -> None:
        if feed.claim and not self.catalog.is_live(feed.claim):
            self.abort(feed, errors.interrupted())
            self.found_dead_owner = True

    def _succeed(
        self, feed: Feed, spec: FetchSpec, claim: Claim, new: Content | None, result: AttemptResult
    ) -> Outcome:
        now, before = self.catalog.now, policy.valid_check(feed, claim.fingerprint, on_disk=True)
        changed = new is not None and self._publish(feed, new)
        assert feed.newest
        self._update_baseline(feed, source_fingerprint(self.catalog, spec.settings), result.shape, result.has_records)
        transferred_at, validators = before.transferred_at, before.validators
        if result.validators is not None:
            transferred_at, validators = now, result.validators
        number = feed.newest.number
        feed.check = Check(claim.fingerprint, number, claim.download_id, now, transferred_at, validators, result.stamp)
        self._drop_held(feed)
        if claim.forced and claim.host:
            self.catalog.resume(claim.host)
        retention.prune(self.catalog, feed)
        outcome = policy.outcome(feed.feed_id, feed.check, feed.newest, spec.settings, changed)
        self._end(feed, claim, outcome)
        return outcome

    def _publish(self, feed: Feed, content: Content) -> bool:
        """Make `content` the newest version. False if it already is, as when a damaged file was repaired."""
        if feed.newest and feed.newest.content == content:
            return False
        if feed.newest:
            self.catalog.mark_replaced(feed.feed_id, feed.newest)
        feed.versions += 1
        feed.newest = Version(feed.versions, self.catalog.now, content)
        self.catalog.add_version(feed.feed_id, feed.newest)
        return True

    def _update_baseline(self, feed: Feed, source: str, shape: str | None, has_records: bool) -> None:
        assert feed.newest
        old = feed.baseline
        if has_records:
            feed.baseline = Baseline(source, feed.newest.content, shape)
        elif old and old.source != source:
            still_applies = not old.source or old.content == feed.newest.content
            feed.baseline = evolve(old, source=source) if still_applies else None

    def _hold(self, feed: Feed, spec: FetchSpec, claim: Claim, content: Content, result: AttemptResult) -> None:
        assert result.error
        now = self.catalog.now
        held_since = feed.held.date if feed.held and feed.held.content == content else now
        self._drop_held(feed)
        feed.held = Held(
            content,
            claim.fingerprint,
            date=held_since,
            code=result.error.code,
            reason=str(result.error),
            validators=result.validators or {},
            transferred_at=now,
            source=source_fingerprint(self.catalog, spec.settings),
            shape=result.shape,
            has_records=result.has_records,
        )

    def _drop_held(self, feed: Feed) -> None:
        if feed.held:
            self.catalog.trash([feed.held.content.name])
        feed.held = None

    def _fail(self, feed: Feed, spec: FetchSpec, claim: Claim, error: FeedError) -> None:
        """End a download with an error that counts against the source, and begin the back-off."""
        check = policy.valid_check(feed, claim.fingerprint, newest_is_usable(self.objects, feed, spec))
        now, failures = self.catalog.now, check.failures + 1
        wait = policy.backoff(failures, spec.settings.cooldown, error.retry_after)
        outcome = Outcome.failed(feed.feed_id, claim.download_id, now, error, retry_at=now + wait if wait else 0)
        feed.check = evolve(check, failure=outcome, failures=failures, failed_at=now, retry_at=now + wait)
        if error.retry_after:
            self.catalog.pause(claim.host, min(error.retry_after, policy.LONGEST_RETRY_AFTER))
        self._end(feed, claim, outcome)

    def _end(self, feed: Feed, claim: Claim, outcome: Outcome) -> None:
        feed.last = outcome.status
        if outcome.error_code is None:
            feed.streak = 0
        elif outcome.error_code != DownloadCancelled.code:
            feed.streak += 1
        self.set_claim(feed, None)
        self._announce(feed, claim, outcome)

    def _end_damaged(self, feed: Feed, claim: Claim) -> None:
        """The row was damaged during the download. It stays as it is, but all who wait must hear of the end."""
        outcome = Outcome.failed(feed.feed_id, claim.download_id, self.catalog.now, damaged(feed.feed_id))
        self._announce(feed, claim, outcome)

    def _announce(self, feed: Feed, claim: Claim, outcome: Outcome) -> None:
        """Tell other processes through the log, receivers through the outbox, and the actor through the endings."""
        duration = round(max(0.0, self.catalog.now - claim.started_at), 3)
        self.catalog.log(feed, outcome, duration, claim.bytes)
        occasions = {ON_ACK, ON_DOWNLOAD, ON_VERSION} if outcome.changed else {ON_ACK, ON_DOWNLOAD}
        self._post(claim.targets, outcome, occasions)
        self._endings.append(Ending(feed.feed_id, outcome))

    def _fingerprints(self, targets: Mapping[bytes, str]) -> dict[str, str]:
        return {self.catalog.fingerprint(identity): occasion for identity, occasion in targets.items()}

    def _post(self, targets: Mapping[str, str], outcome: Outcome, occasions: set[str]) -> None:
        self.messages += [(target, outcome.status) for target, occasion in targets.items() if occasion in occasions]

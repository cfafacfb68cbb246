"""What an operator asks for: accept, rollback, pause, resume and forget. The actor has its commit thread run them.

Many commands share one transaction. So a function that refuses its command raises before it changes anything.
"""

from __future__ import annotations

from collections.abc import Mapping

from feedkit import errors
from feedkit.cache import retention
from feedkit.cache.files.staging import Staged
from feedkit.cache.transitions import Transitions
from feedkit.errors import VersionNotFound
from feedkit.feed_state import Baseline, Claim, Feed, Outcome, SourceCheck
from feedkit.status import PublishedBy

Targets = Mapping[bytes, str]  # as in FetchSpec

MOST_ROLLED_BACK = 20  # contents that a feed remembers


def accept(changes: Transitions, feed_id: str, checksum: str | None, targets: Targets, budget: int | None) -> Outcome:
    """Publish the held download; with a `checksum`, only if it has that one."""
    catalog = changes.catalog
    feed = catalog.sound_feed(feed_id)
    changes.require_idle(feed)
    held = feed.held
    if not held or not changes.objects.present(held.content):
        raise VersionNotFound("nothing is held, so there is nothing to accept", feed_id)
    if checksum is not None and checksum.lower() != held.content.checksum:
        problem = f"the held download has the checksum {held.content.checksum}, not {checksum!r:.40}"
        raise VersionNotFound(problem, feed_id, advice="look at it again before you accept it")
    retention.require_room(catalog, feed, held.content, budget, publishing=True)
    changed = changes.publish(feed, held.content, "accept")
    assert feed.newest
    changes.update_baseline(feed, held.part, held.shape, held.has_records)
    changes.drop_held(feed)
    feed.trouble = "accepted" if feed.trouble == "held" else feed.trouble  # so that the next hold is told
    claim = changes.claim_without_download(targets)
    feed.check = SourceCheck(
        held.fingerprint,
        feed.newest.number,
        claim.download_id,
        began_at=held.transferred_at or catalog.now,
        checked_at=catalog.now,
        transferred_at=held.transferred_at,
        validators=held.validators,
    )
    feed.due_at = max(held.scheduled_at, catalog.now + held.cooldown)
    return _announce_version(changes, feed, claim, "accept", changed, budget)


def rollback(
    changes: Transitions,
    feed_id: str,
    number: int,
    newest: str | None,
    staged: Staged,
    owner: str,
    targets: Targets,
    budget: int | None,
) -> Outcome:
    """Publish that version's content again, and pause the feed; with `newest`, only if that still is the newest."""
    catalog = changes.catalog
    feed = catalog.sound_feed(feed_id)
    if newest is not None and feed.newest and newest.lower() != f"v{feed.newest.number}":
        problem = f"its newest version is v{feed.newest.number}, not {newest!r:.40}"
        advice = "look at it before you roll back" if newest[:1] in "vV" else "`newest` takes an id such as v2"
        raise VersionNotFound(problem, feed_id, advice=advice)
    catalog.flush()
    version = catalog.version(feed_id, number)
    if not version:
        raise VersionNotFound(f"v{number} is no longer stored", feed_id)
    retention.require_room(catalog, feed, version.content, budget, publishing=True, keeps_held=True)
    changes.place(staged, owner)
    pause(changes, feed_id)
    later = [one.content for one in catalog.versions(feed_id) if one.number > number]
    if changed := changes.publish(feed, version.content, "rollback"):
        rolled_back = [one for one in dict.fromkeys([*later, *feed.rolled_back]) if one != version.content]
        feed.rolled_back = tuple(rolled_back[:MOST_ROLLED_BACK])
        feed.baseline = Baseline(feed.baseline.part if feed.baseline else "", version.content, shape=None)
        # The validators are those of the content that was rolled back, so a 304 would say nothing about this version.
        feed.check, feed.due_at = SourceCheck(validators=feed.check.notes), catalog.now
        if feed.held and feed.held.content == version.content:
            changes.drop_held(feed)
    return _announce_version(changes, feed, changes.claim_without_download(targets), "rollback", changed, budget)


def _announce_version(
    changes: Transitions, feed: Feed, claim: Claim, origin: PublishedBy, changed: bool, budget: int | None
) -> Outcome:
    assert feed.newest
    outcome = Outcome.finished(feed.feed_id, claim.download_id, changes.catalog.now, feed.newest, changed)
    retention.prune(changes.catalog, feed)
    changes.end(feed, claim, outcome, origin)
    if changed:
        retention.make_room(changes.catalog, budget)
    return outcome


def pause(changes: Transitions, feed_id: str) -> None:
    changes.cancel(feed_id)
    feed = changes.catalog.sound_feed(feed_id)
    feed.paused = True
    changes.catalog.save(feed)


def resume(changes: Transitions, feed_id: str) -> None:
    feed = changes.catalog.sound_feed(feed_id)
    if feed.paused:
        feed.paused = False
        changes.catalog.save(feed)


def forget(changes: Transitions, feed_id: str) -> None:
    """Drop all that is stored, also from a damaged row. The counters stay, so that no version id is reused."""
    catalog = changes.catalog
    feed = catalog.feed(feed_id)
    changes.require_idle(feed)
    if not feed.stored:
        raise errors.nothing_stored(feed_id)
    catalog.replace_feed(Feed(feed_id, versions=feed.versions, attempts=feed.attempts), [], [], [])
    catalog.positions.reset(feed_id)
    # A waiter in another process may not have read the last attempt yet, and a damaged row may have hidden a claim.
    changes.release_waiters(feed_id)

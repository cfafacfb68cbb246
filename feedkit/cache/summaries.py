"""Builds the summaries that `list_feeds` and `status_download` return. It runs on the caller's thread."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from feedkit import errors, policy, status
from feedkit._util.lazy import load
from feedkit.cache.catalog.feeds import Catalog, damaged
from feedkit.cache.db.base import parts
from feedkit.cache.store import Store
from feedkit.feed_state import Brief, Feed, Outcome
from feedkit.status import Status, Summary

FEEDS_AT_ONCE = 1000  # in one transaction, so that a long list needs little memory


def summaries(store: Store, feed_ids: Sequence[str]) -> Iterator[Summary]:
    for page in parts(list(dict.fromkeys(feed_ids)), FEEDS_AT_ONCE):
        found, unowned = store.read(partial(_read, page))
        if unowned:  # an owner may have finished and left since the snapshot was taken, so look at those again
            found |= store.read(partial(_read, unowned))[0]
        yield from found.values()


def stored_feeds(store: Store) -> dict[str, Brief | None]:
    """Every stored feed by id, in no order. It is None if there is more to say than a Brief does."""
    load("feedkit.cache.catalog.briefs")
    found: dict[str, Brief | None] = {}
    after = ""
    while True:
        page, after = store.read(partial(Catalog.briefs, after=after, most=FEEDS_AT_ONCE))
        found |= page
        if not after:
            return found


def _read(feed_ids: Sequence[str], catalog: Catalog) -> tuple[dict[str, Summary], list[str]]:
    """The summaries by id, and the ids of the feeds whose claim has no living owner."""
    catalog.load(feed_ids)
    feeds = [catalog.feed(feed_id) for feed_id in feed_ids]
    unowned = [feed.feed_id for feed in feeds if feed.claim and not catalog.is_live(feed.claim)]
    return {feed.feed_id: _summary(catalog, feed) for feed in feeds}, unowned


def _summary(catalog: Catalog, feed: Feed) -> Summary:
    return {
        "feed_id": feed.feed_id,
        "status": _status(catalog, feed),
        "newest": feed.newest.entry(feed.feed_id) if feed.newest else None,
        "checked": status.date(feed.succeeded_at) if feed.newest and feed.succeeded_at else None,
        "failures": feed.streak,
        "held": feed.held is not None,
        "hold": feed.held.summary() if feed.held else None,
        "paused": feed.paused,
        "next_check": _next_check(feed, catalog.now),
        "failing_since": catalog.attempts.failing_since(feed),
        "last_failure": feed.last_failure,
        "host": (feed.claim.host if feed.claim else feed.host) or None,
        "moved": bool(feed.check.moved_to),
        "moved_to": feed.check.moved_to or None,
        "configured": None,
    }


def _next_check(feed: Feed, now: float) -> str | None:
    backed_off_until = feed.check.retry_at if feed.check.failure else 0
    due_at = backed_off_until if policy.backing_off(feed.check, now) else max(feed.due_at, backed_off_until)
    return status.date(math.ceil(due_at)) if due_at and not feed.paused else None


def _status(catalog: Catalog, feed: Feed) -> Status:
    if feed.damaged:
        return Outcome.failed(feed.feed_id, "", catalog.now, damaged(feed.feed_id)).status
    if claim := feed.claim:
        if catalog.is_live(claim):
            return claim.in_progress(feed.feed_id, catalog.now)
        return Outcome.failed(feed.feed_id, claim.download_id, claim.started_at, errors.interrupted()).status
    if not feed.last:
        return {"state": "never_fetched", "feed_id": feed.feed_id}
    if feed.last["state"] == "failed":
        feed.last.pop("retry_at", None)
        if policy.backing_off(feed.check, catalog.now):
            feed.last["retry_at"] = status.date(feed.check.retry_at)
    return feed.last

"""Which versions are deleted, and when: by a feed's `history` and `keep_for`, and by the cache's `max_cache_size`.

Without `history`, each version that was the newest in the last month stays too, as far as they fit into the room that
four plain ones take. That and the budget are applied again after packing, which settles what a version takes.

Only a spare version is ever deleted: one that is not its feed's newest, and that no reader needs. This runs on the
thread that has the write transaction.
"""

from __future__ import annotations

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.files.folder import DiskFull
from feedkit.errors import CacheError, FeedError
from feedkit.feed_state import Content, Feed, Version
from feedkit.settings.feed import Settings

DEFAULT_HISTORY = 5
MONTH = 30 * 86400
MOST_IN_A_MONTH = 1000
VERSIONS_AT_ONCE = 64  # how many of the oldest versions are looked at in one step


def update_limits(feed: Feed, settings: Settings) -> None:
    """Store the caller's limits with the feed. Only a limit that was given may lower a stored one."""
    if not settings.configured and feed.keep is not None:  # a call with only `uri=` knows nothing of this feed
        return
    feed.keep = settings.history or max(feed.keep or 0, DEFAULT_HISTORY)
    feed.keeps_month = not settings.history
    if settings.keep_for is not None:
        feed.keep_for = settings.keep_for


def prune(catalog: Catalog, feed: Feed) -> None:
    """Delete the versions that are too many and too old."""
    last_surplus = _last_surplus(feed)
    if not feed.keeps_month:
        _drop(catalog, feed, last_surplus)
    elif last_surplus > feed.pruned:
        catalog.drop_versions(feed.feed_id, last_surplus, published_ago=feed.keep_for, replaced_ago=MONTH)
        _drop(catalog, feed, min(last_surplus, feed.versions - MOST_IN_A_MONTH))


def prune_by_size(catalog: Catalog, feed: Feed) -> None:
    """For a feed that keeps a month: delete the versions for which the newer ones have left no room."""
    if not (feed.keeps_month and feed.newest and _last_surplus(feed) > feed.pruned):
        return
    catalog.flush()
    room, waiting_from = (DEFAULT_HISTORY - 1) * feed.newest.content.size, catalog.packs.waiting_from(feed.feed_id)
    counted = {feed.newest.content.name}
    for number, name, size in catalog.bytes_on_disk(feed.feed_id):
        if name not in counted and number < waiting_from:
            room -= size
        counted.add(name)
        if room < 0:
            _drop(catalog, feed, min(number, _last_surplus(feed)))
            catalog.save(feed)
            return


def _last_surplus(feed: Feed) -> int:
    """The number of the newest version that is beyond the feed's `history`."""
    return feed.versions - feed.keep if feed.keep else 0


def _drop(catalog: Catalog, feed: Feed, up_to: int) -> None:
    """Delete the spare versions up to this number, unless `keep_for` keeps them."""
    if up_to <= feed.pruned:
        return
    if feed.keep_for:
        catalog.drop_versions(feed.feed_id, up_to, published_ago=feed.keep_for)
    else:
        catalog.drop_versions(feed.feed_id, up_to)
        feed.pruned = up_to


def queue_for_packing(catalog: Catalog, feed: Feed, replaced: Version) -> None:
    """After a publish. A feed that has never been queued, as in a cache of format 2, is looked at from its start."""
    if feed.keep == 1 and not (feed.keep_for or catalog.positions.needed(feed.feed_id, replaced.number)):
        return  # it is pruned at once
    earlier = catalog.packs.queued(feed.feed_id)
    catalog.packs.queue(feed.feed_id, feed.queued_up_to + 1, replaced.content.size)
    feed.queued_up_to = replaced.number
    if earlier and catalog.packs.is_overdue(earlier):
        prune_by_size(catalog, feed)


def follow_readers(catalog: Catalog, feed: Feed, first: int, last: int) -> None:
    """After a position has changed: of the versions with these numbers, keep those that readers need; free the rest."""
    newest_number = feed.newest.number if feed.newest else feed.versions
    freed_one = False
    for version, was_spare in catalog.spare_marks(feed.feed_id, first, last).items():
        spare = version.number != newest_number and not catalog.positions.needed(feed.feed_id, version.number)
        if spare != was_spare:
            catalog.change_spare_mark(feed.feed_id, version, spare=spare)
            freed_one |= spare
    if freed_one and not feed.damaged:
        feed.pruned = 0
        prune(catalog, feed)
        if first <= _last_surplus(feed):
            prune_by_size(catalog, feed)
        catalog.save(feed)


def require_room(
    catalog: Catalog, feed: Feed, content: Content, budget: int | None, *, publishing: bool, keeps_held: bool = False
) -> None:
    """Raise CacheError unless the cache could keep to its budget with `content` published, or held, for the feed.

    The feed's held download is taken to go, unless `keeps_held`.
    """
    newest = feed.newest.content if feed.newest else None
    if budget is None or content == newest:
        return
    # The files that no budget may delete, as they would be afterwards.
    still_held = {
        one.held.content for one in catalog.feeds_with_held_download() if one.held and (keeps_held or one is not feed)
    }
    needed = catalog.usage().needed_bytes + _bytes_beyond_versions(catalog, still_held, needed_only=True)
    pack = catalog.packs.get(content.name)
    if content not in still_held and not (catalog.needed_uses(content.name) and (not pack or pack.has_plain)):
        needed += content.size
    becomes_spare = publishing and feed.newest and not catalog.positions.needed(feed.feed_id, feed.newest.number)
    if becomes_spare and newest and newest not in still_held and catalog.needed_uses(newest.name) == 1:
        needed -= newest.size
    if needed > budget:
        kept, advice = "the newest and held versions", "raise that or `forget` some feeds"
        if about_readers := _advice_about_readers(catalog):
            kept += " and those that readers need"
            advice = f"{about_readers}, or {advice}"
        raise CacheError(
            f"with this download, {kept} alone would take {needed} bytes, and `max_cache_size` is {budget}",
            advice=f"{advice}, then force a download or wait for the back-off",
        )


def explained(catalog: Catalog, error: FeedError) -> FeedError:
    """The error for a full disk names the readers for which versions are kept."""
    if isinstance(error, DiskFull) and (advice := _advice_about_readers(catalog)):
        return error.with_advice(f"versions are kept for readers, so {advice}")
    return error


def _advice_about_readers(catalog: Catalog) -> str:
    behind = [repr(lag["reader"]) for lag in catalog.positions.lags() if lag["behind"]]
    return f"let {', '.join(behind[:5])} catch up or use `forget_reader`" if behind else ""


def make_room(catalog: Catalog, budget: int | None) -> None:
    """After a publish that `require_room` allowed, or packing: delete the oldest versions until the cache fits."""
    if budget is None:
        return
    held = {feed.held.content for feed in catalog.feeds_with_held_download() if feed.held}
    while True:
        used = catalog.usage().all_bytes + _bytes_beyond_versions(catalog, held, needed_only=False)
        excess = used - budget - (catalog.packs.waiting_bytes() if used > budget else 0)
        if excess <= 0 or not _drop_oldest(catalog, excess):
            return


def _drop_oldest(catalog: Catalog, excess: int) -> int:
    """Delete versions whose sizes add up to `excess`, and count them. Less is freed if others share their files."""
    dropped = 0
    for feed_id, number, size in catalog.oldest_spare(VERSIONS_AT_ONCE):
        dropped += catalog.drop_versions(feed_id, number)
        excess -= size
        if excess <= 0:
            break
    return dropped


def _bytes_beyond_versions(catalog: Catalog, held: set[Content], *, needed_only: bool) -> int:
    """The size of these held files, apart from those that the catalog's totals count already."""
    counted = catalog.held_objects_with_version(needed_only=needed_only) if held else set()
    return sum(content.size for content in held if content.name not in counted)

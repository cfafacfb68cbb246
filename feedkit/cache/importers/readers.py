"""The rules by which a reader's position in a feed moves. Each runs in a transaction, on the reader's thread.

    register        the reader gets a position in each feed that it asks for
    take            one call of `updates` gets the feed for itself, with the version to import
    begin           the importer is about to get the first change that leads to that version
    finish          the importer has called `done`
    start_afresh    the importer's records may be wrong

Wherever a diff from `previous` could leave those records wrong, the next update has no `previous`.
A position keeps the versions that it names from being pruned (retention.py).
"""

from __future__ import annotations

from collections.abc import Collection

import attrs

from feedkit.cache import retention
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.catalog.positions import Reader
from feedkit.cache.versions.streams import HowToRead, how_to_read
from feedkit.feed_state import Position, Version


@attrs.frozen
class Subscription:
    """What a call of `updates` asks for."""

    reader: str
    feed_ids: frozenset[str] | None  # None for all feeds, also future ones
    every_version: bool


@attrs.frozen
class Taken:
    feed_id: str
    version: Version
    previous: Version | None
    diffed_by: tuple[str, ...]  # as in Position
    how_to_read: HowToRead  # a later change of the settings has the next update start afresh
    holder: str


def is_registered(catalog: Catalog, wanted: Subscription) -> bool:
    positions, name = catalog.positions, wanted.reader
    if name not in positions.readers():
        return False
    if wanted.feed_ids is None:
        is_alike = positions.readers()[name] == Reader(name, True, wanted.every_version)
        return is_alike and not (wanted.every_version and positions.skips_versions(name))
    return not _to_register(wanted, wanted.feed_ids, positions.modes(name, wanted.feed_ids))


def register(catalog: Catalog, wanted: Subscription) -> None:
    """The reader's positions in other feeds stay as they are, since another process may import those."""
    positions, name = catalog.positions, wanted.reader
    if wanted.feed_ids is None or name not in positions.readers():
        positions.save_reader(Reader(name, wanted.feed_ids is None, wanted.every_version))
    modes = positions.modes(name, wanted.feed_ids)
    feed_ids = _to_register(wanted, catalog.feed_ids() if wanted.feed_ids is None else wanted.feed_ids, modes)
    first_dates = catalog.first_dates(feed_ids)
    positions.load(feed_ids)
    for feed_id in feed_ids:
        position = positions.of_feed(feed_id).get(name) or Position(
            name, feed_id, False, since=first_dates.get(feed_id)
        )
        positions.save(attrs.evolve(position, every_version=wanted.every_version))
    if wanted.every_version:
        _follow_readers(catalog, feed_ids)


def _to_register(wanted: Subscription, feed_ids: Collection[str], modes: dict[str, bool]) -> list[str]:
    """A position gains `every_version` here. It loses that only in `finish`, so a mere look deletes nothing unread."""
    return [one for one in feed_ids if one not in modes or (wanted.every_version and not modes[one])]


def forget(catalog: Catalog, reader: str) -> None:
    feed_ids = catalog.positions.modes(reader, None)
    catalog.positions.drop_reader(reader)
    _follow_readers(catalog, feed_ids)


def free_feeds(catalog: Catalog, wanted: Subscription) -> list[tuple[float, str]]:
    """The feeds that wait for the reader and that nobody has taken, each with the time since which it waits."""
    waiting = catalog.positions.waiting(wanted.reader, wanted.feed_ids)
    return [(one.since, one.feed_id) for one in waiting if one.since is not None and not catalog.alive(one.holder)]


def take(catalog: Catalog, wanted: Subscription, feed_id: str, holder: str) -> Taken | None:
    """None if another process has taken or finished the feed meanwhile."""
    position = catalog.positions.of_feed(feed_id).get(wanted.reader)
    if not position or position.since is None or catalog.alive(position.holder):
        return None
    feed, first, last = catalog.feed(feed_id), position.previous, position.taken
    following = catalog.first_version(feed_id, position.finished + 1) if wanted.every_version else None
    version = following or feed.newest or catalog.version_before_newest(feed_id, 0)  # the feed's row may be damaged
    if not version or not (version.number > position.finished or position.afresh or position.taken):
        return None
    # A price may have gone from 10 to 12 in the unfinished diff, and back since. No diff from `previous` would tell.
    if position.afresh or position.unfinished not in (0, version.number):
        position.previous, position.unfinished, position.afresh = 0, 0, False
    position.holder, position.taken = holder, version.number
    catalog.positions.save(position)
    if (
        first or last or position.every_version or version != feed.newest
    ):  # otherwise only the newest is concerned, which stays anyway
        retention.follow_readers(catalog, feed, first, max(last, version.number))
    previous = catalog.version(feed_id, position.previous) if position.previous else None
    return Taken(feed_id, version, previous, position.diffed_by, how_to_read(feed), holder)


def begin(catalog: Catalog, position: Position) -> None:
    position.unfinished = position.taken
    catalog.positions.save(position)


def start_afresh(catalog: Catalog, reader: str, feed_id: str) -> None:
    if (position := catalog.positions.of_feed(feed_id).get(reader)) and catalog.feed(feed_id).newest:
        catalog.positions.start_afresh(position)


def drop_previous(catalog: Catalog, position: Position) -> None:
    """For the update that has the feed, and any that repeats it."""
    dropped, position.previous = position.previous, 0
    catalog.positions.save(position)
    retention.follow_readers(catalog, catalog.feed(position.feed_id), dropped, dropped)


def finish(
    catalog: Catalog, position: Position, wanted: Subscription, number: int, diffed_by: tuple[str, ...] | None
) -> None:
    """`diffed_by` is None if the version is skipped. Nobody knows then which records the importer has."""
    feed_id, first, had_every_version = position.feed_id, position.previous, position.every_version
    following = catalog.first_version(feed_id, number + 1)
    position.holder, position.taken, position.unfinished = "", 0, 0
    position.finished, position.every_version = number, wanted.every_version
    position.previous, position.diffed_by = (0, ()) if diffed_by is None else (number, diffed_by)
    position.since = following.date if following else catalog.now if position.afresh else None
    catalog.positions.save(position)
    if first or following or had_every_version:  # as in `take`
        retention.follow_readers(catalog, catalog.feed(feed_id), first, number)


def _follow_readers(catalog: Catalog, feed_ids: Collection[str]) -> None:
    catalog.load(feed_ids)
    catalog.positions.load(feed_ids)
    for feed in map(catalog.feed, feed_ids):
        retention.follow_readers(catalog, feed, 0, feed.versions)

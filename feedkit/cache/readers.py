"""The rules by which a reader's position in a feed moves. Each runs in a transaction, on the reader's thread.

    register    the reader gets a position in each feed that it asks for
    take        one call of `updates` gets the feed for itself, with the version to import
    begin       the importer is about to get the first change that leads to that version
    finish      the importer has called `done`

A position keeps the versions that it names from being pruned (retention.py).
"""

from __future__ import annotations

from collections.abc import Collection

import attrs

from feedkit.cache import retention
from feedkit.cache.catalog import Catalog
from feedkit.cache.positions import Reader
from feedkit.errors import VersionNotFound
from feedkit.feed_state import Position, Version


@attrs.frozen
class Subscription:
    """What a call of `updates` asks for."""

    reader: str
    feed_ids: frozenset[str] | None  # None for all feeds, also future ones
    every_version: bool


@attrs.frozen
class Taken:
    version: Version
    previous: Version | None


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
    version = catalog.first_version(feed_id, position.finished + 1)
    if not version:
        return None
    if not wanted.every_version:
        version = catalog.versions(feed_id)[0]
    catalog.positions.save(attrs.evolve(position, holder=holder, taken=version.number))
    retention.follow_readers(catalog, catalog.feed(feed_id), position.finished, max(version.number, position.taken))
    return Taken(version, catalog.version(feed_id, position.finished))


def other_starts(catalog: Catalog, reader: str, feed_id: str, taken: Taken) -> list[int]:
    """The versions, beside the update's own two, from which the importer may have records."""
    if not (position := catalog.positions.of_feed(feed_id).get(reader)):
        return []
    if position.finished > taken.version.number:
        raise taken_over(feed_id)
    own = {taken.version.number, taken.previous.number if taken.previous else 0}
    return [number for number in sorted({position.finished, *position.begun} - own) if catalog.version(feed_id, number)]


def taken_over(feed_id: str) -> VersionNotFound:
    return VersionNotFound(f"feed {feed_id!r}: a later call of `updates` has taken over from this update", feed_id)


def begin(catalog: Catalog, reader: str, feed_id: str, number: int) -> None:
    position = catalog.positions.of_feed(feed_id).get(reader)
    if position and number not in (position.finished, *position.begun):
        catalog.positions.save(attrs.evolve(position, begun=(*position.begun, number)))
        retention.follow_readers(catalog, catalog.feed(feed_id), number, number)


def finish(catalog: Catalog, wanted: Subscription, feed_id: str, number: int, holder: str) -> float | None:
    """Returns the time since which the feed's next version waits, if it has one."""
    if not (position := catalog.positions.of_feed(feed_id).get(wanted.reader)):
        return None
    first, last = position.finished, max((number, position.taken, *position.begun))
    if position.holder == holder or not catalog.alive(position.holder):
        position.holder, position.taken = "", 0
    if number > position.finished:
        following = catalog.first_version(feed_id, number + 1)
        position.finished, position.since = number, following.date if following else None
        position.every_version = wanted.every_version
        position.begun = tuple(one for one in position.begun if one > number)
    catalog.positions.save(position)
    retention.follow_readers(catalog, catalog.feed(feed_id), first, last)
    return position.since


def _follow_readers(catalog: Catalog, feed_ids: Collection[str]) -> None:
    catalog.load(feed_ids)
    catalog.positions.load(feed_ids)
    for feed in map(catalog.feed, feed_ids):
        retention.follow_readers(catalog, feed, 0, feed.versions)

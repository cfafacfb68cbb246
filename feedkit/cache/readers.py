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
    positions = catalog.positions
    if not (reader := positions.readers().get(wanted.reader)):
        return False
    if wanted.feed_ids is None:
        is_alike = reader == Reader(wanted.reader, True, wanted.every_version)
        return is_alike and not positions.has_other_mode(wanted.reader, wanted.every_version)
    modes = positions.modes(wanted.reader)
    return all(modes.get(feed_id) == wanted.every_version for feed_id in wanted.feed_ids)


def register(catalog: Catalog, wanted: Subscription) -> None:
    """The reader's positions in other feeds stay as they are, since another process may import those."""
    positions, name = catalog.positions, wanted.reader
    if wanted.feed_ids is None or name not in positions.readers():
        positions.save_reader(Reader(name, wanted.feed_ids is None, wanted.every_version))
    modes, first_dates = positions.modes(name), catalog.first_dates()
    feed_ids = {*modes, *first_dates} if wanted.feed_ids is None else wanted.feed_ids
    changing = [feed_id for feed_id in feed_ids if modes.get(feed_id) != wanted.every_version]
    positions.load(changing)
    for feed_id in changing:
        position = positions.of_feed(feed_id).get(name) or Position(
            name, feed_id, False, since=first_dates.get(feed_id)
        )
        positions.save(attrs.evolve(position, every_version=wanted.every_version))
    _follow_readers(catalog, [feed_id for feed_id in changing if wanted.every_version or feed_id in modes])


def forget(catalog: Catalog, reader: str) -> None:
    feed_ids = catalog.positions.modes(reader)
    catalog.positions.drop_reader(reader)
    _follow_readers(catalog, feed_ids)


def free_feeds(catalog: Catalog, wanted: Subscription) -> list[tuple[float, str]]:
    """The feeds that wait for the reader and that nobody has taken, each with the time since which it waits."""
    waiting = catalog.positions.waiting(wanted.reader)
    asked_for = [one for one in waiting if wanted.feed_ids is None or one.feed_id in wanted.feed_ids]
    return [(one.since, one.feed_id) for one in asked_for if one.since is not None and not catalog.alive(one.holder)]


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
    retention.follow_readers(catalog, catalog.feed(feed_id), max(version.number, position.taken))
    return Taken(version, catalog.version(feed_id, position.finished))


def other_starts(catalog: Catalog, reader: str, feed_id: str, taken: Taken) -> list[int]:
    """The versions, beside the update's own two, from which the importer may have records."""
    if not (position := catalog.positions.of_feed(feed_id).get(reader)):
        return []
    own = {taken.version.number, taken.previous.number if taken.previous else 0}
    return [number for number in sorted({position.finished, *position.begun} - own) if catalog.version(feed_id, number)]


def begin(catalog: Catalog, reader: str, feed_id: str, number: int) -> None:
    position = catalog.positions.of_feed(feed_id).get(reader)
    if position and number not in (position.finished, *position.begun):
        catalog.positions.save(attrs.evolve(position, begun=(*position.begun, number)))
        retention.follow_readers(catalog, catalog.feed(feed_id), number)


def finish(catalog: Catalog, reader: str, feed_id: str, number: int, holder: str) -> float | None:
    """Returns the time since which the feed's next version waits, if it has one."""
    if not (position := catalog.positions.of_feed(feed_id).get(reader)):
        return None
    up_to = max((number, position.taken, *position.begun))
    if position.holder == holder or not catalog.alive(position.holder):
        position.holder, position.taken = "", 0
    if number > position.finished:
        following = catalog.first_version(feed_id, number + 1)
        position.finished, position.since = number, following.date if following else None
        position.begun = tuple(one for one in position.begun if one > number)
    catalog.positions.save(position)
    retention.follow_readers(catalog, catalog.feed(feed_id), up_to)
    return position.since


def _follow_readers(catalog: Catalog, feed_ids: Collection[str]) -> None:
    catalog.load(feed_ids)
    catalog.positions.load(feed_ids)
    for feed in map(catalog.feed, feed_ids):
        retention.follow_readers(catalog, feed, feed.versions)

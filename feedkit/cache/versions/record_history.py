"""Follows one record through a feed's stored versions. It runs on the caller's thread."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import closing
from typing import BinaryIO

from feedkit import status
from feedkit._util.threads import Checkpoint
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.files.chains import ChainReader, Unusable
from feedkit.cache.store import Store
from feedkit.cache.versions.streams import HowToRead, how_to_read, open_version
from feedkit.errors import ConfigError, VersionNotFound
from feedkit.feed_state import Version
from feedkit.records import keys
from feedkit.records.description import with_suggested_encoding
from feedkit.records.formats.base import Record
from feedkit.records.limits import UnreadableRecords
from feedkit.records.lookup import find_record, require_keys
from feedkit.records.reading import Reading, resolve
from feedkit.records.settings import RecordSettings
from feedkit.records.text import FeedFile
from feedkit.status import RecordChange

log = logging.getLogger("feedkit")


def record_history(
    store: Store,
    feed_id: str,
    key: object,
    since: float,
    checkpoint: Checkpoint = lambda: None,
    for_people: RecordSettings | None = None,
) -> Iterator[RecordChange]:
    """The versions are read newest first, since each packed one needs the next.

    Settings `for_people` take the place of the feed's, and a missing encoding is then guessed.
    """

    def look_up(catalog: Catalog) -> tuple[list[Version], HowToRead]:
        return catalog.versions(feed_id), how_to_read(catalog.sound_feed(feed_id))

    versions, (settings, usual) = store.read(look_up)
    settings = for_people or settings
    if not versions:
        return iter(())
    parts, ignored = _parts(key, settings, feed_id), settings.ignored

    def read(file: FeedFile) -> Reading:
        return resolve(file, with_suggested_encoding(file, settings) if for_people else settings, usual)

    changes: list[RecordChange] = []
    later: tuple[Version, Record | None] | None = None  # the last version that was read, with its record
    with closing(store.objects.chain_reader(checkpoint)) as chains:
        for version in versions:
            if later and later[0].date < since:
                break
            try:
                with (
                    _open(store, chains, feed_id, version) as file,
                    closing(read(FeedFile(file, checkpoint))) as reading,
                ):
                    record = find_record(reading, parts, is_quick=True)
                    if record is None and (not later or later[1] is not None):  # before it counts as gone
                        record = find_record(reading, parts, is_quick=False)
                    if record is None:
                        require_keys(reading)
            except VersionNotFound:  # pruned meanwhile
                continue
            except UnreadableRecords as error:
                log.warning(
                    "feed %r: v%d is left out, as it can't be read as records: %s", feed_id, version.number, error
                )
                continue
            if later and not keys.is_same(keys.without(record, ignored), keys.without(later[1], ignored)):
                changes.append(_change(later[0], record, later[1]))
            later = version, record
    if later and later[1] is not None and later[0].date >= since:
        changes.append(_change(later[0], None, later[1]))
    return iter(changes[::-1])


def _open(store: Store, chains: ChainReader, feed_id: str, version: Version) -> BinaryIO:
    try:
        return store.objects.open_verified(version.content, chains)
    except (Unusable, OSError):  # this tells pruning from damage, and explains the latter
        return open_version(store, feed_id, f"v{version.number}")


def _parts(key: object, settings: RecordSettings, feed_id: str) -> list[object]:
    """A value for each of the key's fields."""
    if not (fields := settings.key_fields):
        advice = "set `key` to the field that identifies a record, and check the feed once"
        raise ConfigError("it has no key, so a record can't be followed", feed_id, advice=advice, setting="key")
    parts = list(key) if isinstance(key, list | tuple) else [key]
    if len(parts) != len(fields) or not all(part is None or isinstance(part, str | int | float) for part in parts):
        advice = "give a text or number for each"
        raise ConfigError(f"its key has the fields {', '.join(map(repr, fields))}", feed_id, advice=advice)
    return parts


def _change(version: Version, old: Record | None, new: Record | None) -> RecordChange:
    return {
        "version": f"v{version.number}",
        "date": status.date(version.date),
        "change": "added" if old is None else "removed" if new is None else "changed",
        "old": old,
        "new": new,
    }

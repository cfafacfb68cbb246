"""Compares two stored versions of a feed, record by record. It runs on the thread that calls or iterates.

This module finds and opens the versions; records/diff.py does the comparing.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import attrs

from feedkit._util.threads import Checkpoint
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.store import Store
from feedkit.cache.versions import streams
from feedkit.cache.versions.streams import History
from feedkit.errors import CacheError, InvalidContent
from feedkit.records.description import left_out_by_key, with_suggested_encoding
from feedkit.records.diff import Diff, LeftOut, UnreadableSide
from feedkit.records.key_guess import guess_key
from feedkit.records.keys import changed_fields, without
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reading import Reading, resolve
from feedkit.records.settings import Envelope, KeySetting, RecordSettings
from feedkit.records.spill import NEW, OLD
from feedkit.records.text import FeedFile
from feedkit.settings import values
from feedkit.settings.feed import checked
from feedkit.status import Change, HistoryEntry

KeyArgument = str | Sequence[str] | None

log = logging.getLogger("feedkit")

KINDS = "added", "changed", "removed"
MOST_COUNTED_FIELDS = 1000


@attrs.frozen(kw_only=True)
class Overview:
    """A diff in short, for people."""

    old: HistoryEntry | None
    new: HistoryEntry
    key: KeySetting | None
    key_is_guessed: bool
    guessed_encoding: str | None  # if a version could not be decoded without a guess
    ignored_fields: tuple[str, ...]
    left_out: LeftOut
    unread_lists: list[str]
    records_before: int
    records_after: int
    added: int
    changed: int
    removed: int
    fields: Mapping[str, int]  # in how many changed records each field differs, the most frequent first
    samples: Mapping[str, list[Change]]  # the first changes of each of KINDS


def diff(store: Store, feed_id: str, old: History | None, new: History, key: KeyArgument) -> Iterator[Change]:
    """`old` and `new` are looked up at once, in one snapshot. Their files are opened when the iteration begins."""
    return changes(store, look_up(store, feed_id, old, new, key))


def changes(store: Store, pair: VersionPair) -> Iterator[Change]:
    with opened(store, pair) as (before, after), closing(Diff(before, after)) as found:
        found.compare()
        if found.left_out.count:
            log.warning("feed %r: in %s, %s", pair.new["feed_id"], streams.name_of(pair.new), found.left_out)
        yield from found.changes()


def is_readable(store: Store, entry: HistoryEntry, how_to_read: streams.HowToRead) -> bool:
    """Whether a diff can read that version's records. It takes a pass over them."""
    with suppress(InvalidContent), opened(store, VersionPair(None, entry, *how_to_read)) as (_, reading):
        left_out_by_key(reading)
        return True
    return False


def with_key(settings: RecordSettings, key: KeyArgument) -> RecordSettings:
    """Raises ConfigError."""
    return settings if key is None else attrs.evolve(settings, key=checked("key", lambda: values.key(key)))


@contextmanager
def for_people(
    store: Store, pair: VersionPair, checkpoint: Checkpoint
) -> Iterator[tuple[Diff, Reading, RecordSettings]]:
    """A diff that guesses a missing key and encoding, with the new version's records, and the settings it has used."""
    with opened(store, pair, checkpoint, may_guess_encoding=True) as (before, after):
        key = pair.settings.key or guess_key([before, after] if before else [after])
        guessed = {one.settings.encoding for one in (before, after) if one} - {pair.settings.encoding}
        old, new = (one and one.with_settings(attrs.evolve(one.settings, key=key)) for one in (before, after))
        assert new
        with closing(Diff(old, new)) as found:
            found.compare()
            encoding = min(filter(None, guessed), default=pair.settings.encoding)
            yield found, after, attrs.evolve(pair.settings, key=key, encoding=encoding)


def overview(store: Store, pair: VersionPair, *, samples: int = 5, checkpoint: Checkpoint = lambda: None) -> Overview:
    """Raises as `FeedCache.diff` does. `checkpoint` is called now and then, and may raise to cancel."""
    counts: Counter[str] = Counter()
    fields: Counter[str] = Counter()
    first_changes: dict[str, list[Change]] = {kind: [] for kind in KINDS}
    ignored = pair.settings.ignored
    with for_people(store, pair, checkpoint) as (found, after, settings):
        for change in found.changes():
            counts[change["change"]] += 1
            if counts[change["change"]] <= samples:
                first_changes[change["change"]].append(change)
            if change["old"] and change["new"]:
                names = changed_fields(without(change["old"], ignored), without(change["new"], ignored))
                fields.update(name for name in names if name in fields or len(fields) < MOST_COUNTED_FIELDS)
        return Overview(
            old=pair.old,
            new=pair.new,
            key=settings.key,
            key_is_guessed=settings.key != pair.settings.key,
            guessed_encoding=None if settings.encoding == pair.settings.encoding else settings.encoding,
            records_before=found.counts[OLD],
            records_after=found.counts[NEW],
            ignored_fields=ignored,
            left_out=found.left_out,
            unread_lists=after.format.unread_lists(),
            added=counts["added"],
            changed=counts["changed"],
            removed=counts["removed"],
            fields=dict(fields.most_common()),
            samples=first_changes,
        )


def unread_lists(store: Store, feed_id: str, version: History) -> list[str]:
    with opened(store, look_up(store, feed_id, None, version, None)) as (_, reading):
        return reading.format.unread_lists()


@attrs.frozen
class VersionPair:
    old: HistoryEntry | None
    new: HistoryEntry
    settings: RecordSettings
    usual: Envelope | None


def look_up(store: Store, feed_id: str, old: History | None, new: History, key: KeyArgument) -> VersionPair:
    def read(catalog: Catalog) -> VersionPair:
        settings, usual = streams.how_to_read(catalog.sound_feed(feed_id))  # a damaged row would have lost the key
        return VersionPair(
            old=None if old is None else streams.find(catalog, feed_id, old)[1],
            new=streams.find(catalog, feed_id, new)[1],
            settings=with_key(settings, key),
            usual=usual,
        )

    return store.read(read)


@contextmanager
def opened(
    store: Store, pair: VersionPair, checkpoint: Checkpoint = lambda: None, *, may_guess_encoding: bool = False
) -> Iterator[tuple[Reading | None, Reading]]:
    """The old and the new version's records. Errors from reading them become the public ones."""
    feed_id, entries = pair.new["feed_id"], {OLD: pair.old, NEW: pair.new}
    with ExitStack() as cleanup:
        # Both are opened before either is read, as an open file can't be lost to pruning.
        files = {
            side: cleanup.enter_context(streams.open_entry(store, entry)) for side, entry in entries.items() if entry
        }

        def reading_of(side: int) -> Reading:
            file = FeedFile(files[side], checkpoint)
            settings = with_suggested_encoding(file, pair.settings) if may_guess_encoding else pair.settings
            try:
                return cleanup.enter_context(closing(resolve(file, settings, pair.usual)))
            except UnreadableRecords as error:
                raise UnreadableSide(side, error) from None

        try:
            new = reading_of(NEW)
            yield reading_of(OLD) if pair.old else None, new
        except UnreadableSide as error:
            raise streams.unreadable(feed_id, streams.name_of(files[error.side].version), error) from None
        except UnreadableRecords as error:  # from what the caller does with the new version
            raise streams.unreadable(feed_id, streams.name_of(pair.new), error) from None
        except OSError as error:
            advice = "a large diff needs room in the temporary folder, which TMPDIR can change"
            raise CacheError(f"the diff failed ({error.strerror})", feed_id, advice=advice) from error

"""Compares two stored versions of a feed, record by record. It runs on the thread that calls or iterates.

This module finds and opens the versions; records/diff/changes.py does the comparing.
"""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

import attrs

from feedkit.cache import streams
from feedkit.cache.catalog import Catalog
from feedkit.cache.store import Store
from feedkit.errors import CacheError, InvalidContent
from feedkit.records.diff.changes import changes
from feedkit.records.diff.key_guess import guess_key
from feedkit.records.diff.keys import changed_fields
from feedkit.records.diff.record_file import RecordFile, UnreadableFile
from feedkit.records.shape import Shape
from feedkit.records.text import Checkpoint
from feedkit.settings import values
from feedkit.settings.feed import checked
from feedkit.status import Change, HistoryEntry

KINDS = "added", "changed", "removed"
MOST_COUNTED_FIELDS = 1000


@attrs.frozen(kw_only=True)
class Overview:
    """A diff in short, for people."""

    old: HistoryEntry | None
    new: HistoryEntry
    key: str | None
    key_is_guessed: bool
    records_before: int
    records_after: int
    added: int
    changed: int
    removed: int
    fields: Mapping[str, int]  # in how many changed records each field differs, the most frequent first
    samples: Mapping[str, list[Change]]  # the first changes of each of KINDS


def diff(store: Store, feed_id: str, old: int | str | None, new: int | str, key: str | None) -> Iterator[Change]:
    """`old` and `new` are looked up at once, in one snapshot. Their files are opened when the iteration begins."""
    pair = _look_up(store, feed_id, old, new, key)

    def iterate() -> Iterator[Change]:
        with _opened(store, pair, lambda: None) as (before, after):
            yield from changes(before, after, pair.key)

    return iterate()


def overview(
    store: Store,
    feed_id: str,
    old: int | str | None,
    new: int | str,
    key: str | None = None,
    *,
    samples: int = 5,
    checkpoint: Checkpoint = lambda: None,
) -> Overview:
    """Raises as `FeedCache.diff` does. `checkpoint` is called now and then, and may raise to cancel."""
    pair = _look_up(store, feed_id, old, new, key)
    counts: Counter[str] = Counter()
    fields: Counter[str] = Counter()
    first_changes: dict[str, list[Change]] = {kind: [] for kind in KINDS}
    with _opened(store, pair, checkpoint) as (before, after):
        key = pair.key or guess_key([before, after] if before else [after], checkpoint)
        for change in changes(before, after, key, checkpoint):
            counts[change["change"]] += 1
            if counts[change["change"]] <= samples:
                first_changes[change["change"]].append(change)
            if change["old"] and change["new"]:
                names = changed_fields(change["old"], change["new"])
                fields.update(name for name in names if name in fields or len(fields) < MOST_COUNTED_FIELDS)
    return Overview(
        old=pair.old,
        new=pair.new,
        key=key,
        key_is_guessed=key != pair.key,
        records_before=before.count if before else 0,
        records_after=after.count,
        added=counts["added"],
        changed=counts["changed"],
        removed=counts["removed"],
        fields=dict(fields.most_common()),
        samples=first_changes,
    )


@attrs.frozen
class _VersionPair:
    old: HistoryEntry | None
    new: HistoryEntry
    key: str | None
    encoding: str | None
    usual_shape: Shape | None


def _look_up(store: Store, feed_id: str, old: int | str | None, new: int | str, key: str | None) -> _VersionPair:
    if key is not None:
        checked("key", lambda: values.field_name(key))

    def read(catalog: Catalog) -> _VersionPair:
        feed = catalog.sound_feed(feed_id)  # a damaged row would have lost the key
        return _VersionPair(
            old=None if old is None else streams.find(catalog, feed_id, old)[1],
            new=streams.find(catalog, feed_id, new)[1],
            key=key or feed.key,
            encoding=feed.encoding,
            usual_shape=Shape.from_json(feed.baseline.shape) if feed.baseline else None,
        )

    return store.read(read)


@contextmanager
def _opened(store: Store, pair: _VersionPair, checkpoint: Checkpoint) -> Iterator[tuple[RecordFile | None, RecordFile]]:
    """The old and the new version's records. Errors from reading them become the public ones."""
    feed_id = pair.new["feed_id"]
    with ExitStack() as cleanup:

        def stream_of(entry: HistoryEntry) -> streams.FeedStream:
            return cleanup.enter_context(streams.open_entry(store, entry))

        def records_of(stream: streams.FeedStream) -> RecordFile:
            name = streams.name_of(stream.version)
            records = RecordFile(
                stream, name, key=pair.key, encoding=pair.encoding, usual=pair.usual_shape, checkpoint=checkpoint
            )
            return cleanup.enter_context(closing(records))

        # Both are opened before either is read, as an open file can't be lost to pruning.
        old, new = stream_of(pair.old) if pair.old else None, stream_of(pair.new)
        try:
            yield records_of(old) if old else None, records_of(new)
        except UnreadableFile as error:
            raise InvalidContent(f"feed {feed_id!r}: {error}", feed_id) from None
        except OSError as error:
            advice = f"a large diff needs room in {tempfile.tempdir or 'a temporary folder'}, which TMPDIR can change"
            raise CacheError(f"feed {feed_id!r}: the diff failed ({error.strerror}); {advice}", feed_id) from error

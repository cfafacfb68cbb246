"""Works out what a person needs to judge a file: its first lines, and how its records differ from an earlier one's.

`compare` reads both files whole, so it runs on a thread of comparisons.py. The rest runs on the request thread.
All results are cut to a size that is fit to show and to keep in memory.
"""

from __future__ import annotations

import codecs
import hashlib
import itertools
import json
from collections.abc import Mapping
from contextlib import suppress

import attrs

from feedkit import FeedCache, FeedError, HistoryEntry, InvalidContent
from feedkit._util import display
from feedkit.cache import diffs
from feedkit.cache.streams import open_entry
from feedkit.records.diff.description import describe
from feedkit.records.diff.keys import changed_fields
from feedkit.records.formats import syntax_of
from feedkit.records.shape import Record
from feedkit.records.text import Checkpoint, wide_codec
from feedkit.status import Change

FIRST_BYTES, FIRST_LINES = 2048, 10
MOST_FIELDS = 12
LONGEST_VALUE = 120
BEFORE_DIFFERENCE = 30  # characters of a long value that are shown before the first one that changed


@attrs.frozen
class FilePair:
    """A version or the held download, and the version to compare it with."""

    old: HistoryEntry | None
    new: HistoryEntry
    key_field: str | None  # the feed's settings
    encoding: str | None

    @property
    def key(self) -> str:
        """The same for all pairs that have the same findings."""
        contents = self.old and self.old["checksum"], self.new["checksum"]
        identity = ascii((self.new["feed_id"], contents, self.key_field, self.encoding))
        return hashlib.blake2s(identity.encode(), digest_size=12).hexdigest()

    @property
    def size(self) -> int:
        return self.new["size"] + (self.old["size"] if self.old else 0)


@attrs.frozen
class SampleTable:
    columns: list[str]
    rows: list[list[str]]


@attrs.frozen(kw_only=True)
class PairFindings:
    """With a `problem`, they have at most the numbers of records."""

    problem: str | None = None
    records_before: int | None = None
    records_after: int | None = None
    key_field: str | None = None
    key_is_guessed: bool = False
    counts: Mapping[str, int] = {}  # by the kind of change
    samples: Mapping[str, SampleTable] = {}
    changed_fields: Mapping[str, int] = {}


def file_pair(cache: FeedCache, old: HistoryEntry | None, new: HistoryEntry) -> FilePair:
    feed = cache.store.read(lambda catalog: catalog.feed(new["feed_id"]))
    return FilePair(old, new, feed.key, feed.encoding)


def first_lines(cache: FeedCache, pair: FilePair) -> list[str] | None:
    """The start of the new file, or None if it is binary. Raises VersionNotFound or CacheError."""
    with open_entry(cache.store, pair.new) as stream:
        start = stream.read(FIRST_BYTES)
    text = _decoded(start, pair.encoding)
    is_markup = text.lstrip().startswith("<")  # a web page has no records, but can be read
    if syntax_of(text.encode(errors="replace")) == "opaque" and not is_markup:
        return None
    return ["\t".join(map(display.plain, line.split("\t"))) for line in text.splitlines()[:FIRST_LINES]]


def _decoded(start: bytes, encoding: str | None) -> str:
    with suppress(UnicodeError):  # an incremental decoder allows for a last character that is cut in two
        return codecs.getincrementaldecoder(wide_codec(start) or "utf-8-sig")().decode(start)
    return start.decode(encoding or "utf-8", "replace")


def compare(cache: FeedCache, pair: FilePair, checkpoint: Checkpoint) -> PairFindings:
    """Raises VersionNotFound if one of the files has gone, or CacheError."""
    feed_id, old = pair.new["feed_id"], pair.old and pair.old["version"]
    try:
        overview = diffs.overview(cache.store, feed_id, old, pair.new["version"], checkpoint=checkpoint)
    except InvalidContent as error:
        before = _count_records(cache, pair.old, pair.encoding, checkpoint) if pair.old else None
        after = _count_records(cache, pair.new, pair.encoding, checkpoint)
        return attrs.evolve(unreadable(error), records_before=before, records_after=after)
    open_entry(cache.store, pair.new).close()  # raises if "held" has come to mean another download
    return PairFindings(
        records_before=overview.records_before,
        records_after=overview.records_after,
        key_field=overview.key and _short(overview.key),
        key_is_guessed=overview.key_is_guessed,
        counts={"removed": overview.removed, "added": overview.added, "changed": overview.changed},
        samples={
            "removed": _table_of_records([one["old"] or {} for one in overview.samples["removed"]]),
            "added": _table_of_records([one["new"] or {} for one in overview.samples["added"]]),
            "changed": _table_of_changes(overview.samples["changed"], overview.key or ""),
        },
        changed_fields={_short(name): count for name, count in itertools.islice(overview.fields.items(), MOST_FIELDS)},
    )


def unreadable(error: FeedError) -> PairFindings:
    return PairFindings(problem=str(error).removeprefix(f"feed {error.feed_id!r}: "))


def _count_records(cache: FeedCache, entry: HistoryEntry, encoding: str | None, checkpoint: Checkpoint) -> int | None:
    with open_entry(cache.store, entry) as stream:
        return describe(stream, encoding=encoding, checkpoint=checkpoint).records


def _table_of_records(records: list[Record]) -> SampleTable:
    names = list(dict.fromkeys(name for record in records for name in record))[:MOST_FIELDS]
    rows = [[_short(_text(record, name)) for name in names] for record in records]
    return SampleTable([_short(name) for name in names], rows)


def _table_of_changes(changes: list[Change], key_field: str) -> SampleTable:
    rows = []
    for change in changes:
        old, new = change["old"] or {}, change["new"] or {}
        for name in changed_fields(old, new)[:MOST_FIELDS]:
            before, after = _from_difference(_text(old, name), _text(new, name))
            rows.append([_short(text) for text in (str(change["key"]), name, before, after)])
    return SampleTable([_short(key_field), "Field", "Before", "After"], rows)


def _text(record: Record, name: str) -> str:
    value = record.get(name, "")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _from_difference(before: str, after: str) -> tuple[str, str]:
    """Leave out the start of two long values if their difference would otherwise be cut off."""
    equal_length = display.common_start(before, after)
    if equal_length < LONGEST_VALUE - BEFORE_DIFFERENCE:
        return before, after
    start = equal_length - BEFORE_DIFFERENCE
    return "…" + before[start:], "…" + after[start:]


def _short(text: str) -> str:
    return display.plain(text[:LONGEST_VALUE]) + ("…" if len(text) > LONGEST_VALUE else "")

"""Works out what a person needs to judge a file: its first lines, and how its records differ from an earlier one's.

`compare` reads both files whole, so it runs on a thread of comparisons.py. The rest runs on the request thread.
All results are cut to a size that is fit to show and to keep in memory.
"""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Mapping
from contextlib import suppress

import attrs

from feedkit import FeedCache, FeedError, HistoryEntry, InvalidContent
from feedkit._util import display
from feedkit.cache.versions import diffs
from feedkit.cache.versions.streams import HELD, open_entry
from feedkit.checks.values import field_changes
from feedkit.errors import problem_text
from feedkit.records.description import suggested_encoding
from feedkit.records.detect import syntax_of_head
from feedkit.records.formats.base import Record
from feedkit.records.keys import changed_fields, without
from feedkit.records.profile import FieldProfile, Profile, profile
from feedkit.records.settings import RecordSettings
from feedkit.records.text import Checkpoint, FeedFile, start_as_text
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
    settings: RecordSettings
    held_field: str | None = None  # that the download is held for

    @property
    def key(self) -> str:
        """The same for all pairs that have the same findings."""
        contents = self.old and self.old["checksum"], self.new["checksum"]
        identity = ascii((self.new["feed_id"], contents, self.settings, self.held_field))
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
    """With a `problem`, they have at most the numbers of records, and the held field."""

    problem: str | None = None
    records_before: int | None = None
    records_after: int | None = None
    key_field: str | None = None
    key_is_guessed: bool = False
    guessed_encoding: str | None = None
    left_out: str | None = None
    unread_lists: tuple[str, ...] = ()
    held_field: SampleTable | None = None  # its figures before and after
    counts: Mapping[str, int] = {}  # by the kind of change
    samples: Mapping[str, SampleTable] = {}
    changed_fields: Mapping[str, int] = {}


def file_pair(cache: FeedCache, old: HistoryEntry | None, new: HistoryEntry) -> FilePair:
    feed = cache.store.read(lambda catalog: catalog.feed(new["feed_id"]))
    return FilePair(old, new, feed.record_settings, feed.held.field if feed.held and new["version"] == HELD else None)


def first_lines(cache: FeedCache, pair: FilePair) -> list[str] | None:
    """The start of the new file, or None if it is binary. Raises VersionNotFound or CacheError."""
    with open_entry(cache.store, pair.new) as stream:
        start = stream.read(FIRST_BYTES)
    text, _ = start_as_text(start, pair.settings.encoding or suggested_encoding(FeedFile(start), None))
    is_markup = text.lstrip().startswith("<")  # a web page has no records, but can be read
    if syntax_of_head(text.encode(errors="replace")) == "opaque" and not is_markup:
        return None
    return ["\t".join(map(display.plain, line.split("\t"))) for line in text.splitlines()[:FIRST_LINES]]


def compare(cache: FeedCache, pair: FilePair, checkpoint: Checkpoint) -> PairFindings:
    """Raises VersionNotFound if one of the files has gone, or CacheError."""
    feed_id, old = pair.new["feed_id"], pair.old and pair.old["version"]
    try:
        findings = _findings(diffs.overview(cache.store, feed_id, old, pair.new["version"], checkpoint=checkpoint))
    except InvalidContent as error:
        findings = unreadable(error)
    if findings.problem or pair.held_field:
        before, after = (entry and _profile(cache, entry, checkpoint) for entry in (pair.old, pair.new))
        if findings.problem:
            counts = [one.count if one and not one.error else None for one in (before, after)]
            findings = attrs.evolve(findings, records_before=counts[0], records_after=counts[1])
        if pair.held_field and before and after:
            findings = attrs.evolve(findings, held_field=_table_of_field(pair.held_field, before, after))
    open_entry(cache.store, pair.new).close()  # raises if "held" has come to mean another download
    return findings


def _findings(overview: diffs.Overview) -> PairFindings:
    key_field = _short(display.key_name(overview.key)) if overview.key else None
    return PairFindings(
        records_before=overview.records_before,
        records_after=overview.records_after,
        key_field=key_field,
        key_is_guessed=overview.key_is_guessed,
        guessed_encoding=overview.guessed_encoding,
        left_out=str(overview.left_out) if overview.left_out.count else None,
        unread_lists=tuple(map(_short, overview.unread_lists[:MOST_FIELDS])),
        counts={"removed": overview.removed, "added": overview.added, "changed": overview.changed},
        samples={
            "removed": _table_of_records([one["old"] or {} for one in overview.samples["removed"]]),
            "added": _table_of_records([one["new"] or {} for one in overview.samples["added"]]),
            "changed": _table_of_changes(overview.samples["changed"], key_field or "", overview.ignored_fields),
        },
        changed_fields={_short(name): count for name, count in itertools.islice(overview.fields.items(), MOST_FIELDS)},
    )


def unreadable(error: FeedError) -> PairFindings:
    return PairFindings(problem=problem_text(error.fields()))


def _profile(cache: FeedCache, entry: HistoryEntry, checkpoint: Checkpoint) -> Profile | None:
    alone = diffs.look_up(cache.store, entry["feed_id"], None, entry["version"], None)
    with (
        suppress(InvalidContent),
        diffs.opened(cache.store, alone, checkpoint, may_guess_encoding=True) as (_, reading),
    ):
        return profile(reading)
    return None


def _table_of_field(name: str, before: Profile, after: Profile) -> SampleTable | None:
    change = next((one for one in field_changes(after, before) if one.name == name), None)
    if not (change and after.sampled):
        return None

    def figures(field: FieldProfile, records: Profile) -> dict[str, str]:
        shares = {"Filled": field.filled, "Numbers": field.numeric, "Zero": field.zero, "Double-encoded": field.garbled}
        return {label: f"{count / records.sampled:.0%}" for label, count in shares.items()} | {
            "Median of the other numbers": f"{field.median:,.10g}" if field.median else "",
            "Different values": f"{len(field.values):,} in {records.sampled:,} records",
            "Most frequent": _short(" · ".join(field.examples)),
        }

    old, new = figures(change.old, before), figures(change.new, after)
    rows = [[label, old[label], new[label]] for label in old if {old[label], new[label]} - {"", "0%"}]
    return SampleTable([_short(name), "Before", "After"], rows)


def _table_of_records(records: list[Record]) -> SampleTable:
    names = list(dict.fromkeys(name for record in records for name in record))[:MOST_FIELDS]
    rows = [[_short(_text(record, name)) for name in names] for record in records]
    return SampleTable([_short(name) for name in names], rows)


def _table_of_changes(changes: list[Change], key_field: str, ignored: tuple[str, ...]) -> SampleTable:
    rows = []
    for change in changes:
        old, new = change["old"] or {}, change["new"] or {}
        for name in changed_fields(without(old, ignored), without(new, ignored))[:MOST_FIELDS]:
            before, after = _from_difference(_text(old, name), _text(new, name))
            rows.append([_short(text) for text in (display.key_name(change["key"]), name, before, after)])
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

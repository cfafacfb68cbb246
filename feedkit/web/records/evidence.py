"""Works out what a person needs to judge a file: its first lines, and how its records differ from an earlier one's.

The task reads both files whole, so it runs on a thread of background.py. The rest runs on the request thread.
All results are cut to a size that is fit to show and to keep in memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import attrs

from feedkit import FeedCache, HistoryEntry, InvalidContent
from feedkit._util import display
from feedkit._util.threads import Checkpoint
from feedkit.cache.versions import diffs
from feedkit.cache.versions.streams import HELD, how_to_read, open_entry
from feedkit.checks.values import field_changes
from feedkit.errors import problem_text
from feedkit.records.description import suggested_encoding
from feedkit.records.detect import syntax_of_head
from feedkit.records.field_profile import FieldProfile
from feedkit.records.formats.base import Record
from feedkit.records.profile import Profile, profile
from feedkit.records.text import FeedFile, start_as_text
from feedkit.status import Change
from feedkit.web.records.background import Task
from feedkit.web.records.fields import short, shown_change, text_of

FIRST_BYTES, FIRST_LINES = 2048, 10
SHOWN_FIELDS = 12


@attrs.frozen
class FilePair:
    """A version or the held download, and the version to compare it with."""

    versions: diffs.VersionPair
    held_field: str | None = None  # that the download is held for

    @property
    def old(self) -> HistoryEntry | None:
        return self.versions.old

    @property
    def new(self) -> HistoryEntry:
        return self.versions.new

    @property
    def inputs(self) -> object:
        """Equal for all pairs of a feed that have the same changes."""
        return self.old and self.old["checksum"], self.new["checksum"], self.versions.settings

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
    held_field = feed.held.field if feed.held and new["version"] == HELD else None
    return FilePair(diffs.VersionPair(old, new, *how_to_read(feed)), held_field)


def first_lines(cache: FeedCache, pair: FilePair) -> list[str] | None:
    """The start of the new file, or None if it is binary. Raises VersionNotFound or CacheError."""
    with open_entry(cache.store, pair.new) as stream:
        start = stream.read(FIRST_BYTES)
    text, _ = start_as_text(start, pair.versions.settings.encoding or suggested_encoding(FeedFile(start), None))
    is_markup = text.lstrip().startswith("<")  # a web page has no records, but can be read
    if syntax_of_head(text.encode(errors="replace")) == "opaque" and not is_markup:
        return None
    return ["\t".join(map(display.plain, line.split("\t"))) for line in text.splitlines()[:FIRST_LINES]]


def task(cache: FeedCache, pair: FilePair) -> Task[PairFindings]:
    return Task(pair.new["feed_id"], (pair.inputs, pair.held_field), pair.size, partial(_compare, cache, pair))


def _compare(cache: FeedCache, pair: FilePair, checkpoint: Checkpoint) -> PairFindings:
    try:
        findings = _findings(diffs.overview(cache.store, pair.versions, checkpoint=checkpoint))
    except InvalidContent as error:
        findings = PairFindings(problem=problem_text(error.fields()))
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
    key_field = short(display.key_name(overview.key)) if overview.key else None
    return PairFindings(
        records_before=overview.records_before,
        records_after=overview.records_after,
        key_field=key_field,
        key_is_guessed=overview.key_is_guessed,
        guessed_encoding=overview.guessed_encoding,
        left_out=str(overview.left_out) if overview.left_out.count else None,
        unread_lists=tuple(map(short, overview.unread_lists[:SHOWN_FIELDS])),
        counts={"removed": overview.removed, "added": overview.added, "changed": overview.changed},
        samples={
            "removed": _table_of_records([one["old"] or {} for one in overview.samples["removed"]]),
            "added": _table_of_records([one["new"] or {} for one in overview.samples["added"]]),
            "changed": _table_of_changes(overview.samples["changed"], key_field or "", overview.ignored_fields),
        },
        changed_fields={short(name): count for name, count in itertools.islice(overview.fields.items(), SHOWN_FIELDS)},
    )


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
            "Most frequent": short(" · ".join(field.examples)),
        }

    old, new = figures(change.old, before), figures(change.new, after)
    rows = [[label, old[label], new[label]] for label in old if {old[label], new[label]} - {"", "0%"}]
    return SampleTable([short(name), "Before", "After"], rows)


def _table_of_records(records: list[Record]) -> SampleTable:
    names = list(dict.fromkeys(name for record in records for name in record))[:SHOWN_FIELDS]
    rows = [[short(text_of(record.get(name, ""))) for name in names] for record in records]
    return SampleTable([short(name) for name in names], rows)


def _table_of_changes(changes: list[Change], key_field: str, ignored: tuple[str, ...]) -> SampleTable:
    rows = [
        [short(display.key_name(change["key"])), *difference]
        for change in changes
        for difference in shown_change(change["old"], change["new"], ignored).differences[:SHOWN_FIELDS]
    ]
    return SampleTable([key_field, "Field", "Before", "After"], rows)

"""Follows one record through a feed's versions, for the record's page. It runs on a background thread."""

from __future__ import annotations

import re
from typing import NamedTuple

import attrs

from feedkit import ConfigError, FeedCache, HistoryEntry
from feedkit._util import display
from feedkit._util.threads import Checkpoint
from feedkit.cache.versions import diffs
from feedkit.cache.versions.record_history import record_history
from feedkit.records.field_profile import as_number
from feedkit.records.key_guess import guess_key
from feedkit.records.settings import RecordSettings
from feedkit.status import RecordChange
from feedkit.web.records import fields
from feedkit.web.records.background import Task
from feedkit.web.records.fields import ShownChange
from feedkit.web.records.plot import Plot, Sample, plot

MOST_PLOTTED = 30  # fields


class DatedChange(NamedTuple):
    version: str
    date: str
    change: ShownChange


@attrs.frozen
class RecordStory:
    key_fields: tuple[str, ...]
    key_is_guessed: bool
    changes: list[DatedChange]  # newest first
    last_state: ShownChange | None  # all of its fields
    numbers: dict[str, list[Sample]]  # of each field that has some, the most useful first

    def plot(self, field: str) -> Plot:
        return plot(self.numbers[field], "{:,.10g}".format, from_zero=False, in_steps=True)


def task(cache: FeedCache, versions: list[HistoryEntry], key: list[str], key_fields: list[str]) -> Task[RecordStory]:
    """`versions` are newest first. `key_fields` count only if the feed has no `key`; without either, it is guessed."""
    feed_id = versions[0]["feed_id"]
    stored = cache.store.read(lambda catalog: catalog.feed(feed_id).record_settings)

    def run(checkpoint: Checkpoint) -> RecordStory:
        names = stored.key_fields or tuple(key_fields) or _guessed_key(cache, feed_id, checkpoint)
        typed_as_one = len(key) == 1 and len(names) > 1
        parts = [part.strip() for part in key[0].split(",", len(names) - 1)] if typed_as_one else key
        if len(parts) != len(names):
            advice = "type a value for each, with commas between them"
            raise ConfigError(f"its key has the fields {', '.join(map(repr, names))}", feed_id, advice=advice)
        settings = attrs.evolve(stored, key=names if len(names) > 1 else names[0])
        return _story(
            list(record_history(cache.store, feed_id, parts, 0, checkpoint, settings)), versions[0], stored, names
        )

    inputs = versions[0]["version"], versions[-1]["version"], stored, key, key_fields
    return Task(feed_id, inputs, sum(one["size"] for one in versions), run)


def _guessed_key(cache: FeedCache, feed_id: str, checkpoint: Checkpoint) -> tuple[str, ...]:
    newest = diffs.look_up(cache.store, feed_id, None, 0, None)
    with diffs.opened(cache.store, newest, checkpoint, may_guess_encoding=True) as (_, reading):
        if key := guess_key([reading]):
            return RecordSettings(key=key).key_fields
    raise ConfigError("no field tells its records apart", feed_id, advice="set `key`")


def _story(
    changes: list[RecordChange], newest: HistoryEntry, stored: RecordSettings, names: tuple[str, ...]
) -> RecordStory:
    ignored = stored.ignored
    shown = [
        DatedChange(one["version"], one["date"], fields.shown_change(one["old"], one["new"], ignored))
        for one in changes
    ]
    last = changes and (changes[-1]["new"] or changes[-1]["old"])
    last_state = fields.shown_change(None, last, ()) if last else None
    return RecordStory(names, not stored.key, shown[::-1], last_state, _numbers(changes, newest, names))


def _numbers(changes: list[RecordChange], newest: HistoryEntry, key_fields: tuple[str, ...]) -> dict[str, list[Sample]]:
    states = [(one["version"], one["date"], fields.flattened(one["new"])) for one in changes]
    if states and states[-1][0] != newest["version"]:
        states.append((newest["version"], newest["date"], states[-1][2]))
    series = {}
    for name in dict.fromkeys(name for *_, record in states for name in record if name not in key_fields):
        samples = [Sample(version, date, _number(record.get(name))) for version, date, record in states]
        if any(sample.value is not None for sample in samples):
            series[name] = samples

    def rank(name: str) -> tuple[bool, bool]:
        is_constant = len({sample.value for sample in series[name]} - {None}) < 2
        return is_constant, "price" not in name.lower()

    return {fields.short(name): series[name] for name in sorted(series, key=rank)[:MOST_PLOTTED]}


def _number(value: object) -> float | None:
    number = as_number(value)
    return -number if number and re.match(r"\D*-", display.plain(value)) else number

"""Compares two stored versions of a feed, record by record. It runs on the thread that iterates."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from feedkit.cache import streams
from feedkit.cache.catalog import Catalog
from feedkit.cache.store import Store
from feedkit.records.reader import Record, read_records
from feedkit.records.scan import scan
from feedkit.records.survey import survey
from feedkit.records.text import FeedText
from feedkit.status import Change


def diff(store: Store, feed_id: str, old: int | str | None, new: int | str, key: str | None) -> Iterator[Change]:
    """`old` and `new` are looked up at once, in one snapshot. Their files are opened when the iteration begins."""

    def look_up(catalog: Catalog) -> tuple[str | None, str, str | None]:
        old_id = None if old is None else streams.find(catalog, feed_id, old)[1]["version"]
        return old_id, streams.find(catalog, feed_id, new)[1]["version"], key or catalog.feed(feed_id).key

    return _changes(store, feed_id, *store.read(look_up))


def _changes(store: Store, feed_id: str, old: str | None, new: str, key: str | None) -> Iterator[Change]:
    before, after = _records(store, feed_id, old, key) if old else {}, _records(store, feed_id, new, key)
    for name in before | after:
        was, now = before.get(name), after.get(name)
        if was != now:
            shown_key = name if key else None
            yield {
                "change": "changed" if was and now else "added" if now else "removed",
                "key": shown_key,
                "old": was,
                "new": now,
            }


def _records(store: Store, feed_id: str, version: str, key: str | None) -> dict[Any, Record]:
    with streams.open_version(store, feed_id, version) as file:
        text = FeedText(file, lambda: None)
        records = read_records(text, survey(text, scan(text.raw_chunks()), None).shape)
        return {record[key] if key else json.dumps(record, sort_keys=True): record for record in records}

"""Implements `feedkit diff`: an overview for a person, or JSON Lines for a program. Runs on the main thread."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from feedkit import Change, FeedCache, VersionNotFound
from feedkit._util import display
from feedkit.cache.versions.diffs import Overview, look_up, overview, unread_lists
from feedkit.cache.versions.streams import HELD
from feedkit.cli.managers import manager_for_reading, require_known
from feedkit.cli.terminal import complain, say, shortened
from feedkit.records.formats.base import Record
from feedkit.records.keys import changed_fields, without

SHOWN_FIELDS = 20
SHOWN_FIELDS_IN_EXAMPLE = 4
SHOWN_CHARACTERS = 40


def diff(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        require_known(manager, args.id)
        cache, new = manager.feed_cache, display.version_choice(args.new)
        old: int | str | None = None
        if args.old is None:
            old, new = _with_the_one_before(cache, args.id, new)
        elif args.old.lower() != "none":
            old = display.version_choice(args.old)
        key = one_or_several(args.key)
        if args.json or not sys.stdout.isatty():
            sys.stdout.writelines(json.dumps(change) + "\n" for change in cache.diff(args.id, old, new, key))
            if unread := unread_lists(cache.store, args.id, new):
                complain(f"feed {args.id!r}: {_not_read(unread)}")
        else:
            found = overview(cache.store, look_up(cache.store, args.id, old, new, key), samples=3)
            say(*_overview_lines(args.id, found))
    return 0


def one_or_several(given: list[str] | None) -> str | list[str] | None:
    """Several fields or values come as several options, or as one list, just as `probe` prints it."""
    if not given or len(given) > 1:
        return given
    with suppress(ValueError):
        if given[0].startswith("[") and isinstance(fields := json.loads(given[0]), list):
            return fields
    return given[0]


def _not_read(lists: list[str]) -> str:
    names = display.listed([shortened(name) for name in lists], SHOWN_FIELDS)
    return f"not read: {names}; the setting `records` chooses the lists"


def _with_the_one_before(cache: FeedCache, feed_id: str, new: int | str) -> tuple[str | None, str]:
    """The ids of the version before `new`, and of `new`. Before a held download comes the newest version."""
    with cache.open(feed_id, new) as stream:
        new_id = stream.version["version"]
    ids = [HELD, *(entry["version"] for entry in cache.get_feed_history(feed_id))]
    if older := ids[ids.index(new_id) + 1 :] if new_id in ids else []:
        return older[0], new_id
    if new_id not in ("v1", HELD):
        advice = "raise `history` to keep more, or add --old none to see all its records"
        raise VersionNotFound(f"no version before {new_id} is stored", feed_id, advice=advice)
    complain(f"feed {feed_id!r}: no version came before {new_id}, so all its records count as added")
    return None, new_id


def _overview_lines(feed_id: str, found: Overview) -> Iterator[str]:
    old = f"{found.old['version']} ({found.old['date']})" if found.old else "nothing"
    yield f"{feed_id}: from {old} to {found.new['version']} ({found.new['date']})"
    counts = f"{found.added} added, {found.changed} changed, {found.removed} removed"
    yield f"records: {found.records_before} before, {found.records_after} after; {counts}"
    if not found.key:
        yield "key: none found, so a changed record counts as removed and added; try --key FIELD"
    else:
        note = " (a guess; for JSON Lines, give --key or set the feed's `key`)" if found.key_is_guessed else ""
        yield f"key: {shortened(display.key_name(found.key))}{note}"
    if found.guessed_encoding:
        yield f"encoding: {found.guessed_encoding} (a guess; for JSON Lines, set the feed's `encoding`)"
    if found.left_out.count:
        yield str(found.left_out)
    if found.unread_lists:
        yield _not_read(found.unread_lists)
    if found.fields:
        fields = [f"{shortened(name)} ({count})" for name, count in found.fields.items()]
        yield f"changed fields: {display.listed(fields, SHOWN_FIELDS)}"
    for kind, count in ("added", found.added), ("changed", found.changed), ("removed", found.removed):
        if samples := found.samples[kind]:
            yield from ("", f"{kind}:", *(f"  {_example(change, found)}" for change in samples))
            if count > len(samples):
                yield f"  and {count - len(samples)} more"


def _example(change: Change, found: Overview) -> str:
    old, new, key = change["old"], change["new"], found.key
    left_out = found.ignored_fields if old and new else [key] if isinstance(key, str) else key or ()
    label = f"{shortened(display.key_name(change['key']))}  " if key else ""
    return label + describe_change(old, new, left_out, SHOWN_FIELDS_IN_EXAMPLE)


def describe_change(old: Record | None, new: Record | None, left_out: Sequence[str], most: int) -> str:
    """The fields that differ, or those of the only record."""
    if old and new:
        names = changed_fields(without(old, left_out), without(new, left_out))
        parts = [f"{shortened(name)}: {_difference(_as_json(old, name), _as_json(new, name))}" for name in names]
    else:
        record = without(old or new or {}, left_out)
        parts = [f"{shortened(name)}: {shortened(_as_json(record, name), SHOWN_CHARACTERS)}" for name in record]
    return display.listed(parts, most)


def _as_json(record: dict[str, Any], name: str) -> str:
    return json.dumps(record[name], ensure_ascii=False, sort_keys=True) if name in record else "(missing)"


def _difference(old: str, new: str) -> str:
    """Of long values, show the part where they begin to differ."""
    same = display.common_start(old, new)
    if same > SHOWN_CHARACTERS - 10 and max(len(old), len(new)) > SHOWN_CHARACTERS:
        old, new = (f"...{text[same - 10 :]}" for text in (old, new))
    return f"{shortened(old, SHOWN_CHARACTERS)} -> {shortened(new, SHOWN_CHARACTERS)}"

"""Implements `feedkit history` and `feedkit attempts`. Runs on the main thread."""

from __future__ import annotations

import datetime
import time
from argparse import Namespace
from contextlib import suppress

from feedkit import Attempt, ConfigError, FeedCache
from feedkit._util import display
from feedkit.cli.diff import describe_change, one_or_several
from feedkit.cli.managers import manager_for_reading, require_known
from feedkit.cli.terminal import complain, say, show_json, show_table, with_options
from feedkit.settings import values

SHOWN_FIELDS = 8  # of one change


def history(args: Namespace) -> int:
    if args.since and not args.record:
        raise ConfigError("--since goes with --record")
    with manager_for_reading(args) as manager:
        require_known(manager, args.id)
        (_show_record if args.record else _show_versions)(manager.feed_cache, args)
    return 0


def _show_versions(cache: FeedCache, args: Namespace) -> None:
    versions, on_disk = cache.get_feed_history(args.id), cache.disk_usage(args.id)
    if args.json:
        show_json(versions)
        return
    rows = []
    for one in versions:
        sizes = display.size(one["size"]), display.size(on_disk.get(one["version"], 0))
        rows.append((one["version"], one["date"], sizes[0], one["checksum"], one["origin"], sizes[1]))
    show_table(("VERSION", "DATE", "SIZE", "CHECKSUM", "ORIGIN", "ON DISK"), rows)
    if len(versions) > 1:
        say(display.disk_usage(versions, on_disk), error=True)


def _show_record(cache: FeedCache, args: Namespace) -> None:
    changes = list(cache.record_history(args.id, one_or_several(args.record), args.since and _since_when(args.since)))
    if args.json:
        show_json(changes)
    elif changes:
        ignored, rows = cache.store.read(lambda catalog: catalog.feed(args.id).record_settings.ignored), []
        for one in changes:
            fields = describe_change(
                one["old"], one["new"], ignored if one["change"] == "changed" else (), SHOWN_FIELDS
            )
            rows.append((one["version"], one["date"], one["change"], fields))
        show_table(("VERSION", "DATE", "CHANGE", "FIELDS"), rows)
    else:
        complain(
            f"feed {args.id!r}: "
            + ("no record with that key has changed since then" if args.since else "no version has that key")
        )


def attempts(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        require_known(manager, args.id)
        found = manager.get_attempts(args.id, None if args.last else _since_when(args.since))
    if args.json:
        show_json(found)
    else:
        show_table(("DATE", "STATE", "TIMES", "TOOK", "RECEIVED", "DETAIL"), map(_attempt_row, found))
    return 0


def _attempt_row(attempt: Attempt) -> tuple[object, ...]:
    final, times = attempt["status"], attempt.get("count", 1)
    if final["state"] == "failed":
        first = f" (first at {attempt['first_date']})" if times > 1 else ""
        detail = f"{final['error_code']}: {with_options(display.detail(final))}{first}"
    else:
        detail = display.result(attempt, final)
    return final["date"], final["state"], times, f"{attempt['duration']:.1f} s", display.size(attempt["bytes"]), detail


def _since_when(text: str) -> datetime.datetime | str:
    """A length of time counts back from now."""
    with suppress(ValueError):
        if not text.isdecimal():
            return datetime.datetime.fromtimestamp(max(0, time.time() - values.duration(text)), datetime.timezone.utc)
    try:
        values.moment(text)
    except ValueError:
        raise ConfigError("--since must be a date such as 2026-01-31, or a time ago such as 12h or 7d") from None
    return text

"""Implements the subcommands for looking after feeds and importers: pause, resume, rollback, attempts and readers.

Runs on the main thread. As in commands.py, a function's name is its subcommand's, and it returns the exit code.
"""

from __future__ import annotations

import datetime
import time
from argparse import Namespace
from contextlib import suppress

from feedkit import Attempt, ConfigError, DownloadManager
from feedkit._util import display
from feedkit.cache.maintenance.integrity import require_cache
from feedkit.cli.commands import manager_for_reading, open_manager
from feedkit.cli.selection import has_options, selected
from feedkit.cli.terminal import complain, say, show_json, show_table, with_options
from feedkit.settings import values


def pause(args: Namespace) -> int:
    with open_manager(args) as manager:
        for feed_id in _ids(manager, args):
            manager.pause(feed_id)
            say(f"{feed_id}: paused")
    return 0


def resume(args: Namespace) -> int:
    with open_manager(args) as manager:
        for feed_id in _ids(manager, args):
            [summary] = manager._listing().statuses([feed_id])
            manager.resume(feed_id)
            say(f"{feed_id}: {'resumed' if summary['paused'] else 'it was not paused'}")
    return 0


def _ids(manager: DownloadManager, args: Namespace) -> list[str]:
    if not (args.ids or has_options(args)):
        raise ConfigError("name the feeds, or select them with --failed, --held or --host")
    if not (ids := [feed_id for feed_id, _ in selected(manager, args)]):
        complain("no feed matches")
    return ids


def rollback(args: Namespace) -> int:
    with open_manager(args) as manager:
        manager.status_download(args.id)  # raises for an unknown id
        before = manager.get_feed_history(args.id)
        finished = manager.rollback(args.id, display.version_choice(args.history), args.newest)
    target = next((one["version"] for one in before if one["checksum"] == finished["checksum"]), "that version")
    done = f"published {target} again, as" if finished["changed"] else "that is the content of the newest version,"
    say(f"{args.id}: {done} {finished['version']}", f"{args.id}: paused until `feedkit resume`")
    return 0


def attempts(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        manager.status_download(args.id)  # raises for an unknown id
        found = manager.get_attempts(args.id, None if args.last else since_when(args.since))
    if args.json:
        show_json(found)
    else:
        show_table(("DATE", "STATE", "TIMES", "TOOK", "RECEIVED", "DETAIL"), map(_attempt_row, found))
    return 0


def since_when(text: str) -> datetime.datetime | str:
    """A length of time counts back from now."""
    with suppress(ValueError):
        if not text.isdecimal():
            return datetime.datetime.fromtimestamp(max(0, time.time() - values.duration(text)), datetime.timezone.utc)
    try:
        values.moment(text)
    except ValueError:
        raise ConfigError("--since must be a date such as 2026-01-31, or a time ago such as 12h or 7d") from None
    return text


def _attempt_row(attempt: Attempt) -> tuple[object, ...]:
    final, times = attempt["status"], attempt.get("count", 1)
    if final["state"] == "failed":
        first = f" (first at {attempt['first_date']})" if times > 1 else ""
        detail = f"{final['error_code']}: {with_options(display.detail(final))}{first}"
    else:
        detail = display.result(attempt, final)
    return final["date"], final["state"], times, f"{attempt['duration']:.1f} s", display.size(attempt["bytes"]), detail


def readers(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        cache = manager.feed_cache
        require_cache(cache.store)
        if args.forget is not None:
            cache.forget_reader(args.forget)
            say(f"{args.forget}: forgotten")
        elif args.json:
            show_json(cache.list_readers())
        else:
            rows = [(one["reader"], one["behind"], one["since"] or "-") for one in cache.list_readers()]
            show_table(("READER", "FEEDS BEHIND", "SINCE"), rows)
    return 0

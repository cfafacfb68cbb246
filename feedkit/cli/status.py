"""Implements `feedkit status`. Runs on the main thread."""

from __future__ import annotations

import shlex
from argparse import Namespace

from feedkit import Summary
from feedkit._util import display
from feedkit.cli.managers import manager_for_reading
from feedkit.cli.selection import selected, shown_status
from feedkit.cli.terminal import complain, say, show_json, show_table, with_options
from feedkit.errors import problem_text
from feedkit.feed_state import Brief


def status(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        feeds = selected(manager, args)
        if not args.ids:
            complain(*manager._feeds.unlisted())
        is_incomplete = not args.ids and manager._feeds.unreadable_source()
        if args.json:
            show_json([_as_json(feed, args) for feed in manager._listing().statuses([feed_id for feed_id, _ in feeds])])
        elif args.held:
            say(*(line for _, feed in feeds if not isinstance(feed, Brief) for line in _hold_lines(feed)))
        else:
            show_table(("FEED", "STATE", "VERSION", "SIZE", "LAST SUCCESS", "DETAIL"), (_row(*one) for one in feeds))
    return 2 if is_incomplete else 0


def _row(feed_id: str, feed: Brief | Summary) -> tuple[str, ...]:
    if isinstance(feed, Brief):
        return feed_id, "finished", f"v{feed.number}", display.size(feed.size), display.ago(feed.succeeded_at), ""
    newest, checked, last = feed["newest"], feed["checked"], shown_status(feed)
    stored = (newest["version"], display.size(newest["size"])) if newest else ("-", "-")
    detail = (f"{last['error_code']}: " if last["state"] == "failed" else "") + with_options(display.detail(last))
    if hold := feed["hold"]:
        detail += f" (held: {display.size(hold['size'])}, checksum {hold['checksum']})"
    if feed["failures"] > 1 and display.lasting_failure(feed):
        detail += f" (failing since {feed['failing_since']})"
    if feed["moved"]:
        detail += f" (moved for good to an address at {feed['moved_to']}; correct `location`)"
    if not feed["configured"]:
        detail += " (not configured)"
    return feed_id, display.state(feed), *stored, display.ago(checked) if checked else "-", detail.strip()


def _as_json(feed: Summary, args: Namespace) -> dict[str, object]:
    extras = {"hold": feed["hold"]} if args.held else {}
    moved = {"moved": True, "moved_to": feed["moved_to"]} if feed["moved"] else {}
    return {**(shown_status(feed) if args.failed else feed["status"]), **extras, **moved}


def _hold_lines(feed: Summary) -> list[str]:
    hold, newest, feed_id = feed["hold"], feed["newest"], shlex.quote(feed["feed_id"])
    assert hold
    served = "nothing is published yet"
    if newest:
        facts = f"which has {display.size(newest['size'])} and came {display.ago(newest['date'])}"
        served = f"{newest['version']} is served, {facts}"
    tries = f", after {feed['failures']} failed checks in a row" if feed["failures"] > 1 else ""
    return [
        f"{feed['feed_id']}: {with_options(problem_text(hold['error'], if_held=''))}",
        f"  It has {display.size(hold['size'])} and came {display.ago(hold['date'])}{tries}; {served}.",
        f"  Look:    feedkit diff {feed_id} --new held",
        f"  Publish: feedkit accept {feed_id} --checksum {hold['checksum']}",
    ]

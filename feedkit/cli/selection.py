"""Picks feeds by `--failed`, `--held` and `--host`. Runs on the main thread."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator

from feedkit import ConfigError, DownloadManager, Status, Summary
from feedkit._util import display
from feedkit.cli.managers import require_known
from feedkit.feed_state import Brief
from feedkit.settings.location import typed_host


def has_options(args: Namespace) -> bool:
    return bool(args.failed or args.held or args.host)


def selected(manager: DownloadManager, args: Namespace) -> Iterator[tuple[str, Brief | Summary]]:
    """Of the feeds that are named, or else of all, those that meet every option. Each comes with its id."""
    hosts = set(map(_host, args.host or ()))

    def meets_options(feed: Brief | Summary) -> bool:
        if isinstance(feed, Brief):
            return not (args.failed or args.held) and (not hosts or feed.host in hosts)
        return (
            (not args.failed or shown_status(feed)["state"] == "failed")
            and (not args.held or feed["held"])
            and (not hosts or feed["host"] in hosts)
        )

    for feed_id in args.ids:
        require_known(manager, feed_id)
    named = [(feed["feed_id"], feed) for feed in manager.list_feeds(args.ids)] if args.ids else None
    return (pair for pair in named or manager._listing().overview() if meets_options(pair[1]))


def shown_status(feed: Summary) -> Status:
    """A rollback is `finished`, and yet the source may still be failing."""
    is_finished = feed["status"]["state"] == "finished" and not feed["paused"]
    return (is_finished and display.lasting_failure(feed)) or feed["status"]


def _host(text: str) -> str:
    """A pasted address will do too."""
    text = f"[{text}]" if text.count(":") > 1 and not set("[/").intersection(text) else text
    if host := typed_host(text):
        return host
    raise ConfigError("--host must be a host's name, such as shop.example")

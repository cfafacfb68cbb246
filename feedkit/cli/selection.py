"""Picks feeds by `--failed`, `--held` and `--host`. Runs on the main thread."""

from __future__ import annotations

from argparse import Namespace

from feedkit import ConfigError, DownloadManager, Status, Summary
from feedkit._util import display
from feedkit.settings.location import host_of


def has_options(args: Namespace) -> bool:
    return bool(args.failed or args.held or args.host)


def selected(manager: DownloadManager, args: Namespace) -> list[Summary]:
    """Of the feeds that are named, or else of all, those that meet every option."""
    hosts = set(map(_host, args.host or ()))
    for feed_id in args.ids:
        manager.status_download(feed_id)  # raises for an unknown id
    return [
        feed
        for feed in manager.list_feeds(args.ids or None)
        if (not args.failed or shown_status(feed)["state"] == "failed")
        and (not args.held or feed["hold"])
        and (not hosts or feed["host"] in hosts)
    ]


def shown_status(feed: Summary) -> Status:
    """A rollback is `finished`, and yet the source may still be failing."""
    is_finished = feed["status"]["state"] == "finished" and not feed["paused"]
    return (is_finished and display.lasting_failure(feed)) or feed["status"]


def _host(text: str) -> str:
    """A pasted address will do too."""
    text = f"[{text}]" if text.count(":") > 1 and not set("[/").intersection(text) else text
    if host := host_of(text if "://" in text else f"https://{text.strip()}"):
        return host
    raise ConfigError("--host must be a host's name, such as shop.example")

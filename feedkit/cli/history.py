"""Implements `feedkit history` and `feedkit pack`. Runs on the main thread."""

from __future__ import annotations

from argparse import Namespace

from feedkit import ConfigError, FeedCache
from feedkit._util import display
from feedkit.cli.bars import one_bar
from feedkit.cli.commands import manager_for_reading
from feedkit.cli.diff import describe_change, one_or_several
from feedkit.cli.fleet import since_when
from feedkit.cli.terminal import complain, say, show_json, show_table

MOST_FIELDS = 8  # of one change


def history(args: Namespace) -> int:
    if args.since and not args.record:
        raise ConfigError("--since goes with --record")
    with manager_for_reading(args) as manager:
        manager.status_download(args.id)  # raises for an unknown id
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
    changes = list(cache.record_history(args.id, one_or_several(args.record), args.since and since_when(args.since)))
    if args.json:
        show_json(changes)
    elif changes:
        rows = [
            (one["version"], one["date"], one["change"], describe_change(one["old"], one["new"], (), MOST_FIELDS))
            for one in changes
        ]
        show_table(("VERSION", "DATE", "CHANGE", "FIELDS"), rows)
    else:
        complain(
            f"feed {args.id!r}: "
            + ("no record with that key has changed since then" if args.since else "no version has that key")
        )


def pack(args: Namespace) -> int:
    with manager_for_reading(args) as manager, one_bar("versions") as progress:
        report = manager.feed_cache.pack(progress)
    say(f"the versions took {display.size(report['bytes_before'])}, and now take {display.size(report['bytes_after'])}")
    return 0

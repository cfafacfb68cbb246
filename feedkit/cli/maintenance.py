"""Implements the subcommands for the cache as a whole, and for a cluster. Runs on the main thread."""

from __future__ import annotations

from argparse import Namespace

from feedkit import ConfigError
from feedkit._util import display
from feedkit.cache.maintenance.integrity import require_cache
from feedkit.cli.bars import one_bar
from feedkit.cli.managers import import_extra, manager_for_reading, open_manager
from feedkit.cli.terminal import say, show_json, show_table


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


def backup(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        report = manager.feed_cache.backup(args.folder)
    contents = f"{display.counted(report['versions'], 'version')} of {display.counted(report['feeds'], 'feed')}"
    copied = f"{display.counted(report['copied'], 'file')}, {display.size(report['copied_bytes'])}"
    say(f"the backup has {contents}; copied {copied}")
    return 0


def pack(args: Namespace) -> int:
    with manager_for_reading(args) as manager, one_bar("versions") as progress:
        report = manager.feed_cache.pack(progress)
    say(f"the versions took {display.size(report['bytes_before'])}, and now take {display.size(report['bytes_after'])}")
    return 0


def migrate(args: Namespace) -> int:
    cluster = import_extra("feedkit.cluster", "migrate", "cluster")
    with manager_for_reading(args) as manager:
        cache = manager.feed_cache
        if not cache.catalog:
            raise ConfigError('first add catalog = "postgresql://..." to the config')
        cluster.migrate(cache.path, cache.catalog)
        say(f"moved the catalog, with {len(cache.list_feeds())} feeds, to PostgreSQL")
    return 0


def worker(args: Namespace) -> int:
    cluster = import_extra("feedkit.cluster", "worker", "cluster")
    with open_manager(args) as manager:
        options = [f"--concurrency={args.concurrency}"] if args.concurrency else []
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        cluster.worker_app(manager).worker_main(["--quiet", "worker", *quiet, *options])
    return 0

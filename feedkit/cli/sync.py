"""Implements `feedkit sync`, which downloads the feeds that are due. Runs on the main thread."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path

from feedkit import Alert, DownloadManager
from feedkit.cli import terminal
from feedkit.cli.bars import bars
from feedkit.cli.managers import config_path, open_manager
from feedkit.cli.selection import has_options, selected
from feedkit.cli.sweep import Sweep
from feedkit.cli.watch import watch
from feedkit.config import file as config_file
from feedkit.feed_state import Brief
from feedkit.notify.alerts import AlertFunction


def sync(args: Namespace) -> int:
    if args.watch:
        watch(partial(_open_sweep, args), partial(_ids, args), args.ids, args.force)
    sweep = _open_sweep(args)
    with sweep.manager as manager, bars(manager, args.quiet) as redraw:
        sweep.submit(_ids(args, manager), args.force)
        while sweep.pending:
            sweep.collect()
            redraw(sweep.counts.total(), len(sweep.pending))
    if not args.quiet:
        kinds = ["new", "unchanged", "skipped", "failed"] + (["paused"] if sweep.counts["paused"] else [])
        terminal.say(", ".join(f"{sweep.counts[kind]} {kind}" for kind in kinds))
    return sweep.exit_code


def _open_sweep(args: Namespace) -> Sweep:
    sweep = Sweep(_open_quiet_manager(args) if args.quiet else open_manager(args), args.quiet)
    errors = [] if args.ids else list(sweep.manager._feeds.unlisted())
    sweep.counts["failed"], sweep.exit_code = len(errors), terminal.complain(*errors)
    return sweep


def _ids(args: Namespace, manager: DownloadManager) -> list[str]:
    if has_options(args):
        return [feed_id for feed_id, feed in selected(manager, args) if isinstance(feed, Brief) or feed["configured"]]
    if not args.ids and manager._feeds.unreadable_source():  # that has been reported, and must not stop the others
        return manager._feeds.ids(tolerant=True)
    return list(dict.fromkeys(args.ids)) or manager.feed_ids()


def _open_quiet_manager(args: Namespace) -> DownloadManager:
    """The output is one more receiver of alerts. So it tells each event once, also if another program has met it."""
    printer = AlertFunction(_print_alerts, b"alert sync --quiet")
    printer.wants_present_trouble = False
    configured = config_file.load(Path(config_path(args))).get("alerts", [])
    return open_manager(args, alerts=[*(configured if isinstance(configured, list) else [configured]), printer])


def _print_alerts(alerts: list[Alert]) -> None:
    """Runs on a delivery thread."""
    for alert in alerts:
        if alert["event"] == "recovered":
            terminal.say(f"{alert['feed_id']}: recovered")
        else:
            terminal.complain(alert["message"])

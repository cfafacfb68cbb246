"""Implements `feedkit sync`, which downloads the feeds that are due. Runs on the main thread."""

from __future__ import annotations

from argparse import Namespace

from feedkit import DownloadManager
from feedkit.cli import terminal
from feedkit.cli.bars import bars
from feedkit.cli.commands import bad_ids, open_manager
from feedkit.cli.sweep import Sweep
from feedkit.cli.watch import watch


def sync(args: Namespace) -> int:
    named = list(dict.fromkeys(args.ids))
    if args.watch:
        watch(lambda: _open_for_watching(args), named, args.force)
    with open_manager(args) as manager, bars(manager) as redraw:
        sweep = Sweep(manager)
        errors = [] if named else bad_ids(manager)
        sweep.counts["failed"], sweep.exit_code = len(errors), terminal.complain(*errors)
        sweep.submit(named or manager.feed_ids(), args.force)
        while sweep.pending:
            sweep.collect()
            redraw(sweep.counts.total(), len(sweep.pending))
    kinds = ["new", "unchanged", "skipped", "failed"] + (["paused"] if sweep.counts["paused"] else [])
    terminal.say(", ".join(f"{sweep.counts[kind]} {kind}" for kind in kinds))
    return sweep.exit_code


def _open_for_watching(args: Namespace) -> DownloadManager:
    manager = open_manager(args)
    if not args.ids:
        terminal.complain(*bad_ids(manager))
    return manager

"""Implements `feedkit sync`, which downloads the feeds that are due. Runs on the main thread."""

from __future__ import annotations

from argparse import Namespace

from feedkit.cli import terminal
from feedkit.cli.bars import bars
from feedkit.cli.commands import open_manager
from feedkit.cli.sweep import Sweep
from feedkit.cli.watch import watch


def sync(args: Namespace) -> int:
    named = list(dict.fromkeys(args.ids))
    if args.watch:
        watch(lambda: open_manager(args), named, args.force)
    with open_manager(args) as manager, bars(manager) as redraw:
        sweep = Sweep(manager)
        sweep.submit(named or manager.feed_ids(), args.force)
        while sweep.pending:
            sweep.collect()
            redraw(sweep.counts.total(), len(sweep.pending))
    kinds = ["new", "unchanged", "skipped", "failed"] + (["paused"] if sweep.counts["paused"] else [])
    terminal.say(", ".join(f"{sweep.counts[kind]} {kind}" for kind in kinds))
    return sweep.exit_code

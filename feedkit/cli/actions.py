"""Implements the subcommands that change a feed's state, from `cancel` to `forget`. Runs on the main thread."""

from __future__ import annotations

from argparse import Namespace

from feedkit import ConfigError, DownloadManager
from feedkit._util import display
from feedkit.cli import urls
from feedkit.cli.managers import open_manager, require_known
from feedkit.cli.selection import has_options, selected
from feedkit.cli.terminal import complain, say


def cancel(args: Namespace) -> int:
    with open_manager(args) as manager:
        require_known(manager, args.id)
        say(f"{args.id}: {'cancelled' if manager.cancel_download(args.id) else 'no download is running'}")
    return 0


def accept(args: Namespace) -> int:
    manager, feed_id = urls.manager_and_id(args)
    with manager:
        require_known(manager, feed_id)
        say(f"{feed_id}: published {manager.accept(feed_id, args.checksum)['version']}")
    return 0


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
        require_known(manager, args.id)
        before = manager.get_feed_history(args.id)
        finished = manager.rollback(args.id, display.version_choice(args.history), args.newest)
    target = next((one["version"] for one in before if one["checksum"] == finished["checksum"]), "that version")
    done = f"published {target} again, as" if finished["changed"] else "that is the content of the newest version,"
    say(f"{args.id}: {done} {finished['version']}", f"{args.id}: paused until `feedkit resume`")
    return 0


def forget(args: Namespace) -> int:
    with open_manager(args) as manager:
        manager.forget(args.id)
    say(f"{args.id}: forgotten")
    return 0

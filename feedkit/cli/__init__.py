"""The `feedkit` command: parses the arguments, runs a subcommand, and picks the exit code.

Runs on the main thread. The other files are:

- the subcommands: actions, check, diff, get, history, maintenance, probe, serve, status and sync;
- the parts of `sync`: sweep and watch;
- the part of `probe` that proposes settings: suggestions;
- what several share: managers (opening one), selection (choosing feeds), urls (an address in place of an id),
  terminal (output) and bars (progress).
"""

from __future__ import annotations

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from feedkit import FeedError, __version__
from feedkit.cli import terminal


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `feedkit` command.

    Call it on the main thread. It changes the process's signal handlers, its logging and the error handling of
    standard output, and does not restore them.

    Args:
        argv: The arguments, without the program's name. The default is `sys.argv[1:]`.

    Returns:
        The exit code. An error is printed to standard error, not raised.

        - 0: success, or the reader of the output closed the pipe.
        - 1: a feed or a probe failed, a version is not stored, `check` found damage, or the output cannot be written.
        - 2: bad config or an unknown id.
        - 130: Ctrl-C.

    Raises:
        SystemExit: With 2 for bad usage, and with 0 after `--help` or `--version`. On SIGTERM, with 0 for
            `sync --watch` and `serve`, and otherwise with 143.
    """
    args = _parser().parse_args(argv)
    # SIGTERM raises SystemExit, so that leaving the manager's `with` block interrupts its downloads.
    # That is the normal way to end --watch and serve, so they exit with 0.
    endless = getattr(args, "watch", False) or args.run == "serve.serve"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0 if endless else 128 + signal.SIGTERM))
    logging.lastResort = terminal.LogHandler(logging.WARNING)
    debug = getattr(args, "debug", False)
    if debug or getattr(args, "verbose", False):
        terminal.show_log(tracebacks=debug)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may be unable to encode a feed id
    try:
        module, _, function = args.run.partition(".")
        code: int = getattr(import_module(f"feedkit.cli.{module}"), function)(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:  # the reader closed the pipe, as `| head` does
        code = 0
    except (FeedError, OSError) as error:
        code = terminal.complain(error)
    _drop_unwritable_output()
    return code


def _drop_unwritable_output() -> None:
    """Discard output that can't be flushed. Python would try again at exit, fail, and change the exit code."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _ConfigFileOrFlag(argparse.Action):
    """After `check`, `--config FILE` names the file as it does everywhere, and `--config` alone asks to check it."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: object, option: object = None) -> None:
        if values is None:
            namespace.config_only = True
        else:
            namespace.config = values


def _parser() -> argparse.ArgumentParser:
    log = argparse.ArgumentParser(add_help=False)
    verbose = "print a line for each ended download and each retry"
    log.add_argument("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=verbose)
    debug = "as --verbose, with tracebacks, which may show addresses with their keys"
    log.add_argument("--debug", action="store_true", default=argparse.SUPPRESS, help=debug)
    config = argparse.ArgumentParser(add_help=False, parents=[log])
    where = "the config file (default: $FEEDKIT_CONFIG, or ./feedkit.toml)"
    config.add_argument("-c", "--config", metavar="FILE", default=argparse.SUPPRESS, help=where)
    parser = argparse.ArgumentParser("feedkit", description="Keep data feeds fresh.", parents=[config])
    parser.add_argument("--version", action="version", version=f"feedkit {__version__}")
    group = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: str, text: str, ids: str | None = None) -> argparse.ArgumentParser:
        """`run` names a module and its function, which returns the exit code. Only the chosen one is imported."""
        sub = group.add_parser(run.partition(".")[2], help=text, description=text, parents=[config])
        sub.set_defaults(run=run)
        if ids == "one":
            sub.add_argument("id", metavar="ID", help="the feed's id")
        elif ids:
            sub.add_argument(
                "ids", metavar="ID", nargs="*", help="default: all feeds" if ids == "any" else "a feed's id"
            )
            sub.add_argument("--failed", action="store_true", help="only feeds whose last download failed")
            sub.add_argument("--held", action="store_true", help="only feeds with a held download")
            sub.add_argument("--host", metavar="NAME", action="append", help="only feeds on this host; may be repeated")
        return sub

    get = command("get.get", "download a feed if it is due, and write out its bytes")
    get.add_argument("id", metavar="ID|URL", help="a URL needs no config, and is always rechecked")
    get.add_argument("-o", "--output", metavar="FILE", help="replace this file atomically (default: standard output)")
    setting = "a setting for a URL, such as member=*.csv or unpack=false; may be repeated"
    get.add_argument("--set", dest="settings", metavar="KEY=VALUE", action="append", help=setting)
    history_or_force = get.add_mutually_exclusive_group()
    history_or_force.add_argument(
        "--history", metavar="N", help="a stored version: 0 is the newest; also v3, a checksum, a date, or held"
    )
    sync_command = command("sync.sync", "download all feeds that are due", "any")
    sync_command.add_argument(
        "--watch", action="store_true", help="keep going until SIGTERM; SIGHUP rereads the config"
    )
    quiet = "print only what has newly failed, been held or recovered"
    sync_command.add_argument("-q", "--quiet", action="store_true", help=quiet)
    for forcible in history_or_force, sync_command:
        forcible.add_argument("--force", action="store_true", help="skip cooldown, schedule, back-off and validators")
    probe_command = command(
        "probe.probe", "try a feed without storing it, and tell what it is and which settings it needs"
    )
    probe_command.add_argument("id", metavar="ID|URL", help="a URL needs no config")
    on_top = "a setting on top of the feed's, such as member=*.csv; may be repeated"
    probe_command.add_argument("--set", dest="settings", metavar="KEY=VALUE", action="append", help=on_top)
    probe_command.add_argument("--json", action="store_true", help="print the result as a JSON object")
    status_command = command("status.status", "show how feeds are doing", "any")
    history_command = command("history.history", "list a feed's stored versions, or one record's changes", "one")
    record = "follow the record that has this key; for a key of several fields, repeat it"
    history_command.add_argument("--record", metavar="KEY", action="append", help=record)
    history_command.add_argument("--since", metavar="WHEN", help="with --record: such as 2026-01-31, or 7d")
    diff_command = command("diff.diff", "show which records differ between two versions", "one")
    diff_command.add_argument("--old", metavar="N", help="as --new, or none (default: the one before --new)")
    diff_command.add_argument(
        "--new", metavar="N", default="0", help="0 (the default) is the newest; also v3, a date, or held"
    )
    key = "the field that identifies a record; repeat it for several (default: `key`)"
    diff_command.add_argument("--key", metavar="FIELD", action="append", help=key)
    diff_command.add_argument("--json", action="store_true", help="print JSON Lines, also on a terminal")
    attempts = command("history.attempts", "list a feed's failures and new versions of the last 30 days", "one")
    since_or_last = attempts.add_mutually_exclusive_group()
    since_or_last.add_argument(
        "--since", metavar="WHEN", default="30d", help="such as 2026-01-31, or 12h for hours ago"
    )
    since_or_last.add_argument("--last", action="store_true", help="the last 20 downloads, also unchanged ones")
    readers = command("maintenance.readers", "show how far behind each importer is")
    readers.add_argument("--forget", metavar="NAME", help="drop this reader, and free the versions kept for it")
    for table in status_command, history_command, attempts, readers:
        table.add_argument("--json", action="store_true", help="print a JSON list")
    command("actions.cancel", "stop a feed's download, in whichever process it runs", "one")
    accept = command("actions.accept", "publish the download that a check has held")
    accept.add_argument("id", metavar="ID|URL", help="the feed's id, or the URL that `get` was given")
    accept.add_argument("--checksum", metavar="MD5", help="publish it only if it has this checksum")
    command("actions.pause", "stop a feed's downloads until `resume`; its stored version is still served", "some")
    command("actions.resume", "end a pause", "some")
    rollback = command("actions.rollback", "publish an earlier version again, and pause the feed", "one")
    rollback.add_argument(
        "--history", metavar="N", default="1", help="1 (the default) is the one before; also v3, or a date"
    )
    rollback.add_argument("--newest", metavar="VERSION", help="roll back only if this is still the newest version")
    command("actions.forget", "drop all that is stored for a retired feed", "one")
    checks = "re-read the whole cache and report damage; with --config alone, check the config in its place"
    check_command = group.add_parser("check", help=checks, description=checks, parents=[log])
    check_command.set_defaults(run="check.check", config_only=False)
    check_command.add_argument("-c", dest="config", metavar="FILE", default=argparse.SUPPRESS, help=where)
    either = "alone: list the config's problems, and leave the cache alone; with FILE: the same as -c FILE"
    check_command.add_argument(
        "--config", metavar="FILE", nargs="?", action=_ConfigFileOrFlag, default=argparse.SUPPRESS, help=either
    )
    test_alert = "send a test message to each address in `alerts`, and leave the cache alone"
    check_command.add_argument("--test-alerts", action="store_true", help=test_alert)
    strays = "delete the stored files that belong to no version"
    check_command.add_argument("--remove-strays", action="store_true", help=strays)
    backup = command("maintenance.backup", "copy the cache into a folder, or bring an earlier backup up to date")
    backup.add_argument("folder", metavar="DIR")
    command("maintenance.pack", "pack all older versions now, as in a cache that an earlier release has filled")
    serve_command = command("serve.serve", "serve the status page and the JSON API on loopback")
    serve_command.add_argument("--port", type=int, default=8040, help="0 picks a free one (default: 8040)")
    worker = command("maintenance.worker", "run downloads as a Celery worker")
    worker.add_argument("--concurrency", type=int, metavar="N", help="downloads at once (default: `workers`)")
    command("maintenance.migrate", "move the cache's SQLite catalog to the PostgreSQL database in `catalog`")
    return parser

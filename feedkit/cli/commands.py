"""Implements the subcommands that have no module of their own. Runs on the main thread.

Each takes the parsed arguments and returns its exit code. The function's name is the subcommand's name.
"""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

from feedkit import ConfigError, DownloadManager, FeedError
from feedkit._util import display
from feedkit.cli import url_settings
from feedkit.cli.terminal import say
from feedkit.config import file as config_file
from feedkit.errors import missing_extra


def config_path(args: Namespace) -> str:
    path = getattr(args, "config", None) or os.getenv("FEEDKIT_CONFIG")
    if not path and not os.path.exists("feedkit.toml"):
        raise ConfigError("there is no feedkit.toml here", advice="name a config file with -c or $FEEDKIT_CONFIG")
    return os.path.expanduser(path or "feedkit.toml")


def open_manager(args: Namespace, **overrides: object) -> DownloadManager:
    return DownloadManager.from_config(config_path(args), tolerate_bad_feeds=True, **overrides)


@contextmanager
def manager_for_reading(args: Namespace) -> Iterator[DownloadManager]:
    """Open a manager for a read-only command. It closes without waiting to deliver other runs' messages."""
    manager = open_manager(args)
    try:
        yield manager
    finally:
        manager.close(cancel=True)


def is_url(args: Namespace) -> bool:
    """Whether the id is a bare URL. A URL that is a configured feed's id is not: its settings must apply."""
    if not re.match(r"\W*([a-z][a-z0-9]*://|file:)", args.id, re.I):
        return False
    with suppress(ConfigError):
        feeds = config_file.load(Path(config_path(args))).get("feeds")
        return not (isinstance(feeds, dict) and args.id in feeds)
    return True


def url_cache_folder() -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.getenv("XDG_CACHE_HOME") or usual, "feedkit").expanduser()


def url_feed_id(url: str) -> str:
    return "url-" + hashlib.sha256(os.fsencode(url)).hexdigest()[:12]  # the address may hold a key


def _manager_for_url(url: str, settings: dict[str, object]) -> tuple[DownloadManager, str]:
    """Return a manager on the user's cache folder with `url` as its only feed, and that feed's id."""
    folder, feed_id = url_cache_folder(), url_feed_id(url)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return DownloadManager(folder, {feed_id: {"cooldown": 0, **settings, "location": url}}), feed_id


def _manager_and_id(args: Namespace) -> tuple[DownloadManager, str]:
    assignments = getattr(args, "settings", None) or []
    if is_url(args):
        return _manager_for_url(args.id, url_settings.parsed(assignments))
    if assignments:
        raise ConfigError("--set is for a URL", advice="put the settings of a configured feed in the config file")
    return open_manager(args), args.id


def get(args: Namespace) -> int:
    try:
        return _get(args)
    except FeedError as error:
        raise (url_settings.with_hint(error) if is_url(args) else error) from None


def _get(args: Namespace) -> int:
    manager, feed_id = _manager_and_id(args)
    with manager:
        history = None
        if args.history is not None:
            manager.status_download(feed_id)  # raises for an unknown id
            history = display.version_choice(args.history)
        with manager.get_feed(feed_id, args.force, history=history) as stream, _output(args.output) as output:
            shutil.copyfileobj(stream, output, 1 << 20)
    return 0


@contextmanager
def _output(name: str | None) -> Iterator[BinaryIO]:
    """Open the output of `get`. A regular file is replaced atomically, and only if all went well."""
    if name is None or name in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
    elif os.path.exists(name) and not os.path.isfile(name):  # such as /dev/null, or a pipe
        with open(name, "wb") as file:
            yield file
    else:
        target = Path(os.path.realpath(name))
        draft = target.with_name(f".feedkit-{secrets.token_hex(8)}")
        try:
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        except OSError as error:
            raise OSError(f"cannot write {name!r}: {error.strerror}") from None
        finally:
            with suppress(OSError):
                draft.unlink()


def cancel(args: Namespace) -> int:
    with open_manager(args) as manager:
        manager.status_download(args.id)  # raises for an unknown id
        say(f"{args.id}: {'cancelled' if manager.cancel_download(args.id) else 'no download is running'}")
    return 0


def accept(args: Namespace) -> int:
    manager, feed_id = _manager_and_id(args)
    with manager:
        manager.status_download(feed_id)  # raises for an unknown id
        say(f"{feed_id}: published {manager.accept(feed_id, args.checksum)['version']}")
    return 0


def forget(args: Namespace) -> int:
    with open_manager(args) as manager:
        manager.forget(args.id)
    say(f"{args.id}: forgotten")
    return 0


def backup(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        report = manager.feed_cache.backup(args.folder)
    contents = f"{display.counted(report['versions'], 'version')} of {display.counted(report['feeds'], 'feed')}"
    copied = f"{display.counted(report['copied'], 'file')}, {display.size(report['copied_bytes'])}"
    say(f"the backup has {contents}; copied {copied}")
    return 0


def import_extra(module: str, command: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(f"`feedkit {command}`", extra) from None


def worker(args: Namespace) -> int:
    cluster = import_extra("feedkit.cluster", "worker", "cluster")
    with open_manager(args) as manager:
        options = [f"--concurrency={args.concurrency}"] if args.concurrency else []
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        cluster.worker_app(manager).worker_main(["--quiet", "worker", *quiet, *options])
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

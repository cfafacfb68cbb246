"""The short commands. Each returns its exit code."""

from __future__ import annotations

import hashlib
import logging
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

from feedkit import ConfigError, DownloadManager, display
from feedkit.cli.terminal import say, show_json, show_table
from feedkit.errors import missing_extra


def configured(args: Namespace) -> DownloadManager:
    path = getattr(args, "config", None) or os.getenv("FEEDKIT_CONFIG")
    if not path and not os.path.exists("feedkit.toml"):
        raise ConfigError("there is no feedkit.toml here; name a config file with -c or $FEEDKIT_CONFIG")
    return DownloadManager.from_config(path or "feedkit.toml")


@contextmanager
def _reading(args: Namespace) -> Iterator[DownloadManager]:
    """A command that only looks does not stay to deliver other runs' messages."""
    manager = configured(args)
    try:
        yield manager
    finally:
        manager.close(cancel=True)


def _for_url(url: str) -> tuple[DownloadManager, str]:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    folder = Path(os.getenv("XDG_CACHE_HOME") or usual, "feedkit").expanduser()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    feed_id = "url-" + hashlib.sha256(os.fsencode(url)).hexdigest()[:12]  # the address may hold a key
    return DownloadManager(folder, {feed_id: {"location": url, "cooldown": 0}}), feed_id


def get(args: Namespace) -> int:
    is_url = re.match(r"\W*[A-Za-z]+://", args.id)
    manager, feed_id = _for_url(args.id) if is_url else (configured(args), args.id)
    with manager:
        history = None if args.history is None else display.version_choice(args.history)
        with manager.get_feed(feed_id, args.force, history=history) as stream, _output(args.output) as output:
            shutil.copyfileobj(stream, output, 1 << 20)
    return 0


@contextmanager
def _output(name: str | None) -> Iterator[BinaryIO]:
    if name in (None, "-"):
        yield sys.stdout.buffer
    elif os.path.exists(name) and not os.path.isfile(name):  # such as /dev/null, or a pipe
        with open(name, "wb") as file:
            yield file
    else:
        target = Path(name).resolve()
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


def status(args: Namespace) -> int:
    with _reading(args) as manager:
        for feed_id in args.ids:
            manager.status_download(feed_id)  # raises for an unknown id
        feeds = manager.list_feeds(args.ids or None)
    feeds = [feed for feed in feeds if not args.failed or feed["status"]["state"] == "failed"]
    if args.json:
        show_json([feed["status"] for feed in feeds])
        return 0
    rows = []
    for feed in feeds:
        newest, checked = feed["newest"], feed["checked"]
        stored = (newest["version"], display.size(newest["size"])) if newest else ("-", "-")
        when = display.ago(checked) if checked else "-"
        rows.append((feed["feed_id"], display.state(feed), *stored, when, display.detail(feed)))
    show_table(("FEED", "STATE", "VERSION", "SIZE", "CHECKED", "DETAIL"), rows)
    return 0


def history(args: Namespace) -> int:
    with _reading(args) as manager:
        manager.status_download(args.id)
        versions = manager.get_feed_history(args.id)
    if args.json:
        show_json(versions)
    else:
        rows = [(one["version"], one["date"], display.size(one["size"]), one["checksum"]) for one in versions]
        show_table(("VERSION", "DATE", "SIZE", "CHECKSUM"), rows)
    return 0


def cancel(args: Namespace) -> int:
    with configured(args) as manager:
        manager.status_download(args.id)
        say(f"{args.id}: {'cancelled' if manager.cancel_download(args.id) else 'no download is running'}")
    return 0


def accept(args: Namespace) -> int:
    with configured(args) as manager:
        manager.status_download(args.id)
        say(f"{args.id}: published {manager.accept(args.id)['version']}")
    return 0


def forget(args: Namespace) -> int:
    with configured(args) as manager:
        manager.forget(args.id)
    say(f"{args.id}: forgotten")
    return 0


def check(args: Namespace) -> int:
    with _reading(args) as manager:
        problems = manager.feed_cache.check()
    for line in problems or ["the cache is sound"]:
        say(line)
    return 1 if problems else 0


def _needing(module: str, command: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(f"`feedkit {command}`", extra) from None


def serve(args: Namespace) -> int:
    web, serving = (_needing(module, "serve", "web") for module in ("feedkit.web", "werkzeug.serving"))
    if not 0 <= args.port < 65536:
        raise ConfigError("--port must be between 0 and 65535")
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # the page polls
    token = secrets.token_urlsafe(24)
    with configured(args) as manager:
        server = serving.make_server("127.0.0.1", args.port, web.make_app(manager, token=token), threaded=True)
        say(f"serving on http://127.0.0.1:{server.port}/")
        say(f"token: {token}")
        say("a browser asks for a login: give any user name, and the token as the password")
        sys.stdout.flush()
        server.serve_forever()
        raise KeyboardInterrupt  # Werkzeug swallows it, and ends on nothing else


def worker(args: Namespace) -> int:
    cluster = _needing("feedkit.cluster", "worker", "cluster")
    with configured(args) as manager:
        options = [f"--concurrency={args.concurrency}"] if args.concurrency else []
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        cluster.worker_app(manager).worker_main(["--quiet", "worker", *quiet, *options])
    return 0


def migrate(args: Namespace) -> int:
    cluster = _needing("feedkit.cluster", "migrate", "cluster")
    with _reading(args) as manager:
        cache = manager.feed_cache
        if not cache.catalog:
            raise ConfigError('first add catalog = "postgresql://..." to the config')
        cluster.migrate(cache.path, cache.catalog)
        say(f"moved the catalog, with {len(cache.list_feeds())} feeds, to PostgreSQL")
    return 0

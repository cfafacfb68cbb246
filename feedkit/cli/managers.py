"""Opens the manager that a subcommand works with. Runs on the main thread."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from feedkit import ConfigError, DownloadManager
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


def require_known(manager: DownloadManager, feed_id: str) -> None:
    """Raises UnknownFeed for a mistyped id, where the library would only answer that nothing is stored."""
    manager.status_download(feed_id)


def import_extra(module: str, command: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(f"`feedkit {command}`", extra) from None

"""Lets `get`, `accept` and `probe` take a bare URL, with `--set KEY=VALUE` for its config. Runs on the main thread."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from feedkit import ConfigError, DownloadManager, FeedError
from feedkit.cli.managers import config_path, open_manager
from feedkit.config import file as config_file
from feedkit.settings.feed import KEYS, parse

NOT_FOR_SET = "location", "auth"  # the URL itself, and a Python object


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


def manager_and_id(args: Namespace) -> tuple[DownloadManager, str]:
    """For a URL, the manager is on the user's cache folder, and has that as its only feed."""
    assignments = getattr(args, "settings", None) or []
    if is_url(args):
        settings, folder, feed_id = parsed_settings(assignments), url_cache_folder(), url_feed_id(args.id)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return DownloadManager(folder, {feed_id: {"cooldown": 0, **settings, "location": args.id}}), feed_id
    if assignments:
        raise ConfigError("--set is for a URL", advice="put the settings of a configured feed in the config file")
    return open_manager(args), args.id


def parsed_settings(assignments: Iterable[str], *, may_set_location: bool = False) -> dict[str, object]:
    settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or (key == "location" and not may_set_location):
            raise ConfigError("--set takes KEY=VALUE, for any setting but a URL's `location`")
        settings[key] = _value(key, text)
    return settings


def _value(key: str, text: str) -> object:
    """Read a value as TOML. Text needs no quotes, as the shell would remove them."""
    try:
        value = config_file.parse_value(text)
    except ValueError:
        if re.match(r"\{\s*(env|file)\s*=", text):  # it would be sent to the server as it is
            example = """'password={env="NAME"}'"""
            raise ConfigError(
                f"--set {key}: the shell may have removed quotes", advice=f"write it like {example}"
            ) from None
        return text
    if not isinstance(value, dict):
        with suppress(ConfigError):
            parse({key: value}, None, Path())
            return value
        return text  # such as a password of digits
    return value


def with_hint(error: FeedError) -> FeedError:
    """If an error advises a setting, add how to give it without a config file."""
    if error.setting not in KEYS or error.setting in NOT_FOR_SET:
        return error
    return error.replace(advice=f"{error.advice} (with a URL, add --set {error.setting}={error.value or 'VALUE'})")

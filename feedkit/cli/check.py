"""Implements `feedkit check`, for the cache and for the config. Runs on the main thread."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedkit import ConfigError, DownloadManager
from feedkit._util.display import counted
from feedkit.cache.maintenance.integrity import STRAY
from feedkit.cli.managers import config_path, manager_for_reading
from feedkit.cli.terminal import complain, say, with_options
from feedkit.config import file as config_file
from feedkit.config.problems import parse_leniently


def check(args: Namespace) -> int:
    if args.test_alerts:
        return (args.config_only and _check_config(args)) or _test_alerts(args)
    return _check_config(args) if args.config_only else _check_cache(args)


def _test_alerts(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        problems = manager.send_test_alert()
    if not problems:
        say("each address has taken a test message")
    return complain(*problems)


def _check_cache(args: Namespace) -> int:
    with manager_for_reading(args) as manager:
        if bad := manager.check_config(read_secrets=False):
            complain(
                f"the config has {counted(len(bad), 'problem')}; see `feedkit check --config`, with no file after it"
            )
        if args.remove_strays:
            removed = manager.feed_cache.remove_strays()
            say(f"removed {counted(len(removed), 'file')} that belonged to no version")
        problems = manager.feed_cache.check()
    say(*problems or ["the cache is sound"])
    if any(problem.endswith(STRAY) for problem in problems):
        say("Those files may be versions that a restored catalog does not know. `check --remove-strays` deletes them.")
    return 1 if problems else 0


def _check_config(args: Namespace) -> int:
    if args.remove_strays:
        raise ConfigError("`check --config` leaves the cache alone, so it can't go with --remove-strays")
    problems = list(dict.fromkeys(_config_problems(Path(os.path.abspath(config_path(args))))))
    say(
        *map(with_options, problems),
        f"the config has {counted(len(problems), 'problem') if problems else 'no problems'}",
    )
    return 2 if problems else 0


def _config_problems(path: Path) -> Iterator[str]:
    """Give each part of the file to a manager of its own, so that one bad part does not hide the others."""
    config, base = config_file.read(path), path.parent
    yield from config_file.top_level_problems(config, base)
    defaults = config.get("defaults", {})
    good_defaults, errors = parse_leniently(defaults, None, base)
    yield from map(str, errors)
    for key, value in config.items():
        if key in config_file.KEYS and key not in ("feed_cache", *config_file.FEED_KEYS):
            yield from _problems_with({key: value}, base)
    for key in "feeds", "feeds_from":
        yield from _problems_with(
            {key: config.get(key), "defaults": {name: defaults[name] for name in good_defaults}}, base
        )


def _problems_with(arguments: dict[str, Any], base: Path) -> list[str]:
    try:
        manager = DownloadManager(base, base_dir=base, tolerate_bad_feeds=True, **arguments)  # it opens nothing
    except ConfigError as error:
        return [str(error)]
    return [problem["message"] for problem in manager.check_config()]

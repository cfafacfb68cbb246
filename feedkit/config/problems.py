"""Finds all that is wrong with a feed's settings, where `parse` stops at the first. Runs on the caller's thread."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feedkit.errors import ConfigError, FeedError
from feedkit.settings.feed import config_error, files_named_by, parse
from feedkit.settings.suppliers import secrets_in

# The error for several bad feeds explains the first ones, names some more, and counts the rest.
MOST_EXPLAINED, MOST_NAMED = 20, 500


def parse_leniently(raw: object, feed_id: str | None, base: Path) -> tuple[dict[str, Any], list[ConfigError]]:
    """Return the good settings as `parse` does, and an error for each bad one."""
    try:
        return parse(raw, feed_id, base), []
    except ConfigError as error:
        if not isinstance(raw, Mapping):
            return {}, [error]
    good: dict[str, object] = {}
    errors = []
    for key, value in raw.items():
        try:
            parse({**good, key: value}, feed_id, base)  # with the others, as some keys exclude each other
        except ConfigError as error:
            errors.append(error)
        else:
            good[key] = value
    return parse(good, feed_id, base), errors


def unreadable(parsed: Mapping[str, Any], feed_id: str | None) -> Iterator[ConfigError]:
    """Yield an error for each secret, key file or CA file that can't be read."""
    for key, value in parsed.items():
        for secret in secrets_in(value):
            try:
                secret.read()
            except ValueError as error:
                yield config_error(feed_id, f"{key} {error}")
        if not all(os.access(path, os.R_OK) for path in files_named_by(key, value)):
            yield config_error(feed_id, f"{key} names a file that cannot be read; check its path and permissions")


def as_one_error(errors: list[FeedError]) -> FeedError:
    """Join the errors of several feeds, one for each, into a message of bounded length."""
    if len(errors) == 1:
        return errors[0]
    lines = [f"{len(errors)} feeds have bad settings:", *map(str, errors[:MOST_EXPLAINED])]
    named = [repr(error.feed_id) for error in errors[MOST_EXPLAINED:MOST_NAMED] if error.feed_id]
    if named:
        lines.append(f"also bad: {', '.join(named)}")
    if (unnamed := len(errors) - MOST_EXPLAINED - len(named)) > 0:
        lines.append(f"and {unnamed} more")
    lines.append("`feedkit check --config` lists every problem, and `tolerate_bad_feeds=True` serves the other feeds")
    joined = ConfigError("\n".join(lines))
    joined.feed_id = errors[0].feed_id  # set afterwards, as the message is about more than this feed
    return joined

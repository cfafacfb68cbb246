"""Finds what is wrong with a feed's settings: all of it, or what only local config may say. Any thread may use it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feedkit.errors import ConfigError, FeedError, UntrustedSource
from feedkit.settings.feed import DECLARED, config_error, files_named_by, parse
from feedkit.settings.location import Location
from feedkit.settings.suppliers import secrets_in

# The error for several bad feeds explains the first ones, names some more, and counts the rest.
MOST_EXPLAINED, MOST_NAMED = 20, 500
SERVED_KEYS = {key for key, declared in DECLARED.items() if not declared.local_only}  # for a table or the config server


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


def parse_untrusted(feed_id: str, raw: Mapping[str, Any], *, is_table: bool = False) -> dict[str, Any]:
    """Refuse all that would make us read this machine's files or environment.

    A table's values are not quoted: after a stray comma, a password stands in another setting's column.
    """
    parsed = parse(raw, feed_id, Path("/"), quotes_values=not is_table)
    who = "a table" if is_table else "the config server"
    if any(secrets_in(parsed)) or any(files_named_by(key, value) for key, value in parsed.items()):
        raise config_error(feed_id, f"{who} may not name files or environment variables; use local config")
    if any(isinstance(value, Location) and value.scheme == "file" for value in parsed.values()):
        finding = f"{who} may not name a file://"
        raise UntrustedSource(finding, feed_id, advice="use local config", own_fault=True)
    return parsed

"""Reads the `--set KEY=VALUE` of `get` and `probe`. Runs on the main thread."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from feedkit.config.file import parse_value
from feedkit.errors import ConfigError, FeedError
from feedkit.settings.feed import KEYS, parse

NOT_FOR_SET = "location", "auth"  # the URL itself, and a Python object


def parsed(assignments: Iterable[str], *, may_set_location: bool = False) -> dict[str, object]:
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
        value = parse_value(text)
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

"""Reads the `--set KEY=VALUE` of `get` and `probe`. Runs on the main thread."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from feedkit.config.file import parse_value
from feedkit.errors import ConfigError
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
            raise ConfigError(f"--set {key}: the shell may have removed quotes; write it like {example}") from None
        return text
    if not isinstance(value, dict):
        with suppress(ConfigError):
            parse({key: value}, None, Path())
            return value
        return text  # such as a password of digits
    return value


def with_hint(message: str) -> str:
    """If an error advises settings, add how to give them without a config file."""
    advised = [key for key in re.findall(r"`(\w+)[` ]", message) if key in KEYS and key not in NOT_FOR_SET]
    if not advised:
        return message
    value = re.search(rf"`{advised[0]} = (\w+)`", message)
    return f"{message} (with a URL, add --set {advised[0]}={value[1] if value else 'VALUE'})"

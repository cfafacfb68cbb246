"""Reads `feedkit.toml`, on the caller's thread."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feedkit.config import odd_characters
from feedkit.errors import ConfigError
from feedkit.settings import values
from feedkit.settings.feed import feed_id_of, unknown_key

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SERVICES = ("callback", "config_server", "dirigent", "messaging")  # each is an address, or a table with `url`
FEED_KEYS = ("feeds", "feeds_from", "defaults")
KEYS = ("feed_cache", *FEED_KEYS, "workers", "per_host", "max_cache_size", "catalog", "broker", "alerts", *SERVICES)


def load(path: Path) -> dict[str, Any]:
    """The manager's arguments. They are checked by the manager."""
    config = read(path)
    if problem := next(top_level_problems(config, path.parent), None):
        raise ConfigError(f"{str(path)!r}: {problem}")
    return config | {"feed_cache": values.path(config["feed_cache"], path.parent)}


def read(path: Path) -> dict[str, Any]:
    """The file's tables, unchecked."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {str(path)!r}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{str(path)!r} is not UTF-8", advice="save it with that encoding") from None
    try:
        config: dict[str, Any] = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        problem = odd_characters.explain(text, str(error)) or error
        raise ConfigError(f"{str(path)!r} is not valid TOML: {problem}") from None
    return config


def top_level_problems(config: Mapping[str, Any], base: Path) -> Iterator[str]:
    yield from (unknown_key(key, KEYS) for key in config if key not in KEYS)
    if "feed_cache" not in config:
        yield 'add feed_cache = "a folder" at the top, before any [table]'
        return
    try:
        values.path(config["feed_cache"], base)
    except ValueError as error:
        yield f"feed_cache {error}"


def merged(config: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The file's arguments with the overrides on top. Tables are merged by key, at any depth."""
    result = dict(config)
    for name, override in overrides.items():
        own = config.get(name)
        if name == "feeds" and isinstance(own, Mapping) and isinstance(override, Mapping):
            given = {feed_id_of(feed_id): settings for feed_id, settings in override.items()}
            result[name] = {**own, **{key: _over(own.get(key), value, "location") for key, value in given.items()}}
        else:
            result[name] = _over(own, override, "url" if name in SERVICES else None)
    return result


def _over(own: object, override: object, short_for: str | None = None) -> object:
    """`short_for` is the key whose value may stand in place of the whole table, as a feed's location does."""
    if not isinstance(override, Mapping) or is_secret(override):
        return override
    if short_for and (isinstance(own, str) or is_secret(own)):
        own = {short_for: own}
    if not isinstance(own, Mapping) or is_secret(own):
        return override
    return {**own, **{key: _over(own.get(key), value) for key, value in override.items()}}


def is_secret(value: object) -> bool:
    """`{env = "NAME"}` and `{file = "path"}` look like tables, but are single values."""
    return isinstance(value, Mapping) and len(value) == 1 and ("env" in value or "file" in value)


def parse_value(text: str) -> Any:
    """Parse one value in TOML's syntax. Raises ValueError."""
    return tomllib.loads(f"value = {text}")["value"]

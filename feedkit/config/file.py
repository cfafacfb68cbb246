"""Reads `feedkit.toml`, on the caller's thread."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from feedkit.errors import ConfigError
from feedkit.settings import values
from feedkit.settings.feed import checked, unknown_key

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

KEYS = (
    *("feed_cache", "feeds", "defaults", "callback", "workers", "per_host"),
    *("config_server", "dirigent", "messaging", "catalog", "broker"),
)


def load(path: Path) -> dict[str, Any]:
    """The manager's arguments. They are checked by the manager."""
    try:
        config: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {str(path)!r}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{str(path)!r} is not UTF-8; save it with that encoding") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{str(path)!r} is not valid TOML: {error}") from None
    for key in config:
        if key not in KEYS:
            raise ConfigError(f"{str(path)!r}: {unknown_key(key, KEYS)}")
    if "feed_cache" not in config:
        raise ConfigError(f'{str(path)!r}: add feed_cache = "a folder" at the top, before any [table]')
    return config | {"feed_cache": checked("feed_cache", lambda: values.path(config["feed_cache"], path.parent))}

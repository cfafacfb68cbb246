"""Parses the settings of the services that feedkit talks to. Any thread may call it.

They are the config server, the Dirigent, callback URLs, messaging, and the cluster's servers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from feedkit.errors import ConfigError
from feedkit.settings import values
from feedkit.settings.feed import Settings, checked, unknown_key
from feedkit.settings.location import pasted_location

TIMEOUT = 10.0
_KEYS = {
    "config_server": ("headers", "ttl", "index"),
    "dirigent": ("headers", "secret"),
    "callback": ("headers", "secret"),
    "messaging": ("queue",),
}


@attrs.frozen(repr=False)
class ServiceConfig:
    """One service's settings. `name` is its key in the config, and _KEYS says which other fields it may set."""

    name: str
    url: str
    headers: Mapping[str, str] = {}
    secret: str | None = None
    ttl: float = 60
    index: str | None = None
    queue: str = "feedkit"

    def http(self, url: str) -> Settings:
        """Return the Settings for an HTTP request to `url`, which is one of this service's addresses."""
        location = checked(self.name, lambda: pasted_location(url, Path()))
        if not location.is_http:
            raise ConfigError(f"{self.name} must begin with http:// or https://")
        login = {"username": location.username, "password": location.password}
        return Settings(location=location, headers=self.headers, timeout=TIMEOUT, **login)  # type: ignore[arg-type]


def text(name: str, value: object, base: Path) -> str:
    """Return a string setting, which may be given directly or refer to an environment variable or a file."""
    return checked(name, lambda: values.reveal(values.secret(value, base)))


def service_config(name: str, raw: object, base: Path) -> ServiceConfig:
    """Parse the setting `name`, given as an address or as a table with `url`. Raises ConfigError."""
    table: Any = raw if isinstance(raw, Mapping) and not raw.keys() & {"env", "file"} else {"url": raw}
    keys = "url", *_KEYS[name]
    parsers: dict[str, Callable[[Any], object]] = {
        "ttl": values.duration,
        "headers": lambda raw: {key: values.reveal(value) for key, value in values.headers(raw, base).items()},
    }
    if "url" not in table:
        raise ConfigError(f"{name} needs a `url`")
    parsed: dict[str, Any] = {}
    for key, value in table.items():
        if key not in keys:
            raise ConfigError(f"{name}: {unknown_key(key, keys)}")
        label = f"{name}: {key}"
        parsed[key] = checked(label, partial(parsers[key], value)) if key in parsers else text(label, value, base)
        if parsed[key] == "":  # an unset variable in a deploy script must not turn signing off
            raise ConfigError(f"{label} is empty")
    return ServiceConfig(name, **parsed)

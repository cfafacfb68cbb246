"""Merges the defaults with a feed's settings and a call's, and decides where credentials go. Any thread may use it."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from feedkit.errors import ConfigError
from feedkit.settings import suppliers
from feedkit.settings.feed import CREDENTIALS, DECLARED, Settings, config_error, public_headers
from feedkit.settings.location import Location
from feedkit.settings.schedule import has_a_time

Parsed = dict[str, Any]  # checked settings by name, as `parse` gives them

_WITH_SECRETS = frozenset(key for key, declared in DECLARED.items() if declared.may_hold_secrets)
_FOR_SOME_SCHEMES = frozenset(key for key, declared in DECLARED.items() if declared.schemes)


def merge(feed_id: str, defaults: Parsed, own: Parsed, base: Path) -> Parsed:
    """A feed's own keys beat the login in its address, which beats the defaults."""
    merged = defaults | own
    if "location" in merged:
        merged["location"] = location = read_value(feed_id, "location", merged["location"], base)
        merged |= {key: value for key, value in _login(location).items() if key not in own}
    _drop_replaced_defaults(merged, own)
    if "headers" in merged:
        both = [*defaults.get("headers", {}).items(), *own.get("headers", {}).items()]
        merged["headers"] = dict({name.lower(): (name, value) for name, value in both}.values())
    for key in sorted(_WITH_SECRETS.intersection(merged) - {"location"}):
        if merged[key] is not None:
            merged[key] = read_value(feed_id, key, merged[key], base)
    for key in sorted(_FOR_SOME_SCHEMES.intersection(own) if "location" in merged else ()):
        if own[key] not in (None, False) and location.scheme not in (schemes := DECLARED[key].schemes):
            allowed = " or ".join(f"{scheme}://" for scheme in schemes)
            raise config_error(feed_id, f"{key} works only with an {allowed} `location`")
    if merged.get("schedule") and "timezone" in merged and not has_a_time(merged["schedule"], merged["timezone"]):
        raise config_error(feed_id, "schedule names only times that the clock skips in this `timezone`")
    return merged


def read_value(feed_id: str, key: str, value: Any, base: Path, given_as: str = "") -> Any:
    """Read a parsed value's secrets, and finish it."""
    try:
        value, finish = suppliers.read_secrets(value), DECLARED[key].finish
        return finish(value, base) if finish else value
    except ValueError as error:
        raise config_error(feed_id, f"{given_as or key} {error}") from None


def with_uri(feed_id: str, merged: Parsed, uri: str, base: Path) -> Parsed:
    """With that in place of `location`. On another origin, it gets none of the feed's credentials."""
    other, configured = read_value(feed_id, "location", uri, base, given_as="uri"), merged.get("location")
    kept = dict(merged) if configured and configured.shares_login_with(other) else without_credentials(merged)
    if other != configured:  # the checksum is that of another file
        kept.pop("checksum_url", None)
    return kept | {"location": other, "trusted": True} | _login(other)


def with_overrides(feed_id: str, defaults: Parsed, own: Parsed, given: Parsed, base: Path) -> Parsed:
    """As `merge`, with `given` on top. Another `location` gets none of the feed's credentials, on any origin."""
    if "location" in given:
        other, configured = read_value(feed_id, "location", given["location"], base), None
        with suppress(ConfigError):
            configured = read_value(feed_id, "location", (defaults | own).get("location"), base)
        if other != configured:
            same_server = configured is not None and configured.shares_login_with(other)
            defaults, own = (_for_another_location(one, same_server) for one in (defaults, own))
    if given.get("post_form") is not None or given.get("post_json") is not None:
        own = own | {"post_form": None, "post_json": None}
    headers = {**own.get("headers", {}), **given.get("headers", {})}
    return merge(feed_id, defaults, own | given | {"headers": headers}, base)


def for_untrusted_config(defaults: Parsed) -> Parsed:
    """The defaults for a feed of a table or of the config server."""
    kept = without_credentials(defaults) | {"trusted": False, "from_untrusted_config": True}
    for key in "location", "checksum_url":  # either may hold a key
        kept.pop(key, None)
    return kept


def as_settings(merged: Parsed, **origin: Any) -> Settings:
    switched_off = frozenset(key for key, value in merged.items() if value is None)
    return Settings(**merged, **origin, switched_off=switched_off).with_records_for_pages()


def _drop_replaced_defaults(merged: Parsed, own: Parsed) -> None:
    """A feed's own kind of POST replaces the other kind, and its own login replaces OAuth2."""
    for key, other in ("post_form", "post_json"), ("post_json", "post_form"):
        if own.get(key) is not None:
            merged.pop(other, None)
    if "oauth2" in merged and "oauth2" not in own and "location" in merged:
        has_own_login = own.keys() & {"username", "password", "auth"} or _login(merged["location"])
        if has_own_login or "authorization" in map(str.lower, own.get("headers", {})):
            del merged["oauth2"]


def _login(location: Location) -> dict[str, str]:
    login = {"username": location.username, "password": location.password}
    return {key: value for key, value in login.items() if value is not None}


def without_credentials(settings: Parsed) -> Parsed:
    headers = public_headers(settings.get("headers", {}))
    return {key: value for key, value in settings.items() if key not in CREDENTIALS} | {"headers": headers}


def _for_another_location(settings: Parsed, same_server: bool) -> Parsed:
    kept = without_credentials(settings)
    kept.pop("checksum_url", None)  # the checksum is that of another file
    if same_server and "host_key" in settings:  # it is no login, and without it another key might be accepted
        kept["host_key"] = settings["host_key"]
    return kept

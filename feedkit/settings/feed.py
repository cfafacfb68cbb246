"""Defines a feed's settings and their defaults, and checks the raw values. Runs on the caller's thread."""

from __future__ import annotations

import datetime
import difflib
import functools
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import attrs

from feedkit._util.frozen import frozen_for_mypy
from feedkit.errors import ConfigError
from feedkit.records.settings import RECORD_KEYS, KeySetting
from feedkit.settings import schedule, suppliers, values
from feedkit.settings.location import Location, pasted_location, with_day
from feedkit.settings.suppliers import OAuth2Client

T = TypeVar("T")
DEFAULT_MAX_SIZE = 10 * 1000**3

# These two follow every redirect; all other headers count as credentials.
PUBLIC_HEADERS = ("user-agent", "accept")
# These belong to the origin of `location`, and go nowhere else.
CREDENTIALS = ("username", "password", "auth", "private_key", "host_key", "post_form", "post_json", "oauth2")


@frozen_for_mypy(repr=False, kw_only=True)
class Settings:
    """Checked values, with durations in seconds, sizes in bytes and secrets read."""

    location: Location
    history: int | None = None  # None if it was not given; cache/retention.py has the default
    keep_for: float | None = None
    cooldown: float | None = None  # None if it was not given; policy.py has the default
    schedule: str | None = None
    revalidate_after: float = 86400
    max_size: int = DEFAULT_MAX_SIZE
    stale_after: float | None = None
    username: str | None = None
    password: str | None = None
    headers: Mapping[str, str] = {}
    auth: Any = None
    verify: bool | str = True
    timeout: float = 120
    deadline: float = 6 * 3600
    retries: int = 3
    unpack: bool = True
    member: str | None = None
    allow_empty: bool = False
    allow_html: bool = False
    strict: bool = True
    require: tuple[str, ...] = ()
    max_shrink: float | None = None
    ignore: re.Pattern[bytes] | None = None
    compare: str = "bytes"
    delta: bool = False
    key: KeySetting | None = None  # this and the next five are the RecordSettings
    encoding: str | None = None
    records: tuple[str, ...] | None = None
    separator: str | None = None
    ignore_fields: tuple[str, ...] | None = None
    max_left_out: float | None = None
    validate: Callable[[BinaryIO], object] | None = None
    private_key: str | None = None
    host_key: str | None = None
    settle: float = 0
    allow_private: bool = False
    post_form: Mapping[str, list[str]] | None = None
    post_json: Mapping[str, Any] | None = None
    oauth2: OAuth2Client | None = None
    checksum_url: Location | str | None = None  # text is relative to `location`
    timezone: datetime.tzinfo = datetime.timezone.utc
    legacy_tls: bool = False
    # Users can't set these. They say where the settings came from.
    configured: bool = True  # false when only `uri=` names the feed
    trusted: bool = True  # false when the config server gave the location
    from_config_server: bool = False  # unlike `trusted`, a `uri=` does not change it
    configured_location: Location | None = None  # it stays when `uri=` replaces `location`
    switched_off: frozenset[str] = frozenset()  # the keys that were set to false, rather than left out

    @property
    def public_only(self) -> bool:
        """Whether even the first connection must go to a public address."""
        return not (self.trusted or self.allow_private)

    def on(self, day: datetime.date) -> Settings:
        """These settings, with the dates in `location` and `checksum_url` filled in."""
        midnight = datetime.datetime.combine(day, datetime.time(), self.timezone)
        checksum_url = self.checksum_url
        if isinstance(checksum_url, Location):
            checksum_url = checksum_url.on(midnight)
        elif checksum_url:
            checksum_url = with_day(checksum_url, midnight)
        return attrs.evolve(self, location=self.location.on(midnight), checksum_url=checksum_url)

    def for_request_to(self, at: Location) -> Settings:
        """The settings for a plain request to another of the feed's addresses, such as `checksum_url`."""
        changes: dict[str, Any] = {"post_form": None, "post_json": None, "checksum_url": None}
        if not self.location.shares_login_with(at):
            changes |= dict.fromkeys(CREDENTIALS) | {"headers": public_headers(self.headers)}
        if at.username is not None:
            changes |= {"username": at.username, "password": at.password}
        return attrs.evolve(self, location=at, trusted=not self.from_config_server, **changes)

    def identity(self) -> bytes:
        """All that decides which bytes a download yields. It holds secrets; only its salted hash is stored."""
        address = self.location.url, self.public_only, self.allow_private, self.verify, self.host_key
        login = self.username, self.password, self.private_key, _name(self.auth), sorted(self.headers.items())
        checks = self.max_size, self.allow_empty, self.allow_html, self.max_shrink, _name(self.validate)
        noise = self.ignore and (self.ignore.pattern, self.ignore.flags)
        parts: list[object] = [address, login, checks, noise, self.unpack, self.member, self.settle]
        # Later settings count only when they are set, so that an upgrade keeps cooldowns and validators.
        if not self.strict:
            parts.append(("strict", False))
        if self.require:
            parts.append(("require", self.require))
        if self.compare != "bytes":
            parts.append(("compare", self.compare))
        if self.delta:
            parts.append(("delta", True))
        parts += [(key, value) for key, value in self._supplier_identity().items() if value is not None]
        return ascii(tuple(parts)).encode()

    def _supplier_identity(self) -> dict[str, object]:
        """Each value is None at its default. The access token is no part of it, and neither is the day."""
        client, checksum_url = self.oauth2, self.checksum_url
        return {
            "post_form": self.post_form,
            "post_json": self.post_json,
            "oauth2": client and (client.token_url.url, client.client_id, client.client_secret, client.scope),
            "checksum_url": attrs.astuple(checksum_url) if isinstance(checksum_url, Location) else checksum_url,
            "timezone": str(self.timezone) if self.location.is_dated else None,
            "legacy_tls": self.legacy_tls or None,
        }


def public_headers(headers: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in headers.items() if name.lower() in PUBLIC_HEADERS}


def _name(thing: Any) -> object:
    """A Python object counts by its name, which is the same in every process; requests' own logins by value."""
    if thing is None or isinstance(thing, tuple):
        return thing
    if isinstance(thing, functools.partial):
        return _name(thing.func)
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    login = [text for key in ("username", "password") if isinstance(text := getattr(thing, key, 0), str | bytes)]
    return named.__qualname__, login


def _location(value: object, base: Path) -> Location | values.Secret:
    if isinstance(value, str):
        return pasted_location(value, base)
    if isinstance(secret := values.secret(value, base), str):
        raise ValueError("must be text")
    return secret


def _auth(value: object) -> object:
    match value:
        case tuple((str(), str())):
            return value
    return values.function(value)


def _host_key(value: object) -> str:
    if not (match := re.search(r"SHA256:[A-Za-z0-9+/]{43}(?![A-Za-z0-9+/])", values.line(value))):
        raise ValueError("must be a fingerprint as `ssh-keygen -l` prints it, beginning with SHA256:")
    return match[0]


PLAIN: dict[str, Callable[[Any], object]] = {
    "history": values.count(1),
    "retries": values.count(0),
    "max_size": values.size,
    "max_shrink": values.share,
    "ignore": values.pattern,
    "require": values.field_names,
    "compare": values.one_of("bytes", "content"),
    "key": values.key,
    "records": values.list_paths,
    "separator": values.separator,
    "ignore_fields": values.ignored_fields,
    "max_left_out": values.share,
    "encoding": values.encoding,
    "schedule": schedule.expression,
    "auth": _auth,
    "host_key": _host_key,
    "timezone": suppliers.timezone,
    "legacy_tls": values.flag,
    **dict.fromkeys(("cooldown", "keep_for", "revalidate_after", "stale_after", "settle"), values.duration),
    **dict.fromkeys(("timeout", "deadline"), values.positive_duration),
    **dict.fromkeys(("username", "member"), values.line),
    **dict.fromkeys(("unpack", "allow_empty", "allow_html", "allow_private", "strict", "delta"), values.flag),
}
# These may name a file, which is relative to the config.
WITH_PATHS: dict[str, Callable[[Any, Path], object]] = {
    "location": _location,
    "password": values.secret,
    "headers": values.headers,
    "private_key": values.path,
    "post_form": suppliers.form,
    "post_json": suppliers.json_table,
    "oauth2": suppliers.oauth2,
    "checksum_url": suppliers.checksum_url,
    "validate": values.function_or_its_name,
    "verify": lambda value, base: value if isinstance(value, bool) else values.path(value, base),
}
KEYS = PLAIN.keys() | WITH_PATHS.keys()
SUPPLIER_KEYS = ("post_form", "post_json", "oauth2", "checksum_url")
NEVER_SHOWN = {"location", "username", "password", "headers", "auth", "private_key", *SUPPLIER_KEYS}
CAN_BE_OFF = {"stale_after", "max_shrink", "ignore", "member", "validate", "schedule", *RECORD_KEYS, *SUPPLIER_KEYS}


def unknown_key(key: object, known: Collection[str]) -> str:
    visible = "".join(char for char in str(key)[:100] if char.isprintable())
    if not re.fullmatch(r"[\w -]{1,40}", visible):  # perhaps an address or a secret in the wrong place
        return "a key is not the name of a setting"
    meant = "location" if visible.lower() in ("url", "uri", "address") and "location" in known else visible.lower()
    if close := difflib.get_close_matches(meant, known, 1):
        return f"unknown key {key!r}; did you mean {close[0]!r}?"  # `repr` shows an invisible character
    advice = f"use {', '.join(sorted(known))}" if len(known) < 20 else "docs/settings.md lists the settings"
    return f"unknown key {key!r}; {advice}"


def config_error(feed_id: str | None, problem: str) -> ConfigError:
    return ConfigError(f"{'defaults' if feed_id is None else f'feed {feed_id!r}'}: {problem}", feed_id)


def parse(raw: object, feed_id: str | None, base: Path) -> dict[str, Any]:
    """Check one table of settings (the defaults, if there is no feed id). Secrets stay unread."""
    if isinstance(raw, str) and feed_id is not None:
        raw = {"location": raw}
    if not isinstance(raw, Mapping):
        raise config_error(feed_id, "must be a table of settings" + (" or a location" if feed_id else ""))
    parsed: dict[str, Any] = {}
    for key, value in raw.items():
        if key not in KEYS:
            dotted = isinstance(value, Mapping) and feed_id is not None
            hint = '. In TOML, an id with a dot needs quotes: [feeds."shop.example"]' if dotted else ""
            raise config_error(feed_id, unknown_key(key, KEYS) + hint)
        try:
            if key in CAN_BE_OFF and (value is None or value is False):
                parsed[key] = None
            elif value is not None:
                parsed[key] = PLAIN[key](value) if key in PLAIN else WITH_PATHS[key](value, base)
        except ValueError as error:
            shown = "" if key in NEVER_SHOWN else f" = {value!r:.80}"
            raise config_error(feed_id, f"{key}{shown} {error}") from None
    if parsed.get("post_form") is not None and parsed.get("post_json") is not None:
        raise config_error(feed_id, "post_form and post_json exclude each other; remove one")
    return parsed


def checked(key: str, parse: Callable[[], T]) -> T:
    """Parse one of the manager's own settings."""
    try:
        return parse()
    except ValueError as error:
        raise ConfigError(f"{key} {error}") from None


def feed_id_of(value: object) -> str:
    text = str(int(value)) if isinstance(value, int) and not isinstance(value, bool) else value
    if not isinstance(text, str) or not 0 < len(text) <= 255:
        shown = f"{value!r:.40}"
        if isinstance(value, str) and value:  # it may be an address with a key
            start = re.split(r"[^\w .-]", value[:40])[0]
            shown = f"one of {len(value)} that begins with {start!r}"
        raise ConfigError(f"a feed id is an int or a string of 1 to 255 characters, not {shown}")
    return text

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

from feedkit.errors import ConfigError
from feedkit.records.settings import KeySetting
from feedkit.settings import suppliers, values
from feedkit.settings.location import HTTP_SCHEMES, PAGE, Location, pasted_location, with_day
from feedkit.settings.schedule import expression as schedule_expression
from feedkit.settings.suppliers import ClientCertificate, OAuth2Client, ProxySetting

T = TypeVar("T")
DEFAULT_MAX_SIZE = 10 * 1000**3

# These two follow every redirect; all other headers count as credentials.
PUBLIC_HEADERS = ("user-agent", "accept")


@attrs.frozen(kw_only=True)
class Declaration:
    default: object
    parse: Callable[[Any, Path], object]  # gets the raw value and the config's folder, and leaves secrets unread
    can_be_off: bool = False  # `false` means None, so that a feed can switch off a default
    may_hold_secrets: bool = False  # it takes {env = ...} or {file = ...}, which are read at each call
    finish: Callable[[Any, Path], object] | None = None  # completes the parsing, once the secrets are read
    is_credential: bool = False  # it belongs to the origin of `location`, and goes nowhere else
    is_public: bool = False  # a credential that is no secret
    never_shown: bool = False  # a bad value may be an address with a key
    names_files: bool = False  # of this machine, as its text or as Paths in its table; the config server may not
    local_only: bool = False  # it is ignored if the config server gives it
    schemes: tuple[str, ...] = ()  # if there are any, `location` must have one of them
    # Whether it is part of the feed's fingerprint, unless it has its default. A function gets the Settings, and returns
    # that part or None.
    identity: bool | Callable[[Any], object] = False

    @property
    def may_be_shown(self) -> bool:
        """Whether a message may quote the value."""
        return self.is_public or not (self.may_hold_secrets or self.is_credential or self.never_shown)


def setting(
    default: object, parse: Callable[[Any], object] | None = None, *, with_base: Any = None, **more: Any
) -> Any:
    """A field of Settings that users can set. A parser `with_base` also gets the folder that paths are relative to."""
    declaration = Declaration(default=default, parse=(lambda value, _: parse(value)) if parse else with_base, **more)
    return attrs.field(default=default, metadata={"declaration": declaration})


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


def _finished_location(value: object, base: Path) -> Location:
    if isinstance(value, Location):
        return value
    return pasted_location(value if isinstance(value, str) else values.line(value), base)


def _http_login(parse: Callable[[Any, Path], object], **more: Any) -> Any:
    """Declare a table that is sent with an HTTP request, and may log it in."""
    return setting(
        None, with_base=parse, can_be_off=True, is_credential=True, may_hold_secrets=True, schemes=HTTP_SCHEMES, **more
    )


def _auth(value: object) -> object:
    match value:
        case tuple((str(), str())):
            return value
    return values.function(value)


def _host_key(value: object) -> str:
    if not (match := re.search(r"SHA256:[A-Za-z0-9+/]{43}(?![A-Za-z0-9+/])", values.line(value))):
        raise ValueError("must be a fingerprint as `ssh-keygen -l` prints it, beginning with SHA256:")
    return match[0]


def _verify(value: object, base: Path) -> bool | str:
    return value if isinstance(value, bool) else values.path(value, base)


def _oauth2_identity(settings: Settings) -> object:
    """The access token is no part of it."""
    client = settings.oauth2
    return client and (client.token_url.url, client.client_id, client.client_secret, client.scope, *client.params)


def _with_all_parts(value: Any) -> object:
    """The `repr` of these leaves out what is secret."""
    return attrs.astuple(value) if isinstance(value, Location | ClientCertificate) else value


def _pages_identity(settings: Settings) -> object:
    return (settings.pages, settings.page_records) if settings.page_records else settings.pages


def _timezone_identity(settings: Settings) -> object:
    return str(settings.timezone) if settings.location.is_dated else None


@attrs.frozen(repr=False, kw_only=True)
class Settings:
    """Checked values, with durations in seconds, sizes in bytes and secrets read.

    The order of the settings that have `identity` is part of each feed's fingerprint, so new ones go to the end.
    The fingerprint's oldest part has a fixed layout, which `identity()` spells out.
    """

    location: Location = setting(attrs.NOTHING, with_base=_location, may_hold_secrets=True, finish=_finished_location)
    history: int | None = setting(None, values.count(1))  # cache/retention.py has the default
    keep_for: float | None = setting(None, values.duration, local_only=True)
    cooldown: float | None = setting(None, values.duration)  # policy.py has the default
    schedule: str | None = setting(None, schedule_expression, can_be_off=True)
    revalidate_after: float = setting(86400, values.duration)
    max_size: int = setting(DEFAULT_MAX_SIZE, values.size)
    stale_after: float | None = setting(None, values.duration, can_be_off=True)
    username: str | None = setting(None, values.line, is_credential=True)
    password: str | None = setting(None, with_base=values.secret, is_credential=True, may_hold_secrets=True)
    headers: Mapping[str, str] = setting({}, with_base=values.headers, may_hold_secrets=True)
    auth: Any = setting(None, _auth, is_credential=True, local_only=True)
    verify: bool | str = setting(True, with_base=_verify, names_files=True)
    timeout: float = setting(120, values.positive_duration)
    deadline: float = setting(6 * 3600, values.positive_duration)
    retries: int = setting(3, values.count(0))
    unpack: bool = setting(True, values.flag)
    member: str | None = setting(None, values.line, can_be_off=True)
    allow_empty: bool = setting(False, values.flag)
    allow_html: bool = setting(False, values.flag)
    strict: bool = setting(True, values.flag, identity=True)
    require: tuple[str, ...] = setting((), values.field_names, identity=True)
    max_shrink: float | None = setting(None, values.share, can_be_off=True)
    ignore: re.Pattern[bytes] | None = setting(None, values.pattern, can_be_off=True)
    compare: str = setting("bytes", values.one_of("bytes", "content"), identity=True)
    delta: bool = setting(False, values.flag, identity=True)
    # These six are the RecordSettings.
    key: KeySetting | None = setting(None, values.key, can_be_off=True)
    encoding: str | None = setting(None, values.encoding, can_be_off=True)
    records: tuple[str, ...] | None = setting(None, values.list_paths, can_be_off=True)
    separator: str | None = setting(None, values.separator, can_be_off=True)
    ignore_fields: tuple[str, ...] | None = setting(None, values.ignored_fields, can_be_off=True)
    max_left_out: float | None = setting(None, values.share, can_be_off=True)

    validate: Callable[[BinaryIO], object] | None = setting(
        None, with_base=values.function_or_its_name, can_be_off=True, local_only=True
    )
    private_key: str | None = setting(None, with_base=values.path, is_credential=True, names_files=True)
    host_key: str | None = setting(None, _host_key, is_credential=True, is_public=True)
    settle: float = setting(0, values.duration)
    allow_private: bool = setting(False, values.flag, local_only=True)
    post_form: Mapping[str, list[str]] | None = _http_login(suppliers.form, identity=True)
    post_json: Mapping[str, Any] | None = _http_login(suppliers.json_table, identity=True)
    oauth2: OAuth2Client | None = _http_login(
        suppliers.oauth2, finish=suppliers.oauth2_client, identity=_oauth2_identity
    )
    checksum_url: Location | str | None = setting(  # text is relative to `location`
        None,
        with_base=suppliers.checksum_url,
        can_be_off=True,
        may_hold_secrets=True,
        finish=suppliers.finished_checksum_url,
        identity=lambda settings: _with_all_parts(settings.checksum_url),
    )
    timezone: datetime.tzinfo = setting(datetime.timezone.utc, suppliers.timezone, identity=_timezone_identity)
    legacy_tls: bool = setting(False, values.flag, identity=True)
    client_cert: ClientCertificate | None = setting(
        None,
        with_base=suppliers.client_cert,
        finish=suppliers.finished_client_cert,
        can_be_off=True,
        may_hold_secrets=True,
        is_credential=True,
        names_files=True,
        local_only=True,
        identity=lambda settings: _with_all_parts(settings.client_cert),
    )
    proxy: ProxySetting = setting(
        None,
        with_base=suppliers.proxy,
        finish=suppliers.finished_proxy,
        may_hold_secrets=True,
        local_only=True,
        schemes=(*HTTP_SCHEMES, "s3"),
        identity=lambda settings: _with_all_parts(settings.proxy),
    )
    endpoint: Location | None = setting(
        None,
        suppliers.endpoint,
        never_shown=True,
        can_be_off=True,
        schemes=("s3",),
        identity=lambda settings: _with_all_parts(settings.endpoint),
    )
    region: str | None = setting(None, suppliers.region, can_be_off=True, schemes=("s3",), identity=True)
    pages: bool | None = setting(None, values.flag, identity=_pages_identity)
    link: str | None = setting(None, suppliers.link, can_be_off=True, schemes=HTTP_SCHEMES, identity=True)
    page_records: tuple[str, ...] | None = None  # see `with_records_for_pages`
    # Users can't set these. They say where the settings came from.
    configured: bool = True  # false when only `uri=` names the feed
    trusted: bool = True  # false when the config server gave the location
    from_untrusted_config: bool = False  # unlike `trusted`, a `uri=` does not change it
    configured_location: Location | None = None  # it stays when `uri=` replaces `location`
    switched_off: frozenset[str] = frozenset()  # the keys that were set to false, rather than left out

    @property
    def public_only(self) -> bool:
        """Whether even the first connection must go to a public address."""
        return not (self.trusted or self.allow_private)

    @property
    def joins_pages(self) -> bool:
        if self.pages is None:
            return self.location.counts_pages
        return self.pages and (self.location.is_http or self.location.counts_pages)

    def with_records_for_pages(self) -> Settings:
        """With several pages, `records` names the list in each page. The joined feed, which readers get, has none."""
        if not self.joins_pages:
            return self
        return attrs.evolve(self, page_records=self.records, records=None, switched_off=self.switched_off | {"records"})

    def on(self, day: datetime.date) -> Settings:
        """These settings, with the dates in `location` and `checksum_url` filled in."""
        midnight = datetime.datetime.combine(day, datetime.time(), self.timezone)
        return self._with_paths(lambda path: with_day(path, midnight))

    def at_page(self, number: int) -> Settings:
        """These settings, with `{page}` in `location` and `checksum_url` filled in."""
        return self._with_paths(lambda path: path.replace(PAGE, str(number))) if self.location.counts_pages else self

    def _with_paths(self, changed: Callable[[str], str]) -> Settings:
        def change(address: Any) -> Any:
            if isinstance(address, Location):
                return attrs.evolve(address, path=changed(address.path))
            return address and changed(address)

        return attrs.evolve(self, location=change(self.location), checksum_url=change(self.checksum_url))

    def for_request_to(self, at: Location) -> Settings:
        """The settings for a plain request to another of the feed's addresses, such as `checksum_url`."""
        changes: dict[str, Any] = dict.fromkeys(("post_form", "post_json", "checksum_url", "link"))
        if not self.location.shares_login_with(at):
            changes |= dict.fromkeys(CREDENTIALS) | {"headers": public_headers(self.headers)}
        if at.username is not None:
            changes |= {"username": at.username, "password": at.password}
        return attrs.evolve(self, location=at, trusted=not self.from_untrusted_config, **changes)

    def identity(self) -> bytes:
        """All that decides which bytes a download yields. It holds secrets; only its salted hash is stored."""
        address = self.location.url, self.public_only, self.allow_private, self.verify, self.host_key
        login = self.username, self.password, self.private_key, _name(self.auth), sorted(self.headers.items())
        checks = self.max_size, self.allow_empty, self.allow_html, self.max_shrink, _name(self.validate)
        noise = self.ignore and (self.ignore.pattern, self.ignore.flags)
        parts: list[object] = [address, login, checks, noise, self.unpack, self.member, self.settle]
        # Later settings count only when they are set, so that an upgrade keeps cooldowns and validators.
        for key, default, identity in _IDENTITIES:
            if identity is True:
                if (value := getattr(self, key)) != default:
                    parts.append((key, value))
            elif (value := identity(self)) is not None:
                parts.append((key, value))
        return ascii(tuple(parts)).encode()


def public_headers(headers: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in headers.items() if name.lower() in PUBLIC_HEADERS}


DECLARED: dict[str, Declaration] = {
    field.name: field.metadata["declaration"] for field in attrs.fields(Settings) if field.metadata
}
KEYS = DECLARED.keys()
CREDENTIALS = tuple(key for key in KEYS if DECLARED[key].is_credential)
_IDENTITIES = [(key, one.default, one.identity) for key, one in DECLARED.items() if one.identity]


def files_named_by(key: str, parsed: object) -> list[str]:
    """The paths in a parsed setting, apart from those of its secrets."""
    if not DECLARED[key].names_files:
        return []
    if isinstance(parsed, dict):
        return [str(path) for path in parsed.values() if isinstance(path, Path)]
    return [parsed] if isinstance(parsed, str) else []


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
    return ConfigError(f"defaults: {problem}" if feed_id is None else problem, feed_id)


def parse(raw: object, feed_id: str | None, base: Path, *, quotes_values: bool = True) -> dict[str, Any]:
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
        declared = DECLARED[key]
        try:
            if declared.can_be_off and (value is None or value is False):
                parsed[key] = None
            elif value is not None:
                parsed[key] = declared.parse(value, base)
        except ValueError as error:
            shown = f" = {value!r:.80}" if quotes_values and declared.may_be_shown else ""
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

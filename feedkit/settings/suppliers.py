"""Parses the settings for suppliers that need more than a GET. Runs on the caller's thread.

Parsing leaves secrets unread, so that it can run at start-up. `read_secrets` reads them at each call.
"""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

import attrs

from feedkit.settings import values
from feedkit.settings.location import Location, pasted_location, relative_address
from feedkit.settings.values import Secret

ProxySetting = Location | Literal[False] | None  # False for no proxy, and None for the environment's

REGION = re.compile(r"[A-Za-z0-9-]{1,40}")  # it becomes part of a host name
MOST_JSON_DEPTH = 32
_OAUTH2_KEYS = ("token_url", "client_id", "client_secret", "scope", "params")
_ABSOLUTE = re.compile(r"\W*([a-z][a-z0-9+]*://|file:)", re.I)


@attrs.frozen(repr=False)
class OAuth2Client:
    """What a token endpoint needs to know."""

    token_url: Location
    client_id: str
    client_secret: str
    scope: str = ""
    params: tuple[tuple[str, tuple[str, ...]], ...] = ()  # further or other form fields, each with its values


@attrs.frozen(repr=False)
class ClientCertificate:
    cert: str
    key: str | None = None  # None if it is in the certificate's file
    password: str = ""

    @property
    def files(self) -> list[str]:
        return [self.cert, self.key] if self.key else [self.cert]


def form(value: object, base: Path) -> dict[str, list[str | Secret]]:
    """Each field's values. A list repeats its field."""
    fields = {}
    for name, given in _table(value).items():
        fields[name] = [_form_value(one, base) for one in (given if isinstance(given, list | tuple) else [given])]
    return fields


def _form_value(value: object, base: Path) -> str | Secret:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(parsed := _json_value(value, base, 0), str | Secret):
        return parsed
    if isinstance(parsed, int | float):
        return str(parsed)
    raise ValueError('takes only text, numbers, {env = "NAME"} and {file = "path"} as values')


def json_table(value: object, base: Path) -> dict[str, Any]:
    return {name: _json_value(given, base, 1) for name, given in _table(value).items()}


def _json_value(value: object, base: Path, depth: int) -> Any:
    if depth > MOST_JSON_DEPTH:
        raise ValueError(f"is nested more than {MOST_JSON_DEPTH} levels deep")
    if isinstance(value, Mapping):
        if value.keys() in ({"env"}, {"file"}):
            return values.secret(dict(value), base)
        return {name: _json_value(given, base, depth + 1) for name, given in _table(value).items()}
    if isinstance(value, list | tuple):
        return [_json_value(given, base, depth + 1) for given in value]
    if isinstance(value, datetime.date | datetime.time):  # TOML has these, and JSON does not
        return value.isoformat()
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    if value is None or is_number or _is_text(value):
        return value
    raise ValueError("holds a value that is not valid text, a number, a list or a table")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not re.search(r"[\ud800-\udfff]", value)


def _table(value: object) -> Mapping[str, object]:
    if not isinstance(value, Mapping) or not all(map(_is_text, value)):
        raise ValueError("must be a table of names and values")
    return value


def oauth2(value: object, base: Path) -> dict[str, Any]:
    table = {key: given for key, given in _table(value).items() if given is not None}
    if not set(_OAUTH2_KEYS[:3]) <= table.keys() <= set(_OAUTH2_KEYS):
        raise ValueError("must have the keys token_url, client_id and client_secret, and may have scope and params")
    if isinstance(scopes := table.get("scope"), list | tuple):
        table["scope"] = " ".join(_as_key("scope", values.line, scope) for scope in scopes)
    parsed = {
        key: _as_key(key, form if key == "params" else values.secret, given, base) for key, given in table.items()
    }
    if isinstance(parsed["token_url"], str):
        _as_key("token_url", _http_address, parsed["token_url"])
    return parsed


def oauth2_client(texts: dict[str, Any], base: Path) -> OAuth2Client:
    """Finish what `oauth2` parsed, once its secrets are read."""
    token_url = _as_key("token_url", _http_address, texts["token_url"])
    params = tuple((name, tuple(given)) for name, given in texts.get("params", {}).items())
    return OAuth2Client(token_url, texts["client_id"], texts["client_secret"], texts.get("scope", ""), params)


def _http_address(text: str) -> Location:
    location = pasted_location(text, Path("/"))
    if not location.is_http:
        raise ValueError("must begin with https:// or http://")
    return location


def _as_key(key: str, parse: Callable[..., Any], *arguments: object) -> Any:
    """Parse one key of a table, and name that key in the error."""
    try:
        return parse(*arguments)
    except ValueError as error:
        raise ValueError(f"{key} {error}") from None


def client_cert(value: object, base: Path) -> dict[str, Any]:
    """The paths are Path objects, which tells them from the password."""
    table = value if isinstance(value, Mapping) else {"cert": value}
    if not {"cert"} <= table.keys() <= {"cert", "key", "password"}:
        raise ValueError("must be a PEM file's path, or a table with cert, and perhaps key and password")
    parsers: dict[str, Callable[[Any, Path], object]] = {"cert": _path, "key": _path, "password": values.secret}
    return {key: _as_key(key, parsers[key], given, base) for key, given in table.items() if key == "cert" or given}


def _path(value: object, base: Path) -> Path:
    return Path(values.path(value, base))


def finished_client_cert(table: dict[str, Any], base: Path) -> ClientCertificate:
    return ClientCertificate(**{key: str(given) for key, given in table.items()})


def proxy(value: object, base: Path) -> ProxySetting | Secret:
    if value is False:
        return False
    return text if isinstance(text := values.secret(value, base), Secret) else finished_proxy(text, base)


def finished_proxy(value: ProxySetting | str, base: Path) -> ProxySetting:
    """As in `https_proxy`, the scheme may be left out."""
    return _http_address(value if "://" in value else f"http://{value}") if isinstance(value, str) else value


def endpoint(value: object) -> Location:
    address = _http_address(values.line(value))
    if address.username is not None or re.search(r"[?{]", address.path):
        raise ValueError("must be a server's address, without a login or a query")
    return address


def region(value: object) -> str:
    if not REGION.fullmatch(name := values.line(value)):
        raise ValueError('must be the name of a region, such as "eu-central-1"')
    return name


def link(value: object) -> str:
    if not 0 < len(glob := values.line(value)) <= 500:
        raise ValueError('must be a pattern of up to 500 characters, such as "prices-*.csv"')
    return glob


def checksum_url(value: object, base: Path) -> Location | str | Secret:
    """A Location, or text if the address is relative to `location`."""
    if isinstance(text := values.secret(value, base), Secret):
        return text
    return pasted_location(text, base) if _ABSOLUTE.match(text) else relative_address(text)


def finished_checksum_url(value: Location | str, base: Path) -> Location | str | Secret:
    return checksum_url(value, base) if isinstance(value, str) else value


def timezone(value: object) -> datetime.tzinfo:
    if value == "UTC":
        return datetime.timezone.utc
    try:
        if not re.fullmatch(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,2}", name := values.line(value)):
            raise ValueError  # ZoneInfo would try to import each part of it
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('must be the IANA name of a time zone, such as "Europe/Berlin"') from None


def read_secrets(parsed: Any) -> Any:
    """Return a copy of a parsed value in which each secret is replaced by its text."""
    if isinstance(parsed, dict):
        return {name: read_secrets(value) for name, value in parsed.items()}
    return [read_secrets(value) for value in parsed] if isinstance(parsed, list) else values.reveal(parsed)


def secrets_in(parsed: object) -> Iterator[Secret]:
    """Yield the secrets at any depth of parsed settings."""
    if isinstance(parsed, Secret):
        yield parsed
    elif isinstance(parsed, dict | list):
        for value in parsed.values() if isinstance(parsed, dict) else parsed:
            yield from secrets_in(value)

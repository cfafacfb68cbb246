"""Parses a feed's address into a Location, which is safe to print. Any thread may call it.

It also undoes what copying and pasting does to an address, such as added quotes and `&amp;`. A path may hold
`{date:FORMAT}` and `{page}`, which stay in it until they are filled in.
"""

from __future__ import annotations

import datetime
import functools
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

import attrs

from feedkit._util.lazy import load

_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
# What these codes stand for in the C locale, at midnight.
_SPELLED_OUT = {"c": "%a %b %e %T %Y", "x": "%m/%d/%y", "X": "%T", "r": "%I:%M:%S AM", "p": "AM", "P": "am", "h": "%b"}
_CODE = re.compile(r"%(?P<flags>[-_^#0-9]*)[EO]?(?P<letter>.)")  # E and O ask for the locale's eras and digits


class Scheme(NamedTuple):
    port: int
    source: str  # the module in download/sources that has its `fetch`
    extra: str = ""  # that this module needs


SCHEMES = {
    "http": Scheme(80, "http.source"),
    "https": Scheme(443, "http.source"),
    "ftp": Scheme(21, "ftp.source"),
    "ftpes": Scheme(21, "ftp.source"),
    "ftps": Scheme(990, "ftp.source"),
    "sftp": Scheme(22, "sftp.source", extra="sftp"),
    "s3": Scheme(443, "s3.source", extra="s3"),
    "file": Scheme(0, "file"),
}
HTTP_SCHEMES = tuple(name for name, scheme in SCHEMES.items() if scheme.source == "http.source")
NETWORK_SCHEMES = tuple(name for name, scheme in SCHEMES.items() if scheme.port)
LONGEST_ADDRESS = 16384
PAGE = "{page}"

_BRACKETS = {"<>", '""', "''", "\u201c\u201d", "\u2018\u2019", "``"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_ESCAPED_AMPERSAND = re.compile(r"&(?:amp;|#0*38;|#x26;)+")
_LONE_PERCENT = re.compile(r"%(?![0-9a-fA-F]{2})")
_PATH_START = re.compile(r"[/?#]")
_PLAIN_SERVER = re.compile(r"([A-Za-z0-9.-]+)(?::([0-9]{1,5}))?")
_ORIGIN = re.compile(r"[a-z3]+://[^/?#]+")
_ANY_FOLDER = Path("/")
_HOST = re.compile(r"\[.+\]|[\w-]+(\.[\w-]+)*\.?")
# A domain or an IPv4 address. A version, as in /data@1.2/, is neither.
_HOST_AFTER_LOGIN = re.compile(r"@(([\w-]+\.)+[^\W\d][\w-]*\.?|[0-9]+(\.[0-9]+){3})(:[0-9]*)?/")
# A format needs a directive such as %d, since a query may have {date:...} for other reasons.
_DATE = re.compile(r"\{date:((?=[^{}]*%[-_^]?[A-Za-z])[^{}]{1,100})\}")
_MISTAKEN_DATE = re.compile(r"\{date(:[-_./YMDymd]*)?\}")
_PASSWORD_HINT = "a password in an address needs its special characters percent-encoded, or use `password`"


@attrs.frozen(repr=False)
class Location:
    """A parsed address. `str()` and `repr()` give only scheme, host and port, as paths and queries may hold keys."""

    scheme: str
    host: str  # lower case, IDNA-encoded, an IPv6 address without its brackets; empty for a file
    port: int
    path: str  # percent-encoded; on HTTP it includes the query
    username: str | None = None
    password: str | None = None

    def __repr__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port == SCHEMES[self.scheme].port else f":{self.port}")

    @property
    def url(self) -> str:
        """The whole address without its login. It may hold a key, so never print or log it."""
        return f"{self}{self.path}"

    @property
    def is_http(self) -> bool:
        return self.scheme in HTTP_SCHEMES

    @property
    def is_dated(self) -> bool:
        return "{date:" in self.path  # the braces of anything but a date or a page are escaped

    @property
    def counts_pages(self) -> bool:
        return PAGE in self.path

    def joined(self, relative: str) -> Location:
        """Return the address that a result of `relative_address` stands for, when it is relative to this one."""
        if self.is_http:
            # A date may have put "//" or a colon into it, which must not be read as another host or scheme.
            if not relative.startswith("?"):
                relative = "/" + relative.lstrip("/") if relative.startswith("/") else f"./{relative}"
            return attrs.evolve(self, path=urljoin(f"http://host{self.path}", relative).removeprefix("http://host"))
        folder = "" if relative.startswith("/") else self.path.rpartition("/")[0] + "/"
        return attrs.evolve(self, path=folder + relative)

    def shares_login_with(self, other: Location) -> bool:
        """Whether this address's credentials may go to `other`: the same origin, or its upgrade to https."""
        if (self.scheme, self.port, other.scheme, other.port) == ("http", 80, "https", 443):
            return self.host == other.host
        same_scheme = self.scheme == other.scheme or (self.scheme, other.scheme) == ("http", "https")
        return same_scheme and (self.host, self.port) == (other.host, other.port)


@functools.lru_cache(1 << 15)  # every call for a feed parses it, at a tenth of the cost of an unchanged check
def pasted_location(text: str, base: Path) -> Location:
    """Parse an address that a person entered, dropping the quotes and escapes that mail, chat and HTML add.

    A relative file: address is taken relative to `base`.
    """
    text = _trimmed(text)
    if text[:1] + text[-1:] in _BRACKETS:
        text = _trimmed(text[1:-1])
    if text[:5].lower() == "file:":
        return _file(text[5:], base)
    text = _ESCAPED_AMPERSAND.sub("&", text)
    location = _parsed(text, _escaped_around_placeholders)
    if _login_may_be_split(text, location.host):
        raise ValueError(f"is ambiguous: write an @ after the host as %40; {_PASSWORD_HINT}")
    return location


def host_of(text: str) -> str | None:
    """The host of an address that a person entered: empty for a file, and None if it can't be told."""
    origin = None if "@" in text else _ORIGIN.match(text)  # many feeds share one, which is then parsed once
    try:
        return pasted_location(origin[0] if origin else text, _ANY_FOLDER).host
    except ValueError:
        return None


def typed_host(text: str) -> str | None:
    """As `host_of`, for a person who may have left out the scheme."""
    return host_of(text if "://" in text else f"https://{text.strip()}")


def _login_may_be_split(text: str, host: str) -> bool:
    """If a login holds a /, ? or #, a part of the login is parsed as the host, and the real host as the path."""
    if "@" not in text:
        return False
    parts = urlsplit(text)
    rest = text.partition("://")[2].removeprefix(parts.netloc)
    bare_name = re.fullmatch(r"(?!localhost)[\w-]+", host)
    has_port = re.search(r":[0-9]+$", parts.netloc)
    host_may_be_login = parts.password or (parts.username is None and (has_port or bare_name))
    another_host_follows = host_may_be_login and _HOST_AFTER_LOGIN.search(rest)
    password_may_continue = parts.password and "@" in parts.path + parts.fragment
    return bool(password_may_continue or another_host_follows)


def _trimmed(text: str) -> str:
    """Strip white space and invisible formatting characters from both ends."""
    if text.isascii():
        return text.strip()
    return text.strip("".join(char for char in set(text) if char.isspace() or unicodedata.category(char) == "Cf"))


def parse_location(text: str) -> Location:
    """Parse a network address as a server sent it. Raises a ValueError that does not quote it."""
    return _parsed(text, escaped)


def relative_address(text: str) -> str:
    """Check and escape a path that a person entered, for `Location.joined`."""
    text = _trimmed(text)
    if not text or len(text) > LONGEST_ADDRESS or _CONTROL.search(unquote(_DATE.sub("", text))):
        raise ValueError(f"must be one line of 1 to {LONGEST_ADDRESS} characters")
    if text.startswith("//") or re.match(r"[\w+.-]+:", text):
        raise ValueError("must be a whole address with its scheme, or a path that is relative to `location`")
    return _escaped_around_placeholders(text)


def _parsed(text: str, escape: Callable[[str], str]) -> Location:
    scheme, separator, rest = text.partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in NETWORK_SCHEMES:
        raise ValueError("must begin with one of " + ", ".join(f"{known}://" for known in SCHEMES))
    if len(text) > LONGEST_ADDRESS or _CONTROL.search(text):
        raise ValueError(f"must be one line of at most {LONGEST_ADDRESS} characters")
    authority = _PATH_START.split(rest, maxsplit=1)[0]
    server, path = _server(scheme, authority), rest.removeprefix(authority)
    if scheme in HTTP_SCHEMES:
        path, _, query = path.partition("#")[0].partition("?")
        path = (path or "/") + (f"?{query}" if query else "")
    else:  # file names may hold ? and #
        path = path.removesuffix(";type=i")
        _refuse_control_characters(unquote(path))
    return Location(scheme, server.host, server.port, escape(path), server.username, server.password)


@functools.lru_cache(1024)  # many feeds share a server
def _server(scheme: str, authority: str) -> Location:
    """Parse the login, host and port that stand between an address's scheme and its path."""
    try:
        parts = urlsplit(f"//{authority}")
        host, port = _host_and_port(authority.rpartition("@")[2])
    except ValueError:
        raise ValueError(f"has an invalid host or port; {_PASSWORD_HINT}") from None
    if port == 0 or not _HOST.fullmatch(host):
        raise ValueError("has no valid host name")
    login = [None if part is None else unquote(part) for part in (parts.username, parts.password)]
    _refuse_control_characters("".join(filter(None, login)))
    return Location(scheme, host.strip("[]"), port or SCHEMES[scheme].port, "", *login)


def _host_and_port(text: str) -> tuple[str, int | None]:
    """Most need no urllib3. Loading it would add a third to the time of a `feedkit get` that downloads nothing."""
    if (plain := _PLAIN_SERVER.fullmatch(text)) and int(plain[2] or 0) < 65536:
        return plain[1].lower(), int(plain[2]) if plain[2] else None
    load("urllib3.util")
    from urllib3.util import parse_url

    address = parse_url(f"http://{text}")  # its errors are ValueErrors
    return "" if address.path else address.host or "", address.port


def _refuse_control_characters(text: str) -> None:
    if _CONTROL.search(text):
        raise ValueError("must not hold a line break or another control character")


def _file(rest: str, base: Path) -> Location:
    path = re.sub(r"^//(localhost(?=/)|(?=/|\.\.?/))", "", rest, flags=re.I)
    if not path or (path == rest and rest.startswith("//")):
        raise ValueError("must be file:///absolute/path or file:relative/path")
    _refuse_control_characters(unquote(path))
    return Location(
        "file", "", 0, _escaped_around_placeholders(path if path[0] == "/" else f"{quote(bytes(base))}/{path}")
    )


def escaped(path: str) -> str:
    """Escape what must be escaped and leave the rest alone, since a signed URL breaks if one byte changes."""
    return quote(_LONE_PERCENT.sub("%25", path), safe="%/?:@!$&'()*+,;=[]")


def _escaped_around_placeholders(path: str) -> str:
    if "{" not in path:
        return escaped(path)
    if PAGE in path:
        return PAGE.join(map(_escaped_around_placeholders, path.split(PAGE)))
    if _MISTAKEN_DATE.search(path):
        raise ValueError("needs a strftime format for its date, as in {date:%Y-%m-%d}")
    pieces = _DATE.split(path)  # every second one is a format
    for format in pieces[1::2]:
        has_width = re.search(r"%[-_^#+]*[0-9]{2}", format)  # a large one would fill the memory
        if has_width or _CONTROL.search(format) or _CONTROL.search(datetime.datetime(2000, 1, 1).strftime(format)):
            raise ValueError("has a date whose format gives a control character or sets a width")
    return "".join(f"{{date:{piece}}}" if index % 2 else escaped(piece) for index, piece in enumerate(pieces))


def with_day(path: str, midnight: datetime.datetime) -> str:
    """Fill in each date of a path."""
    return _DATE.sub(lambda date: quote(formatted_day(date[1], midnight), safe="/:*"), path)


def formatted_day(format: str, midnight: datetime.datetime) -> str:
    month, weekday = _MONTHS.split()[midnight.month - 1], _WEEKDAYS.split()[midnight.weekday()]
    texts = {"B": month, "b": month[:3], "A": weekday, "a": weekday[:3], "s": f"{midnight.timestamp():.0f}"}

    def formatted(code: re.Match[str]) -> str:
        flags, letter = code["flags"], code["letter"]
        if letter not in texts and letter not in _SPELLED_OUT:
            return midnight.strftime(f"%{flags}{letter}")
        text = texts.get(letter) or formatted_day(_SPELLED_OUT[letter], midnight)
        return text.upper() if "^" in flags or "#" in flags else text

    return _CODE.sub(formatted, format)

"""Collects the texts that no error or probe may show, should the server repeat them. Any thread may use it.

Passwords and tokens are always secret. A part of an address, a header or a POST is secret unless it looks like an
ordinary word or a small number, since masking `csv` or `1` would garble the answer and protect nothing.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from feedkit.download.masking import ONE_WORD
from feedkit.download.transcript import Transcript
from feedkit.settings.feed import PUBLIC_HEADERS, Settings
from feedkit.settings.location import Location

SHORTEST_SECRET = 3  # a shorter one is masked only beside its name

_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd?\b|auth|sig|cookie|sess|hash|credential|\bpin\b", re.I)
_PLAIN_NAME = re.compile(
    r"format|type|lang(uage)?|locale|country|currency|fields?|columns?|sort|order|action|scope", re.I
)
_PLAIN_HEADER = re.compile(r"accept-.*|content-(type|length)|cache-control|connection|(if-)?range", re.I)
_SHORT_WORD_OR_NUMBER = re.compile(r".{0,3}|[A-Za-z][a-z]{3,4}|[0-9]{4,5}|[0-9]{4}-[0-9]{2}-[0-9]{2}")
_ORDINARY_WORD = re.compile(
    r"(article|basic|bearer|catalog|catalogue|category|content|csv|current|datafeed|default|digest|download|export"
    r"|false|feed|google|inventory|json|latest|merchant|offer|output|partner|price|pricelist|private|product|public"
    r"|report|shopping|sku|static|stock|token|true|update|upload|xml|yes)s?",
    re.I,
)
_EXTENSIONS = re.compile(r"(\.[a-z][a-z0-9]{1,4}){1,2}$", re.I)
_PART_OF_A_NAME = re.compile(
    r"[A-Za-z][a-z]{0,15}([A-Z][a-z]{1,15})?[0-9]{0,2}"  # price, productId, address2
    r"|[A-Z]{2,5}|[0-9]{0,5}|20[0-9]{6}"  # EAN, 17, 20260131
)


class Secrets:
    """The secrets of one attempt."""

    def __init__(self, settings: Settings, transcript: Transcript) -> None:
        self._certain = set(transcript.secrets)  # logins, and values under a name such as `key`
        self._possible: set[str] = set()
        self._add_logins(settings)
        addresses = settings.location, settings.configured_location, settings.checksum_url
        for address in filter(None, (*addresses, *transcript.paths)):
            self._add_path(address.path if isinstance(address, Location) else address)
        for name, value in {*settings.headers.items(), *transcript.headers}:
            self._add_header(name, value)
        for post in settings.post_form, settings.post_json:
            self._add_post("", post)

    def in_content(self, fields: Iterable[str]) -> set[str]:
        """Those to mask in a feed with these fields. With `?order_by=product_id`, that field's name is no secret."""
        return self._all_but(name for name in fields if looks_like_a_name(name) and "/" not in name)

    def in_file_names(self) -> set[str]:
        """Those to mask in an archive's list of files, which are often named after the archive."""
        return self._all_but(filter(looks_like_a_name, self._possible))

    def _all_but(self, harmless: Iterable[str]) -> set[str]:
        found = self._certain | self._possible.difference(harmless)
        return {text for text in found if len(text.strip()) >= SHORTEST_SECRET}

    def _add(self, name: str, value: str) -> None:
        if not _is_ordinary(name, value):
            (self._certain if _SECRET_NAME.search(name) else self._possible).add(value)

    def _add_logins(self, settings: Settings) -> None:
        logins: list[object] = [(settings.username, settings.password), settings.auth]
        for holder in (
            settings.auth,
            settings.checksum_url,
            settings.proxy,
        ):  # one of requests' auth objects, or a Location
            logins.append((getattr(holder, "username", None), getattr(holder, "password", None)))
        if settings.oauth2:
            logins.append((settings.oauth2.client_id, settings.oauth2.client_secret))
            self._add_post("", {name: list(texts) for name, texts in settings.oauth2.params})
        if settings.client_cert:
            self._certain.add(settings.client_cert.password)
        for login in logins:
            if isinstance(login, tuple) and any(login):
                user, password = (one.decode("latin-1") if isinstance(one, bytes) else str(one or "") for one in login)
                pair = f"{user}:{password}"
                self._certain |= {password, pair, base64.b64encode(pair.encode(errors="replace")).decode().rstrip("=")}
                self._add("" if password else "key", user)  # some APIs take their key as the user name

    def _add_path(self, path_and_query: str) -> None:
        path, _, query = path_and_query.partition("?")
        self._possible |= {path_and_query, path, f"?{query}", *_unusual_segments(path)}
        for pair in query.split("&"):
            name, equals, value = pair.partition("=") if "=" in pair else ("", "", pair)
            self._add(unquote(name), unquote(value))
            if equals and value:
                self._possible.add(pair)

    def _add_header(self, name: str, value: str) -> None:
        if _is_plain_header(name):
            return
        self._add(name, value.strip())
        for word in re.split(r"[\s;,]+", value):  # as in "Bearer TOKEN" and "a=ONE; b=TWO"
            self._add(name, word.rstrip("="))
            self._add("", word.partition("=")[2].strip('"'))

    def _add_post(self, name: str, value: object) -> None:
        if isinstance(value, dict):
            for inner_name, inner in value.items():
                self._add_post(inner_name, inner)
        elif isinstance(value, list):
            for inner in value:
                self._add_post(name, inner)
        elif value is not None:
            self._add(name, str(value))


def may_hold_a_key(location: Location) -> bool:
    """Whether a network address has a login, a query, or a part that is not an ordinary word."""
    has_login = location.username is not None or location.password is not None
    return location.scheme != "file" and (has_login or "?" in location.path or any(_unusual_segments(location.path)))


def may_be_secret(names: Sequence[str], value: str) -> bool:
    """Whether a value in a table of headers, POST values or OAuth2 settings may be secret. `names` lead to it."""
    if any(_SECRET_NAME.search(name) for name in names):
        return True
    return not (_is_plain_header(names[-1]) or _is_ordinary(names[-1], value))


def _unusual_segments(path: str) -> Iterator[str]:
    for segment in re.split(r"[/;=]", path):
        stem = _EXTENSIONS.sub("", unquote(segment))
        if not _is_ordinary("", stem):
            yield segment
            if not ONE_WORD.fullmatch(stem):  # a file is often named after a word that its content has too
                yield stem


def looks_like_a_name(text: str) -> bool:
    """Whether it consists of words, small numbers and dates, as `price_list-2026-01-31.csv` does."""
    return all(_PART_OF_A_NAME.fullmatch(part) for part in re.split(r"[/_.:, -]", unquote(text)))


def _is_plain_header(name: str) -> bool:
    return name.lower() in PUBLIC_HEADERS or bool(_PLAIN_HEADER.fullmatch(name))


def _is_ordinary(name: str, value: str) -> bool:
    if _ORDINARY_WORD.fullmatch(value):
        return True
    if _SECRET_NAME.search(name):
        return False
    is_a_choice = _PLAIN_NAME.fullmatch(name) and re.fullmatch(r"[a-z_, -]*", value, re.I)
    return bool(is_a_choice or _SHORT_WORD_OR_NUMBER.fullmatch(value))

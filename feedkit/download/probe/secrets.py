"""Collects the texts that a probe must not show, should the server repeat them. Runs on the caller's thread.

Passwords and tokens are always secret. A part of an address, a header or a POST is secret unless it looks like an
ordinary word or a small number, since masking `csv` or `1` would garble the answer and protect nothing.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from urllib.parse import unquote

from feedkit.download.probe.masking import ONE_WORD
from feedkit.download.transcript import Transcript
from feedkit.settings.feed import PUBLIC_HEADERS, Settings
from feedkit.settings.location import Location

SHORTEST_SECRET = 3  # a shorter one is masked only beside its name

_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd?\b|auth|sig|cookie|sess|hash|credential|\bpin\b", re.I)
_PLAIN_NAME = re.compile(r"format|type|lang(uage)?|locale|country|currency|fields?|columns?|sort|order|action", re.I)
_PLAIN_HEADER = re.compile(r"accept-.*|content-(type|length)|cache-control|connection|(if-)?range", re.I)
_SHORT_WORD_OR_NUMBER = re.compile(r".{0,3}|[A-Za-z][a-z]{3,4}|[0-9]{4,5}|[0-9]{4}-[0-9]{2}-[0-9]{2}")
_ORDINARY_WORD = re.compile(
    r"(article|basic|bearer|catalog|catalogue|category|content|csv|current|datafeed|default|digest|download|export"
    r"|false|feed|google|inventory|json|latest|merchant|offer|output|partner|price|pricelist|private|product|public"
    r"|report|shopping|sku|static|stock|token|true|update|upload|xml|yes)s?",
    re.I,
)
_EXTENSIONS = re.compile(r"(\.[a-z][a-z0-9]{1,4}){1,2}$", re.I)


def secrets_of(settings: Settings, transcript: Transcript) -> set[str]:
    found = set(_logins(settings))
    addresses = settings.location, settings.configured_location, settings.checksum_url
    for address in filter(None, (*addresses, *transcript.paths)):
        found.update(_in_path(address.path if isinstance(address, Location) else address))
    for name, value in {*settings.headers.items(), *transcript.headers}:
        found.update(_in_header(name, value))
    for post in settings.post_form, settings.post_json:
        found.update(_in_post("", post))
    return {text for text in found if len(text.strip()) >= SHORTEST_SECRET}


def may_hold_a_key(location: Location) -> bool:
    """Whether a network address has a login, a query, or a part that is not an ordinary word."""
    has_login = location.username is not None or location.password is not None
    return location.scheme != "file" and (has_login or "?" in location.path or any(_in_segments(location.path)))


def _logins(settings: Settings) -> Iterator[str]:
    logins: list[object] = [(settings.username, settings.password), settings.auth]
    for holder in settings.auth, settings.checksum_url:  # one of requests' auth objects, or a Location
        logins.append((getattr(holder, "username", None), getattr(holder, "password", None)))
    if settings.oauth2:
        logins.append((settings.oauth2.client_id, settings.oauth2.client_secret))
    for login in logins:
        if isinstance(login, tuple) and any(login):
            user, password = (text.decode("latin-1") if isinstance(text, bytes) else str(text or "") for text in login)
            pair = f"{user}:{password}"
            yield from (password, pair, base64.b64encode(pair.encode(errors="replace")).decode().rstrip("="))
            yield from _unless_ordinary("" if password else "key", user)  # some APIs take their key as the user name


def _in_path(path_and_query: str) -> Iterator[str]:
    path, _, query = path_and_query.partition("?")
    yield from (path_and_query, path)
    yield from _in_segments(path)
    if query:
        yield f"?{query}"
    for pair in query.split("&"):
        name, equals, value = pair.partition("=") if "=" in pair else ("", "", pair)
        yield from _unless_ordinary(unquote(name), unquote(value))
        if equals and value:
            yield pair


def _in_segments(path: str) -> Iterator[str]:
    for segment in re.split(r"[/;=]", path):
        stem = _EXTENSIONS.sub("", unquote(segment))
        if not _is_ordinary("", stem):
            yield segment
            if not ONE_WORD.fullmatch(stem):  # a file is often named after a word that its content has too
                yield stem


def _in_header(name: str, value: str) -> Iterator[str]:
    if name.lower() in PUBLIC_HEADERS or _PLAIN_HEADER.fullmatch(name):
        return
    yield from _unless_ordinary(name, value.strip())
    for word in re.split(r"[\s;,]+", value):  # as in "Bearer TOKEN" and "a=ONE; b=TWO"
        yield from _unless_ordinary(name, word.rstrip("="))
        yield from _unless_ordinary("", word.partition("=")[2].strip('"'))


def _in_post(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _in_post(inner_name, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _in_post(name, inner)
    elif value is not None:
        yield from _unless_ordinary(name, str(value))


def _unless_ordinary(name: str, value: str) -> list[str]:
    return [] if _is_ordinary(name, value) else [value]


def _is_ordinary(name: str, value: str) -> bool:
    if _ORDINARY_WORD.fullmatch(value):
        return True
    if _SECRET_NAME.search(name):
        return False
    is_a_choice = _PLAIN_NAME.fullmatch(name) and re.fullmatch(r"[a-z_, -]*", value, re.I)
    return bool(is_a_choice or _SHORT_WORD_OR_NUMBER.fullmatch(value))

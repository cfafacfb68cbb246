"""Sends a feed's GET or POST, and follows the redirects. Runs on the same thread as the HTTP source."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, urlencode, urljoin

import attrs
import requests

from feedkit.download.sources.http.client import FORM, HttpSession, release
from feedkit.errors import FeedError, SourceUnavailable, UntrustedSource
from feedkit.settings.feed import Settings
from feedkit.settings.location import NETWORK_SCHEMES, Location, parse_location

MOST_REDIRECTS = 20


class Post(NamedTuple):
    setting: str  # its key in the config
    content_type: str
    body: bytes


class Arrival(NamedTuple):
    """The last request of a chain, with its unread response."""

    at: Location
    post: Post | None
    response: requests.Response


def follow(
    session: HttpSession, settings: Settings, headers_for: Callable[[Location, Post | None], dict[str, str]]
) -> Arrival:
    at, post = settings.location, _configured_post(settings)
    for _ in range(MOST_REDIRECTS + 1):
        try:
            response = session.call(at, headers_for(at, post), post.body if post else None)
        except FeedError as error:
            raise (error.replace(finding=f"the POST failed: {error.finding}") if post else error) from None
        if response.status_code == 400 and re.search(r"[][]", at.path):  # Tomcat refuses brackets that are not escaped
            release(response)
            at = attrs.evolve(at, path=at.path.replace("[", "%5B").replace("]", "%5D"))
            continue
        is_first_answer = session.job.moved_to is None
        if is_first_answer:
            session.job.moved_to = ""
        if not response.is_redirect:
            return Arrival(at, post, response)
        release(response)
        session.note_redirect_from(at)
        target = address_named_by(at, response.headers["Location"], "redirects to")
        if is_first_answer and response.is_permanent_redirect:
            session.job.moved_to = str(target)
        if not _repeats_a_post(response.status_code, at, target):
            post = None
        if post and not settings.location.shares_login_with(target):
            advice = f"if you trust that with `{post.setting}`, put its address in `location`"
            raise UntrustedSource(f"{at} wants the POST sent on to {target}, which is another origin", advice=advice)
        at = target
    raise SourceUnavailable(
        f"{at} redirects more than {MOST_REDIRECTS} times", advice="check `location` and the login", setting="location"
    )


def _configured_post(settings: Settings) -> Post | None:
    if settings.post_form is not None:
        return Post("post_form", FORM, urlencode(settings.post_form, doseq=True).encode())
    if settings.post_json is not None:
        return Post("post_json", "application/json", json.dumps(settings.post_json).encode())
    return None


def _repeats_a_post(status: int, at: Location, target: Location) -> bool:
    """Whether the server has not handled the POST yet, and wants it at the new address.

    307 and 308 say so. A move to https, or to the same path with a slash, does too. Other redirects lead to its result.
    """
    path, _, query = at.path.partition("?")
    is_upgrade = (at.scheme, target.scheme) == ("http", "https") and (at.host, at.path) == (target.host, target.path)
    adds_slash = status == 301 and target.path in (f"{path}/", f"{path}/?{query}")
    return status in (307, 308) or (status != 303 and (is_upgrade or adds_slash))


def address_named_by(at: Location, named: str, how: str) -> Location:
    """Resolve an address that the server at `at` has given, as a header's text. `how` goes into an error."""
    try:
        # A header is decoded as Latin-1, so this keeps the bytes that the server sent.
        url = urljoin(at.url, re.sub(r"[^!-~]", lambda byte: quote(byte[0], encoding="latin-1"), named))
        if url.partition(":")[0].lower() not in NETWORK_SCHEMES:
            raise UntrustedSource(f"{at} {how} an address that is neither HTTP nor FTP", advice="tell the supplier")
        target = parse_location(url)
    except ValueError:
        raise SourceUnavailable(f"{at} {how} an invalid address", advice="tell the supplier") from None
    if not target.is_http:
        advice = "put the file's address there in `location`"
        raise UntrustedSource(f"{at} {how} {target}, which is not HTTP", advice=advice, setting="location")
    return target

"""Interprets an HTTP response's status and headers. Pure functions, mostly called on a worker thread."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timezone
from email.utils import parsedate_to_datetime
from http.client import responses

from feedkit.download.sources.base import RACY_SECONDS
from feedkit.download.sources.http import login
from feedkit.errors import (
    FeedError,
    FeedNotFound,
    NothingToSend,
    NotReadyYet,
    PermissionDenied,
    RateLimited,
    SourceUnavailable,
)

Headers = Mapping[str, str]

OVER_QUOTA = 509
LONGEST_DATE = 200  # characters
_PERMANENT_ERRORS: dict[int, tuple[type[FeedError], str, str | None]] = {  # with the advice and its setting
    403: (PermissionDenied, "ask the supplier for access, or check keys and `headers`", "headers"),
    404: (FeedNotFound, "check `location`", "location"),
    407: (SourceUnavailable, "it is a proxy or is behind one, so set http_proxy and https_proxy, with the login", None),
    410: (FeedNotFound, "ask the supplier for the new address", None),
    511: (SourceUnavailable, "log this machine in to its network", None),
}
# What a compressing front end adds to an ETag. Apache and Caddy write -gzip, Jetty --gzip, and others ;gzip or -df.
_CODING_SUFFIX = re.compile(r'[-;]+(gzip|deflate|df|br|zstd)(?="?$)')
_CODINGS = re.compile(r"\b(?:gzip|deflate|zlib|br|zstd|compress|dcb|dcz|exi|aes128gcm)\b")
# One entry of a Link header (RFC 8288), and one of its parameters. Both may hold commas and semicolons.
# A closing quote is optional, since to search for it again and again would take quadratic time.
_LINK = re.compile(r'<([^<>]*)>((?:"(?:\\.|[^"\\])*"?|[^",<])*)')
_LINK_PARAMETER = re.compile(r';\s*([\w*-]+)\s*(?:=\s*("(?:\\.|[^"\\])*"?|[^;]*))?')
_TOTALS = "X-WP-Total", "X-Total-Count", "X-Total"


def status_line(status: int) -> str:
    """Return the status with its standard phrase, as the server's own may repeat the path."""
    return f"{status} {responses.get(status, '')}".rstrip()


def is_temporary(status: int) -> bool:
    """Whether the same request may succeed in a moment."""
    return status in (408, 425, 429) or (status >= 500 and status not in (501, 505, 506, OVER_QUOTA, 510, 511))


def refusal(status: int, headers: Headers, source: object, now: float) -> FeedError:
    """Return the error for a response that does not carry the feed."""
    answer, wait = f"{source} answered {status_line(status)}", retry_after(headers, now)
    if status == 401:
        return login.refusal(answer, headers)
    if status in _PERMANENT_ERRORS:
        kind, advice, setting = _PERMANENT_ERRORS[status]
        return kind(answer, advice=advice, setting=setting)
    if status == OVER_QUOTA:  # each further request would be charged too
        return SourceUnavailable(
            f"{answer}, as a quota is used up",
            advice="raise `cooldown`, or try later",
            setting="cooldown",
            retry_after=wait,
        )
    if status == 202:
        finding, advice = f"{answer}, as the export is not ready yet", "try later, or raise `retries` to wait longer"
        return NotReadyYet(finding, advice=advice, setting="retries", transient=True, retry_after=wait)
    if is_temporary(status):
        advice = f"it asks for a pause of {wait:.0f} s" if wait else "try later"
        return (RateLimited if status == 429 else SourceUnavailable)(
            answer, advice=advice, transient=True, retry_after=wait
        )
    kind = NothingToSend if status == 204 else SourceUnavailable
    return kind(f"{answer}, which is not the feed", advice="check `location`", setting="location")


def date(headers: Headers, name: str) -> float | None:
    text = headers.get(name)
    return _timestamp(text[:LONGEST_DATE]) if text else None


@functools.lru_cache(256)  # a server sends the same Date for a whole second
def _timestamp(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return None


def retry_after(headers: Headers, now: float) -> float:
    """Return the seconds that Retry-After asks us to wait, or 0."""
    if seconds := re.fullmatch(r"([0-9]{1,300}(?:\.[0-9]*)?) ?(s|sec|seconds)?(,.*)?", headers.get("Retry-After", "")):
        wait = float(seconds[1])
        return max(0, wait - now) if abs(wait - now) < 86400 else wait  # some servers send a Unix time
    until = date(headers, "Retry-After")
    return max(0, until - (date(headers, "Date") or now)) if until else 0


def validators(headers: Headers, now: float) -> dict[str, str]:
    """Return the date and ETag for the next conditional request.

    Returns neither for a file so new that it could change again and keep the same date and ETag.
    """
    found = {}
    if (modified := date(headers, "Last-Modified")) is not None:
        if (date(headers, "Date") or now) - modified <= RACY_SECONDS:
            return {}
        found["modified"] = headers["Last-Modified"]
    if re.fullmatch(r"[ -~\xa0-\xff]{1,1000}", etag := headers.get("ETag", "")) and etag.strip('"*'):
        found["etag"] = etag
    if found and next_page(headers):
        found["next page"] = "yes"
    return found


def confirms(known: Mapping[str, str], headers: Headers) -> bool:
    """Whether a 304 is about the file that we have. Some servers send it for any file that is not newer."""
    if "next page" not in known and next_page(headers):  # the first page is the same, but it is no longer all
        return False
    if "etag" in known and _bare_etag(known["etag"]) != _bare_etag(headers.get("ETag", known["etag"])):
        return False
    return "modified" not in known or headers.get("Last-Modified", known["modified"]) == known["modified"]


def _bare_etag(etag: str) -> str:
    """Strip the W/ or the suffix that a compressing front end adds to an ETag on a 200 but not on a 304."""
    return _CODING_SUFFIX.sub("", etag.removeprefix("W/").strip('"'))


def if_none_match(etag: str) -> str:
    """Return the ETag, and also the ETag without its suffix: Apache adds one, but compares with the tag before it."""
    return ", ".join(dict.fromkeys([etag, _CODING_SUFFIX.sub("", etag)]))


def if_range(headers: Headers, now: float) -> str | None:
    """Return the strong validator to send as If-Range, or None if the transfer can't be resumed."""
    if headers.get("Accept-Ranges", "").lower() == "none":
        return None
    return strong_etag(headers) if headers.get("ETag") else validators(headers, now).get("modified")


def strong_etag(headers: Headers) -> str | None:
    return etag if re.fullmatch(r'"[!#-~]+"', etag := headers.get("ETag", "")) else None


def coding(headers: Headers) -> str:
    """The encodings that the transport claims, in the order in which they were added, with spaces between."""
    labels = f"{headers.get('Content-Encoding', '')},{headers.get('Transfer-Encoding', '')}".lower()
    return " ".join(_CODINGS.findall(labels))


def next_page(headers: Headers) -> str | None:
    """requests' parser would cut an address at `;`, and miss a `rel` that is in capitals or follows a title."""
    for address, rest in _LINK.findall(headers.get("Link", "")):
        parameters = {name.lower(): value.strip("\"' ") for name, value in reversed(_LINK_PARAMETER.findall(rest))}
        if "next" in parameters.get("rel", "").lower().split() and "anchor" not in parameters:
            return str(address).strip() or None
    return None


def total(headers: Headers) -> int | None:
    """The number of records on all pages."""
    return next((int(text) for name in _TOTALS if re.fullmatch(r"[0-9]{1,18}", text := headers.get(name, ""))), None)


def charset(headers: Headers) -> str | None:
    found = re.search(r"charset=\"?([\w.:-]{1,40})", headers.get("Content-Type", ""), re.I)
    return found[1] if found else None


def length(headers: Headers) -> int | None:
    text = headers.get("Content-Length", "").partition(",")[0].strip()
    return int(text) if text.isdecimal() and len(text) < 20 and not chunked(headers) else None


def chunked(headers: Headers) -> bool:
    return "chunked" in headers.get("Transfer-Encoding", "").lower()


def content_range(headers: Headers) -> tuple[int, int] | None:
    """Return the first byte's offset and the file's size from Content-Range, if it agrees with Content-Length."""
    match = re.fullmatch(r"bytes[ =]([0-9]{1,19})-([0-9]{1,19})/([0-9]{1,19})", headers.get("Content-Range", ""))
    if not match:
        return None
    first, last, total = map(int, match.groups())
    return (first, total) if last < total and length(headers) in (None, last - first + 1) else None

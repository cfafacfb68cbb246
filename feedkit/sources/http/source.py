"""The HTTP(S) source: conditional requests, redirects and resuming."""

from __future__ import annotations

import re
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import quote, urljoin

import attrs
import requests
import urllib3

from feedkit.config.location import Location, parse_location
from feedkit.errors import SourceUnavailable, UntrustedSource
from feedkit.sources import network
from feedkit.sources.base import CHUNK, Ask, Reply
from feedkit.sources.http import headers
from feedkit.sources.http.client import Connections, Session, release

MOST_REDIRECTS = 20


@attrs.frozen
class _File:
    """All that must be equal for two responses to be parts of one file."""

    place: str
    if_range: str | None
    modified: str | None
    coding: str | None
    size: int | None


@contextmanager
def fetch(connections: Connections, ask: Ask) -> Iterator[Reply | None]:
    session = Session(connections, ask.settings, ask.control)
    while True:
        at, response = _follow(session, ask)
        try:
            status, known = response.status_code, _validators_for(ask, at)
            if status == 304 and known and headers.confirms(known, response.headers):
                yield None
                return
            if status in (200, 203, 206) and (reply := _reply(ask, at, response)):
                yield reply
                return
            asked_cleverly = ask.offset or known
            if not asked_cleverly or status not in (200, 203, 206, 304, 400, 412, 416, 501):
                raise headers.refusal(status, response.headers, at, time.time())
        finally:
            release(response)
        ask = Ask(ask.settings, ask.control)  # the server got our Range or validators wrong: ask plainly


def _follow(session: Session, ask: Ask) -> tuple[Location, requests.Response]:
    at = ask.settings.location
    for _ in range(MOST_REDIRECTS + 1):
        response = session.call(at, _request_headers(ask, at))
        if not response.is_redirect:
            return at, response
        release(response)
        session.note_redirect_from(at)
        at = _target(at, response.headers["Location"])
    raise SourceUnavailable(f"{at} redirects more than {MOST_REDIRECTS} times; check `location` and the login")


def _target(at: Location, header: str) -> Location:
    try:
        # A header is decoded as Latin-1, so this keeps the bytes that the server sent.
        url = urljoin(at.url, re.sub(r"[^!-~]", lambda byte: quote(byte[0], encoding="latin-1"), header))
        if not url.lower().startswith(("http:", "https:")):
            raise UntrustedSource(f"{at} redirects to an address that is not HTTP; put that in `location`")
        return parse_location(url)
    except ValueError:
        raise SourceUnavailable(f"{at} redirects to an invalid address; tell the supplier") from None


def _place(at: Location) -> str:
    """Ties validators to the file that gave them, as a redirect may lead elsewhere next time."""
    return f"{zlib.crc32((at.host + at.path.partition('?')[0]).encode()) & 0xFFFFFF:x}"


def _validators_for(ask: Ask, at: Location) -> Mapping[str, str]:
    return ask.validators if ask.validators.get("place") == _place(at) else {}


def _request_headers(ask: Ask, at: Location) -> dict[str, str]:
    sent = {}
    if not any(name.lower() == "accept-encoding" for name in ask.settings.headers):
        sent["Accept-Encoding"] = "gzip" if ask.settings.unpack else "identity"
    known = _validators_for(ask, at)
    if "etag" in known:
        sent["If-None-Match"] = known["etag"]
    if "modified" in known:
        sent["If-Modified-Since"] = known["modified"]
    if isinstance(ask.identity, _File) and ask.identity.if_range:
        sent |= {"Range": f"bytes={ask.offset}-", "If-Range": ask.identity.if_range}
    return sent


def _reply(ask: Ask, at: Location, response: requests.Response) -> Reply | None:
    """None if the body is neither the whole file nor its rest from the offset that we asked for."""
    head, now = response.headers, time.time()
    offset, size = 0, headers.length(head)
    if response.status_code == 206 or "Content-Range" in head:
        if not (span := headers.span(head)):
            return None
        offset, size = span
    file = _File(_place(at), headers.if_range(head, now), head.get("Last-Modified"), head.get("Content-Encoding"), size)
    if isinstance(earlier := ask.identity, _File):
        if offset:
            if offset != ask.offset or file != attrs.evolve(earlier, size=earlier.size or size):
                return None
        elif size is None or size != earlier.size:  # some servers send only the rest, as a 200
            return None
    elif offset:
        return None
    known, raw = headers.validators(head, now), response.raw
    return Reply(
        chunks=_body(raw, at, ask.settings.timeout),
        size=size,
        offset=offset,
        validators=known and known | {"place": file.place},
        identity=file if file.if_range else None,
        # A mock has no protocol version, and no wire to be cut.
        proven=size is not None or headers.chunked(head) or not raw.version,
        coding=_coding(at, head),
        overran=lambda: getattr(raw._original_response, "overran", False),
    )


def _coding(at: Location, head: headers.Headers) -> str:
    """A .gz file is often labelled as encoded too; then the gzip is the file's own."""
    coding = head.get("Content-Encoding", "").lower().removeprefix("x-")
    named_gzip = at.path.partition("?")[0].endswith("gz") or "gzip" in head.get("Content-Type", "")
    return "" if coding == "gzip" and named_gzip else coding


def _body(raw: urllib3.HTTPResponse, at: Location, timeout: float) -> Iterator[bytes]:
    try:
        # `read` would wait for a full chunk and freeze the progress; urllib3's decoder misses a cut gzip.
        while chunk := raw.read1(CHUNK, decode_content=False):
            yield chunk
    except urllib3.exceptions.ReadTimeoutError as error:
        raise network.explain(error, at, timeout) from None
    except (urllib3.exceptions.HTTPError, OSError):
        raise network.broke_off(at) from None

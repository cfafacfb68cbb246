"""The http:// and https:// source: makes conditional requests, follows redirects and resumes transfers.

Runs on a worker thread, or on the thread that calls the config server.
"""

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

from feedkit.download.sources import network
from feedkit.download.sources.base import CHUNK, SourceReply, SourceRequest
from feedkit.download.sources.http import headers
from feedkit.download.sources.http.client import Connections, HttpSession, release
from feedkit.errors import SourceUnavailable, UntrustedSource
from feedkit.settings.location import Location, parse_location

MOST_REDIRECTS = 20
OVERLAP = 4096  # a resume fetches up to this many bytes again, to compare them


@attrs.frozen
class _FileIdentity:
    """The values that must be equal for two responses to be parts of the same file."""

    place: str  # a hash of the host and path
    if_range: str | None
    modified: str | None
    coding: str
    size: int | None


@attrs.define
class _ResumeState:
    """What a resume needs to know about the broken transfer.

    Headers can be wrong, so a resume asks for the last bytes again and compares them with `tail`.
    """

    file: _FileIdentity
    tail: bytes = b""

    def overlap(self) -> bytes:
        return self.tail[len(self.tail) // 2 + 1 :]


@contextmanager
def fetch(connections: Connections, request: SourceRequest) -> Iterator[SourceReply | None]:
    session = HttpSession(connections, request.settings, request.job)
    while True:
        at, response = _follow_redirects(session, request)
        try:
            status, known = response.status_code, _validators_for(request, at)
            if status == 304 and known and headers.confirms(known, response.headers):
                yield None
                return
            if status in (200, 203, 206) and (reply := _reply(request, at, response)):
                yield reply
                return
            error = headers.refusal(status, response.headers, at, time.time())
            range_failed = request.offset and not error.transient
            validators_failed = known and status in (206, 304, 400, 412, 501)
            if not (range_failed or validators_failed):
                raise error
        finally:
            release(response)
        # The server mishandled the Range or the validators, so ask again without them.
        request = SourceRequest(request.settings, request.job)


def _follow_redirects(session: HttpSession, request: SourceRequest) -> tuple[Location, requests.Response]:
    at = request.settings.location
    for _ in range(MOST_REDIRECTS + 1):
        response = session.call(at, _request_headers(request, at))
        if not response.is_redirect:
            return at, response
        release(response)
        session.note_redirect_from(at)
        at = _redirect_target(at, response.headers["Location"])
    raise SourceUnavailable(f"{at} redirects more than {MOST_REDIRECTS} times; check `location` and the login")


def _redirect_target(at: Location, header: str) -> Location:
    try:
        # A header is decoded as Latin-1, so this keeps the bytes that the server sent.
        url = urljoin(at.url, re.sub(r"[^!-~]", lambda byte: quote(byte[0], encoding="latin-1"), header))
        if not url.lower().startswith(("http:", "https:")):
            raise UntrustedSource(f"{at} redirects to an address that is not HTTP; put that in `location`")
        return parse_location(url)
    except ValueError:
        raise SourceUnavailable(f"{at} redirects to an invalid address; tell the supplier") from None


def _address_hashes(at: Location) -> dict[str, str]:
    """Hash the address, to be stored with its validators: a redirect may lead to another file next time."""
    path, _, query = at.path.partition("?")
    parts = {"place": at.host + path, "query": query}
    return {key: f"{zlib.crc32(text.encode()) & 0xFFFFFF:x}" for key, text in parts.items() if text}


def _validators_for(request: SourceRequest, at: Location) -> Mapping[str, str]:
    """Return those of the request's validators that apply to this address."""
    known, here = request.validators, _address_hashes(at)
    if known.get("place") != here["place"]:
        return {}
    if known.get("query") == here.get("query"):
        return known
    # A changed query may be a new signature or may name another file. An ETag can tell which, but a date can't.
    return {"etag": known["etag"]} if "etag" in known else {}


def _request_headers(request: SourceRequest, at: Location) -> dict[str, str]:
    sent = {}
    if not any(name.lower() == "accept-encoding" for name in request.settings.headers):
        sent["Accept-Encoding"] = "gzip" if request.settings.unpack else "identity"
    known = _validators_for(request, at)
    if "etag" in known:
        sent["If-None-Match"] = known["etag"]
    if "modified" in known:
        sent["If-Modified-Since"] = known["modified"]
    if isinstance(earlier := request.identity, _ResumeState) and earlier.file.if_range:
        sent |= {"Range": f"bytes={request.offset - len(earlier.overlap())}-", "If-Range": earlier.file.if_range}
    return sent


def _reply(request: SourceRequest, at: Location, response: requests.Response) -> SourceReply | None:
    """Wrap the response. Return None if its body is neither the whole file nor the rest from the requested offset."""
    head, raw, now = response.headers, response.raw, time.time()
    span, hashes = headers.content_range(head), _address_hashes(at)
    if response.status_code == 206 and not span:
        return None
    start, size = span or (0, headers.length(head))
    file = _FileIdentity(
        hashes["place"], headers.if_range(head, now), head.get("Last-Modified"), headers.coding(head), size
    )
    received, earlier = _ResumeState(file), request.identity
    if start:
        if not isinstance(earlier, _ResumeState) or file != attrs.evolve(earlier.file, size=earlier.file.size or size):
            return None
        with _as_feed_errors(at, request.settings.timeout):
            again = earlier.overlap()
            if start + len(again) != request.offset or raw.read(len(again), decode_content=False) != again:
                return None
        received.tail = earlier.tail
    elif isinstance(earlier, _ResumeState) and (size is None or size != earlier.file.size):
        return None  # some servers send only the rest, as a 200
    known = headers.validators(head, now)
    # A .gz file is often labelled as encoded too; then the gzip is the file's own.
    named_gzip = at.path.partition("?")[0].endswith("gz") or "gzip" in head.get("Content-Type", "")
    return SourceReply(
        chunks=_body(raw, received, at, request.settings.timeout),
        size=size,
        offset=start and request.offset,
        validators=known and known | hashes,
        identity=received if file.if_range else None,
        # A mocked response has no protocol version, and no connection that could break.
        proven=size is not None or headers.chunked(head) or not raw.version,
        coding="" if file.coding == "gzip" and named_gzip else file.coding,
        overran=lambda: getattr(raw._original_response, "overran", False),
    )


def _body(raw: urllib3.HTTPResponse, received: _ResumeState, at: Location, timeout: float) -> Iterator[bytes]:
    with _as_feed_errors(at, timeout):
        # `read` would wait for a full chunk and stall the progress count. urllib3's decoder accepts a truncated gzip.
        while chunk := raw.read1(CHUNK, decode_content=False):
            received.tail = (received.tail + chunk[-2 * OVERLAP :])[-2 * OVERLAP :]
            yield chunk


@contextmanager
def _as_feed_errors(at: Location, timeout: float) -> Iterator[None]:
    try:
        yield
    except urllib3.exceptions.ReadTimeoutError as error:
        raise network.to_feed_error(error, at, timeout) from None
    except (urllib3.exceptions.HTTPError, OSError):
        raise network.broke_off(at) from None

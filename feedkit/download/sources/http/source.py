"""The http:// and https:// source: makes conditional requests and resumes transfers.

Runs on a worker thread, or on the thread that calls the config server.
"""

from __future__ import annotations

import re
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial

import attrs
import urllib3

from feedkit.download.sources import failures
from feedkit.download.sources.base import CHUNK, SourceReply, SourceRequest, WebAnswer
from feedkit.download.sources.http import headers, oauth2, redirects
from feedkit.download.sources.http.client import HttpSession, release
from feedkit.download.sources.http.error_body import note_error_body, read_error_body
from feedkit.download.sources.http.redirects import Arrival, Post
from feedkit.download.sources.http.wire import unmocked_response
from feedkit.errors import FeedError, LoginFailed, SourceUnavailable
from feedkit.settings.feed import Settings
from feedkit.settings.location import Location

OVERLAP = 4096  # a resume fetches up to this many bytes again, to compare them
_NGINX_ABOUT_CERTIFICATE = re.compile(rb"<title>400 (No required SSL certificate|The SSL certificate error)")


@attrs.frozen
class _FileIdentity:
    """The values that must be equal for two responses to be parts of the same file."""

    path_hash: str  # of the host and path
    if_range: str | None
    modified: str | None
    coding: str
    size: int | None

    def is_continued_by(self, part: _FileIdentity) -> bool:
        """Whether a 206 is about this file. It may leave out the date and the coding (RFC 9110, 15.3.7)."""
        validated_by_date = self.if_range == self.modified
        return (
            part.path_hash == self.path_hash
            and (part.if_range == self.if_range or (validated_by_date and part.modified is None))
            and part.modified in (None, self.modified)
            and part.coding in ("", self.coding)
            and self.size in (None, part.size)
        )


@attrs.define
class _ResumeState:
    """What a resume needs to know about the broken transfer.

    Headers can be wrong, so a resume asks for the last bytes again and compares them with `tail`.
    """

    file: _FileIdentity
    validators: Mapping[str, str]
    tail: bytes = b""

    def overlap(self) -> bytes:
        return self.tail[len(self.tail) // 2 + 1 :]


@contextmanager
def fetch(request: SourceRequest) -> Iterator[SourceReply | None]:
    session = HttpSession(request.connections, request.settings, request.job)
    if request.cookies is not None:
        session.cookies = request.cookies
    while True:
        arrival = _ask(session, request)
        response, status = arrival.response, arrival.response.status_code
        try:
            known = {} if arrival.post else _validators_for(request, arrival.at)
            if status == 304 and known and headers.confirms(known, response.headers):
                yield None
                return
            carries_a_file = status in (200, 203, 206) or (status == 201 and arrival.post)
            if carries_a_file and (reply := _reply(request, arrival, session)):
                yield reply
                return
            error = _refusal(arrival, session)
            range_failed = request.offset and not error.transient and status != headers.OVER_QUOTA
            validators_failed = known and status in (206, 304, 400, 412, 501)
            if not (range_failed or validators_failed):
                if _asks_for_certificate(arrival, session):
                    raise failures.wants_certificate(arrival.at, request.settings)
                note_error_body(response, session.transcript)
                raise error
        finally:
            release(response)
        # The server mishandled the Range or the validators, so ask again without them.
        request = SourceRequest(request.connections, request.settings, request.job)


def _ask(session: HttpSession, request: SourceRequest) -> Arrival:
    """Send the request. With `oauth2`, it goes once more with a new token if the first may have expired."""
    settings = request.settings
    send = partial(redirects.follow, session, settings, partial(_request_headers, request))
    if not settings.oauth2:
        return send()
    rejected = ""
    while True:
        token = oauth2.access_token(request.connections, settings, request.job, rejected)
        session.access_token = token.text
        arrival = send()
        status = arrival.response.status_code
        may_have_expired = status == 401 or (status == 403 and token.is_of_unknown_age and not rejected)
        if not (may_have_expired and settings.location.shares_login_with(arrival.at)):
            return arrival
        release(arrival.response)
        if rejected:
            finding = f"{arrival.at} answered 401 even to a new OAuth2 token"
            raise LoginFailed(finding, advice="check `scope`, or ask the supplier for access")
        rejected = token.text


def _asks_for_certificate(arrival: Arrival, session: HttpSession) -> bool:
    """nginx completes the handshake without a good client certificate, and then answers 400."""
    may_ask = arrival.response.status_code == 400 and arrival.at.scheme == "https"
    return may_ask and bool(_NGINX_ABOUT_CERTIFICATE.search(read_error_body(arrival.response, session.transcript)))


def _refusal(arrival: Arrival, session: HttpSession) -> FeedError:
    response = arrival.response
    error = headers.refusal(response.status_code, response.headers, session.route_to(arrival.at), time.time())
    if arrival.post:
        doubts_the_values = response.status_code in (400, 401, 403, 415, 422)
        advice = f", and check the values in `{arrival.post.setting}`" if doubts_the_values else ""
        return error.replace(finding=f"the POST failed: {error.finding}", advice=error.advice + advice)
    return error


@lru_cache(256)  # each request asks twice
def _address_hashes(host: str, path_and_query: str) -> Mapping[str, str]:
    """Hash the address, to be stored with its validators: a redirect may lead to another file next time."""
    path, _, query = path_and_query.partition("?")
    parts = {"place": host + path, "query": query}
    return {key: f"{zlib.crc32(text.encode()) & 0xFFFFFF:x}" for key, text in parts.items() if text}


def _validators_for(request: SourceRequest, at: Location) -> Mapping[str, str]:
    """Return those of the request's validators that apply to this address."""
    if not (known := request.validators):
        return {}
    here = _address_hashes(at.host, at.path)
    if known.get("place") != here["place"]:
        return {}
    if known.get("query") == here.get("query"):
        return known
    # A changed query may be a new signature or may name another file. An ETag can tell which, but a date can't.
    return {"etag": known["etag"]} if "etag" in known else {}


def _request_headers(request: SourceRequest, at: Location, post: Post | None) -> dict[str, str]:
    known = {} if post else _validators_for(request, at)
    usual = {
        "Accept-Encoding": "gzip" if request.settings.unpack else "identity",
        # Both make a cache on the way ask the server. Some servers never answer no-cache with a 304.
        "Cache-Control": "max-age=0" if known else "no-cache",
    }
    if post:
        usual["Content-Type"] = post.content_type
    configured = {name.lower() for name in request.settings.headers}
    if not request.settings.location.shares_login_with(at):  # the configured ones are not sent there
        configured = set()
    sent = {name: value for name, value in usual.items() if name.lower() not in configured}
    if "etag" in known:
        sent["If-None-Match"] = headers.if_none_match(known["etag"])
    if "modified" in known:
        sent["If-Modified-Since"] = known["modified"]
    if isinstance(earlier := request.identity, _ResumeState) and earlier.file.if_range and not post:
        sent |= {"Range": f"bytes={request.offset - len(earlier.overlap())}-", "If-Range": earlier.file.if_range}
    return sent


def _reply(request: SourceRequest, arrival: Arrival, session: HttpSession) -> SourceReply | None:
    """Wrap the response. Return None if its body is neither the whole file nor the rest from the requested offset."""
    at, post, response = arrival
    head, raw, now = response.headers, response.raw, time.time()
    if getattr(unmocked_response(raw), "has_several_lengths", False):
        raise SourceUnavailable(f"{at} sends Content-Length headers that differ", advice="tell the supplier")
    span, hashes = headers.content_range(head), _address_hashes(at.host, at.path)
    if response.status_code == 206 and not span:
        return None
    start, size = span or (0, headers.length(head))
    file = _FileIdentity(
        hashes["place"], headers.if_range(head, now), head.get("Last-Modified"), headers.coding(head), size
    )
    known = {} if post else headers.validators(head, now)
    received, earlier = _ResumeState(file, known and {**known, **hashes}), request.identity
    if start:
        if not isinstance(earlier, _ResumeState) or not earlier.file.is_continued_by(file):
            return None
        with as_feed_errors(at, request.settings):
            again = earlier.overlap()
            if start + len(again) != request.offset or raw.read(len(again), decode_content=False) != again:
                return None
        received = attrs.evolve(earlier, file=attrs.evolve(earlier.file, size=size))
    elif isinstance(earlier, _ResumeState) and (size is None or size != earlier.file.size):
        return None  # some servers send only the rest, as a 200
    return SourceReply(
        web=WebAnswer(
            at=at, headers=head, cookies=session.cookies, may_lead_to_private=partial(session.may_lead_to_private, at)
        ),
        chunks=_body(raw, received, at, request.settings),
        size=size,
        offset=start and request.offset,
        validators=received.validators,
        identity=received if received.file.if_range and not post else None,
        # A mocked response has no protocol version, and no connection that could break.
        proven=size is not None or headers.chunked(head) or not raw.version,
        coding=_added_coding(received.file.coding, at, head.get("Content-Type", "")),
        overran=lambda: getattr(unmocked_response(raw), "overran", False),
    )


def _added_coding(coding: str, at: Location, content_type: str) -> str:
    """A compressed file is often labelled as encoded too. Return no coding if it is the file's own."""
    suffix = {"gzip": "gz", "zstd": ".zst", "compress": ".Z"}.get(coding)
    is_the_files_own = suffix and (at.path.partition("?")[0].endswith(suffix) or coding in content_type)
    return "" if is_the_files_own else coding


def _body(raw: urllib3.HTTPResponse, received: _ResumeState, at: Location, settings: Settings) -> Iterator[bytes]:
    with as_feed_errors(at, settings):
        # `read` would wait for a full chunk and stall the progress count. urllib3's decoder accepts a truncated gzip.
        while chunk := raw.read1(CHUNK, decode_content=False):
            received.tail = (received.tail + chunk[-2 * OVERLAP :])[-2 * OVERLAP :]
            yield chunk


@contextmanager
def as_feed_errors(at: Location, settings: Settings) -> Iterator[None]:
    try:
        yield
    except urllib3.exceptions.ReadTimeoutError as error:
        raise failures.to_feed_error(error, at, settings) from None
    except (urllib3.exceptions.HTTPError, OSError):
        raise failures.broke_off(at) from None

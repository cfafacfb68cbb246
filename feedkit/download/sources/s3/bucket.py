"""Sends signed requests to one S3 bucket, and explains its refusals. Runs on a worker thread."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from urllib.parse import quote, urlencode

import attrs
import requests
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest

from feedkit.download.sources import pickup
from feedkit.download.sources.base import DeniedOrMissing, SourceRequest
from feedkit.download.sources.http import headers
from feedkit.download.sources.http.client import HttpSession, release
from feedkit.download.sources.http.error_body import read_error_body
from feedkit.errors import FeedError, FeedNotFound, LoginFailed, PermissionDenied, SourceUnavailable
from feedkit.feed_state import NOTE_PREFIX
from feedkit.settings.location import Location
from feedkit.settings.suppliers import REGION

DEFAULT_REGION = "us-east-1"
REGION_NOTE = f"{NOTE_PREFIX}region"  # the one that S3 has named, so that only the first check has to learn it

_CHECK_THE_KEYS = "check `username` and `password`, which are the access key's id and its secret"
# By S3's error code. No other text of an answer is quoted, as it repeats the path and the key's id.
_REFUSALS: dict[str, tuple[type[FeedError], str, str | None]] = {  # with the advice and its setting
    "InvalidAccessKeyId": (LoginFailed, f"{_CHECK_THE_KEYS}, and `endpoint` if it is not at AWS", "username"),
    "SignatureDoesNotMatch": (LoginFailed, _CHECK_THE_KEYS, "username"),
    "ExpiredToken": (LoginFailed, "renew the temporary keys", None),
    "InvalidToken": (LoginFailed, "renew the temporary keys", None),
    "RequestTimeTooSkewed": (LoginFailed, "check this machine's clock", None),
    "AuthorizationHeaderMalformed": (LoginFailed, "check `region` and `username`", "region"),
    "NoSuchBucket": (FeedNotFound, "check `location`, and `endpoint` if it is not at AWS", "location"),
    "NoSuchKey": (FeedNotFound, "check `location`", "location"),
    "InvalidObjectState": (PermissionDenied, "ask its owner to restore the file from the archive", None),
}


class Bucket:
    def __init__(self, request: SourceRequest) -> None:
        self._request, self._settings = request, request.settings
        self._keys = request.connections.aws_keys.keys_for(request.settings, request.job)
        noted = request.notes.get(REGION_NOTE, "")
        self._region = request.settings.region or (noted if REGION.fullmatch(noted) else DEFAULT_REGION)
        if request.job.transcript and self._keys:
            request.job.transcript.secrets |= {self._keys.access_key, self._keys.secret_key}

    def get(self, key: str, sent: Mapping[str, str] = {}, query: Mapping[str, str] = {}) -> requests.Response:
        """Returns a 200, a 206 or a 416, unread. The caller must `release` it."""
        has_changed_region = False
        while True:
            session, response = self._send(key, sent, query)
            if response.status_code in (200, 206, 416):
                return response
            try:
                body = read_error_body(response, session.transcript)
            finally:
                release(response)
            region = response.headers.get("X-Amz-Bucket-Region") or _element(body, "Region")
            is_elsewhere = response.status_code in (301, 307, 400) and region != self._region
            if has_changed_region or not (is_elsewhere and REGION.fullmatch(region)):
                raise self._refusal(response, _element(body, "Code"), is_listing=not key)
            self._region = self._request.notes[REGION_NOTE] = region
            has_changed_region = True

    def _send(
        self, key: str, sent: Mapping[str, str], query: Mapping[str, str]
    ) -> tuple[HttpSession, requests.Response]:
        root = self._root()
        path = f"{root.path}/{quote(key, errors='surrogateescape')}"
        if query:
            path += "?" + urlencode(query, quote_via=quote, errors="surrogateescape")
        at = attrs.evolve(root, path=path)
        # S3 wants each of its own headers signed, such as x-amz-request-payer.
        signed = {name: text for name, text in self._settings.headers.items() if name.lower().startswith("x-amz-")}
        if self._keys:
            to_sign = AWSRequest("GET", at.url, signed)
            S3SigV4Auth(self._keys, "s3", self._region).add_auth(to_sign)
            signed = dict(to_sign.headers.items())
        settings = attrs.evolve(self._settings, location=at, username=None, password=None, auth=None)
        session = HttpSession(self._request.connections, settings, self._request.job)
        return session, session.call(at, {"Accept-Encoding": "identity", **sent, **signed})

    def _root(self) -> Location:
        """At AWS a bucket is part of the host name, unless its name would not fit the certificate."""
        name, endpoint = self._settings.location.host, self._settings.endpoint
        if endpoint:
            return attrs.evolve(endpoint, path=f"{endpoint.path.rstrip('/')}/{quote(name)}")
        host = f"s3.{self._region.lower()}.amazonaws.com" + (".cn" if self._region.startswith("cn-") else "")
        if re.fullmatch(r"[a-z0-9-]+", name):
            return Location("https", f"{name}.{host}", 443, "")
        return Location("https", host, 443, f"/{quote(name)}")

    def _refusal(self, response: requests.Response, code: str, is_listing: bool) -> FeedError:
        status, source = response.status_code, self._settings.location
        answer = f"{source} answered {headers.status_line(status)}"
        if code in _REFUSALS:
            kind, advice, setting = _REFUSALS[code]
            return kind(f"{answer} ({code})", advice=advice, setting=setting)
        if status == 412:
            return pickup.changed_while_read(source)
        if status in (401, 403) and not self._keys:
            kind = PermissionDenied if is_listing else DeniedOrMissing
            advice = "unless the file is public, set `username` and `password` to an access key's id and its secret"
            return kind(f"{answer} to a request without keys", advice=advice, setting="username")
        if status in (401, 403) and is_listing:
            return PermissionDenied(answer, advice="a pattern needs the right to list the bucket, so ask its owner")
        if status in (401, 403):  # without the right to list, S3 does not tell that a key is missing
            return DeniedOrMissing(answer, advice="check that the file exists, and ask its owner for access")
        if status == 404 or headers.is_temporary(status):
            return headers.refusal(status, response.headers, source, time.time())
        return SourceUnavailable(answer, advice="check `endpoint` and `region`", setting="endpoint")


def _element(body: bytes, name: str) -> str:
    found = re.search(rf"<{name}>([\w-]+)</", body.decode("latin-1"), re.A)
    return found[1] if found else ""

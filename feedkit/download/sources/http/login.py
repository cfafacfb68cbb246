"""Builds Basic logins and answers Digest challenges. Runs on the thread that sends the request."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.request import parse_http_list

import requests
from requests.auth import HTTPDigestAuth

from feedkit.errors import LoginFailed

DIGEST_ALGORITHMS = ("md5", "md5-sess", "sha", "sha-256", "sha-512")  # those that requests has
_CHALLENGE_PART = re.compile(r"(?:(?P<scheme>[\w-]+)(?:\s+(?=\w)|$))?(?P<key>[^=]*)=?(?P<value>.*)", re.S)


class Challenge(NamedTuple):
    """One way to log in that a 401 offers."""

    scheme: str  # in lower case
    fields: dict[str, str]  # with keys in lower case, and values as they were sent

    def is_digest_that_we_can_answer(self) -> bool:
        algorithm = self.fields.get("algorithm", "md5").strip('"').lower()
        protections = re.findall(r"[\w-]+", self.fields.get("qop", "auth"))
        is_complete = self.scheme == "digest" and {"realm", "nonce"} <= self.fields.keys()
        return is_complete and algorithm in DIGEST_ALGORITHMS and "auth" in protections


def challenges(headers: Mapping[str, str]) -> list[Challenge]:
    """Parse WWW-Authenticate, in which commas separate both the challenges and their fields."""
    found: list[Challenge] = []
    for item in parse_http_list(headers.get("WWW-Authenticate", "")):
        part = _CHALLENGE_PART.fullmatch(item)
        assert part
        if part["scheme"]:
            found.append(Challenge(part["scheme"].lower(), {}))
        if found and part["value"]:
            found[-1].fields[part["key"].strip().lower()] = part["value"].strip()
    return found


def refusal(finding: str, headers: Mapping[str, str]) -> LoginFailed:
    """The error for a 401, with advice that fits the logins that it offers."""
    offered = challenges(headers)
    schemes = {challenge.scheme for challenge in offered}
    password_may_do = "basic" in schemes or any(challenge.is_digest_that_we_can_answer() for challenge in offered)
    if not password_may_do and "bearer" in schemes:
        advice = "it wants a token, so set `oauth2`, or check the Authorization in `headers`"
        return LoginFailed(finding, advice=advice, setting="oauth2")
    if not password_may_do and schemes & {"digest", "ntlm", "negotiate"}:
        advice = "it offers no login that feedkit has, so ask for Basic, or set `auth` to an object for it, from Python"
        return LoginFailed(finding, advice=advice, setting="auth")
    advice = "check `username` and `password`, which go only to the origin of `location`"
    return LoginFailed(finding, advice=advice, setting="username")


def basic(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def as_utf_8(value: str) -> str:
    """Return the text that puts `value` on the wire as UTF-8, given that headers are sent as Latin-1."""
    return value.encode(errors="replace").decode("latin-1")


class _Utf8DigestAuth(HTTPDigestAuth):
    def build_digest_header(self, method: str, url: str) -> str | None:
        header = super().build_digest_header(method, url)
        return header and as_utf_8(header)


def answer_digest(response: requests.Response, login: tuple[str, str], timeout: float) -> requests.Response:
    """Repeat the request with the first Digest login of the 401 that we can give. Without one, return the 401."""
    challenge = next(filter(Challenge.is_digest_that_we_can_answer, challenges(response.headers)), None)
    if not challenge:
        return response
    # requests wants the challenge alone, with keys in lower case and no spaces in qop.
    fields = challenge.fields | ({"qop": '"auth"'} if "qop" in challenge.fields else {})
    header = "Digest " + ", ".join(f"{key}={value}" for key, value in fields.items())
    response.headers["WWW-Authenticate"] = header.encode("latin-1").decode(errors="replace")
    digest = _Utf8DigestAuth(*login)
    digest(response.request)
    return digest.handle_401(response, timeout=timeout)

"""Gets an access token by OAuth2's client credentials grant (RFC 6749, 4.4), or by the one that `params` name.

Runs on a worker thread.

The grant is one POST. It goes through our own session, and not a library's, so that the address guard, the proxy, the
feed's TLS settings and a cancel apply to it.
"""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

import attrs
import urllib3

from feedkit.download.job import Job
from feedkit.download.sources import failures
from feedkit.download.sources.http import headers, login
from feedkit.download.sources.http.client import FORM, Connections, HttpSession, release
from feedkit.download.sources.http.tokens import TokenSlot
from feedkit.errors import FeedError, LoginFailed, SourceUnavailable
from feedkit.settings.feed import Settings
from feedkit.settings.suppliers import OAuth2Client

MOST_ANSWER_BYTES = 1 << 18
RENEW_EARLY_SECONDS = 30  # so that a token does not expire on its way to the server
REMEMBER_REFUSAL = 10  # seconds. A sweep that tried a wrong secret for each feed could get the client locked out.
_CHECK_THE_CLIENT = "check `client_id` and `client_secret`"
# The error codes of RFC 6749, 5.2. No other text of an answer is quoted, as it may repeat the secret.
_ADVICE = {
    "invalid_client": _CHECK_THE_CLIENT,
    "invalid_grant": f"{_CHECK_THE_CLIENT}, and any token in `params`",
    "invalid_request": "check `token_url`, `scope` and `params`",
    "invalid_scope": "check `scope`",
    "unauthorized_client": "ask the supplier to allow this grant type for this client",
    "unsupported_grant_type": "ask the supplier which grant type it supports, and set that in `params`",
}


class _TokenAnswer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    fields: dict[str, Any]  # empty unless the body is a JSON object

    @property
    def error_code(self) -> str:
        return code if (code := str(self.fields.get("error"))) in _ADVICE else ""

    @property
    def precision(self) -> int:
        """How much its error code tells. A server that ignores our way to log in says only that the client is bad."""
        return {"": 0, "invalid_request": 0, "invalid_client": 1}.get(self.error_code, 2)

    @property
    def refuses_us(self) -> bool:
        return self.status in (400, 401, 403) or (self.status == 200 and bool(self.error_code))


class AccessToken(NamedTuple):
    text: str
    is_of_unknown_age: bool  # it comes from memory, and had no lifetime. Some servers answer an expired one with 403.


def access_token(connections: Connections, settings: Settings, job: Job, rejected: str = "") -> AccessToken:
    """Return the token in memory, or a new one if that has expired or is the one that a server has just `rejected`."""
    client = settings.oauth2
    assert client
    # The token endpoint may want the feed's certificate too (RFC 8705).
    own_login: dict[str, Any] = {"username": None, "password": None, "auth": None, "client_cert": settings.client_cert}
    endpoint = attrs.evolve(settings.for_request_to(client.token_url), **own_login)
    # The key holds these settings, so a feed shares a token only if it could have reached the endpoint itself.
    way_there = endpoint.public_only, endpoint.verify, endpoint.legacy_tls, endpoint.client_cert, endpoint.proxy
    slot = connections.tokens.slot((client, way_there))
    with job.holding(slot.lock, settings.timeout):
        if token := slot.usable_token(rejected):
            return AccessToken(token, is_of_unknown_age=slot.renew_at == math.inf)
        try:
            if slot.refusal and time.monotonic() - slot.refused_at < REMEMBER_REFUSAL:
                raise LoginFailed(**slot.refusal)
            session = HttpSession(connections, endpoint, job)
            session.keeps_401_body = True
            return AccessToken(_renew(slot, session, client, endpoint), is_of_unknown_age=False)
        except FeedError as error:
            raise failures.in_step(error, "getting the OAuth2 token", "token_url") from None


def _renew(slot: TokenSlot, session: HttpSession, client: OAuth2Client, endpoint: Settings) -> str:
    """Servers must accept the client's login as Basic, but some take it only in the body. So try both."""
    asked_at, secret_in_body = time.time(), slot.secret_in_body
    form = {"grant_type": ["client_credentials"]} | ({"scope": [client.scope]} if client.scope else {})
    form |= {name: list(texts) for name, texts in client.params}
    if slot.refresh_token:
        form["refresh_token"] = [slot.refresh_token]
        if session.transcript:
            session.transcript.secrets.add(slot.refresh_token)
    answer = _ask(session, form, client, endpoint, secret_in_body)
    if answer.refuses_us and answer.error_code != "invalid_scope":
        secret_in_body = not secret_in_body
        second = _ask(session, form, client, endpoint, secret_in_body)
        answer = answer if second.refuses_us and second.precision <= answer.precision else second
    try:
        token = _token_in(answer, session.route_to(endpoint.location))
    except LoginFailed as error:
        slot.refusal, slot.refused_at = error.fields(), time.monotonic()
        raise
    if "refresh_token" in form and isinstance(successor := answer.fields.get("refresh_token"), str) and successor:
        slot.refresh_token = successor  # the old one may be void now (RFC 6749, 6)
    lifetime = _lifetime(answer)
    slot.token, slot.secret_in_body = token, secret_in_body
    slot.renew_at = asked_at + lifetime - min(RENEW_EARLY_SECONDS, lifetime / 10)
    return token


def _ask(
    session: HttpSession, form: dict[str, list[str]], client: OAuth2Client, endpoint: Settings, secret_in_body: bool
) -> _TokenAnswer:
    sent = {"Content-Type": FORM, "Accept": "application/json", "Accept-Encoding": "identity"}
    if secret_in_body:
        form = form | {"client_id": [client.client_id], "client_secret": [client.client_secret]}
    else:
        sent["Authorization"] = login.basic(quote_plus(client.client_id), quote_plus(client.client_secret))
    response = session.call(endpoint.location, sent, urlencode(form, doseq=True).encode())
    try:
        body = response.raw.read(MOST_ANSWER_BYTES, decode_content=False)
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise failures.to_feed_error(error, endpoint.location, endpoint) from None
    finally:
        release(response)
    if session.transcript and body and response.status_code >= 400:  # any other answer may hold a token
        session.transcript.begin_answer(headers.coding(response.headers), headers.charset(response.headers))
        session.transcript.add(body)
    fields = None
    with suppress(ValueError, RecursionError):
        fields = json.loads(body)
    return _TokenAnswer(response.status_code, response.headers, fields if isinstance(fields, dict) else {})


def _token_in(answer: _TokenAnswer, source: str) -> str:
    answered = f"{source} answered {headers.status_line(answer.status)}"
    if answer.refuses_us:
        code = f" ({answer.error_code})" if answer.error_code else ""
        raise LoginFailed(f"{answered}{code}", advice=_ADVICE.get(answer.error_code, _CHECK_THE_CLIENT))
    if 300 <= answer.status < 400:  # following it could give the secret away
        raise SourceUnavailable(answered, advice="put the address that it redirects to in `token_url`")
    if answer.status >= 500 or headers.is_temporary(answer.status):
        raise headers.refusal(answer.status, answer.headers, source, time.time())
    token = answer.fields.get("access_token")
    if answer.status >= 300 or not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        raise SourceUnavailable(f"{answered}, without a usable access token", advice="check `token_url`")
    return token


def _lifetime(answer: _TokenAnswer) -> float:
    """Some servers give it as text. A token without one is kept until it is rejected."""
    seconds = str(answer.fields.get("expires_in"))
    return float(seconds) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", seconds) else math.inf

"""Sends one HTTP request through requests, with pooled connections, proxies and logins.

Runs on a worker thread, or on the thread that calls a webhook or the config server. Threads may share a Connections,
but each job has its own HttpSession.
"""

from __future__ import annotations

import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import cachetools
import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar
from requests.structures import CaseInsensitiveDict

from feedkit.download.job import Job
from feedkit.download.sources import failures, network, tls
from feedkit.download.sources.http import login, proxy, wire
from feedkit.download.sources.http.error_body import note_error_body
from feedkit.download.sources.http.tokens import TokenStore
from feedkit.download.sources.s3.keys import KeptKeys
from feedkit.errors import FeedError
from feedkit.settings.feed import Settings, public_headers
from feedkit.settings.location import Location, escaped
from feedkit.settings.suppliers import ProxySetting
from feedkit.version import VERSION

FORM = "application/x-www-form-urlencoded"
USUAL_HEADERS = {"User-Agent": f"feedkit/{VERSION}", "Accept": "*/*"}
HOSTS_KEPT = 32
CONNECTIONS_KEPT = 256  # the most kept for one host; the `per_host` setting decides how many are opened
_NO_RETRIES = urllib3.Retry(False)
_PLAIN_SESSION = requests.Session()  # its `headers`, `hooks`, `params` and `proxies` are shared, and never changed
_PLAIN_RESPONSE = requests.Response()  # copying its attributes is faster than `Response.__init__`


class Connections:
    """One manager's connection pools, by origin, its OAuth2 tokens, and its AWS keys.

    The environment's proxy settings are read when an origin is first used.
    """

    def __init__(self) -> None:
        self._pools: cachetools.LRUCache[object, urllib3.HTTPConnectionPool] = cachetools.LRUCache(HOSTS_KEPT)
        self._lock = threading.Lock()
        self.tokens = TokenStore()
        self.aws_keys = KeptKeys()

    def pool(
        self, at: Location, context: ssl.SSLContext | None, public_only: bool, feeds_proxy: ProxySetting
    ) -> urllib3.HTTPConnectionPool:
        key = at.scheme, at.host, at.port, context, public_only, feeds_proxy
        with self._lock:
            if (pool := self._pools.get(key)) is None:
                pool = self._pools[key] = _new_pool(at, context, feeds_proxy)
            return pool

    def close(self) -> None:
        with self._lock:
            while self._pools:
                self._pools.popitem()[1].close()


def _new_pool(at: Location, context: ssl.SSLContext | None, feeds_proxy: ProxySetting) -> urllib3.HTTPConnectionPool:
    options: dict[str, Any] = {"maxsize": CONNECTIONS_KEPT}
    if context:
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
    manager = proxy.manager_for(at, feeds_proxy, options) or urllib3.PoolManager(**options)
    manager.pool_classes_by_scheme = {"http": wire.HttpPool, "https": wire.HttpsPool}
    return manager.connection_from_host(at.host, at.port, at.scheme)


class _PoolAdapter(HTTPAdapter):
    """Sends requests through the one pool that the session chose."""

    def __init__(self, pool: urllib3.HTTPConnectionPool, at: Location) -> None:
        self.pool, self.at = pool, at

    def send(self, request: Any, *_: Any, timeout: Any = None, **__: Any) -> requests.Response:
        pool, headers = self.pool, request.headers
        origin, path = "", self.at.path
        if request.url != self.at.url or "{" in path:  # an `auth` object has added to it, or it has braces
            path = escaped(request.path_url)
        if pool.proxy and request.url.startswith("http:"):
            origin, headers = f"http://{urlsplit(request.url).netloc}", {**headers, **pool.proxy_headers}
        wire.current.get().target = origin + path
        raw = pool.urlopen(
            request.method,
            f"{origin}/",
            request.body,
            headers,
            retries=_NO_RETRIES,
            redirect=False,
            assert_same_host=False,
            timeout=timeout,
            preload_content=False,
            decode_content=False,
        )
        return self.build_response(request, raw)

    def build_response(self, req: Any, resp: Any) -> requests.Response:
        """Fill in only what is used. requests would also parse the cookies and the charset, at each small check."""
        response = requests.Response.__new__(requests.Response)
        vars(response).update(vars(_PLAIN_RESPONSE), history=[], cookies=RequestsCookieJar())
        response.status_code, response.reason, response.raw = resp.status, resp.reason, resp
        response.headers, response.url, response.request, response.connection = resp.headers, req.url, req, self
        if "Set-Cookie" in resp.headers:  # an `auth` object may read them here
            extract_cookies_to_jar(response.cookies, req, resp)
        return response


class HttpSession(requests.Session):
    """Sends one job's requests, with its own cookies, over shared connections.

    It follows no redirects and ignores ~/.netrc.
    """

    def __init__(self, connections: Connections, settings: Settings, job: Job) -> None:
        vars(self).update(vars(_PLAIN_SESSION))  # `Session.__init__` would make two pool managers for each job
        self.cookies = RequestsCookieJar()
        self.stream = True
        self.trust_env = False
        self._connections, self._settings = connections, settings
        self._state = wire.RequestState(job, settings.public_only)
        self.job, self.transcript = job, job.transcript
        self.access_token = ""  # if set, it is the login at the feed's origin
        self.proxy_name = ""  # of the proxy that the latest request went through, if any
        self.keeps_401_body = False  # the caller reads it, and limits its length

    def resolve_redirects(self, *args: Any, **kwargs: Any) -> Iterator[Any]:  # type: ignore[override]
        return iter(())

    def may_lead_to_private(self, at: Location) -> bool:
        """Whether an address that `at` has just given us may be private. It may not, after a public host."""
        peers = [self._state.peer]
        if self.proxy_name:
            peers = []
            with suppress(OSError):
                peers = [entry[4][0] for entry in network.resolve(at.host, at.port, False)]
        is_public = not self._settings.allow_private and any(peer and network.is_public(peer) for peer in peers)
        return not (self._state.public_only or is_public)

    def note_redirect_from(self, at: Location) -> None:
        self._state.public_only = not self.may_lead_to_private(at)

    def call(self, at: Location, headers: Mapping[str, str], body: bytes | None = None) -> requests.Response:
        """GET, or POST a body. The response is unread, and the caller must `release` it."""
        settings, state = self._settings, self._state
        wire.current.set(state)
        try:
            context = tls.context_for(at, settings) if at.scheme == "https" else None
            pool = self._connections.pool(at, context, state.public_only, settings.proxy)
            self.adapters = {"": _PoolAdapter(pool, at)}
            self.proxy_name = proxy.name(pool.proxy) if pool.proxy else ""
            if self.proxy_name and state.public_only:
                self._require_public_host(at)
            response = self._send_on_a_live_connection(at, headers, body)
        except FeedError:
            raise
        except Exception as error:
            if state.at_proxy:
                raise proxy.failure(error, self.proxy_name, at, settings) from None
            raise failures.to_feed_error(error, self.route_to(at), settings) from None
        if self.proxy_name and response.status_code == 407:
            release(response)
            raise proxy.refusal(407, self.proxy_name, at, settings)
        return response

    def route_to(self, at: Location) -> str:
        """Name who answered the latest request. On plain HTTP, a proxy's own answers look like the server's."""
        return f"{at} (through {self.proxy_name})" if self.proxy_name and at.scheme == "http" else str(at)

    def _send_on_a_live_connection(
        self, at: Location, headers: Mapping[str, str], body: bytes | None
    ) -> requests.Response:
        """The server may have dropped a pooled connection while it was idle. If so, try another.

        A POST is not sent again, since the server may have acted on it.
        """
        state = self._state
        while True:
            state.reused = False
            try:
                return self._send(at, headers, body)
            except (urllib3.exceptions.ProtocolError, urllib3.exceptions.ProxyError) as error:
                state.job.raise_if_stopped()
                was_stale = state.reused and isinstance(error.args[-1], ConnectionError)
                if not was_stale or body is not None:
                    raise

    def _require_public_host(self, at: Location) -> None:
        """Check the host's addresses before a request through a proxy, where `network.connect` sees only the proxy."""
        try:
            network.resolve(at.host, at.port, True)
        except socket.gaierror:
            if self._settings.public_only:  # the proxy might resolve the name to a private address
                raise

    def _send(self, at: Location, headers: Mapping[str, str], body: bytes | None) -> requests.Response:
        settings = self._settings
        may_send_login = settings.location.shares_login_with(at)
        request = requests.PreparedRequest()
        request.method, request.url, request.body = "GET" if body is None else "POST", at.url, body
        allowed = settings.headers if may_send_login else public_headers(settings.headers)
        configured = {name: login.as_utf_8(value.strip()) for name, value in allowed.items()}
        request.headers = CaseInsensitiveDict([*USUAL_HEADERS.items(), *configured.items(), *headers.items()])
        if body is not None:
            request.headers["Content-Length"] = str(len(body))
        request._cookies = self.cookies
        if self.cookies:
            own_cookies = request.headers.pop("Cookie", None)
            request.prepare_cookies(self.cookies)
            if own_cookies:
                request.headers["Cookie"] = f"{own_cookies!s}; {request.headers.get('Cookie', '')!s}".rstrip("; ")
        request.register_hook("response", self._release_challenge)
        credentials = _credentials(settings) if may_send_login else _credentials(at)
        if may_send_login and self.access_token:
            request.headers["Authorization"] = f"Bearer {self.access_token}"
            credentials = None
        elif may_send_login and callable(settings.auth):
            request.prepare_auth(settings.auth)
            credentials = None
        elif credentials:
            request.headers.setdefault("Authorization", login.basic(*credentials))
        if self.transcript:
            self.transcript.note_request(request.path_url, request.headers.items())
        response = self.send(request, timeout=settings.timeout, allow_redirects=False, proxies={})
        if credentials and response.status_code == 401:
            return login.answer_digest(response, credentials, settings.timeout)
        return response

    def _release_challenge(self, response: requests.Response, **_: object) -> None:
        """Drop a 401's body, which requests' auth objects would read into memory however long it is."""
        if response.status_code == 401 and not self.keeps_401_body:
            note_error_body(response, self.transcript)
            release(response)


def _credentials(source: Settings | Location) -> tuple[str, str] | None:
    if isinstance(auth := getattr(source, "auth", None), tuple):
        return auth
    if source.username is None and source.password is None:
        return None
    return source.username or "", source.password or ""


def release(response: requests.Response) -> None:
    """Close a response without waiting for its body. The connection returns to the pool if no body is left."""
    raw = response.raw
    if raw.length_remaining == 0 and not raw.isclosed():
        with suppress(urllib3.exceptions.HTTPError):
            raw.read(decode_content=False)
    if raw.isclosed():
        raw.release_conn()
    response.close()

"""Decides who gets in, and what the page may offer them. Runs on the server's request thread."""

from __future__ import annotations

import base64
import hmac
import inspect
import io
from collections.abc import Callable
from urllib.parse import urlsplit

import attrs
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Request


@attrs.frozen
class Access:
    """The arguments of `make_app` that admit a request."""

    token: str | None = attrs.field(default=None, repr=False)
    authorize: Callable[[Request], object] | None = None

    def admits(self, request: Request) -> bool:
        if _has_token(request, self.token):
            return True
        return self.authorize is not None and _grants_access(self.authorize(request))

    def would_admit(self, request: Request, method: str, address: str) -> bool:
        """Whether the sender of `request` may also send `method` to `address`, a path and query inside the app."""
        target = urlsplit(address)
        environ = request.environ | {"REQUEST_METHOD": method, "PATH_INFO": target.path, "QUERY_STRING": target.query}
        environ |= {"CONTENT_LENGTH": "0", "wsgi.input": io.BytesIO()}
        environ["REQUEST_URI"] = environ["RAW_URI"] = request.script_root + address
        try:
            return self.admits(Request(environ))
        except HTTPException:  # `authorize` may refuse with `abort(403)`
            return False


def _has_token(request: Request, token: str | None) -> bool:
    scheme, _, text = request.headers.get("Authorization", "").partition(" ")
    try:
        given = text.strip().encode("latin-1")  # the bytes as they were sent
        if scheme.lower() == "basic":
            given = base64.b64decode(given).partition(b":")[2]
    except ValueError:
        return False
    return bool(token and scheme.lower() in ("basic", "bearer") and hmac.compare_digest(given, token.encode()))


def _grants_access(verdict: object) -> bool:
    """Whether `authorize`'s result means yes. A redirect to a login page or a coroutine is truthy, but means no."""
    return bool(verdict) and not hasattr(verdict, "status_code") and not inspect.isawaitable(verdict)


def from_another_site(request: Request) -> bool:
    """Whether a browser sent the request on behalf of another site.

    A browser adds a remembered login to any site's request, but its headers name that site. Clients such as curl send
    none of these headers, and pass.
    """
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    source = request.headers.get("Origin") or request.headers.get("Referer")
    if source is None:
        return False
    source_host = [*source.split("/"), "", ""][2]  # empty for a value that is no URL, such as "null"
    return source_host.lower() != request.host.lower()

"""Who may come in, which view answers, and how an error becomes a response."""

from __future__ import annotations

import base64
import hmac
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from werkzeug.exceptions import Forbidden, HTTPException, Unauthorized
from werkzeug.routing import Map, PathConverter, Rule
from werkzeug.wrappers import Request, Response

from feedkit import (
    CacheError,
    DownloadManager,
    DownloadStillRunning,
    FeedError,
    SourceUnavailable,
    UnknownFeed,
    VersionNotFound,
)
from feedkit.web import api, metrics, page

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
STATUS_CODES = {
    UnknownFeed: 404,
    VersionNotFound: 404,
    DownloadStillRunning: 409,
    SourceUnavailable: 503,
    CacheError: 503,
}


class _FeedIdConverter(PathConverter):
    regex = r"[\s\S]+?"  # an id may begin with a slash, or hold a line break
    part_isolating = False


ROUTES = Map(
    [
        Rule("/", methods=["GET"], endpoint=page.show),
        Rule("/static/<any('page.css', 'page.js'):name>", methods=["GET"], endpoint=page.asset),
        Rule("/metrics", methods=["GET"], endpoint=metrics.show),
        Rule("/feeds", methods=["GET"], endpoint=api.feeds),
        Rule("/feeds/<id:feed_id>", methods=["GET"], endpoint=api.status),
        Rule("/feeds/<id:feed_id>/download", methods=["POST"], endpoint=api.start),
        Rule("/feeds/<id:feed_id>/download", methods=["DELETE"], endpoint=api.cancel),
        Rule("/feeds/<id:feed_id>/history", methods=["GET"], endpoint=api.history),
        Rule("/feeds/<id:feed_id>/attempts", methods=["GET"], endpoint=api.attempts),
        Rule("/feeds/<id:feed_id>/accept", methods=["POST"], endpoint=api.accept),
        Rule("/feeds/<id:feed_id>/content", methods=["GET"], endpoint=api.content),
    ],
    converters={"id": _FeedIdConverter},
    merge_slashes=False,
)


class _SizeLimitedRequest(Request):
    max_content_length = 1 << 14


def make_app(
    manager: DownloadManager, token: str | None = None, authorize: Callable[[Request], object] | None = None
) -> Callable[[Any, Any], Iterable[bytes]]:
    """A request gets in with the token (Bearer, or a Basic password), or if `authorize(request)` is true."""

    def respond(request: Request) -> Response:
        if not (_has_token(request, token) or (authorize and _grants_access(authorize(request)))):
            raise Unauthorized("send the token as a Bearer token, or as the password of a Basic login")
        if request.method not in ("GET", "HEAD") and _from_another_site(request):
            raise Forbidden("another site may not trigger an action")
        view, found = ROUTES.bind("").match(request.path, request.method)
        arguments = dict(found)
        if (feed_id := arguments.get("feed_id")) is not None:
            # For an id that no path can carry, such as ".." or "a/history". Only behind "-", because
            # `authorize` may have let the request in for the feed that its path names.
            arguments["feed_id"] = api.known_id(manager, request.args.get("id", "-") if feed_id == "-" else feed_id)
        response: Response = view(manager, request, **arguments)
        return response

    def app(environ: Any, start_response: Any) -> Iterable[bytes]:
        try:
            response = respond(_SizeLimitedRequest(environ))
        except HTTPException as error:
            response = _error_response(error.code or 500, error.name.lower().replace(" ", "_"), error.description)
            response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
            if error.code == 401 and token:
                response.headers["WWW-Authenticate"] = 'Basic realm="feedkit", charset="UTF-8"'
        except FeedError as error:
            response = _error_response(STATUS_CODES.get(type(error), 422), error.code, str(error))
        response.headers.update(HEADERS)
        return response(environ, start_response)

    return app


def _error_response(status: int, code: str, message: str | None) -> Response:
    return api.as_json({"error_code": code, "error_message": message}, status)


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
    """A redirect to a login page and an `async` function's result are true to Python, but no permission."""
    return bool(verdict) and not hasattr(verdict, "status_code") and not inspect.isawaitable(verdict)


def _from_another_site(request: Request) -> bool:
    """A browser sends a remembered login with any site's request, but says whose it is. curl says nothing."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    source = request.headers.get("Origin") or request.headers.get("Referer")
    return source is not None and [*source.split("/"), "", ""][2].lower() != request.host.lower()

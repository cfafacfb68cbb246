"""Checks each request's access, routes it to a view, and turns errors into responses.

Runs on the server's request thread.
"""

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
    """Return a WSGI app with a status page, a JSON API and Prometheus metrics for a manager.

    A request is admitted if it has the token or if `authorize` accepts it. All others get 401, so with neither argument
    nobody is admitted. An action that a browser sends on behalf of another site gets 403. The app can be mounted under
    any prefix.

    Args:
        manager: The manager whose feeds are shown and controlled. The app never closes it.
        token: A secret that clients send as a Bearer token, or as the password of a Basic login with any user
            name. None or an empty string turns this off.
        authorize: Called on the server's request thread with the Werkzeug `Request`, if that lacks the token.
            A true result admits the request, unless it is a response object or an awaitable.

    Returns:
        The WSGI callable. It answers an HTTP error or a FeedError with `{"error_code": ..., "error_message": ...}`.

    Raises:
        Nothing itself. Importing `feedkit.web` raises ImportError without the extra `web`. Any other exception
        during a request, such as one from `authorize`, goes to the WSGI server.
    """

    def respond(request: Request) -> Response:
        admitted = _has_token(request, token) or (authorize and _grants_access(authorize(request)))
        if not admitted:
            raise Unauthorized("send the token as a Bearer token, or as the password of a Basic login")
        if request.method not in ("GET", "HEAD") and _from_another_site(request):
            raise Forbidden("another site may not trigger an action")
        view, found = ROUTES.bind("").match(request.path, request.method)
        arguments = dict(found)
        if (feed_id := arguments.get("feed_id")) is not None:
            # `?id=` carries an id that a path can't, such as ".." or "a/history". It counts only if the path has "-"
            # as its id, because `authorize` may have admitted the request for the feed that the path names.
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
    """Whether `authorize`'s result means yes. A redirect to a login page or a coroutine is truthy, but means no."""
    return bool(verdict) and not hasattr(verdict, "status_code") and not inspect.isawaitable(verdict)


def _from_another_site(request: Request) -> bool:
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

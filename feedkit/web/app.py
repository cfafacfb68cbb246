"""Checks each request's access, routes it to a view, and turns errors into responses.

Runs on the server's request thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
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
from feedkit.web import api, causes, content, metrics, rendering
from feedkit.web.access import Access, from_another_site
from feedkit.web.page import StatusPage, Timings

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
API_ROUTES: list[tuple[str, str, Callable[..., Response]]] = [
    ("GET", "/metrics", metrics.show),
    ("GET", "/feeds", api.feeds),
    ("GET", "/feeds/<id:feed_id>", api.status),
    ("POST", "/feeds/<id:feed_id>/download", api.start),
    ("DELETE", "/feeds/<id:feed_id>/download", api.cancel),
    ("POST", "/feeds/<id:feed_id>/probe", api.probe),
    ("GET", "/feeds/<id:feed_id>/history", api.history),
    ("GET", "/feeds/<id:feed_id>/attempts", api.attempts),
    ("POST", "/feeds/<id:feed_id>/accept", api.accept),
    ("POST", "/feeds/<id:feed_id>/pause", api.pause),
    ("POST", "/feeds/<id:feed_id>/resume", api.resume),
    ("POST", "/feeds/<id:feed_id>/rollback", api.rollback),
    ("GET", "/feeds/<id:feed_id>/content", content.download),
]


class _FeedIdConverter(PathConverter):
    regex = r"[\s\S]+?"  # an id may begin with a slash, or hold a line break
    part_isolating = False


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
            A true result admits the request, unless it is a response object or an awaitable. The status page also
            calls it with the requests that its buttons and downloads would send, and offers only those it admits.

    Returns:
        The WSGI callable. It answers an HTTP error or a FeedError with `{"error_code": ..., "error_message": ...}`.

    Raises:
        Nothing itself. Importing `feedkit.web` raises ImportError without the extra `web`. Any other exception
        during a request, such as one from `authorize`, goes to the WSGI server.
    """
    return WebApp(manager, Access(token, authorize), Timings())


class WebApp:
    """The WSGI callable that `make_app` returns."""

    def __init__(self, manager: DownloadManager, access: Access, timings: Timings) -> None:
        self._manager, self._access = manager, access
        page = StatusPage(manager, access, timings)
        rules = [
            Rule("/", methods=["GET"], endpoint=page.show),
            Rule("/found/<any(download, pause, resume):action>", methods=["POST"], endpoint=page.act_on_found),
            Rule("/static/<any('page.css', 'page.js'):name>", methods=["GET"], endpoint=rendering.asset),
            *(Rule(path, methods=[method], endpoint=partial(view, manager)) for method, path, view in API_ROUTES),
        ]
        self._routes = Map(rules, converters={"id": _FeedIdConverter}, merge_slashes=False)

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        request = _SizeLimitedRequest(environ)
        try:
            response = self._respond(request)
        except HTTPException as error:
            code = error.name.lower().replace(" ", "_")
            response = _error_response(request, error.code or 500, code, FeedError(error.description or ""))
            response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
            # This header opens the browser's login box, which would block the script from saying what is wrong.
            if error.code == 401 and self._access.token and not _from_page_script(request):
                response.headers["WWW-Authenticate"] = 'Basic realm="feedkit", charset="UTF-8"'
        except FeedError as error:
            status = next((status for kind, status in STATUS_CODES.items() if isinstance(error, kind)), 422)
            response = _error_response(request, status, error.code, error)
        response.headers.update(HEADERS)
        return response(environ, start_response)

    def _respond(self, request: Request) -> Response:
        if not self._access.admits(request):
            raise Unauthorized("send the token as a Bearer token, or as the password of a Basic login")
        if request.method not in ("GET", "HEAD") and from_another_site(request):
            raise Forbidden("another site may not trigger an action")
        view, found = self._routes.bind("").match(request.path, request.method)
        arguments = dict(found)
        if (feed_id := arguments.get("feed_id")) is not None:
            # `?id=` carries an id that a path can't, such as ".." or "a/history". It counts only if the path has "-"
            # as its id, because `authorize` may have admitted the request for the feed that the path names.
            asked_for = request.args.get("id", "-") if feed_id == "-" else feed_id
            arguments["feed_id"] = api.known_id(self._manager, asked_for)
        response: Response = view(request, **arguments)
        return response


def _error_response(request: Request, status: int, code: str, error: FeedError) -> Response:
    """JSON for a program. A person, who has followed a link or pressed a button, gets plain words."""
    cause, message, feed_id = causes.explain(code, error.fields()), str(error), error.feed_id
    if isinstance(error, UnknownFeed):
        cause = causes.Cause(causes.NOT_CONFIGURED, cause.advice)
    if _from_page_script(request):
        message = cause.sentence
        if status == 503:  # no feed's page records this fault, so the reason would be lost
            message += " For the operator: " + "".join(causes.split_outside_quotes(cause.advice, "`"))
    elif _opened_in_browser(request):
        return rendering.render(request, "error.html", {"cause": cause, "feed_id": feed_id, "status": status}, status)
    return api.as_json({"error_code": code, "error_message": message}, status)


def _from_page_script(request: Request) -> bool:
    return request.headers.get("X-Requested-With") == "feedkit-page"


def _opened_in_browser(request: Request) -> bool:
    """Browsers ask for XHTML when they open an address. Asking for HTML proves nothing, as Java's client does that."""
    return "application/xhtml+xml" in request.headers.get("Accept", "")

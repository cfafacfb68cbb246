"""The views of the JSON API. They run on the server's request thread.

The app checks with `known_id` that a feed exists before it passes the feed's id to a view.
"""

from __future__ import annotations

import json
import re

from werkzeug.exceptions import BadRequest, Conflict, NotFound
from werkzeug.wrappers import Request, Response
from werkzeug.wsgi import FileWrapper

from feedkit import ConfigError, DownloadManager, VersionNotFound
from feedkit._util import display

FLAGS = {"true": True, "1": True, "on": True, "false": False, "0": False}


def as_json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value), status, mimetype="application/json")


def known_id(manager: DownloadManager, feed_id: str) -> str:
    """Return `feed_id` if the manager knows it. Raise UnknownFeed if not, or NotFound if it is malformed."""
    try:
        manager.status_download(feed_id)
    except ConfigError as error:
        if error.feed_id is None:  # the id itself is invalid, rather than the feed's settings
            raise NotFound(str(error)) from None
        raise
    return feed_id


def feeds(manager: DownloadManager, request: Request) -> Response:
    extras = "newest", "checked", "failures", "held", "hold"
    return as_json([{**one["status"], **{key: one.get(key) for key in extras}} for one in manager.list_feeds()])


def status(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    return as_json(manager.status_download(feed_id))


def _options(request: Request) -> dict[str, object]:
    """The arguments of an action, from the query and from a form or a JSON body."""
    options: dict[str, object] = {key: value for key, value in request.args.items() if key != "id"}
    # `curl -d '{...}'` labels JSON as a form.
    if request.is_json or request.get_data().lstrip().startswith(b"{"):
        try:
            options |= json.loads(request.get_data() or "{}").items()
        except (ValueError, AttributeError, RecursionError):
            raise BadRequest("the body is not a JSON object") from None
    else:
        options |= request.form.items()
    return options


def start(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    options = _options(request)
    if options.keys() - {"force_download"}:
        raise BadRequest("only `force_download` is taken here; `uri` and `callback` are refused over HTTP")
    if (force := FLAGS.get(str(options.get("force_download", False)).lower())) is None:
        raise BadRequest("`force_download` must be true or false")
    return as_json(manager.start_download(feed_id, force), 202)


def cancel(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    return as_json({"feed_id": feed_id, "cancelled": manager.cancel_download(feed_id)})


def history(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    return as_json(manager.get_feed_history(feed_id))


def attempts(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    return as_json(manager.get_attempts(feed_id))


def accept(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    options = _options(request)
    # A misspelt or null checksum must not publish whatever is held.
    if options.keys() - {"checksum"} or not isinstance(options.get("checksum", ""), str):
        raise BadRequest("only `checksum` is taken here, as text")
    try:
        return as_json(manager.accept(feed_id, str(options["checksum"]) if options else None))
    except VersionNotFound as error:
        raise Conflict(str(error)) from None


def content(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    """Stream a stored version. This never starts a download, because any site can make a browser send a GET."""
    stream = manager.get_feed(feed_id, history=display.version_choice(request.args.get("history") or "0"))
    version = stream.version
    response = Response(FileWrapper(stream, 1 << 18), mimetype="application/octet-stream")
    response.call_on_close(stream.close)
    name = re.sub(r"[^\w.-]", "_", feed_id, flags=re.A)[:100]
    response.headers["Content-Disposition"] = f'attachment; filename="{name}-{version["version"]}"'
    response.content_length = version["size"]
    response.set_etag(f"{version['version']}-{version['checksum']}")  # two contents can share an MD5
    response.accept_ranges = "bytes"
    try:
        return response.make_conditional(request, _should_serve_range(request, response), version["size"])
    except BaseException:
        stream.close()
        raise


def _should_serve_range(request: Request, response: Response) -> bool:
    """Whether to let Werkzeug handle the Range header.

    Unchecked, it serves a range where a 304 is due, and answers 416 where HTTP calls for the whole file.
    """
    asked = request.range
    if not asked or asked.units != "bytes" or len(asked.ranges) > 1:
        return False
    fits = asked.ranges[0][0] >= -(response.content_length or 0)
    return fits and not request.if_none_match.contains_weak(response.get_etag()[0] or "")

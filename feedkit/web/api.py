"""The views of the JSON API. They run on the server's request thread.

The app checks with `known_id` that a feed exists before it passes the feed's id to a view.
"""

from __future__ import annotations

import io
import json

from werkzeug.exceptions import BadRequest, Conflict, NotFound
from werkzeug.wrappers import Request, Response

from feedkit import ConfigError, DownloadManager, HistoryEntry, ProbeResult, VersionNotFound
from feedkit._util import display
from feedkit.settings.feed import feed_id_of
from feedkit.web import causes

FLAGS = {"true": True, "1": True, "on": True, "false": False, "0": False}
FORM_TYPES = "application/x-www-form-urlencoded", "multipart/form-data"
PROBE_SECONDS = 25  # gunicorn kills a worker whose request takes 30
PROBE_KEYS = "ok", "error_code", "error_message", "error", "size", "checksum", "records", "moved", "moved_to"


def as_json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value), status, mimetype="application/json")


def known_id(manager: DownloadManager, feed_id: str) -> str:
    """Return `feed_id` if the manager knows it. Raise UnknownFeed if not, or NotFound if it is malformed."""
    try:
        feed_id_of(feed_id)
    except ConfigError as error:
        raise NotFound(str(error)) from None
    manager.status_download(feed_id)
    return feed_id


def feeds(manager: DownloadManager, request: Request) -> Response:
    listing = manager._listing()
    flat = ({**one["status"], **one} for one in listing.summaries(listing.all_ids()))
    body = io.BytesIO()  # so that the text of 50,000 feeds is in memory only once
    body.write(b"[")
    for number, one in enumerate(flat):
        del one["status"]
        body.write((b", " if number else b"") + json.dumps(one).encode())
    body.write(b"]")
    return Response(body.getvalue(), mimetype="application/json")


def status(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    return as_json(manager.status_download(feed_id))


def _options(request: Request) -> dict[str, object]:
    """The arguments of an action, from the query and from a form or a JSON body."""
    options: dict[str, object] = {key: value for key, value in request.args.items() if key != "id"}
    if not (body := request.get_data().strip()):
        return options
    if request.is_json or body.startswith(b"{"):  # `curl -d '{...}'` labels JSON as a form
        try:
            options |= json.loads(body).items()
        except (ValueError, AttributeError, RecursionError):
            raise BadRequest("the body is not a JSON object") from None
    elif request.mimetype in FORM_TYPES:
        options |= request.form.items()
    else:  # to ignore it would publish a default in place of what it names
        raise BadRequest("the body is neither JSON nor a form; check its Content-Type")
    return options


def start(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    options = _options(request)
    if options.keys() - {"force_download"}:
        raise BadRequest("only `force_download` is taken here; `uri` and `callback` are refused over HTTP")
    if (force := FLAGS.get(str(options.get("force_download", False)).lower())) is None:
        raise BadRequest("`force_download` must be true or false")
    return as_json(manager.start_download(feed_id, force), 202)


def probe(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    """Without the feed's contents, which the caller may not be allowed to see."""
    result = manager.probe(feed_id, deadline=PROBE_SECONDS, retries=0)
    answer = {key: value for key, value in result.items() if key in PROBE_KEYS}
    return as_json(answer | {"message": display.plain(_verdict(result, manager.get_feed_history(feed_id)[:1]))})


def _verdict(result: ProbeResult, newest: list[HistoryEntry]) -> str:
    if error := result["error"]:
        if error["setting"] == "deadline":
            return (
                f"The feed did not arrive within {PROBE_SECONDS} s. For the operator: feedkit probe has no such limit."
            )
        return f"The export is still bad. {causes.explain(result['error_code'] or '', error).sentence}"
    if newest and newest[0]["checksum"] == result["checksum"]:
        return f"The export is good, and is the same as {newest[0]['version']}."
    records = "" if result["records"] is None else f"{result['records']:,} records in "
    return f"The export passes the checks. It has {records}{display.size(result['size'] or 0)}. Nothing was published."


def cancel(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    return as_json({"feed_id": feed_id, "cancelled": manager.cancel_download(feed_id)})


def history(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    return as_json(manager.get_feed_history(feed_id))


def attempts(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    try:
        return as_json(manager.get_attempts(feed_id, request.args.get("since")))
    except ConfigError as error:
        raise BadRequest(str(error)) from None


def accept(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    options = _options(request)
    # A misspelt or null checksum must not publish whatever is held.
    if options.keys() - {"checksum"} or not isinstance(options.get("checksum", ""), str):
        raise BadRequest("only `checksum` is taken here, as text")
    try:
        return as_json(manager.accept(feed_id, str(options["checksum"]) if options else None))
    except VersionNotFound as error:
        raise Conflict(str(error)) from None


def pause(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    manager.pause(feed_id)
    return as_json({"feed_id": feed_id, "paused": True})


def resume(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    manager.resume(feed_id)
    return as_json({"feed_id": feed_id, "paused": False})


def rollback(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    options = _options(request)
    choice, newest = options.get("history", 1), options.get("newest", "")
    # A misspelt or null option must not publish the default version.
    if options.keys() - {"history", "newest"} or type(choice) not in (int, str) or type(newest) is not str:
        taken = "`history`, as a number, a version id, a checksum or a date, and `newest`, as a version id"
        raise BadRequest(f"only these are taken here: {taken}")
    seen = newest if "newest" in options else None
    try:
        return as_json(manager.rollback(feed_id, display.version_choice(str(choice)), seen))
    except VersionNotFound as error:
        if seen and any(entry["version"] != seen for entry in manager.get_feed_history(feed_id)[:1]):
            raise Conflict(str(error)) from None
        raise

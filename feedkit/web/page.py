"""The status page. The server renders it, and a small script fetches it again to keep it live."""

from __future__ import annotations

from collections import Counter
from importlib.resources import files
from urllib.parse import quote, urlencode

import jinja2
from werkzeug.exceptions import NotFound
from werkzeug.wrappers import Request, Response

from feedkit import ConfigError, DownloadManager, HistoryEntry, Summary, display

ROWS = 100
ORDER = {"running": 1, "queued": 2, "never fetched": 3, "finished": 4}

_templates = jinja2.Environment(loader=jinja2.PackageLoader("feedkit.web"), autoescape=True, trim_blocks=True)
_templates.filters |= {name: getattr(display, name) for name in ("plain", "size", "ago", "state", "detail")}
_templates.globals["query"] = lambda **values: "?" + urlencode(values, errors="replace")


def known_id(manager: DownloadManager, feed_id: str) -> str:
    try:
        manager.status_download(feed_id)
    except ConfigError as error:
        if error.feed_id is None:  # it is no id at all
            raise NotFound(str(error)) from None
        raise
    return feed_id


def show(manager: DownloadManager, request: Request) -> Response:
    if "feed" in request.args:
        name, values = "feed.html", _one(manager, known_id(manager, request.args["feed"]))
    else:
        name, values = "list.html", _all(manager, request.args.get("q", ""), request.args.get("page", 1, type=int))
    root = request.script_root and "/" + quote(request.script_root.lstrip("/"))
    return Response(_templates.get_template(name).render(root=root, **values), mimetype="text/html")


def asset(manager: DownloadManager, request: Request, name: str) -> Response:
    kind = "text/css" if name.endswith(".css") else "text/javascript"
    return Response((files("feedkit.web") / "static" / name).read_bytes(), mimetype=kind)


def _rank(feed: Summary) -> int:
    """A failing feed stays on top while it is tried again."""
    return 0 if feed["failures"] else ORDER.get(display.state(feed), 0)


def _all(manager: DownloadManager, search: str, page: int) -> dict[str, object]:
    feeds, needle = manager.list_feeds(), search.strip().casefold()
    counts = Counter(map(display.state, feeds))
    if needle:
        feeds = [feed for feed in feeds if needle in f"{feed['feed_id']} {display.detail(feed)}".casefold()]
    feeds.sort(key=_rank)
    pages = max(1, -(-len(feeds) // ROWS))
    page = min(max(page, 1), pages)
    shown = feeds[(page - 1) * ROWS : page * ROWS]
    return {"feeds": shown, "found": len(feeds), "counts": counts, "search": search, "page": page, "pages": pages}


def _one(manager: DownloadManager, feed_id: str) -> dict[str, object]:
    versions = manager.get_feed_history(feed_id)[:ROWS]
    feed, attempts = manager.list_feeds([feed_id])[0], manager.get_attempts(feed_id)
    return {"feed": feed, "versions": versions, "attempts": attempts, "points": _points(versions)}


def _points(versions: list[HistoryEntry]) -> list[tuple[float, float, HistoryEntry]]:
    """Size over time, oldest first, as shares of the plot's width and height. The size axis starts at zero."""
    versions = versions[::-1]
    ages = [round(display.seconds_since(version["date"])) for version in versions]
    if len(set(ages)) < len(ages):  # dates are whole seconds, so these would overlap: space them evenly
        ages = list(range(len(ages)))[::-1]
    span, top = max(ages, default=0) - min(ages, default=0) or 1, max([1, *(one["size"] for one in versions)])
    return [((max(ages) - age) / span, one["size"] / top, one) for age, one in zip(ages, versions, strict=True)]

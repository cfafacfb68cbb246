"""Renders the status page. Runs on the server's request thread.

In the browser, a small script fetches the page again to keep it current.
"""

from __future__ import annotations

import time
from collections import Counter
from importlib.resources import files
from urllib.parse import quote, urlencode
from weakref import WeakKeyDictionary

import jinja2
from werkzeug.exceptions import NotFound
from werkzeug.wrappers import Request, Response

from feedkit import DownloadManager, HistoryEntry, Summary, UnknownFeed
from feedkit._util import display
from feedkit.web.api import known_id

ROWS = 100
STATES = "failed", "held", "running", "queued", "never fetched", "finished"  # in the order of the list
MANY_FEEDS, REUSE_SECONDS = 1000, 5

_listings: WeakKeyDictionary[DownloadManager, tuple[float, list[Summary]]] = WeakKeyDictionary()

_templates = jinja2.Environment(loader=jinja2.PackageLoader("feedkit.web"), autoescape=True, trim_blocks=True)
_templates.filters |= {name: getattr(display, name) for name in ("plain", "size", "ago", "state", "detail")}
_templates.filters["utc"] = lambda date: date.replace("T", " ").replace("Z", " UTC")
_templates.globals["query"] = lambda **values: "?" + urlencode(values, errors="replace")


def show(manager: DownloadManager, request: Request) -> Response:
    args, name, status = request.args, "list.html", 200
    if "feed" not in args:
        values = _list_page_values(manager, args.get("q", ""), args.get("state", ""), args.get("page", 1, type=int))
    else:
        try:
            name, values = "feed.html", _feed_page_values(manager, known_id(manager, args["feed"]))
        except (UnknownFeed, NotFound):  # an old link, or a part of an id
            status, values = 404, _list_page_values(manager, args["feed"], "", 1)
    root = request.script_root and "/" + quote(request.script_root.lstrip("/"))
    return Response(_templates.get_template(name).render(root=root, **values), status, mimetype="text/html")


def asset(manager: DownloadManager, request: Request, name: str) -> Response:
    kind = "text/css" if name.endswith(".css") else "text/javascript"
    return Response((files("feedkit.web") / "static" / name).read_bytes(), mimetype=kind)


def _sort_key(feed: Summary) -> tuple[bool, int]:
    """Sort failing feeds first, also while they are being tried again, and then by state."""
    state = display.state(feed)
    return not (feed["failures"] or state in ("failed", "held")), STATES.index(state)


def _listing(manager: DownloadManager) -> list[Summary]:
    """Return all feeds, sorted.

    A long list is slow to read, so searching, paging and polling reuse it for REUSE_SECONDS.
    """
    read_at, feeds = _listings.get(manager, (0.0, []))
    if len(feeds) < MANY_FEEDS or time.monotonic() - read_at >= REUSE_SECONDS:
        feeds = sorted(manager.list_feeds(), key=_sort_key)
        _listings[manager] = time.monotonic(), feeds
    return feeds


def _searchable(feed: Summary) -> str:
    status = feed["status"]
    error = f"{status['error_code']} {display.detail(status)}" if status["state"] == "failed" else ""
    return f"{feed['feed_id']} {error}".casefold()


def _list_page_values(manager: DownloadManager, search: str, state: str, page: int) -> dict[str, object]:
    feeds = _listing(manager)
    if needle := search.strip().casefold():
        feeds = [feed for feed in feeds if needle in _searchable(feed)]
    counts = Counter(map(display.state, feeds))
    if state:
        feeds = [feed for feed in feeds if display.state(feed) == state]
    pages = max(1, -(-len(feeds) // ROWS))
    page = min(max(page, 1), pages)
    shown = feeds[(page - 1) * ROWS : page * ROWS]
    return {
        "feeds": manager.list_feeds(feed["feed_id"] for feed in shown),  # read again, as the listing may be old
        "counts": {name: counts[name] for name in STATES if counts[name] or name == state},
        "search": search,
        "state": state,
        "page": page,
        "pages": pages,
    }


def _feed_page_values(manager: DownloadManager, feed_id: str) -> dict[str, object]:
    versions = manager.get_feed_history(feed_id)[:ROWS]
    feed, attempts = manager.list_feeds([feed_id])[0], manager.get_attempts(feed_id)
    return {"feed": feed, "versions": versions, "attempts": attempts, "points": _plot_points(versions)}


def _plot_points(versions: list[HistoryEntry]) -> list[tuple[float, float, HistoryEntry]]:
    """Size over time, oldest first, as fractions of the plot's width and height. The size axis starts at zero."""
    versions = versions[::-1]
    times = [display.timestamp(version["date"]) for version in versions]
    if len(set(times)) < len(times):  # dates are whole seconds, so these would overlap: space them evenly
        times = list(range(len(times)))
    start, top = min(times, default=0), max([1, *(one["size"] for one in versions)])
    span = max(times, default=0) - start or 1
    return [((at - start) / span, one["size"] / top, one) for at, one in zip(times, versions, strict=True)]

"""Tells from a request's query which page it asks for, and renders that. Runs on the server's request thread.

    /?q=&state=&page=           the list
    /?feed=ID                   a feed
    /?feed=ID&changes=v3        what one of its versions changed

In the browser, static/page.js keeps a page current by fetching its refresh address. That address also says what is on
screen, so that the server keeps it in place: the list's `rows`, a feed's `held` download, and what is `compared`.
"""

from __future__ import annotations

import attrs
from werkzeug.exceptions import NotFound
from werkzeug.wrappers import Request, Response

from feedkit import DownloadManager, UnknownFeed
from feedkit.web.access import Access
from feedkit.web.api import known_id
from feedkit.web.feed_page import FeedPage
from feedkit.web.list_page import ListPage, ListQuery
from feedkit.web.rendering import Visitor, render


@attrs.frozen(kw_only=True)
class Timings:
    """In seconds. All but the last are for the script."""

    shortest_pause: float = 1  # between two refreshes
    longest_pause: float = 5
    typing_pause: float = 0.2  # from the last key to the search
    warn_after: float = 3  # a refresh without an answer makes the page say that it is out of date
    refresh_timeout: float = 10
    action_timeout: float = 30
    show_message: float = 12
    reuse_listing: float = 5  # of a long list


class StatusPage:
    def __init__(self, manager: DownloadManager, access: Access, timings: Timings) -> None:
        self._manager, self._access, self._timings = manager, access, timings
        self._list, self._feed = ListPage(manager, timings.reuse_listing), FeedPage(manager)

    def show(self, request: Request) -> Response:
        args, visitor = request.args, Visitor(request, self._access)
        if "feed" not in args:
            rows = tuple(filter(str.isalnum, args.get("rows", "").split(".")))
            query = ListQuery(args.get("q", ""), args.get("state", ""), args.get("page", 1, type=int), rows)
            return self._render(request, "list.html", self._list.values(visitor, query))
        try:
            feed_id = known_id(self._manager, args["feed"])
        except (UnknownFeed, NotFound):  # an old link, or a part of an id
            return self._render(request, "list.html", self._list.values(visitor, ListQuery(args["feed"])), 404)
        if version := args.get("changes"):
            return self._render(request, "changes.html", self._feed.values_of_changes(visitor, feed_id, version))
        return self._render(request, "feed.html", self._feed.values(visitor, feed_id))

    def _render(self, request: Request, template: str, values: dict[str, object], status: int = 200) -> Response:
        return render(request, template, values | {"timings": attrs.asdict(self._timings)}, status)

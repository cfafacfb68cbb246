"""Tells from a request's query which page it asks for, and renders that. Runs on the server's request thread.

    /?q=&state=&after=                  the list
    /?feed=ID                           a feed
    /?feed=ID&changes=v3&key=&page=     what one of its versions changed; with `format=csv`, as a download
    /?feed=ID&record=KEY&plot=          one of its records, through all versions

In the browser, static/page.js keeps a page current by fetching its refresh address. That address also says what is on
screen, so that the server keeps it in place: the list's `rows`, a feed's `held` download, and what is `shown` of the
background's answers. After Fetch now, the script adds the download that is `awaited`.
"""

from __future__ import annotations

import attrs
from werkzeug.exceptions import NotFound
from werkzeug.wrappers import Request, Response

from feedkit import DownloadManager, UnknownFeed
from feedkit._util import display
from feedkit.web import found_feeds, health
from feedkit.web.access import Access
from feedkit.web.api import as_json, known_id
from feedkit.web.feed_page import FeedPages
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
    show_message: float = 20
    reuse_listing: float = 5  # of a long list


class StatusPage:
    def __init__(self, manager: DownloadManager, access: Access, timings: Timings) -> None:
        self._manager, self._access, self._timings = manager, access, timings
        self._list, self._feed = ListPage(manager, timings.reuse_listing), FeedPages(manager)

    def show(self, request: Request) -> Response:
        args, visitor = request.args, Visitor(request, self._access)
        if "feed" not in args:
            rows = tuple(filter(str.isalnum, args.get("rows", "").split(".")))
            search, state, after, last = (args.get(name, "") for name in ("q", "state", "after", "last"))
            query = ListQuery(search, state, args.get("page", 1, type=int), after, last, rows)
            return self._render(request, "list.html", self._list.values(visitor, query))
        try:
            feed_id = known_id(self._manager, args["feed"])
        except (UnknownFeed, NotFound):  # an old link, or a part of an id
            return self._render(request, "list.html", self._list.values(visitor, ListQuery(args["feed"])), 404)
        if args.get("changes") and args.get("format") == "csv":
            return self._feed.changes_as_csv(visitor, feed_id)
        if args.get("changes"):
            return self._render(request, "changes.html", self._feed.values_of_changes(visitor, feed_id))
        if any(args.getlist("record")):
            return self._render(request, "record.html", self._feed.values_of_record(visitor, feed_id))
        return self._render(request, "feed.html", self._feed.values(visitor, feed_id))

    def act_on_found(self, request: Request, action: str) -> Response:
        """`seen` says which feeds the visitor was asked about."""
        feed_ids = self._list.ids_as_seen(*(request.args.get(name, "") for name in ("q", "state", "seen")))
        if feed_ids is None:
            problem = "Nothing was done, because other feeds are found by now. Look at them, and try again."
            return as_json({"error_code": "conflict", "error_message": problem}, 409)
        return as_json({"message": found_feeds.act(self._manager, Visitor(request, self._access), action, feed_ids)})

    def _render(self, request: Request, template: str, values: dict[str, object], status: int = 200) -> Response:
        common = {"timings": attrs.asdict(self._timings), "outcome": self._awaited_outcome(request)}
        return render(request, template, values | common, status)

    def _awaited_outcome(self, request: Request) -> tuple[str, str] | None:
        """A message and its kind, once that download has ended."""
        download_id, _, feed_id = request.args.get("awaited", "").partition(":")
        for attempt in self._manager.get_attempts(feed_id) if 0 < len(feed_id) <= 255 else ():
            if (final := attempt["status"])["download_id"] == download_id:
                if final["state"] == "finished":
                    return f"“{display.plain(feed_id)}”: {display.success(final)}.", "done"
                return display.plain(f"“{feed_id}”: {health.cause_of(final).sentence}"), "error"
        return None

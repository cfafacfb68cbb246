"""Picks the feeds that the list shows: sorted, searched, filtered and paged. Runs on the server's request thread.

A refresh names the rows that are on screen, and gets them back in that order, whatever has become of their feeds.
"""

from __future__ import annotations

import hashlib
import math
import time
from collections import Counter
from collections.abc import Iterable

import attrs

from feedkit import DownloadManager, Summary
from feedkit._util import display
from feedkit.web import health
from feedkit.web.rendering import Visitor, api_address, page_address

ROWS = 100
MANY_FEEDS = 1000


@attrs.frozen
class ListQuery:
    search: str = ""
    state: str = ""
    page: int = 1
    rows_on_screen: tuple[str, ...] = ()  # their keys


@attrs.frozen
class _ListedFeed:
    feed_id: str
    state: str
    searchable: str


class ListPage:
    def __init__(self, manager: DownloadManager, reuse_seconds: float) -> None:
        self._manager, self._reuse_seconds = manager, reuse_seconds
        self._listing: dict[str, _ListedFeed] = {}
        self._read_at = 0.0
        self._is_reading = False  # without a lock, as a race costs only one more read

    def values(self, visitor: Visitor, query: ListQuery) -> dict[str, object]:
        """For list.html."""
        listing, needle = self._all_feeds(), query.search.strip().casefold()
        found = {key: feed for key, feed in listing.items() if needle in feed.searchable}
        counts = Counter(feed.state for feed in found.values())
        matching = [key for key, feed in found.items() if query.state in ("", feed.state)]
        pages = max(1, math.ceil(len(matching) / ROWS))
        page = min(max(query.page, 1), pages)
        sorted_keys = matching[(page - 1) * ROWS : page * ROWS]
        keys = list(dict.fromkeys([*query.rows_on_screen, *sorted_keys]))[:ROWS]  # new rows join at the end
        ids = {key: listing[key].feed_id for key in keys if key in listing}
        # Read the rows again, as the listing may be old.
        current = {row_key(feed["feed_id"]): feed for feed in self._manager.list_feeds(ids.values())}
        return {
            "rows": {key: current.get(key) for key in keys},
            "order_is_old": keys != sorted_keys,
            "counts": {name: counts[name] for name in health.STATES if counts[name] or name == query.state},
            "search": query.search,
            "state": query.state,
            "page": page,
            "pages": pages,
            "may": _allowed_buttons(visitor, ids.values()),
            "refresh": page_address(q=query.search, state=query.state, page=page, rows=".".join(keys)),
        }

    def _all_feeds(self) -> dict[str, _ListedFeed]:
        """By row key, in the order of the list. Many feeds are slow to read, so requests share them for a while."""
        is_recent = time.monotonic() - self._read_at < self._reuse_seconds
        if len(self._listing) >= MANY_FEEDS and (is_recent or self._is_reading):
            return self._listing
        self._is_reading = True
        try:
            feeds = sorted(self._manager.list_feeds(), key=_sort_key)
            self._listing = {row_key(feed["feed_id"]): _listed(feed) for feed in feeds}
            self._read_at = time.monotonic()
        finally:
            self._is_reading = False
        return self._listing


def row_key(feed_id: str) -> str:
    """A short stand-in for an id, since a hundred ids may not fit in an address."""
    return hashlib.blake2s(feed_id.encode(errors="surrogatepass"), digest_size=6).hexdigest()


def _sort_key(feed: Summary) -> tuple[bool, int]:
    """Sort failing feeds first, also while they are being tried again, and then by state."""
    state = health.state(feed)
    needs_attention = state in ("failed", "held") or (bool(health.last_failure(feed)) and not feed["paused"])
    return not needs_attention, health.STATES.index(state)


def _listed(feed: Summary) -> _ListedFeed:
    state = health.state(feed)
    texts = [feed["feed_id"], state]
    if failure := health.last_failure(feed):
        texts += [failure["error_code"], display.detail(failure), health.cause_of(failure).sentence]
    if hold := health.hold_cause(feed):
        texts.append(hold.sentence)
    return _ListedFeed(feed["feed_id"], state, "\n".join(texts).casefold())


def _allowed_buttons(visitor: Visitor, feed_ids: Iterable[str]) -> dict[str, bool]:
    """The first row stands for all, because `authorize` may be too slow to ask for each row at each refresh."""
    feed_id = next(iter(feed_ids), None)
    if feed_id is None:
        return {}
    return {
        "fetch": visitor.may("POST", api_address("download", feed_id, force_download="true")),
        "cancel": visitor.may("DELETE", api_address("download", feed_id)),
    }

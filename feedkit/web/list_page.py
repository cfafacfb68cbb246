"""Picks the feeds that the list shows: sorted, searched, filtered and paged. Runs on the server's request thread.

A refresh names the rows that are on screen, and gets them back in that order, whatever has become of their feeds.

A page begins after a place in the order, not after a number of feeds. So none is skipped when earlier ones are
repaired. A place is written as a rank and a row key.
"""

from __future__ import annotations

import bisect
import hashlib
import math
import re
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from feedkit import DownloadManager, Summary
from feedkit._util import display
from feedkit.feed_state import Brief
from feedkit.settings.location import typed_host
from feedkit.web import health
from feedkit.web.found_feeds import MOST_FEEDS
from feedkit.web.records.fields import folded
from feedkit.web.rendering import Visitor, api_address, page_address

ROWS = 100
MANY_FEEDS = 1000


@attrs.frozen
class ListQuery:
    search: str = ""
    state: str = ""
    page: int = 1  # if there is no `after`
    after: str = ""  # the place after which the page begins
    last: str = ""  # the place of its last row, when it was first full
    rows_on_screen: tuple[str, ...] = ()  # their keys


class ListedFeed(NamedTuple):
    rank: int  # these two give the order
    feed_id: str
    state: str
    searchable: str

    @property
    def place(self) -> str:
        return f"{self.rank}.{row_key(self.feed_id)}"


class ListPage:
    def __init__(self, manager: DownloadManager, reuse_seconds: float) -> None:
        self._manager, self._reuse_seconds = manager, reuse_seconds
        self._listing: dict[str, ListedFeed] = {}
        self._read_at = 0.0
        self._is_reading = False  # without a lock, as a race costs only one more read

    def values(self, visitor: Visitor, query: ListQuery) -> dict[str, object]:
        """For list.html."""
        listing = self._all_feeds()
        found, matching = _search(listing, query.search, query.state)
        start = _index_after(query.after, listing, matching) if query.after else max(0, query.page - 1) * ROWS
        if start >= len(matching) and not query.rows_on_screen:
            start = max(0, len(matching) - 1) // ROWS * ROWS
        after = query.after or (matching[min(start, len(matching)) - 1].place if start and matching else "")
        page = matching[start : start + ROWS]
        sorted_keys = [row_key(feed.feed_id) for feed in page]
        keys = list(dict.fromkeys([*query.rows_on_screen, *sorted_keys]))[:ROWS]  # new rows join at the end
        last = query.last or next((feed.place for feed in page[::-1] if row_key(feed.feed_id) in keys), "")
        start = min(start, len(matching))
        ids = [listing[key].feed_id for key in keys if key in listing]
        current = {row_key(feed["feed_id"]): feed for feed in self._manager.list_feeds(ids)}  # the listing may be old
        counts, here = Counter(feed.state for feed in found), {"q": query.search, "state": query.state}
        has_next = bool(last) and _index_after(last, listing, matching) < len(matching)
        return {
            "rows": {key: current.get(key) for key in keys},
            "sort_again": page_address(**here, after=after) if keys != sorted_keys else "",
            "counts": {name: counts[name] for name in health.STATES},
            "search": query.search,
            "state": query.state,
            "matching": len(matching),
            "matching_key": _key_of_all(matching) if query.search.strip() or query.state else "",
            "most_at_once": MOST_FEEDS,
            "unreadable_source": self._manager._feeds.unreadable_source(),
            "start": start,
            "previous": start and page_address(**here, after=start > ROWS and matching[start - ROWS - 1].place),
            "next": has_next and page_address(**here, after=last),
            "may": _allowed_buttons(visitor, ids),
            "refresh": page_address(**here, after=after, last=len(keys) == ROWS and last, rows=".".join(keys)),
        }

    def ids_as_seen(self, search: str, state: str, matching_key: str) -> list[str] | None:
        """Of the feeds that were found when the page had that key. None if others are found by now."""
        matching = _search(self._listing, search, state)[1]
        if _key_of_all(matching) != matching_key:  # the page may be from another process
            matching = _search(self._read(), search, state)[1]
        self._read_at = -math.inf  # the caller is about to change them
        return [feed.feed_id for feed in matching] if _key_of_all(matching) == matching_key else None

    def _all_feeds(self) -> dict[str, ListedFeed]:
        """By row key, in the order of the list. Many feeds are slow to read, so requests share them for a while."""
        is_recent = time.monotonic() - self._read_at < self._reuse_seconds
        return self._listing if len(self._listing) >= MANY_FEEDS and (is_recent or self._is_reading) else self._read()

    def _read(self) -> dict[str, ListedFeed]:
        self._is_reading = True
        try:
            feeds = sorted(_listed(*one) for one in self._manager._listing().overview())
            self._listing = {row_key(feed.feed_id): feed for feed in feeds}
            self._read_at = time.monotonic()
        finally:
            self._is_reading = False
        return self._listing


def row_key(feed_id: str) -> str:
    """A short stand-in for an id, since a hundred ids may not fit in an address."""
    return hashlib.blake2s(feed_id.encode(errors="surrogatepass"), digest_size=6).hexdigest()


def _key_of_all(feeds: list[ListedFeed]) -> str:
    return row_key("\0".join(sorted(feed.feed_id for feed in feeds)))


def _search(listing: dict[str, ListedFeed], search: str, state: str) -> tuple[list[ListedFeed], list[ListedFeed]]:
    """The feeds that have all the words, and those of them that also have the state."""
    found = list(listing.values())
    for word in set(folded(search).split()):
        has_scheme_or_port = re.search(r"://|:[0-9]+$", word)
        host = has_scheme_or_port and typed_host(word)
        found = [feed for feed in found if word in feed.searchable or (host and f" {host} " in feed.searchable)]
    return found, [feed for feed in found if feed.state == state] if state else found


def _index_after(place: str, listing: dict[str, ListedFeed], feeds: list[ListedFeed]) -> int:
    """If the place's own feed has gone, all of its rank come again."""
    rank, _, key = place.partition(".")
    order = int(rank) if rank.isdecimal() and len(rank) < 3 else 0, listing[key].feed_id if key in listing else ""
    return bisect.bisect_right(feeds, order, key=lambda feed: feed[:2])


def _rank(state: str, needs_attention: bool) -> int:
    return health.STATES.index(state) + (0 if needs_attention else len(health.STATES))


_RANK_IF_WELL = _rank("finished", needs_attention=False)


def _listed(feed_id: str, feed: Brief | Summary) -> ListedFeed:
    """Failing feeds come first, also while they are being tried again."""
    if isinstance(feed, Brief):
        return ListedFeed(_RANK_IF_WELL, feed_id, "finished", folded(f"{feed_id} {_spellings(feed.host)} finished"))
    state, failure = health.state(feed), health.last_failure(feed)
    texts = [feed_id, _spellings(feed["host"] or ""), state]
    texts += ["moved" if feed["moved"] else "", "" if feed["configured"] else "not configured"]
    if failure:
        texts += [failure["error_code"], display.detail(failure), health.cause_of(failure).sentence]
    if hold := health.hold_cause(feed):
        texts.append(hold.sentence)
    needs_attention = state in ("failed", "held") or (bool(failure) and not feed["paused"])
    return ListedFeed(_rank(state, needs_attention), feed_id, state, folded(" ".join(texts)))


def _spellings(host: str) -> str:
    """Also as people type a name with an umlaut."""
    labels = host.split(".") if "xn--" in host else []
    typed = (one[4:].encode().decode("punycode", "ignore") if one.startswith("xn--") else one for one in labels)
    return f"{host} {'.'.join(typed)}" if labels else host


def _allowed_buttons(visitor: Visitor, feed_ids: Iterable[str]) -> dict[str, bool]:
    """The first row stands for all, because `authorize` may be too slow to ask for each row at each refresh."""
    feed_id = next(iter(feed_ids), None)
    if feed_id is None:
        return {}
    return {
        "download": visitor.may("POST", api_address("download", feed_id, force_download="true")),
        "cancel": visitor.may("DELETE", api_address("download", feed_id)),
        **{action: visitor.may("POST", api_address(action, feed_id)) for action in ("pause", "resume")},
    }

"""Spares the commit that ends a download from parsing the row that its claim wrote. Only the commit thread uses it."""

from __future__ import annotations

import attrs
import cachetools

from feedkit.feed_state import Feed

MOST_ROWS = 4096


class ClaimedRows:
    """Keeps claimed feeds beside their `state` text. The row is still read, so a change by another process is seen."""

    def __init__(self) -> None:
        self._by_id: cachetools.FIFOCache[str, tuple[str, Feed]] = cachetools.FIFOCache(MOST_ROWS)

    def note_if_claimed(self, feed: Feed, state: str) -> None:
        if feed.claim:
            self._by_id[feed.feed_id] = state, attrs.evolve(feed)  # a copy, as the transaction may change it further

    def pop(self, feed_id: str, state: str, newest_number: int | None) -> Feed | None:
        """Forget the feed. Return it if its row is still as it was noted."""
        noted_state, feed = self._by_id.pop(feed_id, ("", None))
        return feed if feed and (noted_state, feed.newest and feed.newest.number) == (state, newest_number) else None

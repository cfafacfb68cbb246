"""Spares the commit that ends a download from parsing the row that its claim wrote. Only the commit thread uses it."""

from __future__ import annotations

import operator
from typing import Any

import attrs

from feedkit.feed_state import Feed

MOST_ROWS = 4096
_values_of = operator.attrgetter(*attrs.fields_dict(Feed))


class ClaimedRows:
    """Keeps claimed feeds beside their `state` text. The row is still read, so a change by another process is seen.

    Without it, a sweep of unchanged feeds takes 8% longer.
    """

    def __init__(self) -> None:
        # The row's `state`, its newest version's number, and the values of the Feed's fields.
        self._by_id: dict[str, tuple[str, int | None, tuple[Any, ...]]] = {}

    def note_if_claimed(self, feed: Feed, state: str) -> None:
        """It keeps the feed's values, as the transaction may change the Feed itself further."""
        if not feed.claim:
            return
        if len(self._by_id) >= MOST_ROWS:  # otherwise the claims that other processes have ended would pile up
            self._by_id.clear()
        self._by_id[feed.feed_id] = state, feed.newest.number if feed.newest else None, _values_of(feed)

    def pop(self, feed_id: str, state: str, newest_number: int | None) -> Feed | None:
        """Forget the feed. Return it if its row is still as it was noted."""
        noted_state, noted_number, values = self._by_id.pop(feed_id, ("", None, ()))
        return Feed(*values) if values and (noted_state, noted_number) == (state, newest_number) else None

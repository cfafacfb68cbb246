"""Lists feeds, with what the cache and the config know of each. Runs on the caller's thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

from feedkit.cache.store import Store
from feedkit.cache.summaries import stored_feeds, summaries
from feedkit.config.directory import FeedDirectory
from feedkit.feed_state import Brief, Outcome
from feedkit.status import Status, Summary


class FeedListing:
    """`show_live_counters` brings the status of a download that runs in this process up to date."""

    def __init__(self, store: Store, feeds: FeedDirectory, show_live_counters: Callable[[Status], None]) -> None:
        self._store, self._feeds, self._show_live_counters = store, feeds, show_live_counters

    def all_ids(self) -> list[str]:
        """Of the feeds that are stored or configured, in order."""
        return sorted({*stored_feeds(self._store), *self._feeds.ids(tolerant=True)})

    def statuses(self, feed_ids: Sequence[str]) -> Iterator[Summary]:
        """Summaries without `configured`, which may take a look-up. Bad settings show as a failure."""
        errors = self._feeds.errors(feed_ids)
        for summary in summaries(self._store, feed_ids):
            feed_id, status = summary["feed_id"], summary["status"]
            if status["state"] == "in_progress":
                self._show_live_counters(status)
            elif feed_id in errors and status.get("error_message") != str(errors[feed_id]):
                summary["status"] = Outcome.failed(feed_id, "", time.time(), errors[feed_id]).status
            yield summary

    def summaries(self, feed_ids: Sequence[str]) -> Iterator[Summary]:
        return self._with_hosts(feed_ids, self._feeds.hosts(feed_ids))

    def overview(self) -> Iterator[tuple[str, Brief | Summary]]:
        """All feeds, in the order of their ids. One that is configured and well comes as a Brief, which is quicker."""
        stored = stored_feeds(self._store)
        ids = sorted(stored | dict.fromkeys(self._feeds.ids(tolerant=True)))
        hosts, errors = self._feeds.hosts(ids), self._feeds.errors(ids)
        well = {
            feed_id: brief for feed_id, brief in stored.items() if brief and feed_id in hosts and feed_id not in errors
        }
        others = self._with_hosts([feed_id for feed_id in ids if feed_id not in well], hosts)
        for feed_id in ids:
            if not (brief := well.get(feed_id)):
                yield feed_id, next(others)
            elif (host := hosts[feed_id]) is None or host == brief.host:
                yield feed_id, brief
            else:
                yield feed_id, brief._replace(host=host)

    def _with_hosts(self, feed_ids: Sequence[str], hosts: dict[str, str | None]) -> Iterator[Summary]:
        for summary in self.statuses(feed_ids):
            summary["configured"] = summary["feed_id"] in hosts
            if (host := hosts.get(summary["feed_id"])) is not None:
                summary["host"] = host or None
            yield summary

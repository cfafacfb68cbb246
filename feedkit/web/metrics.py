"""Serves metrics in Prometheus's text format. Runs on the server's request thread.

The values come from the catalog, so every process of a server reports the same. The lines are written here, as
prometheus_client takes 2 s for those of 50,000 feeds.
"""

from __future__ import annotations

import time

from werkzeug.wrappers import Request, Response

from feedkit import DownloadManager, Summary
from feedkit._util.display import timestamp
from feedkit.feed_state import Brief

FEED_GAUGES = {
    "feed_failure_streak": "Failed downloads in a row",
    "feed_paused": "1 if the feed is paused, else 0",
    "feed_age_seconds": "Time since the last successful check",
    "version_age_seconds": "Time since the content last changed",
    "feed_size_bytes": "Size of the newest version",
}
READER_GAUGES = {
    "reader_feeds_behind": "Feeds with a version that the reader has not finished",
    "reader_lag_seconds": "Time for which the longest waiting of those feeds has waited",
}
Values = tuple[int, ...]  # in the order of the gauges; the last ones may be missing


def show(manager: DownloadManager, request: Request) -> Response:
    now = time.time()
    feeds = [(feed_id, _values_of(feed, now)) for feed_id, feed in manager._listing().overview()]
    readers: list[tuple[str, Values]] = [
        (one["reader"], (one["behind"], _age(timestamp(one["since"]), now) if one["since"] else 0))
        for one in manager.feed_cache.list_readers()
    ]
    parts = _text(FEED_GAUGES, "feed_id", feeds) + _text(READER_GAUGES, "reader", readers)
    return Response(parts, content_type="text/plain; version=0.0.4; charset=utf-8")


def _values_of(feed: Brief | Summary, now: float) -> Values:
    if isinstance(feed, Brief):
        return 0, 0, _age(feed.succeeded_at, now), _age(feed.date, now), feed.size
    if not (newest := feed["newest"]):
        return feed["failures"], int(feed["paused"])
    # A feed whose first download was held and accepted has had no successful check.
    checked, published = (
        timestamp(feed["checked"] or feed["failing_since"] or newest["date"]),
        timestamp(newest["date"]),
    )
    return feed["failures"], int(feed["paused"]), _age(checked, now), _age(published, now), newest["size"]


def _age(since: float, now: float) -> int:
    return int(now - since) if now > since else 0


def _text(gauges: dict[str, str], label: str, rows: list[tuple[str, Values]]) -> list[bytes]:
    labelled = [(f'{{{label}="{_escaped(name)}"}}', values) for name, values in rows]
    parts = []
    for index, (name, meaning) in enumerate(gauges.items()):
        lines = [f"feedkit_{name}{labels} {values[index]}\n" for labels, values in labelled if index < len(values)]
        parts.append(f"# HELP feedkit_{name} {meaning}\n# TYPE feedkit_{name} gauge\n{''.join(lines)}".encode())
    return parts


def _escaped(name: str) -> str:
    name = name.encode(errors="backslashreplace").decode()  # UTF-8 can't hold a lone surrogate
    return name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")

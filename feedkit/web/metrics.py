"""Serves Prometheus metrics. Runs on the server's request thread.

The values come from the catalog, so every process of a server reports the same.
"""

from __future__ import annotations

from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from werkzeug.wrappers import Request, Response

from feedkit import DownloadManager
from feedkit._util import display

GAUGES = {
    "feed_age_seconds": "Time since the last successful check",
    "version_age_seconds": "Time since the content last changed",
    "feed_size_bytes": "Size of the newest version",
    "feed_failure_streak": "Failed downloads in a row",
}


class _FeedCollector:
    def __init__(self, manager: DownloadManager) -> None:
        self._manager = manager

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = [GaugeMetricFamily(f"feedkit_{name}", text, labels=["feed_id"]) for name, text in GAUGES.items()]
        age, version_age, size, streak = gauges
        for feed in self._manager.list_feeds():
            labels = [feed["feed_id"].encode(errors="backslashreplace").decode()]
            streak.add_metric(labels, feed["failures"])
            if feed["newest"] and feed["checked"]:
                age.add_metric(labels, round(display.seconds_since(feed["checked"])))
                version_age.add_metric(labels, round(display.seconds_since(feed["newest"]["date"])))
                size.add_metric(labels, feed["newest"]["size"])
        yield from gauges


def show(manager: DownloadManager, request: Request) -> Response:
    registry = prometheus_client.CollectorRegistry()
    registry.register(_FeedCollector(manager))
    return Response(
        prometheus_client.generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8"
    )

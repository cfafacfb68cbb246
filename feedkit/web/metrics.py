"""Serves Prometheus metrics. Runs on the server's request thread.

The values come from the catalog, so every process of a server reports the same.
"""

from __future__ import annotations

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from werkzeug.wrappers import Request, Response

from feedkit import DownloadManager
from feedkit._util import display


class _Collector:
    def __init__(self, manager: DownloadManager) -> None:
        self._manager = manager

    def collect(self) -> list[GaugeMetricFamily]:
        return _feed_gauges(self._manager) + _reader_gauges(self._manager)


def _feed_gauges(manager: DownloadManager) -> list[GaugeMetricFamily]:
    age = _gauge("feed_age_seconds", "Time since the last successful check", "feed_id")
    version_age = _gauge("version_age_seconds", "Time since the content last changed", "feed_id")
    size = _gauge("feed_size_bytes", "Size of the newest version", "feed_id")
    streak = _gauge("feed_failure_streak", "Failed downloads in a row", "feed_id")
    paused = _gauge("feed_paused", "1 if the feed is paused, else 0", "feed_id")
    for feed in manager.list_feeds():
        labels = _labels(feed["feed_id"])
        streak.add_metric(labels, feed["failures"])
        paused.add_metric(labels, int(feed["paused"]))
        if feed["newest"]:
            # A feed whose first download was held and accepted has had no successful check.
            checked = feed["checked"] or feed["failing_since"] or feed["newest"]["date"]
            age.add_metric(labels, round(display.seconds_since(checked)))
            version_age.add_metric(labels, round(display.seconds_since(feed["newest"]["date"])))
            size.add_metric(labels, feed["newest"]["size"])
    return [age, version_age, size, streak, paused]


def _reader_gauges(manager: DownloadManager) -> list[GaugeMetricFamily]:
    behind = _gauge("reader_feeds_behind", "Feeds with a version that the reader has not finished", "reader")
    lag = _gauge("reader_lag_seconds", "Time for which the longest waiting of those feeds has waited", "reader")
    for reader in manager.feed_cache.list_readers():
        labels = _labels(reader["reader"])
        behind.add_metric(labels, reader["behind"])
        lag.add_metric(labels, round(display.seconds_since(reader["since"])) if reader["since"] else 0)
    return [behind, lag]


def _gauge(name: str, meaning: str, label: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"feedkit_{name}", meaning, labels=[label])


def _labels(name: str) -> list[str]:
    return [name.encode(errors="backslashreplace").decode()]  # UTF-8 can't hold a lone surrogate


def show(manager: DownloadManager, request: Request) -> Response:
    registry = prometheus_client.CollectorRegistry()
    registry.register(_Collector(manager))
    return Response(
        prometheus_client.generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8"
    )

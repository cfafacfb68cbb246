"""Gathers what a feed's page shows, and the page of one version's changes. Runs on the server's request thread."""

from __future__ import annotations

import time

import attrs

from feedkit import CacheError, DownloadManager, HistoryEntry, Summary, VersionNotFound, status
from feedkit._util import display
from feedkit.cache.catalog import events
from feedkit.cache.versions.streams import HELD
from feedkit.status import Attempt
from feedkit.web import evidence, health
from feedkit.web.comparisons import Comparisons
from feedkit.web.evidence import FilePair, PairFindings
from feedkit.web.plot import plot_points
from feedkit.web.rendering import Visitor, api_address, page_address

MOST_ROWS = 100  # of a table


@attrs.frozen
class EvidenceView:
    """What evidence.html shows."""

    pair: FilePair
    allowed: bool = True  # the visitor may download both files
    on_screen: bool = False  # the browser has the finished comparison, and keeps it
    first_lines: list[str] | None = None
    findings: PairFindings | None = None  # None while they are being worked out

    @property
    def finished_key(self) -> str:
        return self.pair.key if self.on_screen or self.findings else ""


class FeedPage:
    def __init__(self, manager: DownloadManager) -> None:
        self._manager, self._cache = manager, manager.feed_cache
        self._comparisons = Comparisons(lambda pair, checkpoint: evidence.compare(manager.feed_cache, pair, checkpoint))

    def values(self, visitor: Visitor, feed_id: str) -> dict[str, object]:
        """For feed.html."""
        [feed] = self._manager.list_feeds([feed_id])
        all_versions, on_disk = self._manager.get_feed_history(feed_id), self._cache.disk_usage(feed_id)
        versions = all_versions[:MOST_ROWS]
        held = _held_entry(feed)
        # Accept must never come to mean another file than the one that the visitor has been looking at.
        seen_checksum = (visitor.request.args.get("held") or held["checksum"]) if held else ""
        replaced = held is not None and held["checksum"] != seen_checksum
        view = self._evidence(visitor, feed["newest"], held) if held and not replaced else None
        failures = self._remembered_failures(feed_id)
        return {
            "feed": feed,
            "versions": versions,
            "on_disk": on_disk,
            "disk_usage": display.disk_usage(all_versions, on_disk) if len(all_versions) > 1 else "",
            "older_versions": len(all_versions[MOST_ROWS:]),
            "points": plot_points(versions[::-1] + ([held] if held else [])),
            "hold_was_replaced": replaced,
            "evidence": view,
            "failures": failures[:MOST_ROWS],
            "older_failures": len(failures[MOST_ROWS:]),
            "attempts": self._manager.get_attempts(feed_id),
            "may": _allowed_buttons(visitor, feed),
            "refresh": page_address(feed=feed_id, held=seen_checksum, compared=view and view.finished_key),
        }

    def values_of_changes(self, visitor: Visitor, feed_id: str, version: str) -> dict[str, object]:
        """For changes.html. Raises VersionNotFound."""
        versions = self._manager.get_feed_history(feed_id)
        for new, old in zip(versions, [*versions[1:], None], strict=False):
            if new["version"] == version:
                view = self._evidence(visitor, old, new)
                refresh = page_address(feed=feed_id, changes=version, compared=view.finished_key)
                return {"evidence": view, "refresh": refresh}
        raise VersionNotFound(f"no version {version!r:.40} is stored", feed_id)

    def _remembered_failures(self, feed_id: str) -> list[Attempt]:
        attempts = self._manager.get_attempts(feed_id, since=status.date(time.time() - events.KEEP_SECONDS))
        failed = [attempt for attempt in attempts if attempt["status"]["state"] == "failed"]
        return [attempt for attempt in failed if not health.was_cancelled(attempt["status"])]

    def _evidence(self, visitor: Visitor, old: HistoryEntry | None, new: HistoryEntry) -> EvidenceView:
        pair = evidence.file_pair(self._cache, old, new)
        if not all(_may_download(visitor, entry) for entry in (old, new) if entry):
            return EvidenceView(pair, allowed=False)
        if visitor.request.args.get("compared") == pair.key:
            return EvidenceView(pair, on_screen=True)
        try:
            first_lines = evidence.first_lines(self._cache, pair)
        except VersionNotFound:  # it was replaced a moment ago, which the next refresh will show
            return EvidenceView(pair)
        except CacheError as error:
            return EvidenceView(pair, findings=evidence.unreadable(error))
        return EvidenceView(pair, first_lines=first_lines, findings=self._comparisons.findings(pair))


def _held_entry(feed: Summary) -> HistoryEntry | None:
    if not (hold := feed["hold"]):
        return None
    return HistoryEntry(
        feed_id=feed["feed_id"],
        version=HELD,
        date=hold["date"],
        checksum=hold["checksum"],
        size=hold["size"],
        origin="download",
    )


def _may_download(visitor: Visitor, entry: HistoryEntry) -> bool:
    return visitor.may("GET", api_address("content", entry["feed_id"], history=entry["version"]))


def _allowed_buttons(visitor: Visitor, feed: Summary) -> dict[str, bool]:
    feed_id = feed["feed_id"]
    return {
        "fetch": visitor.may("POST", api_address("download", feed_id, force_download="true")),
        "cancel": visitor.may("DELETE", api_address("download", feed_id)),
        "pause_or_resume": visitor.may("POST", api_address("resume" if feed["paused"] else "pause", feed_id)),
        "accept": feed["held"] and visitor.may("POST", api_address("accept", feed_id)),
        "rollback": visitor.may("POST", api_address("rollback", feed_id)),
        "download": feed["newest"] is not None and _may_download(visitor, feed["newest"]),
    }

"""Gathers what the pages of a feed, of a version's changes and of a record show. Runs on the request thread."""

from __future__ import annotations

import time
from typing import Any

import attrs
from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Response

from feedkit import CacheError, DownloadManager, HistoryEntry, Summary, VersionNotFound, status
from feedkit._util import display
from feedkit.cache.catalog import events
from feedkit.cache.versions.streams import HELD
from feedkit.status import Attempt
from feedkit.web import health
from feedkit.web.records import changes, evidence, record
from feedkit.web.records.background import Answer, Background
from feedkit.web.records.evidence import FilePair, PairFindings
from feedkit.web.records.plot import Sample, plot
from feedkit.web.rendering import Visitor, api_address, page_address

MOST_ROWS = 100  # of a table


@attrs.frozen
class EvidenceView:
    """What evidence.html shows."""

    pair: FilePair
    answer: Answer[PairFindings] | None = None  # None if the visitor may not download both files
    first_lines: list[str] | None = None


class FeedPages:
    def __init__(self, manager: DownloadManager) -> None:
        self._manager, self._cache, self._background = manager, manager.feed_cache, Background()

    def values(self, visitor: Visitor, feed_id: str) -> dict[str, object]:
        """For feed.html."""
        [feed] = self._manager.list_feeds([feed_id])
        all_versions, on_disk = self._manager.get_feed_history(feed_id), self._cache.disk_usage(feed_id)
        versions, held, view = all_versions[:MOST_ROWS], _held_entry(feed), None
        # Accept must never come to mean another file than the one that the visitor has been looking at.
        seen_checksum = (visitor.request.args.get("held") or held["checksum"]) if held else ""
        if held and held["checksum"] == seen_checksum:
            view = self._evidence(visitor, evidence.file_pair(self._cache, feed["newest"], held))
        failures = self._remembered_failures(feed_id)
        stored = self._cache.store.read(lambda catalog: catalog.feed(feed_id))
        sizes = [Sample(one["version"], one["date"], one["size"]) for one in [*versions[::-1], held] if one]
        return {
            "feed": feed,
            "versions": versions,
            "rolled_back": {content.checksum for content in stored.rolled_back},
            "key_fields": stored.record_settings.key_fields,
            "on_disk": on_disk,
            "disk_usage": display.disk_usage(all_versions, on_disk) if len(all_versions) > 1 else "",
            "older_versions": len(all_versions[MOST_ROWS:]),
            "plot": plot(sizes, display.size, from_zero=True) if len(sizes) > 1 else None,
            "evidence": view,
            "failures": failures[:MOST_ROWS],
            "older_failures": len(failures[MOST_ROWS:]),
            "attempts": self._manager.get_attempts(feed_id),
            "may": _allowed_buttons(visitor, feed),
            "refresh": page_address(feed=feed_id, held=seen_checksum, shown=_ready(view.answer) if view else []),
        }

    def values_of_changes(self, visitor: Visitor, feed_id: str) -> dict[str, object]:
        """For changes.html. Raises VersionNotFound."""
        args, pair, listed = visitor.request.args, self._pair(visitor, feed_id), None
        search, page = args.get("key", "").strip(), min(max(1, args.get("page", 1, type=int)), 10**9)
        if _may_download(visitor, pair.old, pair.new):
            listed = self._background.answer(changes.page_task(self._cache, pair, search, page), args.getlist("shown"))
        view, version = self._evidence(visitor, pair), pair.new["version"]
        here = {"feed": feed_id, "changes": version, "held": version == HELD and pair.new["checksum"]}
        refresh = page_address(**here, key=search, page=page, shown=_ready(view.answer, listed))
        return {"evidence": view, "listed": listed, "here": here, "key": search, "page": page, "refresh": refresh}

    def changes_as_csv(self, visitor: Visitor, feed_id: str) -> Response:
        pair = self._pair(visitor, feed_id)
        if not _may_download(visitor, pair.old, pair.new):
            raise Forbidden("your login does not allow you to see this feed's contents")
        return changes.as_csv(self._cache, pair, visitor.request.args.get("key", ""))

    def values_of_record(self, visitor: Visitor, feed_id: str) -> dict[str, object]:
        """For record.html. Raises VersionNotFound."""
        args, answer = visitor.request.args, None
        key, key_fields = args.getlist("record"), args.getlist("by")
        if not (versions := self._manager.get_feed_history(feed_id)):
            raise VersionNotFound("no version is stored", feed_id)
        if _may_download(visitor, versions[0]):
            answer = self._background.answer(record.task(self._cache, versions, key, key_fields), args.getlist("shown"))
        if answer and answer.result and not _may_download(visitor, *versions):  # so this is asked only once
            answer = None
        here = {"feed": feed_id, "record": key, "by": key_fields}
        refresh = page_address(**here, plot=args.get("plot"), shown=_ready(answer))
        return {"answer": answer, "here": here, "versions": versions, "chosen": args.get("plot"), "refresh": refresh}

    def _pair(self, visitor: Visitor, feed_id: str) -> FilePair:
        version, seen_checksum = visitor.request.args["changes"], visitor.request.args.get("held")
        held = _held_entry(self._cache.list_feeds(feed_id)[0])
        entries = self._manager.get_feed_history(feed_id)
        if held and seen_checksum in (None, held["checksum"]):
            entries.insert(0, held)
        for new, old in zip(entries, [*entries[1:], None], strict=False):
            if new["version"] == version:
                return evidence.file_pair(self._cache, old, new)
        raise VersionNotFound(f"no version {version!r:.40} is stored", feed_id)

    def _remembered_failures(self, feed_id: str) -> list[Attempt]:
        attempts = self._manager.get_attempts(feed_id, since=status.date(time.time() - events.KEEP_SECONDS))
        failed = [attempt for attempt in attempts if attempt["status"]["state"] == "failed"]
        return [attempt for attempt in failed if not health.was_cancelled(attempt["status"])]

    def _evidence(self, visitor: Visitor, pair: FilePair) -> EvidenceView:
        if not _may_download(visitor, pair.old, pair.new):
            return EvidenceView(pair)
        answer = self._background.answer(evidence.task(self._cache, pair), visitor.request.args.getlist("shown"))
        try:
            return EvidenceView(pair, answer, None if answer.on_screen else evidence.first_lines(self._cache, pair))
        except (VersionNotFound, CacheError):  # the next refresh shows that it was replaced, or the answer tells of it
            return EvidenceView(pair, answer)


def _ready(*answers: Answer[Any] | None) -> list[str]:
    return [answer.key for answer in answers if answer and answer.is_ready]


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


def _may_download(visitor: Visitor, *entries: HistoryEntry | None) -> bool:
    return all(
        visitor.may("GET", api_address("content", one["feed_id"], history=one["version"])) for one in entries if one
    )


def _allowed_buttons(visitor: Visitor, feed: Summary) -> dict[str, bool]:
    feed_id = feed["feed_id"]
    return {
        "fetch": visitor.may("POST", api_address("download", feed_id, force_download="true")),
        "cancel": visitor.may("DELETE", api_address("download", feed_id)),
        "pause_or_resume": visitor.may("POST", api_address("resume" if feed["paused"] else "pause", feed_id)),
        "probe": feed["paused"] and bool(feed["configured"]) and visitor.may("POST", api_address("probe", feed_id)),
        "accept": feed["held"] and visitor.may("POST", api_address("accept", feed_id)),
        "rollback": visitor.may("POST", api_address("rollback", feed_id)),
        "download": feed["newest"] is not None and _may_download(visitor, feed["newest"]),
    }

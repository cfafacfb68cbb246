"""The cache as its readers see it. It needs no manager, no config and no write access."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from feedkit import policy, status
from feedkit.cache.catalog import Catalog
from feedkit.cache.files.folder import names
from feedkit.cache.files.objects import md5_of
from feedkit.cache.store import Store
from feedkit.errors import CacheError, VersionNotFound
from feedkit.feed_state import Content, Feed, Version
from feedkit.settings import values
from feedkit.settings.feed import checked, feed_id_of
from feedkit.status import Attempt, HistoryEntry, Status, Summary

Self = TypeVar("Self", bound="FeedCache")


class FeedStream(io.BufferedReader):
    """A stored version's bytes; `version` is its history entry. Pruning does not affect it."""

    version: HistoryEntry


class FeedCache:
    """Safe from any thread and process. It opens nothing until it is used, and reading creates nothing."""

    def __init__(self, path: str | os.PathLike[str], catalog: str | None = None) -> None:
        self.path = Path(os.path.abspath(checked("feed_cache", lambda: values.path(path, Path()))))
        self.catalog = catalog
        self.store = Store(str(self.path), catalog)

    def __repr__(self) -> str:
        return f"FeedCache({str(self.path)!r})"

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the catalog's connections. Open streams stay readable."""
        self.store.database.close()

    def get_feed_history(self, feed_id: str | int) -> list[HistoryEntry]:
        """The stored versions, newest first."""
        feed_id = feed_id_of(feed_id)
        with self.store.read() as catalog:
            return [status.entry(feed_id, version) for version in catalog.versions(feed_id)]

    def get_attempts(self, feed_id: str | int) -> list[Attempt]:
        """How the last 20 downloads ended, newest first."""
        with self.store.read() as catalog:
            return catalog.attempts(feed_id_of(feed_id))

    def list_feeds(self, feed_ids: Iterable[str | int] | None = None) -> list[Summary]:
        """A summary of each of these feeds; by default of all that are stored, in the order of their ids."""
        ids = None if feed_ids is None else [feed_id_of(feed_id) for feed_id in feed_ids]
        with self.store.read() as catalog:
            if ids is None:
                ids = sorted(feed.feed_id for feed in catalog.all_feeds() if feed.stored)
            catalog.load(ids)
            feeds = [catalog.feed(feed_id) for feed_id in ids]
            summaries = {feed.feed_id: _summary(catalog, feed) for feed in feeds}
            orphans = [feed.feed_id for feed in feeds if feed.claim and not catalog.holds(feed.claim)]
        if orphans:  # an owner may have finished and left since the snapshot was taken
            with self.store.read() as catalog:
                catalog.load(orphans)
                summaries |= {feed_id: _summary(catalog, catalog.feed(feed_id)) for feed_id in orphans}
        return list(summaries.values())

    def open(self, feed_id: str | int, history: int | str = 0) -> FeedStream:
        """A stored version: 0 is the newest, 1 the one before; a string is a version id or a checksum."""
        feed_id, tried = feed_id_of(feed_id), None
        while True:
            with self.store.read() as catalog:
                version = _pick(feed_id, catalog.versions(feed_id), history)
            if stream := self.open_version(feed_id, version):
                return stream
            if version == tried:  # so it was not pruned under us
                problem = "is damaged or missing on disk; downloading the same content again repairs it"
                raise CacheError(f"feed {feed_id!r}: v{version.number} {problem}", feed_id)
            tried = version

    def open_version(self, feed_id: str, version: Version) -> FeedStream | None:
        try:
            file = self.store.objects.open_sound(version.content)
        except OSError as error:
            raise self.store.folder.error(error) from error
        if not file:
            return None
        stream = FeedStream(file)
        stream.version = status.entry(feed_id, version)
        return stream

    def check(self) -> list[str]:
        """Re-read all that is stored, and describe each problem. Safe while downloads run."""
        with self.store.read() as catalog:
            problems, uses, known = catalog.problems(), _uses(catalog), catalog.known_objects()
        faults = {content: fault for content in uses if (fault := self._fault(content))}
        try:
            strays = set(names(self.store.folder.objects)) - known
            explained = bool(names(self.store.folder.work))  # by a publish under way, or a coming sweep
        except OSError as error:
            raise self.store.folder.error(error) from error
        with self.store.read() as catalog:  # what was pruned or published meanwhile is no problem
            uses, known = _uses(catalog), catalog.known_objects()
        for content, fault in faults.items():
            if self._fault(content):
                problems += [f"{use}: objects/{content.name} {fault}" for use in uses.get(content, [])]
        strays = {name for name in strays - known if not explained and os.path.exists(self.store.objects.path(name))}
        return problems + [f"objects/{name!r} belongs to no version" for name in sorted(strays)]

    def _fault(self, content: Content) -> str:
        try:
            with io.FileIO(self.store.objects.path(content.name)) as file:
                return "" if md5_of(file.fileno()) == content.checksum else "is damaged"
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            return f"cannot be read ({error.strerror})"


def _uses(catalog: Catalog) -> dict[Content, list[str]]:
    uses: dict[Content, list[str]] = {}
    for feed_id, version in catalog.all_versions():
        uses.setdefault(version.content, []).append(f"feed {feed_id!r} v{version.number}")
    for feed in catalog.all_feeds():
        if feed.held:
            uses.setdefault(feed.held.content, []).append(f"feed {feed.feed_id!r}, held")
    return uses


def _pick(feed_id: str, versions: list[Version], history: object) -> Version:
    if isinstance(history, str):
        for version in versions:
            if history.lower() in (f"v{version.number}", version.content.checksum):
                return version
    elif type(history) is int and history >= 0:
        with suppress(IndexError):
            return versions[history]
    stored = f"v{versions[-1].number} to v{versions[0].number}" if versions else "none yet"
    raise VersionNotFound(f"feed {feed_id!r}: no version {history!r:.80}; stored: {stored}", feed_id)


def _status(catalog: Catalog, feed: Feed) -> Status:
    if claim := feed.claim:
        if catalog.holds(claim):
            return status.in_progress(feed.feed_id, claim, catalog.now)
        return status.failed(feed.feed_id, claim.download_id, claim.started_at, status.interruption())
    if not feed.last:
        return {"state": "never_fetched", "feed_id": feed.feed_id}
    if feed.last["state"] == "failed":
        feed.last.pop("retry_at", None)
        if policy.backing_off(feed.check, catalog.now):
            feed.last["retry_at"] = status.date(feed.check.retry_at)
    return feed.last


def _summary(catalog: Catalog, feed: Feed) -> Summary:
    checked_at = feed.newest and max(feed.check.checked_at, feed.newest.date)
    return {
        "feed_id": feed.feed_id,
        "status": _status(catalog, feed),
        "newest": status.entry(feed.feed_id, feed.newest) if feed.newest else None,
        "checked": status.date(checked_at) if checked_at else None,
        "failures": feed.streak,
        "held": feed.held is not None,
    }

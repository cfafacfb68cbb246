"""The plain dicts that calls return and receivers get."""

from __future__ import annotations

import time
from typing import Literal, TypedDict

from feedkit.errors import BY_CODE, DownloadInterrupted, FeedError
from feedkit.feed_state import Claim, Version


class Ack(TypedDict):
    feed_id: str
    download_id: str
    result: Literal["started", "cooldown", "backoff"]


class _InProgress(TypedDict):
    state: Literal["in_progress"]
    feed_id: str
    download_id: str
    start_date: str
    duration: float
    bytes: int
    queued: bool


class InProgress(_InProgress, total=False):
    size: int


class Finished(TypedDict):
    state: Literal["finished"]
    feed_id: str
    download_id: str
    date: str
    checksum: str
    version: str
    changed: bool


class _Failed(TypedDict):
    state: Literal["failed"]
    feed_id: str
    download_id: str
    date: str
    error_message: str
    error_code: str


class Failed(_Failed, total=False):
    retry_at: str


class NeverFetched(TypedDict):
    state: Literal["never_fetched"]
    feed_id: str


Final = Finished | Failed
Status = InProgress | Finished | Failed | NeverFetched


class HistoryEntry(TypedDict):
    feed_id: str
    version: str
    date: str
    checksum: str
    size: int


class Attempt(TypedDict):
    status: Final
    duration: float
    bytes: int


class Summary(TypedDict):
    feed_id: str
    status: Status
    newest: HistoryEntry | None
    checked: str | None  # the last successful check
    failures: int  # failed downloads in a row
    held: bool  # `accept` has something to publish


def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def entry(feed_id: str, version: Version) -> HistoryEntry:
    return {
        "feed_id": feed_id,
        "version": f"v{version.number}",
        "date": date(version.date),
        "checksum": version.content.checksum,
        "size": version.content.size,
    }


def in_progress(feed_id: str, claim: Claim, now: float) -> InProgress:
    status: InProgress = {
        "state": "in_progress",
        "feed_id": feed_id,
        "download_id": claim.download_id,
        "start_date": date(claim.started_at),
        "duration": max(0.0, now - claim.started_at),
        "bytes": claim.bytes,
        "queued": claim.queued,
    }
    if claim.size is not None:
        status["size"] = claim.size
    return status


def finished(feed_id: str, download_id: str, at: float, version: Version, changed: bool) -> Finished:
    return {
        "state": "finished",
        "feed_id": feed_id,
        "download_id": download_id,
        "date": date(at),
        "checksum": version.content.checksum,
        "version": f"v{version.number}",
        "changed": changed,
    }


def failed(feed_id: str, download_id: str, at: float, error: FeedError) -> Failed:
    return {
        "state": "failed",
        "feed_id": feed_id,
        "download_id": download_id,
        "date": date(at),
        "error_message": f"feed {feed_id!r}: {error}",
        "error_code": error.code,
    }


def interruption() -> DownloadInterrupted:
    return DownloadInterrupted("its manager was closed or its process died; start the download again")


def error_of(status: Failed) -> FeedError:
    """A new exception for each caller, with no cause that could quote a URL."""
    return BY_CODE.get(status["error_code"], FeedError)(status["error_message"], status["feed_id"])

"""The plain dicts that calls return and callbacks get. Any thread uses them."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any, Literal, TypedDict

from feedkit.errors import ErrorFields


class Ack(TypedDict):
    """What `start_download` did."""

    feed_id: str
    download_id: str
    result: Literal["started", "cooldown", "backoff", "paused"]


class _InProgressAlways(TypedDict):
    state: Literal["in_progress"]
    feed_id: str
    download_id: str
    start_date: str
    duration: float
    bytes: int
    queued: bool


class InProgress(_InProgressAlways, total=False):
    """A download that is queued or running."""

    size: int


class Finished(TypedDict):
    """A download that succeeded."""

    state: Literal["finished"]
    feed_id: str
    download_id: str
    date: str
    checksum: str
    version: str
    changed: bool


class _FailedAlways(TypedDict):
    state: Literal["failed"]
    feed_id: str
    download_id: str
    date: str
    error_message: str
    error_code: str
    error: ErrorFields


class Failed(_FailedAlways, total=False):
    """A download that failed."""

    retry_at: str


class NeverFetched(TypedDict):
    """A configured feed with nothing stored."""

    state: Literal["never_fetched"]
    feed_id: str


Final = Finished | Failed
Status = InProgress | Finished | Failed | NeverFetched
Callback = Callable[[Final], object]


PublishedBy = Literal["download", "accept", "rollback"]


class HistoryEntry(TypedDict):
    """A stored version."""

    feed_id: str
    version: str
    date: str
    checksum: str
    size: int
    origin: PublishedBy


class _AttemptAlways(TypedDict):
    status: Final
    duration: float
    bytes: int


class Attempt(_AttemptAlways, total=False):
    """How one download ended. With `since`, it is the last of `count` downloads in a row that failed alike."""

    count: int
    first_date: str
    origin: PublishedBy  # only if it was no download, but an `accept` or a `rollback`


class Hold(TypedDict):
    """A download that waits for `accept`, and why."""

    date: str
    checksum: str
    size: int
    reason: str
    error: ErrorFields  # the parts of the reason
    field: str | None  # that the reason is about


class Summary(TypedDict):
    """All that `list_feeds` tells of a feed."""

    feed_id: str
    status: Status
    newest: HistoryEntry | None
    checked: str | None  # the last download that succeeded, also if it found no change
    failures: int  # failed downloads in a row
    held: bool  # `accept` has something to publish
    hold: Hold | None
    paused: bool
    next_check: str | None  # when it is due; None if it is paused, or has been due from the start
    failing_since: str | None  # the first of the `failures`
    last_failure: Failed | None  # the latest of them; unlike `status`, a cancel or a new download does not replace it
    host: str | None  # None for a file, and if it is not known yet
    moved: bool  # its address answered its last download with a permanent redirect
    moved_to: str | None  # the new address's scheme, host and port
    configured: bool | None  # this manager has settings for it; None from a FeedCache


class Change(TypedDict):
    """How one record differs between two versions."""

    change: Literal["added", "changed", "removed"]
    key: Any
    old: dict[str, Any] | None
    new: dict[str, Any] | None


AlertEvent = Literal["failed", "held", "recovered"]


class Alert(TypedDict):
    """A feed has begun to fail, is held, or works again."""

    feed_id: str
    event: AlertEvent
    message: str


class RecordChange(TypedDict):
    """What a version did to one record."""

    version: str
    date: str
    change: Literal["added", "changed", "removed"]
    old: dict[str, Any] | None
    new: dict[str, Any] | None


class ReaderLag(TypedDict):
    """How many feeds wait for a reader, and since when."""

    reader: str
    behind: int
    since: str | None


class ProbeResult(TypedDict):
    """What `probe` found. `size` to `encoding` describe the unpacked file, and are None or empty if none arrived."""

    ok: bool  # a download would succeed, and would not be held
    error_code: str | None
    error_message: str | None
    error: ErrorFields | None
    size: int | None
    checksum: str | None
    members: list[str]  # of an archive, also if none could be picked
    format: str | None
    records: int | None  # None also if they can't be read
    fields: list[str]
    key: str | list[str] | None  # the setting if that will do, or else a guess
    left_out: int  # the records that a diff by that key leaves out
    left_out_line: int | None  # of the first of them
    unread_lists: list[str]  # that look like records, and are not read
    encoding: str | None  # what it is decoded as, or else a suggestion
    head: str
    moved: bool  # as in a Summary
    moved_to: str | None


class ConfigProblem(TypedDict):
    """One thing that is wrong with a feed's config."""

    feed_id: str | None  # None for the defaults, and for an id that is itself bad
    message: str


class BackupReport(TypedDict):
    """What a backup holds, and how many files and bytes this run had to copy."""

    feeds: int
    versions: int
    copied: int
    copied_bytes: int


class PackReport(TypedDict):
    """What all stored versions took on disk before `pack`, and what they take now."""

    bytes_before: int
    bytes_after: int


@functools.lru_cache(16)  # all changes of one commit have the same time
def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))

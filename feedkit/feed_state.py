"""What the catalog knows about a feed, as plain records that any thread may use.

Times are Unix seconds. cache/catalog/rows.py turns these records into rows, and docs/cache-format.md describes each
field.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from feedkit import status
from feedkit.errors import BY_CODE, ErrorFields, FeedError, problem_text
from feedkit.records.settings import NONE_SET, RecordSettings


@attrs.frozen
class Content:
    """A stored file. `name` is its MD5, with a suffix if other bytes had that MD5 first."""

    name: str
    size: int
    crc: int

    @property
    def checksum(self) -> str:
        return self.name[:32]

    def entry(
        self, feed_id: str, version: str, date: float, origin: status.PublishedBy = "download"
    ) -> status.HistoryEntry:
        return {
            "feed_id": feed_id,
            "version": version,
            "date": status.date(date),
            "checksum": self.checksum,
            "size": self.size,
            "origin": origin,
        }


@attrs.frozen
class Version:
    """Content that was published for a feed."""

    number: int
    date: float
    content: Content
    origin: status.PublishedBy = "download"
    replaced_at: float | None = attrs.field(default=None, eq=False)  # the next one's date; formats 1 and 2 lack it

    def entry(self, feed_id: str) -> status.HistoryEntry:
        return self.content.entry(feed_id, f"v{self.number}", self.date, self.origin)


@attrs.frozen
class Outcome:
    """How a download ended: its final status, and the two facts that only its exception carries."""

    status: status.Final
    transient: bool = False
    retry_after: float = 0

    @classmethod
    def finished(cls, feed_id: str, download_id: str, at: float, version: Version, changed: bool) -> Outcome:
        finished: status.Finished = {
            "state": "finished",
            "feed_id": feed_id,
            "download_id": download_id,
            "date": status.date(at),
            "checksum": version.content.checksum,
            "version": f"v{version.number}",
            "changed": changed,
        }
        return cls(finished)

    @classmethod
    def failed(cls, feed_id: str, download_id: str, at: float, error: FeedError, retry_at: float = 0) -> Outcome:
        failed: status.Failed = {
            "state": "failed",
            "feed_id": feed_id,
            "download_id": download_id,
            "date": status.date(at),
            "error_message": str(error.replace(feed_id=feed_id)),
            "error_code": error.code,
            "error": error.fields(),
        }
        if retry_at:
            failed["retry_at"] = status.date(retry_at)
        return cls(failed, error.transient, error.retry_after)

    @property
    def download_id(self) -> str:
        return self.status["download_id"]

    @property
    def changed(self) -> bool:
        """Whether the download added a version."""
        return self.status["state"] == "finished" and self.status["changed"]

    @property
    def error_code(self) -> str | None:
        return self.status["error_code"] if self.status["state"] == "failed" else None

    def error(self) -> FeedError | None:
        """None after a success. Else a new exception for each caller, with no cause that could quote a URL."""
        if self.status["state"] != "failed":
            return None
        kind = BY_CODE.get(self.status["error_code"], FeedError)
        fields, feed_id = self.status["error"], self.status["feed_id"]
        return kind(**fields, feed_id=feed_id, transient=self.transient, retry_after=self.retry_after)


@attrs.frozen
class Ending:
    """The news that a feed's download has ended. Without an outcome, those who waited must decide again."""

    feed_id: str
    outcome: Outcome | None


# Begins the keys of those `validators` that are a source's notes, such as the day of a dated location. Notes are kept
# when the other validators are dropped.
NOTE_PREFIX = "note:"


@attrs.frozen
class SourceCheck:
    """The last successful check of the source with one set of settings, and the failures since."""

    fingerprint: str = ""  # of those settings
    version: int = 0
    download_id: str = ""
    checked_at: float = 0
    transferred_at: float = 0
    validators: Mapping[str, str] = {}
    stamp: str = ""  # of the version's file when it was last found sound
    failure: Outcome | None = None
    failures: int = 0
    failed_at: float = 0
    retry_at: float = 0
    began_at: float = 0  # of the successful check, which ended at `checked_at`
    moved_to: str = ""  # the origin that the address last named in a permanent redirect

    @property
    def notes(self) -> dict[str, str]:
        return {key: value for key, value in self.validators.items() if key.startswith(NOTE_PREFIX)}


@attrs.frozen
class Claim:
    """The right to download a feed. It lasts while its owner, or its runner, is alive."""

    download_id: str
    owner: str  # the manager that made the claim
    fingerprint: str
    forced: bool
    started_at: float
    host: str
    targets: Mapping[str, str]  # who gets a message at the end: a receiver's fingerprint -> the occasion
    remote: bool = False  # the owner delegates the download to another manager
    runner: str = ""  # that other manager, once it has adopted the download
    wanted: bool = False  # a blocking call in another manager waits for it
    queued: bool = True
    bytes: int = 0
    size: int | None = None
    callback_occasion: str = ""  # as in FetchSpec
    restarts: int = 0  # how often it was handed over in the middle of its transfer

    def in_progress(self, feed_id: str, now: float) -> status.InProgress:
        progress: status.InProgress = {
            "state": "in_progress",
            "feed_id": feed_id,
            "download_id": self.download_id,
            "start_date": status.date(self.started_at),
            "duration": max(0.0, now - self.started_at),
            "bytes": self.bytes,
            "queued": self.queued,
        }
        if self.size is not None:
            progress["size"] = self.size
        return progress


@attrs.frozen
class Baseline:
    """The last published version that had records. The checks compare each new download with it."""

    part: str  # the fingerprint of `member`, `unpack` and `records`; empty if it is not known
    content: Content  # its file may have been pruned
    shape: str | None  # JSON that only the checks read; None if it has not been computed


@attrs.frozen
class Held:
    """A download that a check kept from being published, and that waits for `accept`."""

    content: Content
    fingerprint: str  # of the settings that fetched it
    date: float
    code: str  # of the error that held it
    reason: ErrorFields
    validators: Mapping[str, str] = {}
    transferred_at: float = 0
    part: str = ""  # as in Baseline
    shape: str | None = None
    has_records: bool = True
    field: str | None = None  # that the reason is about
    judged_by: str = ""  # the fingerprint of the feed's RecordSettings, which are no part of `fingerprint`
    scheduled_at: float = 0  # by the settings that fetched it; these two give `Feed.due_at` after an `accept`
    cooldown: float = 0

    def error(self) -> FeedError:
        return BY_CODE.get(self.code, FeedError)(**self.reason)

    def summary(self) -> status.Hold:
        checksum, size = self.content.checksum, self.content.size
        return {
            "date": status.date(self.date),
            "checksum": checksum,
            "size": size,
            "reason": problem_text(self.reason),
            "error": self.reason.copy(),
            "field": self.field,
        }


@attrs.define
class Feed:
    """All of one feed's state, apart from its older versions and its log of attempts."""

    feed_id: str
    newest: Version | None = None
    check: SourceCheck = attrs.Factory(SourceCheck)
    claim: Claim | None = None
    held: Held | None = None
    baseline: Baseline | None = None
    last: status.Final | None = None  # how the last download ended
    keep: int | None = None  # the `history` that applies to it
    keep_for: float = 0  # the `keep_for` that applies to it
    keeps_month: bool = False  # no `history` was given, so more versions stay while they take little room
    queued_up_to: int = 0  # the number of the last version that was queued for packing
    pruned: int = 0  # no spare version is left up to this number
    versions: int = 0  # ever published, so that no id is reused
    attempts: int = 0
    succeeded_at: float = 0  # the end of the last download that succeeded
    streak: int = 0  # failed downloads in a row, not counting cancelled ones
    failing_since: str = ""  # the date of the first of them; empty also if format 1 did not note it
    last_failure: status.Failed | None = None  # the latest of them
    trouble: str = ""  # what the last alert said: "failed" or "held"; or "accepted", from that hold's end on
    host: str = ""  # of its last download
    could_not_start: bool = False  # `last` is a failure to get the feed's settings
    due_at: float = 0  # when the cooldown ends or the schedule's next time comes, by the latest caller's settings
    record_settings: RecordSettings = NONE_SET  # stored for readers, who have no config
    paused: bool = False
    rolled_back: tuple[Content, ...] = ()  # is held if it comes again; its files may have been pruned
    damaged: bool = False  # its row can't be read, so the fields above are blank

    @property
    def stored(self) -> bool:
        return bool(self.last or self.claim or self.paused or self.damaged)

    def end_streak(self) -> None:
        self.streak, self.failing_since, self.last_failure = 0, "", None


class Brief(NamedTuple):
    """All that a list shows of a feed that is simply well: it is not running, failing, held, paused or moved.

    Most feeds are, and this is read ten times as fast as a Feed.
    """

    host: str
    succeeded_at: float
    number: int  # of the newest version, as are the next two
    date: float
    size: int


@attrs.define
class Position:
    """How far one reader has got with one feed. The numbers are those of versions, and 0 stands for none."""

    reader: str
    feed_id: str
    every_version: bool
    finished: int = 0
    since: float | None = None  # since when the feed waits for the reader; None if it does not
    holder: str = ""  # the owner that has taken the feed; it counts only while that owner is alive
    taken: int = 0
    previous: int = 0  # the version whose records the importer has
    diffed_by: tuple[str, ...] = ()  # the keys, as JSON, of the whole diffs that led to `previous`
    unfinished: int = 0  # the importer was given changes that lead to this version, and has not called `done`
    afresh: bool = False  # its records may be wrong, so the next update that is taken has no `previous`

    def needs(self, number: int) -> bool:
        """Whether that version must not be deleted."""
        return number in (self.previous, self.taken) or (self.every_version and number > self.finished)

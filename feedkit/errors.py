"""Every error that feedkit raises, and the class for each stored error code. Any thread uses it."""

from __future__ import annotations

from typing import Any, ClassVar, TypedDict, TypeVar

E = TypeVar("E", bound="FeedError")

HELD_ADVICE = "it is held, and `accept` publishes it"


class ErrorFields(TypedDict):
    """The parts of an error's message, as a failed status and a hold have them. `FeedError` explains each."""

    finding: str
    advice: str
    setting: str | None
    value: str | None
    held: bool
    own_fault: bool


class FeedError(Exception):
    """The root of all feedkit errors.

    Its message is built from its attributes, as "feed 'ID': finding; advice". It never holds a password, a header
    value, or a URL's path or query.

    Attributes:
        code: The `error_code` that a status shows for this error.
        feed_id: The feed that it is about, or None.
        finding: What went wrong. For a fault of the source it names no setting, so it can be sent to the supplier.
        advice: What to do about it; it may be empty.
        setting: The feed's setting that the advice is about, or None.
        value: The value that the advice gives that setting, in TOML, or None.
        held: Whether the download was kept, and waits for `accept`.
        own_fault: Whether the fault is on this side, although the class is one for a source's faults.
        transient: Whether the fault may pass by itself, so that a later try is worth it.
        retry_after: The seconds that are left of the wait that the server asked for; 0 if it asked for none.
    """

    code: ClassVar[str] = "feed_error"

    def __init__(
        self,
        finding: str,
        feed_id: str | None = None,
        *,
        advice: str = "",
        setting: str | None = None,
        value: str | None = None,
        held: bool = False,
        own_fault: bool = False,
        transient: bool = False,
        retry_after: float = 0,
    ) -> None:
        about = "" if feed_id is None else f"feed {feed_id!r}: "
        self.feed_id, self.finding, self.advice, self.setting, self.value = feed_id, finding, advice, setting, value
        self.held, self.own_fault, self.transient, self.retry_after = held, own_fault, transient, retry_after
        super().__init__(about + problem_text(self.fields()))

    def fields(self) -> ErrorFields:
        return {
            "finding": self.finding,
            "advice": self.advice,
            "setting": self.setting,
            "value": self.value,
            "held": self.held,
            "own_fault": self.own_fault,
        }

    def replace(self: E, **changes: Any) -> E:
        """A new error of the same class, with these attributes changed."""
        kept = {"feed_id": self.feed_id, "transient": self.transient, "retry_after": self.retry_after}
        new = type(self).__new__(type(self))  # a subclass may take other arguments
        FeedError.__init__(new, **{**self.fields(), **kept, **changes})
        return new

    def with_advice(self: E, more: str) -> E:
        """A new error that has this after its own advice."""
        return self.replace(advice=f"{self.advice}; {more}" if self.advice else more)


def problem_text(error: ErrorFields, if_held: str = HELD_ADVICE) -> str:
    """An error's message without the feed's id."""
    return "; ".join(filter(None, (error["finding"], error["advice"], if_held if error["held"] else "")))


class FeedNotFound(FeedError):
    """The source has no such file."""

    code = "feed_not_found"


class UnknownFeed(FeedNotFound):
    """Nobody configured this feed id."""


class FeedNotChanged(FeedError):
    """The content has been the same for longer than `stale_after`."""

    code = "feed_not_changed"


class MultipleFilesInZip(FeedError):
    """An archive holds several files and `member` does not single one out."""

    code = "multiple_files_in_zip"


class FeedEmpty(FeedError):
    """The feed holds no data."""

    code = "feed_empty"


class FeedTooLarge(FeedError):
    """The feed passed `max_size`."""

    code = "feed_too_large"


class PermissionDenied(FeedError):
    """The source does not let us read the file."""

    code = "permission_denied"


class UriMissing(FeedError):
    """The feed has no `location` and the call gave no `uri`."""

    code = "uri_missing"


class LoginFailed(FeedError):
    """The source refused the login."""

    code = "login_failed"


class DownloadStillRunning(FeedError):
    """A download of this feed is running or queued."""

    code = "download_still_running"


class BrokenPipe(FeedError):
    """The transfer broke off."""

    code = "broken_pipe"


class SourceUnavailable(FeedError):
    """The source could not be reached, or answered with something that is not data."""

    code = "source_unavailable"


class NotReadyYet(SourceUnavailable):
    """The server is still building the export, so retries wait longer. Callers get a plain SourceUnavailable."""


class RateLimited(SourceUnavailable):
    """The server has had too many requests. Callers get a plain SourceUnavailable."""


class NothingToSend(SourceUnavailable):
    """The server has no content here, as after its last page. Callers get a plain SourceUnavailable."""


class UntrustedSource(FeedError):
    """A certificate, host key, address or scheme was refused."""

    code = "untrusted_source"


class InvalidContent(FeedError):
    """What arrived is not a usable feed."""

    code = "invalid_content"


class FeedHeld(FeedError):
    """The download looks worse than the last good version, and is held for `accept`."""

    code = "feed_held"


class FeedShrank(FeedHeld):
    """The download has lost many records, or more than `max_shrink` of its size, and is held for `accept`."""

    code = "feed_shrank"


class FeedPaused(FeedError):
    """The feed is paused, and the call can't be answered from what is stored."""

    code = "feed_paused"


class DownloadCancelled(FeedError):
    """`cancel_download` ended the download."""

    code = "cancelled"


class DownloadInterrupted(FeedError):
    """The download's manager was closed, or its process died."""

    code = "interrupted"


class VersionNotFound(FeedError):
    """No such version is stored."""

    code = "version_not_found"


class CacheError(FeedError):
    """The cache is full, unwritable, damaged or of a newer format."""

    code = "cache_error"


class ConfigError(FeedError):
    """A setting is unknown or has a bad value."""

    code = "config_error"


BY_CODE = {kind.code: kind for kind in (*FeedError.__subclasses__(), *FeedHeld.__subclasses__())}


def missing_extra(what: str, extra: str, kind: type[FeedError] = ConfigError) -> FeedError:
    advice = f"in a clone of feedkit, run: pip install '.[{extra}]'"
    return kind(f"{what} needs feedkit's extra `{extra}`", advice=advice, own_fault=True)


def too_large(limit: int) -> FeedTooLarge:
    advice = "raise `max_size` if that is expected"
    return FeedTooLarge(f"it is larger than {limit} bytes", advice=advice, setting="max_size")


def cancelled() -> DownloadCancelled:
    return DownloadCancelled("the download was cancelled", advice="it can be started again")


def interrupted(finding: str = "its manager was closed or its process died") -> DownloadInterrupted:
    return DownloadInterrupted(finding, advice="start the download again", transient=True)


def still_running(feed_id: str) -> DownloadStillRunning:
    return DownloadStillRunning("a download is running", feed_id, advice="wait for it, or cancel it", transient=True)


def nothing_stored(feed_id: str) -> UnknownFeed:
    return UnknownFeed("nothing is stored under this id", feed_id)

"""Every error that feedkit raises, and the class for each stored error code. Any thread uses it."""

from __future__ import annotations

from typing import ClassVar


class FeedError(Exception):
    """The root of all feedkit errors.

    A message never holds a password, a header value, or a URL's path or query.

    Attributes:
        code: The `error_code` that a status shows for this error.
        feed_id: The feed that it is about, or None.
        transient: Whether the fault may pass by itself, so that a later try is worth it.
        retry_after: The seconds that are left of the wait that the server asked for; 0 if it asked for none.
    """

    code: ClassVar[str] = "feed_error"

    def __init__(
        self, message: str, feed_id: str | None = None, *, transient: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.feed_id = feed_id
        self.transient = transient
        self.retry_after = retry_after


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
    return kind(f"{what} needs feedkit's extra `{extra}`; in a clone of feedkit, run: pip install '.[{extra}]'")


def too_large(limit: int) -> FeedTooLarge:
    return FeedTooLarge(f"it is larger than {limit} bytes; raise `max_size` if that is expected")


def cancelled() -> DownloadCancelled:
    return DownloadCancelled("the download was cancelled; it can be started again")


def interrupted() -> DownloadInterrupted:
    return DownloadInterrupted("its manager was closed or its process died; start the download again", transient=True)


def still_running(feed_id: str) -> DownloadStillRunning:
    problem = "a download is running; wait for it, or cancel it"
    return DownloadStillRunning(f"feed {feed_id!r}: {problem}", feed_id, transient=True)


def nothing_stored(feed_id: str) -> UnknownFeed:
    return UnknownFeed(f"feed {feed_id!r}: nothing is stored under this id", feed_id)

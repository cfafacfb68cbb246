"""When to download, retry and back off. These are pure functions that get the time passed in, for any thread."""

from __future__ import annotations

import math
from typing import Literal

from feedkit import status
from feedkit.errors import FeedError, FeedNotChanged, NotReadyYet, SourceUnavailable
from feedkit.feed_state import Feed, Outcome, SourceCheck, Version
from feedkit.settings import schedule
from feedkit.settings.feed import Settings

Verdict = Literal["running", "due", "backoff", "cooldown", "paused"]

DEFAULT_COOLDOWN = 300
SHORT_WAIT = 30  # a longer Retry-After ends the download and becomes its back-off
LONGEST_RETRY_AFTER = 86400
# Accepted downloads wait out a passing fault on our side, such as a restart of the database or the broker.
LONGEST_FAULT = 30.0
FAULT_RETRY = 0.25  # seconds between tries meanwhile


def valid_check(feed: Feed, fingerprint: str, on_disk: bool) -> SourceCheck:
    """The feed's check record if it counts for these settings, or else one that has only its notes."""
    check = feed.check
    current = not check.version or (on_disk and feed.newest is not None and feed.newest.number == check.version)
    return check if current and check.fingerprint == fingerprint else SourceCheck(fingerprint, validators=check.notes)


def cooldown(settings: Settings) -> float:
    return DEFAULT_COOLDOWN if settings.cooldown is None else settings.cooldown


def due_at(check: SourceCheck, settings: Settings) -> float:
    """When the last successful check stops answering calls. 0 if there was none."""
    if not check.version:
        return 0
    scheduled_at, seconds = waits_after(check.began_at, settings)
    return max(scheduled_at, check.checked_at + seconds)


def waits_after(began_at: float, settings: Settings) -> tuple[float, float]:
    """After a check that began then: the schedule's next time, or 0, and the cooldown. Both must have passed."""
    if not settings.schedule:
        return 0, cooldown(settings)
    return schedule.next_time(settings.schedule, settings.timezone, began_at), settings.cooldown or 0


def decide(check: SourceCheck, *, running: bool, force: bool, due_at: float, now: float) -> Verdict:
    # The lower bounds make a clock that was set back end a wait instead of stretching it.
    if running:
        return "running"
    if force:
        return "due"
    if backing_off(check, now):
        return "backoff"
    if check.version and check.checked_at <= now < due_at:
        return "cooldown"
    return "due"


def backing_off(check: SourceCheck, now: float) -> bool:
    return check.failure is not None and check.failed_at <= now < check.retry_at


def stored_failure(check: SourceCheck, now: float) -> Outcome:
    """The answer to a call during a back-off: the last failure, with what is left of the server's Retry-After."""
    assert check.failure
    left = max(0, math.ceil(check.failed_at + check.failure.retry_after - now))
    return Outcome(check.failure.status, check.failure.transient, left)


def trusts_validators(transferred_at: float, *, force: bool, revalidate_after: float, now: float) -> bool:
    return not force and 0 <= now - transferred_at < revalidate_after


def retry_wait(error: FeedError, retries_used: int, jitter: float) -> float | None:
    """Seconds until the next try, or None if trying again is pointless. `jitter` is between 0 and 1."""
    if not error.transient or error.retry_after > SHORT_WAIT:
        return None
    if isinstance(error, NotReadyYet):  # three retries span a minute
        return max(error.retry_after, min(10 * (retries_used + 1), SHORT_WAIT) + jitter)
    return max(error.retry_after, 0.5 * 2.0 ** min(retries_used, 5) * (0.5 + jitter / 2))


def past_deadline(settings: Settings) -> SourceUnavailable:
    finding = f"{settings.location} took longer than {settings.deadline:g} s"
    return SourceUnavailable(finding, advice="raise `deadline` if it needs that long", setting="deadline")


def backoff(failures: int, cooldown: float, retry_after: float) -> float:
    doubled = min(cooldown, 60) * 2.0 ** min(failures - 1, 64)
    return max(min(doubled, max(cooldown, 3600)), min(retry_after, LONGEST_RETRY_AFTER))


def outcome(feed_id: str, check: SourceCheck, version: Version, settings: Settings, changed: bool) -> Outcome:
    """What a successful check comes to: `finished`, unless the content has been the same for too long."""
    if settings.stale_after is not None and check.checked_at - version.date > settings.stale_after:
        error = FeedNotChanged(
            f"unchanged since {status.date(version.date)}",
            advice="that is longer than `stale_after`, so ask the supplier whether the export still runs. "
            "`history=0` reads the stored version",
        )
        return Outcome.failed(feed_id, check.download_id, check.checked_at, error)
    return Outcome.finished(feed_id, check.download_id, check.checked_at, version, changed)

"""Says how a feed is doing, from its summary. Runs on the server's request thread.

A status tells only of the last download. Here a cancel changes nothing, and a feed is held as long as it has a hold.
"""

from __future__ import annotations

from feedkit import DownloadCancelled, FeedHeld, Summary
from feedkit._util import display
from feedkit.status import Failed, Status
from feedkit.web.causes import Cause, explain

# In the order of the list.
STATES = "failed", "held", "running", "queued", "paused", "not configured", "never fetched", "finished"


def state(feed: Summary) -> str:
    """One of STATES."""
    if feed["status"]["state"] == "in_progress" or feed["paused"]:
        return display.state(feed)
    if feed["hold"]:
        return "held"
    if last_failure(feed):
        return "failed"
    if not feed["configured"]:
        return "not configured"
    return "finished" if feed["newest"] else "never fetched"


def was_cancelled(status: Status) -> bool:
    return status["state"] == "failed" and status["error_code"] == DownloadCancelled.code


def last_failure(feed: Summary) -> Failed | None:
    """The status comes first, as it alone knows of bad settings and of a download whose process has died."""
    status = feed["status"]
    if status["state"] == "failed" and not was_cancelled(status):
        return status
    return display.lasting_failure(feed)


def cause_of(failure: Failed) -> Cause:
    return explain(failure["error_code"], failure["error"])


def failure_cause(feed: Summary) -> Cause | None:
    """Why the feed fails. None if it does not, or if the only reason is its hold."""
    failure, hold = last_failure(feed), feed["hold"]
    if not failure or (hold and failure["error"]["held"]):
        return None
    return cause_of(failure)


def hold_cause(feed: Summary) -> Cause | None:
    return explain(FeedHeld.code, feed["hold"]["error"]) if feed["hold"] else None

"""Fetches, pauses or resumes all the feeds that the list has found. Runs on the server's request thread."""

from __future__ import annotations

from collections import Counter

from werkzeug.exceptions import BadRequest

from feedkit import CacheError, DownloadManager, FeedError, Summary
from feedkit._util.display import counted
from feedkit.web.rendering import Visitor, api_address

MOST_FEEDS = 5000  # at once. Each takes a commit, and the request must end within a server's time-out.
DONE = {"download": "Fetching", "pause": "Paused", "resume": "Resumed"}


def act(manager: DownloadManager, visitor: Visitor, action: str, feed_ids: list[str]) -> str:
    """Returns what was done, in words. `authorize` is asked about each feed, as if its own button had been pressed."""
    if len(feed_ids) > MOST_FEEDS:
        raise BadRequest(f"at most {MOST_FEEDS:,} feeds are taken at once")
    options = {"force_download": "true"} if action == "download" else {}
    left_alone: Counter[str] = Counter()
    for feed in manager.list_feeds(feed_ids):
        is_allowed = visitor.may("POST", api_address(action, feed["feed_id"], **options))
        if reason := _do(manager, action, feed) if is_allowed else "not allowed with your login":
            left_alone[reason] += 1
    others = ", ".join(f"{count} {reason}" for reason, count in left_alone.items())
    done = f"{DONE[action]} {counted(len(feed_ids) - left_alone.total(), 'feed')}."
    return f"{done} Left alone: {others}." if others else done


def _do(manager: DownloadManager, action: str, feed: Summary) -> str | None:
    """Returns why it was not done."""
    if feed["paused"] != (action == "resume"):
        return "not paused" if action == "resume" else "paused already" if action == "pause" else "paused"
    if action == "download" and (not feed["configured"] or feed["status"]["state"] == "in_progress"):
        return "running already" if feed["configured"] else "not configured"
    try:
        if action == "download":
            manager.start_download(feed["feed_id"], force_download=True)
        else:
            (manager.pause if action == "pause" else manager.resume)(feed["feed_id"])
    except FeedError as error:
        if isinstance(error, CacheError) and error.feed_id is None:  # the others would fail too
            raise
        return f"with the error {error.code}"
    return None

"""Submits feeds for `feedkit sync`, and prints and counts their results.

Runs on the main thread, except for `Sweep._on_done`.
"""

from __future__ import annotations

import queue
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import attrs

from feedkit import CacheError, ConfigError, DownloadManager, Finished, Summary, UriMissing
from feedkit.cli import terminal

GATHER_SECONDS = 0.1  # results that come within this time are printed together


@attrs.frozen
class SweepResult:
    feed_id: str
    kind: str  # "new", "unchanged", "skipped", "paused" or "failed"
    summary: Summary | None  # None if the cache can't be read


class Sweep:
    """If it `is_quiet`, it prints only the errors that no feed's state records, since alerts tell the others."""

    def __init__(self, manager: DownloadManager, is_quiet: bool) -> None:
        self.manager, self.is_quiet = manager, is_quiet
        self._done: queue.Queue[tuple[str, Future[Finished]]] = queue.Queue()  # no SimpleQueue: see engine/inbox.py
        self._last_errors: dict[str, str] = {}
        self.pending: dict[str, str | None] = {}  # feed id -> the id of its last ended download when it was submitted
        self.counts: Counter[str] = Counter()
        self.exit_code = 0

    def submit(self, ids: list[str], force: bool) -> None:
        self.pending |= {feed_id: _last_download_id(summary) for feed_id, summary in self.summaries(ids).items()}
        for feed_id in ids:
            self.manager.submit(feed_id, force).add_done_callback(partial(self._on_done, feed_id))

    def _on_done(self, feed_id: str, future: Future[Finished]) -> None:
        """Pass a result to the main thread. Runs on whichever thread completes the future."""
        self._done.put((feed_id, future))

    def collect(self) -> list[SweepResult]:
        """Wait a moment for results, and then print and count them."""
        done: dict[str, Future[Finished]] = {}
        until = time.monotonic() + GATHER_SECONDS
        with suppress(queue.Empty):
            while len(done) < len(self.pending):
                done.update([self._done.get(timeout=max(0, until - time.monotonic()))])
        results, news, errors = [], [], []
        for feed_id, summary in self.summaries(list(done)).items():
            # A future does not say whether the source was contacted. A changed download id shows that it was.
            downloaded = self.pending.pop(feed_id) != _last_download_id(summary)
            error = done[feed_id].exception()
            if not error and (status := done[feed_id].result())["changed"]:
                kind = "new"
                news.append(f"{feed_id}: new version {status['version']}")
            elif summary and summary["paused"]:
                kind = "paused"
            elif error:
                kind = "failed"
                # --watch gets the same error again during a back-off, and from bad settings. Print it only once.
                asked_the_source = downloaded and not isinstance(error, ConfigError | UriMissing)
                if self.is_quiet and summary and summary["failures"]:
                    self.exit_code = max(self.exit_code, terminal.exit_code_for(error))
                elif asked_the_source or self._last_errors.get(feed_id) != str(error):
                    errors.append(error)
                self._last_errors[feed_id] = str(error)
            else:
                kind = "unchanged" if downloaded else "skipped"
            if not error:
                self._last_errors.pop(feed_id, None)
            self.counts[kind] += 1
            results.append(SweepResult(feed_id, kind, summary))
        if not self.is_quiet:
            terminal.say(*news)
        self.exit_code = max(self.exit_code, terminal.complain(*errors))
        return results

    def summaries(self, ids: list[str]) -> dict[str, Summary | None]:
        try:
            return {summary["feed_id"]: summary for summary in self.manager._listing().statuses(ids)} if ids else {}
        except CacheError:  # each future reports this error too, and --watch must keep running
            return dict.fromkeys(ids)


def _last_download_id(summary: Summary | None) -> str | None:
    """None if the feed has had no download, or one is running."""
    if summary and (summary["status"]["state"] == "finished" or summary["status"]["state"] == "failed"):
        return summary["status"]["download_id"]
    return None

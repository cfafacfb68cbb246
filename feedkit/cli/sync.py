"""Implements `feedkit sync`, which downloads the feeds that are due, once or with --watch until it is stopped.

Runs on the main thread, except for `_Sweep._on_done`.
"""

from __future__ import annotations

import math
import queue
import random
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NoReturn

from feedkit import CacheError, DownloadManager, FeedError, Finished, SourceUnavailable
from feedkit.cli import terminal
from feedkit.cli.bars import bars
from feedkit.cli.commands import open_manager

CHECKS_PER_SECOND = 200  # over all feeds; with more feeds, --watch checks each one less often
LIST_EVERY = 60  # seconds; a config server may gain and lose feeds


def sync(args: Namespace) -> int:
    named = list(dict.fromkeys(args.ids))
    with open_manager(args) as manager, bars(manager) as redraw:
        sweep = _Sweep(manager, redraw)
        if args.watch:
            sweep.watch(named, args.force)
        sweep.submit(named or manager.feed_ids(), args.force)
        while sweep.pending:
            sweep.collect()
    terminal.say(", ".join(f"{sweep.counts[kind]} {kind}" for kind in ("new", "unchanged", "skipped", "failed")))
    return sweep.exit_code


class _Sweep:
    """Submits feeds to the manager, and prints and counts their results."""

    def __init__(self, manager: DownloadManager, redraw: Callable[[int, int], None]) -> None:
        self._manager, self._redraw = manager, redraw
        self._done: queue.Queue[tuple[str, Future[Finished]]] = queue.Queue()  # no SimpleQueue: see engine/inbox.py
        self._last_errors: dict[str, str] = {}
        self.pending: dict[str, object] = {}  # feed id -> the id of its last ended download when it was submitted
        self.counts: Counter[str] = Counter()
        self.exit_code = 0

    def watch(self, ids: list[str], force: bool) -> NoReturn:
        """Submit the feeds again and again: `ids`, or all feeds if it is empty. `force` applies to the first round."""
        for feed_id in ids:
            with suppress(SourceUnavailable):  # the config server may come back, but a mistyped id stays wrong
                self._manager.status_download(feed_id)
        next_listing, due = math.inf if ids else 0.0, dict[str, float]()
        while True:
            now = time.monotonic()
            if now >= next_listing:
                next_listing = now + LIST_EVERY
                try:
                    ids = self._manager.feed_ids()
                except FeedError as error:
                    terminal.complain(error)
            ready = [one for one in ids if one not in self.pending and due.get(one, 0) <= now]
            self.submit(ready, force)
            force = force and not ready
            # The jitter spreads out the checks of feeds, and of machines, that started at the same time.
            due |= {one: now + random.uniform(0.5, 1.5) * max(1, len(ids) / CHECKS_PER_SECOND) for one in ready}
            self.collect()

    def submit(self, ids: list[str], force: bool) -> None:
        self.pending |= self._last_download_ids(ids)
        for feed_id in ids:
            self._manager.submit(feed_id, force).add_done_callback(partial(self._on_done, feed_id))

    def _on_done(self, feed_id: str, future: Future[Finished]) -> None:
        """Pass a result to the main thread. Runs on whichever thread completes the future."""
        self._done.put((feed_id, future))

    def collect(self) -> None:
        """Wait up to a tenth of a second for results, and then print and count them."""
        done: dict[str, Future[Finished]] = {}
        until = time.monotonic() + 0.1
        with suppress(queue.Empty):
            while len(done) < max(len(self.pending), 1):
                done.update([self._done.get(timeout=max(0, until - time.monotonic()))])
        news, errors = [], []
        for feed_id, last in self._last_download_ids(list(done)).items():
            downloaded = self.pending.pop(feed_id) != last
            if error := done[feed_id].exception():
                self.counts["failed"] += 1
                # During a back-off, --watch gets the same error at every check. Print it only once.
                if downloaded or self._last_errors.get(feed_id) != str(error):
                    errors.append(error)
                self._last_errors[feed_id] = str(error)
            elif (status := done[feed_id].result())["changed"]:
                self.counts["new"] += 1
                news.append(f"{feed_id}: new version {status['version']}")
            else:
                self.counts["unchanged" if downloaded else "skipped"] += 1
        terminal.say(*news)
        self.exit_code = max(self.exit_code, terminal.complain(*errors))
        self._redraw(self.counts.total(), len(self.pending))

    def _last_download_ids(self, ids: list[str]) -> dict[str, object]:
        """Return the id of each feed's last download, or a false value if it has none or one is running.

        A future does not say whether the source was contacted. A changed download id shows that it was.
        """
        try:
            statuses = [summary["status"] for summary in self._manager.list_feeds(ids)] if ids else []
        except CacheError:  # each future reports this error too, and --watch must keep running
            return dict.fromkeys(ids)
        return {one["feed_id"]: one["state"] != "in_progress" and one.get("download_id") for one in statuses}

"""`feedkit sync`: one sweep over the feeds, or with --watch an endless one."""

from __future__ import annotations

import queue
import random
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from feedkit import DownloadManager, FeedError, Finished, display
from feedkit.cli import terminal
from feedkit.cli.commands import configured

LOOKS_PER_SECOND = 200  # --watch asks less often about each feed as there are more
LIST_EVERY = 60


def sync(args: Namespace) -> int:
    with configured(args) as manager, _bars(manager) as redraw:
        sweep = _Sweep(manager, redraw)
        if args.watch:
            sweep.watch(args.ids, args.force)
        sweep.submit(list(dict.fromkeys(args.ids)) or manager.feed_ids(), args.force)
        while sweep.pending:
            sweep.collect()
    terminal.say(", ".join(f"{sweep.counts[kind]} {kind}" for kind in ("new", "unchanged", "skipped", "failed")))
    return sweep.exit_code


class _Sweep:
    def __init__(self, manager: DownloadManager, redraw: Callable[[int, int], None]) -> None:
        self._manager, self._redraw = manager, redraw
        self._done: queue.SimpleQueue[tuple[str, Future[Finished]]] = queue.SimpleQueue()
        self._complaints: dict[str, str] = {}
        self.pending: dict[str, object] = {}  # feed id -> its last ended download before we asked
        self.counts: Counter[str] = Counter()
        self.exit_code = 0

    def watch(self, named: list[str], force: bool) -> None:
        ids, listed, due = named or self._manager.feed_ids(), time.monotonic(), dict[str, float]()
        while True:
            now = time.monotonic()
            if not named and now - listed > LIST_EVERY:
                listed = now
                try:
                    ids = self._manager.feed_ids()
                except FeedError as error:
                    terminal.complain(error)
            ready = [one for one in dict.fromkeys(ids) if one not in self.pending and due.get(one, 0) <= now]
            self.submit(ready, force)
            force = False
            # The jitter spreads feeds that began together, and machines that did.
            due |= {one: now + random.uniform(0.5, 1.5) * max(1, len(ids) / LOOKS_PER_SECOND) for one in ready}
            self.collect()

    def submit(self, ids: list[str], force: bool) -> None:
        self.pending |= self._last_ended(ids)
        for feed_id in ids:
            future = self._manager.submit(feed_id, force)
            future.add_done_callback(lambda future, feed_id=feed_id: self._done.put((feed_id, future)))  # type: ignore[misc]

    def collect(self) -> None:
        done: dict[str, Future[Finished]] = {}
        until = time.monotonic() + 0.1
        with suppress(queue.Empty):
            while len(done) < max(len(self.pending), 1):
                done.update([self._done.get(timeout=max(0, until - time.monotonic()))])
        for feed_id, last in self._last_ended(list(done)).items():
            self._report(feed_id, done[feed_id], downloaded=self.pending.pop(feed_id) != last)
        self._redraw(self.counts.total(), len(self.pending))

    def _last_ended(self, ids: list[str]) -> dict[str, object]:
        statuses = [summary["status"] for summary in self._manager.list_feeds(ids)] if ids else []
        return {one["feed_id"]: one["state"] != "in_progress" and one.get("download_id") for one in statuses}

    def _report(self, feed_id: str, future: Future[Finished], downloaded: bool) -> None:
        try:
            status = future.result()
        except FeedError as error:
            self.counts["failed"] += 1
            if downloaded or self._complaints.get(feed_id) != str(error):  # --watch meets a back-off many times
                self.exit_code = max(self.exit_code, terminal.complain(error))
            self._complaints[feed_id] = str(error)
            return
        self.counts["new" if status["changed"] else "unchanged" if downloaded else "skipped"] += 1
        if status["changed"]:
            terminal.say(f"{feed_id}: new version {status['version']}")
            sys.stdout.flush()


@contextmanager
def _bars(manager: DownloadManager) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the numbers of finished and pending feeds."""
    if not (sys.stderr.isatty() and sys.stdout.isatty()):
        yield lambda finished, pending: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[amount]}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        overall, bars = progress.add_task("all feeds", amount=""), dict[str, TaskID]()

        def redraw(finished: int, pending: int) -> None:
            total = finished + pending
            progress.update(overall, completed=finished, total=total, amount=f"{pending} to go", visible=bool(pending))
            running = {status["feed_id"]: status for status in manager.list_running()}
            for feed_id in bars.keys() - running.keys():
                progress.remove_task(bars.pop(feed_id))
            for feed_id, status in running.items():
                if feed_id not in bars:
                    bars[feed_id] = progress.add_task(display.plain(feed_id)[:40], total=None, amount="")
                amount = display.progress(status)
                progress.update(bars[feed_id], completed=status["bytes"], total=status.get("size"), amount=amount)

        yield redraw

"""Executors run the attempts that the actor starts. This file has their protocol, and the one with worker threads.

The actor's thread calls every method. A worker thread runs one attempt, and reports its end to the inbox.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from feedkit import policy
from feedkit._util import descriptors
from feedkit._util.threads import ThreadPool
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.files.objects import Objects
from feedkit.cache.transitions import AttemptResult
from feedkit.download.attempt import DownloadAttempt
from feedkit.download.sources.http.client import Connections
from feedkit.engine.active import ActiveDownload
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import AttemptEnded


class Executor(Protocol):
    delegates: bool  # whether it sends this manager's downloads to other managers, which limit how many run
    poll_interval: float  # how often the actor reads the catalog while it has downloads, in seconds
    pools: list[ThreadPool]  # the engine starts and stops these

    def counts_for_host(self, download: ActiveDownload) -> bool:
        """Whether the scheduler holds the download to `per_host`. One that runs here needs a host slot in any case."""

    def start(self, download: ActiveDownload) -> None:
        """Begin an attempt. Its end arrives as an AttemptEnded, or, if it is delegated, in the catalog's log."""

    def hurry(self, download: ActiveDownload) -> None:
        """A delegated download has become urgent."""

    def stop(self, download: ActiveDownload) -> None:
        """End the attempt if there is one, without waiting for it, and forget the download."""

    def poll(self, catalog: Catalog) -> None:
        """Look after the delegated downloads."""

    def close(self) -> None: ...


# Makes an executor. The last argument marks its threads as that engine's.
NewExecutor = Callable[[Objects, Inbox, object], Executor]


class LocalExecutor:
    """Runs each attempt on a worker thread of this process."""

    delegates = False
    poll_interval = 0.1

    def __init__(self, objects: Objects, inbox: Inbox, engine: object) -> None:
        self._objects, self._inbox = objects, inbox
        self._connections = Connections()
        self._shortage = FaultTimer()  # of file descriptors
        # The scheduler limits the attempts. The pool has no limit, as a cancelled thread may stay stuck in DNS.
        self._workers = ThreadPool("worker", engine)
        self.pools = [self._workers]

    def counts_for_host(self, download: ActiveDownload) -> bool:
        return True

    def start(self, download: ActiveDownload) -> None:
        owner = download.claim.runner or download.claim.owner
        attempt = DownloadAttempt(download.decision, download.job, self._objects, owner, self._connections)
        self._workers.run(partial(self._work, download, attempt))

    def hurry(self, download: ActiveDownload) -> None:
        pass

    def stop(self, download: ActiveDownload) -> None:
        download.job.stop()

    def poll(self, catalog: Catalog) -> None:
        pass

    def close(self) -> None:
        self._connections.close()

    def _work(self, download: ActiveDownload, attempt: DownloadAttempt) -> None:
        """On a worker's thread."""
        result = attempt.run()
        if result.error and not result.staged and descriptors.are_to_blame(result.error):
            result = AttemptResult(error=descriptors.OutOfDescriptors(), blameless=True)
            self._inbox.report(AttemptEnded(download, attempt.job, result, self._shortage.note_failure()))
        else:
            self._shortage.note_success()
            self._inbox.report(AttemptEnded(download, attempt.job, result))


class FaultTimer:
    """Measures how long a passing fault on our side has lasted. An executor's threads share one."""

    def __init__(self) -> None:
        self._began = self._last_failure = self.last_success = -math.inf

    def note_success(self) -> None:
        self.last_success = time.monotonic()

    def note_failure(self) -> bool:
        """Returns whether the fault is still worth waiting out."""
        now = time.monotonic()
        is_new_fault = self.last_success > self._last_failure or now - self._last_failure > policy.LONGEST_FAULT
        if is_new_fault:
            self._began = now
        self._last_failure = now
        return now - self._began < policy.LONGEST_FAULT

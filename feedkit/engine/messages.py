"""What the actor is told, and what it keeps about a download."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

import attrs

from feedkit.cache.transitions import Decision, Order, Result
from feedkit.download.job import Job
from feedkit.feed_state import Claim
from feedkit.status import Final

Callback = Callable[[Final], object]


@attrs.define(eq=False)
class Request:
    """A call that may need a download.

    `answer` gets the ACK for "start", the finished status for "get" and "submit", and for "adopt", which
    is a Celery worker's call, whether to try again later.
    """

    kind: Literal["start", "get", "submit", "adopt"]
    order: Order
    answer: Future[Any]
    callback: Callback | None = None
    uri: str | None = None
    download_id: str = ""  # the one to adopt
    started: bool = False  # it began the download that it waits for
    counted: bool = False  # by the inbox

    @property
    def feed_id(self) -> str:
        return self.order.feed_id

    @property
    def urgent(self) -> bool:
        return self.kind == "get"


@attrs.define(eq=False)
class Cancel:
    feed_id: str
    answer: Future[bool]
    counted: bool = False


@attrs.define(eq=False)
class Watch:
    """A claimed download that this manager runs, or, without a job, only waits for."""

    order: Order
    decision: Decision
    claim: Claim
    job: Job | None = None
    uri: str | None = None
    joined: list[Request] = attrs.Factory(list)  # they share its outcome
    behind: list[Request] = attrs.Factory(list)  # they decide again after it
    urgent: bool = False
    spent: float = 0  # seconds used of its deadline, until `since`
    since: float = 0
    published: object = None  # the counters as other processes last saw them

    @property
    def sent_away(self) -> bool:
        """Whether its job is to run on a Celery worker, and not here."""
        return self.claim.remote and not self.claim.runner

    def counters(self) -> object:
        return self.job and (self.job.bytes, self.job.size, self.job.queued)


@attrs.define(eq=False)
class Report:
    """A try has ended."""

    watch: Watch
    result: Result

    @property
    def feed_id(self) -> str:
        return self.watch.order.feed_id


Command = Request | Cancel | Report

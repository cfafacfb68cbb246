"""All that the actor can be told, one class each.

A caller's thread makes a Call, and a worker's thread an AttemptEnded. Once sent, a message belongs to the actor.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import attrs

from feedkit._util.future import InterruptSafeFuture
from feedkit.cache.decisions import Decision, FetchSpec
from feedkit.cache.files.staging import Staged
from feedkit.cache.transitions import AttemptResult, Transitions
from feedkit.download.job import Job
from feedkit.engine.active import ActiveDownload
from feedkit.errors import FeedError
from feedkit.feed_state import Claim
from feedkit.notify.delivery import Receiver
from feedkit.status import Callback


@attrs.define(eq=False)
class Call:
    """A command whose sender waits for `answer`. If the command fails, `answer` gets the error."""

    feed_id: str
    answer: Future[Any] = attrs.field(factory=InterruptSafeFuture, kw_only=True)
    made_at: float = attrs.field(factory=time.monotonic, init=False)


@attrs.define(eq=False)
class Fetch(Call):
    """A call that needs a download if the feed is due."""

    spec: FetchSpec
    callback: Callback | None
    began_download: bool = attrs.field(default=False, init=False)  # it did not just join the one that it waits for


@attrs.define(eq=False)
class Start(Fetch):
    """From `start_download`. The answer is the ACK, and the callback gets the final status."""

    webhooks: tuple[Receiver, ...]  # the URLs that get the final status
    acknowledged_id: str | None = attrs.field(default=None, init=False)  # the download's id, once the ACK is given


@attrs.define(eq=False)
class CarryOn(Start):
    """Run a download that an exiting server worker has handed over. The answer is an ACK, or None if it is not ours."""

    handed_over: Claim


@attrs.define(eq=False)
class Get(Fetch):
    """From `get_feed`, so its download goes to the front of the queue. The answer is the finished status."""


@attrs.define(eq=False)
class Submit(Fetch):
    """From `submit`. All other commands overtake it. The answer is the finished status."""


@attrs.define(eq=False)
class Adopt(Call):
    """Run a download that another manager has claimed and delegated. The answer is whether to ask again later.

    `take_claim` gets the transaction and this manager's name as an owner. It returns the decision to run the download,
    or else the answer.
    """

    take_claim: Callable[[Transitions, str], Decision | bool]


@attrs.define(eq=False)
class Cancel(Call):
    """From `cancel_download`. The answer is whether a download was running."""


@attrs.define(eq=False)
class FailToStart(Call):
    """Record that a call could not get the feed's settings. The answer is that error."""

    error: FeedError
    targets: Mapping[bytes, str]  # as in FetchSpec


@attrs.define(eq=False)
class Publish(Call):
    """A call that publishes a stored file. The answer is the finished status."""

    targets: Mapping[bytes, str]  # as in FetchSpec
    callback: Callback | None


@attrs.define(eq=False)
class Accept(Publish):
    """From `accept`."""

    checksum: str | None


@attrs.define(eq=False)
class Rollback(Publish):
    """From `rollback`."""

    number: int  # of the version to go back to
    newest: str | None  # the id that the newest version must have
    staged: Staged  # that version's bytes, as its file may be packed


@attrs.define(eq=False)
class Pause(Call):
    """From `pause`. The answer is None."""


@attrs.define(eq=False)
class Resume(Call):
    """From `resume`. The answer is None."""


@attrs.define(eq=False)
class Forget(Call):
    """From `forget`. The answer is None."""


@attrs.frozen(eq=False)
class RunCallback:
    """Run a future's done-callback on a callback thread."""

    function: Callable[[], object]


@attrs.frozen(eq=False)
class AttemptEnded:
    """From an executor: one attempt at the download is over. The actor retries it or finishes it."""

    download: ActiveDownload
    job: Job  # tells it from the download's other attempts
    result: AttemptResult
    passing_fault: bool = False  # it failed on our side, for a cause that is still worth waiting out


@attrs.frozen(eq=False)
class Finish:
    """From the actor to itself: commit the download's last result."""

    download: ActiveDownload
    result: AttemptResult

    @property
    def feed_id(self) -> str:
        return self.download.feed_id


Message = Call | RunCallback | AttemptEnded  # what arrives in the inbox
Command = Call | Finish  # what needs a write transaction

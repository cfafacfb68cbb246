"""What the actor keeps about a download that it runs or waits for. Only the actor's thread changes it."""

from __future__ import annotations

import enum
import math
import time

import attrs

from feedkit.cache.decisions import Decision, FetchSpec
from feedkit.download.job import Job
from feedkit.feed_state import Claim


class State(enum.Enum):
    """The table at the top of actor.py explains them."""

    QUEUED = enum.auto()
    RUNNING = enum.auto()
    DELEGATED = enum.auto()
    ENDING = enum.auto()
    WATCHING = enum.auto()


@attrs.define(eq=False)
class ActiveDownload:
    """A claimed download. Times are from `time.monotonic`."""

    decision: Decision
    claim: Claim
    state: State
    job: Job  # its counters and its cancel token, which its worker shares
    urgent: bool = False  # a blocking call waits for it
    accepted_at: float = attrs.Factory(time.monotonic)
    not_before: float = 0  # when its next attempt may start
    attempt_began: float = 0
    seconds_used: float = 0  # of its deadline, by earlier attempts and the waits after them
    measured_from: tuple[float, int] = (0, 0)  # the time and the bytes from which its speed is being measured
    gave_way: bool = False  # it was sent to the back of the queue for being slow
    blocked_since: float = math.inf  # since when it has waited for an earlier download's `validate`
    stored_counters: object = None  # as other processes last saw them

    @property
    def spec(self) -> FetchSpec:
        return self.decision.spec

    @property
    def feed_id(self) -> str:
        return self.decision.spec.feed_id

    @property
    def runs_elsewhere(self) -> bool:
        """Whether its attempts are for another manager to make."""
        return self.claim.remote and not self.claim.runner

    def counters(self) -> tuple[int, int | None, bool]:
        return self.job.bytes, self.job.size, self.job.queued

    def past_deadline(self, now: float) -> bool:
        return self.seconds_used + now - self.attempt_began > self.spec.settings.deadline

"""The commands that wait for the actor's next write transaction. Only the actor's thread uses it."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable

from feedkit.engine.messages import Call, Cancel, Command, Finish, Forget, Pause, Publish, Resume, Submit

BATCH = 256  # the most submits in one transaction, and the most other commands
WORTH_A_COMMIT = 48  # commands that could wait. A longer transaction would keep the GIL from the workers.
SMALL_BATCH = 64  # the most submits in one transaction, while as many downloads already wait for a worker
SMALL_BATCH_EVERY = 0.04  # seconds


class Backlog:
    """Other commands overtake submits, so that a blocking call does not wait behind a sweep's thousands.

    Once the workers have enough to do, the rest of those thousands are taken in small batches, with breaks. Claiming
    them all at once would keep the GIL from the workers, and the write lock from other processes.
    """

    def __init__(self, count_waiting_for_a_worker: Callable[[], int]) -> None:
        self._count_waiting_for_a_worker = count_waiting_for_a_worker
        self._first: deque[Command] = deque()
        self._submits: deque[Submit] = deque()
        self._commit_at_once = False  # a command other than a submit should not wait
        self._next_small_batch_at = 0.0

    @property
    def due_at(self) -> float:
        """When the next transaction should begin, as `time.monotonic` counts."""
        if self._commit_at_once:
            return 0
        if not self._submits:
            return math.inf
        return self._next_small_batch_at if self._workers_have_enough() else 0

    def __bool__(self) -> bool:
        return bool(self._first or self._submits)

    def add(self, command: Command, *, can_wait: bool = False) -> None:
        """A command that `can_wait` makes no transaction due, until there are enough of them."""
        if isinstance(command, Submit):
            self._submits.append(command)
        else:
            if isinstance(command, Cancel | Publish | Pause | Resume | Forget):  # after their own feed's submits
                self._first += [one for one in self._submits if one.feed_id == command.feed_id]
                self._submits = deque(one for one in self._submits if one.feed_id != command.feed_id)
            self._first.append(command)
            self._commit_at_once |= not can_wait or len(self._first) >= WORTH_A_COMMIT

    def take(self) -> list[Command]:
        """Submits have their own share, or a sweep's results would crowd them out and leave the workers idle."""
        earlier_submits_wait = any(isinstance(command, Submit) for command in self._first)  # as after `put_back`
        batch: list[Command] = [self._first.popleft() for _ in range(min(BATCH, len(self._first)))]
        if not earlier_submits_wait:
            most = SMALL_BATCH if self._workers_have_enough() else BATCH
            batch += [self._submits.popleft() for _ in range(min(most, len(self._submits)))]
        self._commit_at_once = bool(self._first)
        self._next_small_batch_at = time.monotonic() + SMALL_BATCH_EVERY if self._submits else 0
        return batch

    def take_all(self) -> list[Command]:
        commands = [*self._first, *self._submits]
        self._first, self._submits, self._commit_at_once = deque(), deque(), False
        return commands

    def put_back(self, batch: list[Command]) -> None:
        self._first.extendleft(reversed(batch))
        self._commit_at_once = bool(self._first)

    def take_calls_since(self, since: float) -> list[Call]:
        """Remove the calls that were made after this time."""
        commands = [*self._first, *self._submits]
        calls = [command for command in commands if isinstance(command, Call) and command.made_at > since]
        if taken := set(calls):
            self._first = deque(command for command in self._first if command not in taken)
            self._submits = deque(command for command in self._submits if command not in taken)
            self._commit_at_once = bool(self._first)
        return calls

    def finishes(self) -> list[Finish]:
        return [command for command in self._first if isinstance(command, Finish)]

    def _workers_have_enough(self) -> bool:
        return self._count_waiting_for_a_worker() >= SMALL_BATCH

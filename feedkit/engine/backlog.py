"""The commands that wait for the actor's next write transaction. Only the actor's thread uses it."""

from __future__ import annotations

from collections import deque

from feedkit.engine.messages import Call, Cancel, Command, Finish, Forget, Pause, Publish, Resume, Submit

BATCH = 256  # the most submits in one transaction, and the most other commands
WORTH_A_COMMIT = 48  # commands that could wait. A longer transaction would keep the GIL from the workers.


class Backlog:
    """Other commands overtake submits, so that a blocking call does not wait behind a sweep's thousands."""

    def __init__(self) -> None:
        self._first: deque[Command] = deque()
        self._submits: deque[Submit] = deque()
        self.due = False  # a transaction should begin now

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
        self.due |= not can_wait or len(self._first) >= WORTH_A_COMMIT

    def take(self) -> list[Command]:
        """Submits have their own share, or a sweep's results would crowd them out and leave the workers idle."""
        earlier_submits_wait = any(isinstance(command, Submit) for command in self._first)  # as after `put_back`
        batch: list[Command] = [self._first.popleft() for _ in range(min(BATCH, len(self._first)))]
        if not earlier_submits_wait:
            batch += [self._submits.popleft() for _ in range(min(BATCH, len(self._submits)))]
        self.due = bool(self)
        return batch

    def take_all(self) -> list[Command]:
        commands = [*self._first, *self._submits]
        self._first, self._submits, self.due = deque(), deque(), False
        return commands

    def put_back(self, batch: list[Command]) -> None:
        self._first.extendleft(reversed(batch))
        self.due = bool(self)

    def take_calls_since(self, since: float) -> list[Call]:
        """Remove the calls that were made after this time."""
        commands = [*self._first, *self._submits]
        calls = [command for command in commands if isinstance(command, Call) and command.made_at > since]
        if taken := set(calls):
            self._first = deque(command for command in self._first if command not in taken)
            self._submits = deque(command for command in self._submits if command not in taken)
            self.due = bool(self)
        return calls

    def finishes(self) -> list[Finish]:
        return [command for command in self._first if isinstance(command, Finish)]

"""Applies a batch of commands inside one write transaction, on the commit thread.

It changes only the catalog, and returns what happened as data. The actor acts on that after the commit.
"""

from __future__ import annotations

import attrs

from feedkit.cache import operations
from feedkit.cache.decisions import Decision
from feedkit.cache.transitions import Transitions
from feedkit.engine.messages import (
    Accept,
    Adopt,
    Call,
    Cancel,
    CarryOn,
    Command,
    FailToStart,
    Fetch,
    Finish,
    Forget,
    Get,
    Pause,
    Resume,
    Rollback,
)
from feedkit.errors import FeedError
from feedkit.feed_state import Ending, Outcome

CallResult = Decision | Outcome | FeedError | bool | None


@attrs.frozen
class ManagerFacts:
    """What the transitions need to know of the manager that applies the batch."""

    owner: str  # its name in claims
    delegates: bool  # its downloads run in other managers
    budget: int | None  # its `max_cache_size`


@attrs.frozen
class Applied:
    """What a call came to: a Decision to act on, or else its answer."""

    call: Call
    result: CallResult


def apply_batch(transitions: Transitions, batch: list[Command], manager: ManagerFacts) -> list[Applied | Ending]:
    """A call that fails gets its error as its result, and the others go on."""
    events: list[Applied | Ending] = [*transitions.take_endings()]
    transitions.catalog.load(command.feed_id for command in batch)
    transitions.catalog.positions.load(one.feed_id for one in batch if isinstance(one, Finish) and one.result.staged)
    for command in batch:
        if isinstance(command, Finish):
            download = command.download
            transitions.finish(download.spec, download.claim, command.result, download.job.bytes, manager.budget)
            events += transitions.take_endings()
            continue
        try:
            result = _apply(transitions, command, manager)
        except FeedError as error:
            result = error.with_traceback(None)
        except OSError as error:
            result = transitions.objects.folder.error(error)
            if result.transient:  # the whole transaction is tried again
                raise
        events += [*transitions.take_endings(), Applied(command, result)]
    return events


def needs_sync(batch: list[Command]) -> bool:
    """Whether the commit must survive a power cut. New claims need not: a power cut ends their owner anyway."""
    return not all(isinstance(command, Fetch | Adopt | FailToStart) for command in batch)


def _apply(transitions: Transitions, call: Call, manager: ManagerFacts) -> CallResult:
    match call:
        case CarryOn():
            return transitions.carry_on(call.spec, call.handed_over, manager.owner, remote=manager.delegates)
        case Fetch():
            return transitions.begin(call.spec, manager.owner, urgent=isinstance(call, Get), remote=manager.delegates)
        case Adopt():
            return call.take_claim(transitions, manager.owner)
        case Cancel():
            return transitions.cancel(call.feed_id)
        case FailToStart():
            transitions.fail_to_start(call.feed_id, call.error, call.targets)
            return call.error
        case Accept():
            return operations.accept(transitions, call.feed_id, call.checksum, call.targets, manager.budget)
        case Rollback():
            return operations.rollback(
                transitions,
                call.feed_id,
                call.number,
                call.newest,
                call.staged,
                manager.owner,
                call.targets,
                manager.budget,
            )
        case Pause():
            operations.pause(transitions, call.feed_id)
        case Resume():
            operations.resume(transitions, call.feed_id)
        case Forget():
            operations.forget(transitions, call.feed_id)
        case _:
            raise TypeError(call)
    return None

"""Runs the actor's write transactions on a second thread, so that no worker idles while one waits for the disk.

The actor's thread calls it, for one transaction at a time.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from functools import partial

import attrs

from feedkit import errors
from feedkit._util import descriptors
from feedkit._util.threads import ThreadPool
from feedkit.cache.catalog import alerts
from feedkit.cache.owner import Owner
from feedkit.cache.transitions import Transitions
from feedkit.engine.batch import Applied, ManagerFacts, apply_batch, needs_sync
from feedkit.engine.inbox import Inbox
from feedkit.engine.messages import Command
from feedkit.engine.packer import Packer
from feedkit.feed_state import Ending

REGISTER_EVERY = 3600  # seconds after which a manager renews its receivers of alerts in the catalog


@attrs.define
class Committed:
    """What a transaction came to."""

    events: list[Applied | Ending] = attrs.Factory(list)  # in order, with the endings that other managers have logged
    pauses: dict[str, float] = attrs.Factory(dict)  # the seconds left, by host
    posted_messages: bool = False


class Committer:
    def __init__(
        self,
        owner: Owner,
        inbox: Inbox,
        packer: Packer,
        alerted: Mapping[bytes, bool],
        delegates: bool,
        budget: int | None,
        engine: object,
    ) -> None:
        self._owner, self._inbox, self._delegates, self._budget = owner, inbox, delegates, budget
        self._packer, self._alerted = packer, alerted
        self._registered_at = -math.inf
        self.thread = ThreadPool("commit", engine, 1)

    def start(self, commands: list[Command], active_ids: Collection[str]) -> Future[Committed]:
        """Begin to commit. The actor is woken when the future is done, and must leave `active_ids` alone until then."""
        future = Future[Committed]()
        self.thread.run(partial(self._resolve, future, partial(self._commit, commands, active_ids)))
        return future

    # On the commit thread

    def _resolve(self, future: Future[Committed], commit: Callable[[], Committed]) -> None:
        try:
            future.set_result(commit())
        except BaseException as error:
            future.set_exception(error)
        self._inbox.wake()

    def _commit(self, commands: list[Command], active_ids: Collection[str]) -> Committed:
        if descriptors.none_left():  # a download that we accepted now could not begin
            raise descriptors.OutOfDescriptors
        owner, committed = self._owner, Committed()

        registers = self._alerted and (not owner.name or time.monotonic() - self._registered_at > REGISTER_EVERY)

        def work(transitions: Transitions) -> list[Applied | Ending]:
            if registers:
                alerts.register(transitions.catalog, self._alerted)
            if owner.commit_in_doubt:  # it may have made claims that no download of ours knows of
                for feed in transitions.catalog.claimed_by(owner.name):
                    if feed.feed_id not in active_ids:
                        transitions.abort(feed, errors.interrupted())
            events = apply_batch(transitions, commands, ManagerFacts(owner.name, self._delegates, self._budget))
            committed.pauses = transitions.catalog.host_pauses.seconds_left()
            committed.posted_messages = bool(transitions.messages)
            return events

        if not active_ids:
            owner.skip_endings()
        committed.events = owner.commit(work, durable=needs_sync(commands))
        if registers:
            self._registered_at = time.monotonic()
        self._packer.wake()
        return committed

"""Passes accepted downloads from a web server's worker that exits to the next one.

A server replaces its workers at will, and serves nothing in a worker's place until that has exited. So such a worker
does not wait for its downloads, as a script does. It marks their claims as handed over (cache/owner.py), and the next
server worker with the same settings carries them on, under the same download id. That runs on the caller's thread.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from functools import partial

from feedkit.cache.decisions import FetchSpec
from feedkit.cache.outbox import ON_ACK, ON_VERSION
from feedkit.cache.store import Store
from feedkit.engine.messages import CarryOn
from feedkit.errors import FeedError
from feedkit.feed_state import HANDED_OVER, Claim
from feedkit.settings.feed import Settings
from feedkit.status import Callback, Final

log = logging.getLogger("feedkit")


def in_server_worker() -> bool:
    """Whether this process serves requests for gunicorn, uWSGI or mod_wsgi. A process that it starts does not."""
    under_gunicorn = "gunicorn.arbiter" in sys.modules and os.getenv("SERVER_SOFTWARE", "").startswith("gunicorn")
    under_uwsgi = hasattr(sys.modules.get("uwsgi"), "worker_id")
    under_mod_wsgi = hasattr(sys.modules.get("mod_wsgi"), "process_group")
    return (under_gunicorn or under_uwsgi or under_mod_wsgi) and not in_multiprocessing_child()


def in_multiprocessing_child() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.parent_process())


class HandedOverDownloads:
    """Safe from any thread."""

    def __init__(self, store: Store, settings_of: Callable[[str], Settings], callback: Callback | None) -> None:
        self._store, self._settings_of, self._callback = store, settings_of, callback
        self._not_ours: set[str] = set()  # the ids of downloads whose settings this manager does not have

    def carry_on(self, send: Callable[[CarryOn], None]) -> None:
        """Take over those that wait. A failure here must not fail the call that gave us the occasion."""
        try:
            feeds = self._store.read(lambda catalog: catalog.claimed_by(HANDED_OVER))
            claims = {feed.feed_id: feed.claim for feed in feeds if feed.claim}
            self._not_ours &= {claim.download_id for claim in claims.values()}
            calls = [call for feed_id, claim in claims.items() if (call := self._command(feed_id, claim))]
            for call in calls:
                send(call)
            self._not_ours |= {call.download_id for call in calls if not call.answer.result()}
        except (FeedError, RuntimeError) as error:
            log.debug("could not carry on the downloads that were handed over: %s", error)

    def _command(self, feed_id: str, claim: Claim) -> CarryOn | None:
        if claim.download_id in self._not_ours:
            return None
        try:
            settings = self._settings_of(feed_id)
        except FeedError as error:
            if not error.transient:
                self._not_ours.add(claim.download_id)
            return None
        callback = self._callback and partial(_tell_on, claim.hand_over, self._callback)
        spec = FetchSpec(feed_id, settings, claim.forced, hand_over=claim.hand_over)
        return CarryOn(feed_id, spec, callback, (), claim.download_id)


def _tell_on(occasion: str, callback: Callback, final: Final) -> None:
    """Call the manager's callback if the call that began the download would have."""
    if occasion == ON_ACK or (occasion == ON_VERSION and final.get("changed")):
        callback(final)

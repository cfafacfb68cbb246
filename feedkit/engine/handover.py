"""Passes accepted downloads from a web server's worker that exits to the next one.

A server replaces its workers at will, and serves nothing in a worker's place until that has exited. So such a worker
does not wait for its downloads, as a script does. It leaves a file that says so (`Store.hand_over`), and the next
server worker with the same settings carries them on, under the same download id. That runs on the caller's thread.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from functools import partial

from feedkit.cache.catalog.outbox import ON_ACK, ON_NOTHING, ON_VERSION
from feedkit.cache.decisions import FetchSpec
from feedkit.cache.store import Store
from feedkit.engine.messages import CarryOn
from feedkit.errors import FeedError
from feedkit.feed_state import Claim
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


def occasion_after_ack(own_callback: object) -> str:
    """The `callback_occasion` of a `start_download` that was given this `callback`."""
    if own_callback is None:
        return ON_ACK
    if callable(own_callback):
        return ""  # it exists only in this process, so the download can't be handed over
    return ON_NOTHING  # a URL, which takes the place of the manager's callback


class HandedOverDownloads:
    """Safe from any thread."""

    def __init__(self, store: Store, settings_of: Callable[[str], Settings], callback: Callback | None) -> None:
        self._store, self._settings_of, self._callback = store, settings_of, callback
        self._not_ours: set[tuple[str, str]] = set()  # the downloads for which this manager has other settings

    def carry_on(self, send: Callable[[CarryOn], None]) -> None:
        """Run those that wait. This happens at the start of some other call, which a failure here must not fail."""
        try:
            feeds = self._store.handed_over()
            claims = {feed.feed_id: feed.claim for feed in feeds if feed.claim}
            self._not_ours &= set(map(_key, claims.values()))
            calls = [call for feed_id, claim in claims.items() if (call := self._command(feed_id, claim))]
            for call in calls:
                send(call)
            self._not_ours |= {_key(call.handed_over) for call in calls if not call.answer.result()}
        except (FeedError, RuntimeError) as error:
            log.debug("could not carry on the downloads that were handed over: %s", error)

    def _command(self, feed_id: str, claim: Claim) -> CarryOn | None:
        if _key(claim) in self._not_ours:
            return None
        try:
            settings = self._settings_of(feed_id)
        except FeedError as error:
            if not error.transient:
                self._not_ours.add(_key(claim))
            return None
        callback = self._callback and partial(_call_back_if_due, claim.callback_occasion, self._callback)
        spec = FetchSpec(feed_id, settings, claim.forced, callback_occasion=claim.callback_occasion)
        return CarryOn(feed_id, spec, callback, (), claim)


def _key(claim: Claim) -> tuple[str, str]:
    return claim.download_id, claim.owner


def _call_back_if_due(occasion: str, callback: Callback, final: Final) -> None:
    """Call the manager's callback if the call that began the download would have."""
    if occasion == ON_ACK or (occasion == ON_VERSION and final.get("changed")):
        callback(final)

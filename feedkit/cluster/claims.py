"""How a Celery worker takes over a claim that a caller's manager has made.

The commit thread of the worker's manager runs these functions, as the `take_claim` of an Adopt command.
"""

from __future__ import annotations

from attrs import evolve

from feedkit.cache.decisions import Decision, FetchSpec, decide
from feedkit.cache.transitions import Transitions
from feedkit.errors import ConfigError, FeedError
from feedkit.feed_state import Feed


def adopt(spec: FetchSpec, download_id: str, per_host: int, transitions: Transitions, runner: str) -> Decision | bool:
    """Become the download's runner. If that can't be, returns whether to try again later."""
    catalog = transitions.catalog
    feed = _if_waiting_for_a_runner(transitions, spec.feed_id, download_id)
    if not (feed and (claim := feed.claim)):
        return False
    decision = decide(catalog, transitions.objects, evolve(spec, force=claim.forced))
    if decision.last_check.fingerprint != claim.fingerprint:
        problem = "the worker has other settings for it than the caller; give both one config"
        transitions.abort(feed, ConfigError(problem))
        return False
    on_this_host = catalog.running(claim.host) if claim.host else []
    if sum(1 for other in on_this_host if other.claim and catalog.alive(other.claim.runner)) >= per_host:
        return True
    if claim.runner:
        transitions.found_dead_owner = True
    transitions.set_claim(feed, evolve(claim, runner=runner, queued=False, wanted=False, bytes=0))
    return evolve(decision, spec=spec, verdict="due", claim=feed.claim)


def reject(feed_id: str, download_id: str, error: FeedError, transitions: Transitions, runner: str) -> bool:
    """End the download, because the worker can't get the feed's settings. There is no need to try again."""
    if feed := _if_waiting_for_a_runner(transitions, feed_id, download_id):
        transitions.abort(feed, error.replace(finding=f"on the worker, {error.finding}"))
    return False


def _if_waiting_for_a_runner(transitions: Transitions, feed_id: str, download_id: str) -> Feed | None:
    """None if that download has ended, or a living worker already runs it."""
    feed = transitions.catalog.feed(feed_id)
    is_current = feed.claim and feed.claim.download_id == download_id
    return feed if feed.claim and is_current and not transitions.catalog.alive(feed.claim.runner) else None

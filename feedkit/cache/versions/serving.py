"""Opens the version that answers a call of `get_feed`. It runs on the caller's thread, and only reads."""

from __future__ import annotations

from contextlib import suppress

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.decisions import Decision, FetchSpec, decide, newest_from_same_settings, row_is_outdated
from feedkit.cache.store import Store
from feedkit.cache.versions.streams import FeedStream, open_content, open_version
from feedkit.errors import VersionNotFound
from feedkit.status import Finished


def open_unless_due(store: Store, spec: FetchSpec) -> FeedStream | None:
    """Answer without the actor. None if the feed needs a download, or its row a change."""

    def read(catalog: Catalog) -> tuple[Decision, bool]:
        decision = decide(catalog, store.objects, spec)
        return decision, row_is_outdated(catalog.feed(spec.feed_id), decision)

    decision, outdated = store.read(read, shares_feeds=True)  # a web app asks for the same few feeds again and again
    if outdated or not decision.outcome:
        return None
    if error := decision.outcome.error():
        raise error
    assert decision.newest
    return open_content(store, decision.newest.content, decision.newest.entry(spec.feed_id))


def open_result(store: Store, spec: FetchSpec, finished: Finished) -> FeedStream | None:
    """Open a download's version. If that is pruned already, a newer one from the same settings does as well."""
    with suppress(VersionNotFound):
        return open_version(store, spec.feed_id, finished["version"])
    newest = store.read(lambda catalog: newest_from_same_settings(catalog, spec))
    return open_content(store, newest.content, newest.entry(spec.feed_id)) if newest else None

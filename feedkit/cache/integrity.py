"""Looks for damage in a cache, for `FeedCache.check`. It only reads, on the caller's thread."""

from __future__ import annotations

import io
import os

import attrs

from feedkit.cache.catalog import Catalog, damaged
from feedkit.cache.files.folder import names
from feedkit.cache.files.objects import md5_of
from feedkit.cache.store import Store
from feedkit.feed_state import Content


@attrs.frozen
class Inventory:
    """What one snapshot of the catalog says should be on disk."""

    uses: dict[Content, list[str]]  # each file, with the names of the versions that use it
    known_objects: set[str]  # those files, and the ones in the trash
    damaged_feeds: list[str]


def problems(store: Store) -> list[str]:
    """A sentence for each problem. What is pruned or published meanwhile is not taken for one."""
    found, before = store.read(lambda catalog: (catalog.problems(), _inventory(catalog)))
    suspects = [content for content in before.uses if _fault(store, content)]
    try:
        strays = set(names(store.folder.objects)) - before.known_objects
        if names(store.folder.work):  # a publish may be under way, or a sweep is yet to come
            strays.clear()
    except OSError as error:
        raise store.folder.error(error) from error

    after = store.read(_inventory)
    found += [str(damaged(feed_id)) for feed_id in after.damaged_feeds]
    for content in suspects:
        if fault := _fault(store, content):
            found += [f"{use}: objects/{content.name} {fault}" for use in after.uses.get(content, [])]
    strays = {name for name in strays - after.known_objects if os.path.exists(store.objects.path(name))}
    return found + [f"objects/{name!r} belongs to no version" for name in sorted(strays)]


def _inventory(catalog: Catalog) -> Inventory:
    uses: dict[Content, list[str]] = {}
    damaged_feeds = set()
    for feed_id, version in catalog.all_versions():
        if version:
            uses.setdefault(version.content, []).append(f"feed {feed_id!r} v{version.number}")
        else:
            damaged_feeds.add(feed_id)
    for feed in catalog.all_feeds():
        if feed.damaged:
            damaged_feeds.add(feed.feed_id)
        if feed.held:
            uses.setdefault(feed.held.content, []).append(f"feed {feed.feed_id!r}, held")
    return Inventory(uses, catalog.known_objects(), sorted(damaged_feeds))


def _fault(store: Store, content: Content) -> str:
    try:
        with io.FileIO(store.objects.path(content.name)) as file:
            return "" if md5_of(file.fileno()) == content.checksum else "is damaged"
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"

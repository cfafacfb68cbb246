"""Looks for damage in a cache, and removes the files that no row names. It runs on the caller's thread."""

from __future__ import annotations

import io
import os

import attrs

from feedkit.cache.catalog.feeds import Catalog, damaged
from feedkit.cache.db import sqlite
from feedkit.cache.files import journal
from feedkit.cache.files.folder import names, remove
from feedkit.cache.files.objects import md5_of
from feedkit.cache.store import Store
from feedkit.cache.transitions import Transitions
from feedkit.errors import CacheError
from feedkit.feed_state import Content

STRAY = "belongs to no version"


@attrs.frozen
class Inventory:
    """What one snapshot of the catalog says should be on disk."""

    uses: dict[Content, list[str]]  # each file, with the names of the versions that use it
    known_objects: set[str]  # those files, and the ones in the trash
    damaged_rows: list[str]  # a sentence for each


def problems(store: Store) -> list[str]:
    """A sentence for each problem. What is pruned or published meanwhile is not taken for one."""
    if problem := missing_cache(store):
        return [problem]
    found, before = store.read(lambda catalog: (catalog.problems(), _inventory(catalog)))
    suspects = [content for content in before.uses if _fault(store, content)]
    try:
        strays = _strays(store, before.known_objects)
    except OSError as error:
        raise store.folder.error(error) from error

    after = store.read(_inventory)
    found += after.damaged_rows
    for content in suspects:
        if fault := _fault(store, content):
            found += [f"{use}: objects/{content.name} {fault}" for use in after.uses.get(content, [])]
    strays = {name for name in strays - after.known_objects if os.path.exists(store.objects.path(name))}
    return found + [f"objects/{name!r} {STRAY}" for name in sorted(strays)]


def remove_strays(store: Store) -> list[str]:
    """Delete the files in `objects/` that no row names, and return their names."""

    def remove_all(transitions: Transitions) -> list[str]:
        if transitions.catalog.problems():
            advice = "restore a backup's whole folder; `check` lists the damage"
            raise CacheError("no file was removed, since the catalog is damaged and may have lost rows", advice=advice)
        strays = sorted(_strays(store, transitions.catalog.known_objects()))
        for name in strays:
            remove(store.objects.path(name))
        return strays

    require_cache(store)
    return store.write(remove_all, durable=False)


def require_cache(store: Store) -> None:
    if problem := missing_cache(store):
        raise CacheError(problem)


def missing_cache(store: Store) -> str:
    """A message if the folder holds no cache. Most calls take such a folder for an empty cache."""
    try:
        if {sqlite.FILE, sqlite.MOVED}.intersection(names(store.folder.path)) or names(store.folder.objects):
            return ""
    except OSError as error:
        raise store.folder.error(error) from error
    return f"there is no cache at {store.folder.path!r}; check `feed_cache`, and that its disk is mounted"


def _strays(store: Store, known_objects: set[str]) -> set[str]:
    """A file in a journal is not a stray: its row is about to be committed, or a clean-up will delete it."""
    unknown = set(names(store.folder.objects)) - known_objects
    unknown -= journal.read(store.folder, names(store.folder.work))
    return {name for name in unknown if not os.path.isdir(store.objects.path(name))}  # such as lost+found


def _inventory(catalog: Catalog) -> Inventory:
    uses: dict[Content, list[str]] = {}
    damaged_rows = []
    for feed_id, version in catalog.all_versions():
        if version:
            uses.setdefault(version.content, []).append(f"feed {feed_id!r} v{version.number}")
        else:
            damaged_rows.append(f"feed {feed_id!r}: a version's row in the catalog is damaged, so it can't be read")
    for feed in catalog.all_feeds():
        if feed.damaged:
            damaged_rows.append(str(damaged(feed.feed_id)))
        if feed.held:
            uses.setdefault(feed.held.content, []).append(f"feed {feed.feed_id!r}, held")
    return Inventory(uses, catalog.known_objects(), sorted(damaged_rows))


def _fault(store: Store, content: Content) -> str:
    try:
        with io.FileIO(store.objects.path(content.name)) as file:
            return "" if md5_of(file.fileno()) == content.checksum else "is damaged"
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"

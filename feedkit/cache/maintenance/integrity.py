"""Looks for damage in a cache, and removes the files that no row names. It runs on the caller's thread."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from feedkit.cache.catalog.feeds import Catalog, damaged
from feedkit.cache.db import sqlite
from feedkit.cache.db.base import parts
from feedkit.cache.files import journal
from feedkit.cache.files.chains import ChainReader, Unusable
from feedkit.cache.files.folder import names
from feedkit.cache.files.objects import Objects, md5_of
from feedkit.cache.store import Store
from feedkit.cache.transitions import Transitions
from feedkit.errors import CacheError
from feedkit.feed_state import Content

STRAY = "belongs to no version"
FEEDS_AT_ONCE = 200


def problems(store: Store) -> list[str]:
    """A sentence for each problem. What is pruned, packed or published meanwhile is not taken for one."""
    if problem := missing_cache(store):
        return [problem]
    found, feed_ids, known = store.read(lambda one: (one.problems(), one.feed_ids_in_any_table(), one.known_objects()))
    try:
        for page in parts(feed_ids, FEEDS_AT_ONCE):
            found += _problems_of_feeds(store, page)
        strays = _strays(store, known)
        if strays:
            strays &= _strays(store, store.read(Catalog.known_objects))
    except OSError as error:
        raise store.folder.error(error) from error
    return found + [f"objects/{name!r} {STRAY}" for name in sorted(strays)]


def _problems_of_feeds(store: Store, feed_ids: Sequence[str]) -> list[str]:
    """A fault counts only if a second look, after a second snapshot, finds it too."""
    uses, damaged_rows = store.read(partial(_uses, feed_ids))
    if suspects := _faults(store.objects, uses):
        uses, damaged_rows = store.read(partial(_uses, feed_ids))
        suspects = _faults(store.objects, [one for one in uses if one in suspects])
    if suspects:
        uses = store.read(partial(_uses, feed_ids))[0]
    return damaged_rows + [f"{use}: {fault}" for one, fault in suspects.items() for use in uses.get(one, [])]


def remove_strays(store: Store) -> list[str]:
    """Delete the files in `objects/` that no row names, and return their names."""

    def remove_all(transitions: Transitions) -> list[str]:
        if transitions.catalog.problems():
            advice = "restore a backup's whole folder; `check` lists the damage"
            raise CacheError("no file was removed, since the catalog is damaged and may have lost rows", advice=advice)
        strays = sorted(_strays(store, transitions.catalog.known_objects()))
        for name in strays:
            store.objects.remove_file(name)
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
    return store.objects.other_files(known_objects) - journal.read(store.folder, names(store.folder.work))


class _NeededFile(NamedTuple):
    content: Content
    is_plain: bool  # it must be, as it is a newest version or is held


def _uses(feed_ids: Sequence[str], catalog: Catalog) -> tuple[dict[_NeededFile, list[str]], list[str]]:
    """Each object, newest first, with the names of the versions that use it; and a sentence for each damaged row."""
    uses: dict[_NeededFile, list[str]] = {}
    damaged_rows = []
    catalog.load(feed_ids)
    for feed in map(catalog.feed, feed_ids):
        name, versions = f"feed {feed.feed_id!r}", catalog.versions(feed.feed_id)
        if feed.damaged:
            damaged_rows.append(str(damaged(feed.feed_id)))
        problem = f"{name}: a version's row in the catalog is damaged, so it can't be read"
        damaged_rows += [problem] * (catalog.count_versions(feed.feed_id) - len(versions))
        if feed.held:
            uses.setdefault(_NeededFile(feed.held.content, True), []).append(f"{name}, held")
        for version in versions:
            uses.setdefault(_NeededFile(version.content, version == feed.newest), []).append(
                f"{name} v{version.number}"
            )
    return uses, damaged_rows


def _faults(objects: Objects, files: Iterable[_NeededFile]) -> dict[_NeededFile, Unusable]:
    with closing(objects.chain_reader()) as chains:
        return {one: fault for one in files if (fault := _fault(objects, chains, one))}


def _fault(objects: Objects, chains: ChainReader, needed: _NeededFile) -> Unusable | None:
    content = needed.content
    if needed.is_plain or not objects.has_packed_file(content.name):
        return objects.plain_fault(content)
    try:
        with chains.unpack(content.name, content) as copy:
            return None if md5_of(copy.fileno()) == content.checksum else Unusable(content.name)
    except Unusable as error:
        return error

"""Copies a cache into another folder while downloads run, for `FeedCache.backup`. It runs on the caller's thread.

Feeds don't depend on each other, so they are copied a page at a time: first their files, then their rows. The backup
is thus a sound cache at every moment. It only reads the source, and its own catalog is always SQLite.
"""

from __future__ import annotations

import fcntl
import io
import itertools
import logging
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import attrs

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.db.base import parts
from feedkit.cache.db.sqlite import Sqlite
from feedkit.cache.files import folder
from feedkit.cache.files.objects import readable_blocks
from feedkit.cache.files.staging import stage
from feedkit.cache.maintenance import integrity
from feedkit.cache.maintenance.packing import update_row_from_files
from feedkit.cache.store import BACKUP_MARK, Store
from feedkit.cache.transitions import Transitions
from feedkit.errors import CacheError
from feedkit.feed_state import Content, Feed, SourceCheck, Version
from feedkit.status import BackupReport

FEEDS_AT_ONCE = 200
MOST_NAMED = 5  # problems in one error message
OTHER_FOLDER = "back up to a new folder"

log = logging.getLogger("feedkit")


@attrs.define
class _StoredFeed:
    """All of one feed's rows, from one snapshot."""

    feed: Feed
    versions: list[Version]  # newest first
    attempts: list[Any]
    events: list[Any]

    def files(self) -> list[Content]:
        """The held and the newest one come first."""
        return [*self.current_files(), *(version.content for version in self.versions[1:])]

    def current_files(self) -> list[Content]:
        return [one.content for one in (self.feed.held, *self.versions[:1]) if one]

    def add_older(self, backed_up: list[Version]) -> None:
        """Keep these versions, though the cache has pruned them: they may be the feed's last sound ones."""
        self.versions = sorted({*self.versions, *backed_up}, key=lambda version: version.number, reverse=True)

    def leave_out(self, missing: set[Content]) -> None:
        self.versions = [version for version in self.versions if version.content not in missing]
        if self.feed.held and self.feed.held.content in missing:
            self.feed.held = None
        if self.feed.newest and self.feed.newest.content in missing:
            self.feed.newest, self.feed.check = next(iter(self.versions), None), SourceCheck()


def back_up(source: Store, path: str) -> BackupReport:
    integrity.require_cache(source)
    salt, feed_ids = source.read(lambda catalog: (catalog.salt, catalog.feed_ids()))
    target = Store(path, None)
    try:
        with _locked_for_backup(source, target, salt), closing(target.database):
            return _Backup(source, target).run(salt, feed_ids)
    except OSError as error:
        reason = error.strerror or error
        raise CacheError(
            f"the backup in {path!r} failed ({reason})", advice="check its free space and permissions"
        ) from error


@contextmanager
def _locked_for_backup(source: Store, target: Store, salt: str) -> Iterator[None]:
    """Take a new or empty folder, or an earlier backup of this cache. Any other folder holds somebody's data."""
    path = target.folder.path
    if os.path.commonpath([real := os.path.realpath(source.folder.path), os.path.realpath(path)]) == real:
        raise CacheError(f"{path!r} is in the cache itself", advice="back up to a folder outside of it")
    os.makedirs(path, stat.S_IRWXU, exist_ok=True)
    others = set(folder.names(path)) - {"lost+found"}
    refusal = CacheError(
        f"{path!r} holds other files, another cache, or a backup that a manager has used", advice=OTHER_FOLDER
    )
    if others and BACKUP_MARK not in others:
        raise refusal
    if not others:  # so that a refusal leaves nothing behind
        _give_access_of_cache(source, target)
    with io.FileIO(target.folder.create(f"{path}/{BACKUP_MARK}", flags=os.O_RDWR), "r+") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CacheError(f"another backup into {path!r} is running", advice="wait for it", transient=True) from None
        if others <= {BACKUP_MARK} and not os.fstat(mark.fileno()).st_size:
            folder.write(mark.fileno(), salt.encode())
            folder.sync(mark.fileno())
        elif mark.read() != salt.encode():
            raise refusal
        if others:
            _give_access_of_cache(source, target)
        try:
            yield
        finally:  # without the setgid bit, the new files have this user's group
            folder.copy_access(source.folder.path, path, with_contents=True)


def _give_access_of_cache(source: Store, target: Store) -> None:
    path = target.folder.path
    try:
        has_group = folder.copy_access(source.folder.path, path)
    except PermissionError:
        problem = f"{path!r} is another user's, and does not have the cache's mode and group"
        raise CacheError(problem, advice=f"have its owner set those, or {OTHER_FOLDER}") from None
    if not has_group:
        log.warning("the backup in %r lacks the cache's group, as this user is not in it; set it after a restore", path)


class _Backup:
    def __init__(self, source: Store, target: Store) -> None:
        self._source, self._target = source, target
        self._report: BackupReport = {"feeds": 0, "versions": 0, "copied": 0, "copied_bytes": 0}
        self._problems: list[str] = []
        self._had_ids = set(target.read(Catalog.feed_ids_in_any_table))
        self._unsynced: list[str] = []  # the objects of this page that were copied as plain files
        self._packed: set[str] = set()  # the objects of this page whose packed files are verified, with all their bases

    def run(self, salt: str, feed_ids: list[str]) -> BackupReport:
        target = self._target
        self._require_not_ahead()
        # With the same salt, the fingerprints still fit, so cooldowns and validators survive a restore.
        target.write(lambda transitions: transitions.catalog.execute("UPDATE meta SET salt = ?", [salt]))
        target.folder.prepare()
        for page in parts(feed_ids, FEEDS_AT_ONCE):
            snapshots = self._source.read(partial(_read_feeds, page))
            copied = [self._copy_files(feed_id, stored) for feed_id, stored in zip(page, snapshots, strict=True)]
            target.objects.sync_with_files(self._unsynced)
            self._unsynced.clear()
            target.write(partial(self._write_rows, page, [stored for stored in copied if stored]))
            self._packed.clear()
        target.clean_up([f"work/{name}" for name in folder.names(target.folder.work)])
        integrity.remove_strays(target)  # a backup that was killed may have left some
        assert isinstance(target.database, Sqlite)
        target.database.checkpoint()  # somebody may restore the catalog's file without its write-ahead log
        if self._problems:
            named = "; ".join(self._problems[:MOST_NAMED])
            raise CacheError(f"backed up everything except what is damaged in the cache, which `check` lists: {named}")
        return self._report

    def _require_not_ahead(self) -> None:
        """A cache whose catalog was restored or cut back must not take the backup's later versions with it."""
        for page in parts(self._target.read(Catalog.feed_ids), FEEDS_AT_ONCE):
            read = partial(_read_feeds, page)
            for backed_up, stored in zip(self._target.read(read), self._source.read(read), strict=True):
                if backed_up and stored and _is_ahead(backed_up, stored):
                    problem = f"has versions of feed {backed_up.feed.feed_id!r} that the cache's catalog does not know"
                    advice = f"restore from it, or, if the cache was restored on purpose, {OTHER_FOLDER}"
                    raise CacheError(f"the backup in {self._target.folder.path!r} {problem}", advice=advice)

    def _copy_files(self, feed_id: str, stored: _StoredFeed | None) -> _StoredFeed | None:
        """Returns the rows whose files the backup now has. None keeps the rows that it had before."""
        while stored:
            missing = {content for content in dict.fromkeys(stored.files()) if not self._copy(content, stored)}
            if not missing:
                break
            [now] = self._source.read(partial(_read_feeds, [feed_id]))
            still_named = missing.intersection(now.files()) if now else missing
            damaged = {content for content in still_named if not self._copy(content, now or stored)}
            pruned = missing - still_named
            if pruned.intersection(stored.current_files()):  # the feed has moved on, so take its present state
                stored = now
                continue
            self._problems += [f"feed {feed_id!r}, objects/{content.name}" for content in damaged]
            if stored.feed.newest and stored.feed.newest.content in damaged:
                stored.add_older(self._target.read(lambda catalog: catalog.versions(feed_id)))
            stored.leave_out(pruned | damaged)
            break
        if not stored:
            self._problems.append(f"feed {feed_id!r}, its row in the catalog")
        elif stored.feed.stored:
            self._report["feeds"] += 1
            self._report["versions"] += len(stored.versions)
        return stored

    def _copy(self, content: Content, stored: _StoredFeed) -> bool:
        """Make sure that the backup has this object, and if it can be, packed as it is in the cache.

        False if the cache has no sound file of it either.
        """
        target = self._target.objects
        if content in stored.current_files():
            if any(version.content == content for version in stored.versions[1:]):
                self._copy_packed(content.name)
            return _opens(target.open_sound(content)) or self._copy_plain(content)
        return (
            self._copy_packed(content.name)
            or _opens(target.open_sound(content) or target.open_unpacked(content))
            or self._copy_plain(content)
        )

    def _copy_packed(self, name: str) -> bool:
        """Each base is copied before its patch, so that all that the backup had stays readable."""
        source = self._source.objects
        missing = list(itertools.takewhile(lambda link: link not in self._packed, source.chain(name)))
        for link in reversed(missing):
            copied = self._target.objects.copy_packed(source, link, self._new_path(), self._packed)
            if copied is None:
                return False
            self._packed.add(link)
            self._report["copied"] += bool(copied)
            self._report["copied_bytes"] += copied
        return True

    def _copy_plain(self, content: Content) -> bool:
        try:
            original = self._source.objects.open(content)
        except OSError:
            return False
        if not original:
            return False
        objects = self._target.objects
        with original:
            staged = stage(
                readable_blocks(original, content.size), objects, self._new_path(), None, lambda: None, syncs=False
            )
        assert staged
        if staged.content != Content(content.checksum, content.size, content.crc):
            staged.discard()
            return False
        objects.place_plain(staged.path, content.name)  # after a power cut, the next run finds it unsound
        self._unsynced.append(content.name)
        self._report["copied"] += 1
        self._report["copied_bytes"] += content.size
        return True

    def _new_path(self) -> str:
        return f"{self._target.folder.work}/backup.{os.urandom(8).hex()}"

    def _write_rows(self, feed_ids: Sequence[str], feeds: list[_StoredFeed], transitions: Transitions) -> None:
        catalog, objects = transitions.catalog, transitions.objects
        for stored in feeds:
            write = catalog.replace_feed if stored.feed.feed_id in self._had_ids else catalog.add_feed
            write(stored.feed, stored.versions, stored.attempts, stored.events)
        catalog.flush()
        names = {content.name for stored in feeds for content in stored.files()}
        for feed_id in set(feed_ids) - {stored.feed.feed_id for stored in feeds}:  # these keep their earlier rows
            names |= {version.content.name for version in catalog.versions(feed_id)}
        for name in names | self._packed:
            if objects.has_packed_file(name):
                pack, has_file = update_row_from_files(catalog, objects, name), bool(objects.plain_stamp(name))
                # Only a packed file that this run has verified may replace the plain one.
                keeps_plain = has_file and (name not in self._packed or catalog.needs_plain(name))
                catalog.set_pack(name, attrs.evolve(pack, has_plain=keeps_plain))
                catalog.trash([name] if has_file else [])


def _opens(file: io.FileIO | None) -> bool:
    if file:
        file.close()
    return file is not None


def _is_ahead(backed_up: _StoredFeed, stored: _StoredFeed) -> bool:
    """Version numbers only grow, also across `forget`, and each keeps its content."""
    contents = {version.number: version.content for version in stored.versions}
    differs = any(contents.get(version.number, version.content) != version.content for version in backed_up.versions)
    return differs or backed_up.feed.versions > stored.feed.versions


def _read_feeds(feed_ids: Sequence[str], catalog: Catalog) -> list[_StoredFeed | None]:
    """None stands for a feed with a damaged row."""
    catalog.load(feed_ids)
    versions = catalog.versions_of(feed_ids)
    attempts, events = catalog.attempts.stored_rows(feed_ids), catalog.events.stored_rows(feed_ids)
    found: list[_StoredFeed | None] = []
    for feed_id in feed_ids:
        feed = catalog.feed(feed_id)
        # A backup has no readers, so the versions that were kept for them may be pruned there.
        feed.claim, feed.pruned, feed.queued_up_to = None, 0, 0
        found.append(None if feed.damaged else _StoredFeed(feed, versions[feed_id], attempts[feed_id], events[feed_id]))
    return found

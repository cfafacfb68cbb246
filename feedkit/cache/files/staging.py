"""Arriving bytes become a durable file in `work/`, unless they turn out to be the stored version.

A worker thread stages the file. The commit thread moves it into the store, under the catalog's write lock.
"""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import attrs

from feedkit._util.deflate import zlib
from feedkit._util.threads import Checkpoint, HelperThread
from feedkit.cache.files import folder
from feedkit.cache.files.journal import JournalWriter
from feedkit.cache.files.objects import Objects, blocks, stamp
from feedkit.feed_state import Content

HASH_ON_HELPER_FROM = 1 << 20
COMPARE_EARLY_FROM = 1 << 16
SYNC_EVERY = 8 << 20


@attrs.define
class Staged:
    """A complete file that is not in the store yet. Whoever holds it must `discard` it in the end."""

    objects: Objects
    path: str
    content: Content
    existing_stamp: str = ""  # of the stored file that had this name when it was last looked for
    duplicate: bool = False  # that stored file holds the same bytes
    _was_packed: bool = False  # that name had a packed file then

    def compare_with_stored_early(self) -> None:
        """Spare `place` from comparing a large file with a stored one while it holds the write lock."""
        if self.content.size >= COMPARE_EARLY_FROM or self.objects.has_packed_file(self.content.checksum):
            self._find_name()

    def _find_name(self) -> None:
        name, self.existing_stamp, self.duplicate = self.objects.name_for(self.path, self.content.checksum)
        self.content, self._was_packed = attrs.evolve(self.content, name=name), self.objects.has_packed_file(name)

    def place(self, journal: JournalWriter, owner: str) -> tuple[Content, str]:
        """Move it into the store, and return its stamp too. The caller holds the write lock, and syncs the folder."""
        objects = self.objects
        is_newly_packed = not self.duplicate and not self._was_packed and objects.has_packed_file(self.content.name)
        if is_newly_packed or objects.plain_stamp(self.content.name) != self.existing_stamp:
            self._find_name()
        if not self.duplicate:
            if not self.existing_stamp:  # otherwise it repairs a file that was there before this download
                journal.note(owner, self.content.name)
            objects.place_plain(self.path, self.content.name)
            self.path = ""
        # If the commit fails and is tried again, the file is already in place.
        self.existing_stamp, self.duplicate = objects.plain_stamp(self.content.name), True
        objects.remember_sound(self.content, self.existing_stamp)
        return self.content, self.existing_stamp

    def is_lost(self) -> bool:
        """Whether it was placed by a commit that failed, and another process has since deleted or replaced it."""
        return not self.path and self.objects.plain_stamp(self.content.name) != self.existing_stamp

    def discard(self) -> None:
        if self.path:
            with suppress(OSError):  # it is cleaned up once its owner has gone
                os.unlink(self.path)


def stage(
    chunks: Iterable[bytes],
    objects: Objects,
    path: str,
    newest: Content | None,
    checkpoint: Checkpoint,
    on_write: Callable[[bytes], None] = lambda chunk: None,
    *,
    syncs: bool = True,
) -> Staged | None:
    """Write `chunks` to `path`; but while they equal `newest`, write and hash nothing. None if they all do.

    `on_write` gets each chunk of the new file, so it is never called for an unchanged feed.
    """
    rest = iter(chunks)
    if not newest or not (stored := objects.open_plain(newest)):
        return _write(rest, objects, path, on_write, syncs)
    with stored:
        fd, same, crc = stored.fileno(), 0, 0
        seen = stamp(fd)
        for chunk in rest:
            if os.pread(fd, len(chunk), same) != chunk:
                rest = itertools.chain([chunk], rest)
                break
            same += len(chunk)
            crc = zlib.crc32(chunk, crc)
        else:
            if (same, crc) == (newest.size, newest.crc):
                objects.remember_sound(newest, seen)
                return None
        return _write(itertools.chain(blocks(fd, same, checkpoint), rest), objects, path, on_write, syncs)


def _write(
    chunks: Iterator[bytes], objects: Objects, path: str, on_write: Callable[[bytes], None], syncs: bool
) -> Staged:
    """MD5 is the slowest step, so it runs on a second thread. A third syncs the file as it grows."""
    md5 = hashlib.md5(usedforsecurity=False)
    size = crc = 0
    try:
        fd = objects.folder.create(path, bits=0o444)
        try:
            with HelperThread(md5.update, depth=8) as hasher, HelperThread(os.fsync, depth=1) as syncer:
                for chunk in chunks:
                    (md5.update if size < HASH_ON_HELPER_FROM else hasher.put)(chunk)
                    on_write(chunk)
                    folder.write(fd, chunk)
                    crc = zlib.crc32(chunk, crc)
                    size += len(chunk)
                    if size % SYNC_EVERY < len(chunk):
                        syncer.put(fd, wait=False)
                if syncs:
                    folder.sync(fd)
        finally:
            os.close(fd)
    except BaseException:
        with suppress(OSError):
            os.unlink(path)
        raise
    return Staged(objects, path, Content(md5.hexdigest(), size, crc))

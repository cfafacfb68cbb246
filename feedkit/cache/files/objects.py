"""The object store: immutable files named by their MD5. Any thread may use it."""

from __future__ import annotations

import hashlib
import io
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from feedkit._util.deflate import zlib
from feedkit.cache.files.folder import Folder
from feedkit.feed_state import Content

BLOCK = 1 << 18
# A smaller file is verified at every use, which costs less than remembering it.
REMEMBER_FROM = 1 << 16
REMEMBER_MOST = 4096


def blocks(fd: int, end: int, checkpoint: Callable[[], None] = lambda: None) -> Iterator[bytes]:
    """A file's first `end` bytes, without moving its position."""
    for offset in range(0, end, BLOCK):
        checkpoint()
        yield os.pread(fd, min(BLOCK, end - offset), offset)


def stamp(file: int | str) -> str:
    """Changes with any write to the file, or its replacement. Empty if there is none."""
    try:
        found = os.stat(file)
    except FileNotFoundError:
        return ""
    return f"{found.st_ino}-{found.st_size}-{found.st_ctime_ns}"


def md5_of(fd: int) -> str:
    md5 = hashlib.md5(usedforsecurity=False)
    for block in blocks(fd, os.fstat(fd).st_size):
        md5.update(block)
    return md5.hexdigest()


class Objects:
    """Safe from any thread. Only a holder of the catalog's write lock adds or removes a file."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._sound: dict[str, str] = {}

    def path(self, name: str) -> str:
        return f"{self.folder.objects}/{name}"

    def present(self, content: Content) -> bool:
        """Whether the file can be found and has its size. If not, a download repairs it or reports the cause."""
        try:
            return os.stat(self.path(content.name)).st_size == content.size
        except OSError:
            return False

    def open(self, content: Content) -> io.FileIO | None:
        """The file, unverified; None if it is missing or has the wrong size."""
        with suppress(FileNotFoundError):
            file = io.FileIO(self.path(content.name))
            if os.fstat(file.fileno()).st_size == content.size:
                return file
            file.close()
        return None

    def open_sound(self, content: Content, checkpoint: Callable[[], None] = lambda: None) -> io.FileIO | None:
        """The file, or None if it is missing or damaged. A large one is read once per stamp."""
        if not (file := self.open(content)):
            return None
        try:
            seen = stamp(file.fileno())
            if self._sound.get(content.name) == seen:
                return file
            crc = 0
            for block in blocks(file.fileno(), content.size, checkpoint):
                crc = zlib.crc32(block, crc)
            if crc == content.crc:
                self.remember_sound(content, seen)
                return file
        except BaseException:
            file.close()
            raise
        file.close()
        return None

    def remember_sound(self, content: Content, seen: str) -> None:
        if content.size >= REMEMBER_FROM:
            if len(self._sound) >= REMEMBER_MOST:
                self._sound.clear()
            self._sound[content.name] = seen

    def name_for(self, path: str, checksum: str) -> tuple[str, str, bool]:
        """Where the file at `path` belongs: the name, that name's stamp, and whether it holds these bytes."""
        for name in itertools.chain([checksum], (f"{checksum}-{n}" for n in itertools.count(2))):
            try:
                stored = io.FileIO(self.path(name))
            except FileNotFoundError:
                return name, "", False
            with stored, io.FileIO(path) as new:
                seen = stamp(stored.fileno())
                if _equal(stored.fileno(), new.fileno()):
                    return name, seen, True
                if md5_of(stored.fileno()) != checksum:  # damaged, not a collision: replace it
                    return name, seen, False
        raise AssertionError


def _equal(one: int, other: int) -> bool:
    size = os.fstat(one).st_size
    return size == os.fstat(other).st_size and all(map(bytes.__eq__, blocks(one, size), blocks(other, size)))

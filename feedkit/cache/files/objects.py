"""The object store: contents that never change, named by their MD5. Only this folder knows where and how one is stored.

An object has a plain file, a packed one, or both. A packed file names its base itself, so reading needs no catalog.
Any thread may use this module.
"""

from __future__ import annotations

import hashlib
import io
import itertools
import os
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

from feedkit._util.deflate import zlib
from feedkit._util.threads import Checkpoint, HelperThread
from feedkit.cache.files import folder as files
from feedkit.cache.files import packed
from feedkit.cache.files.chains import ChainReader, Unusable
from feedkit.cache.files.folder import Folder
from feedkit.cache.files.packed import SUFFIX, DamagedPack
from feedkit.feed_state import Content

BLOCK = 1 << 18
# A smaller file is verified at every use, which costs less than remembering it.
REMEMBER_FROM = 1 << 16
REMEMBER_MOST = 4096
SYNC_THREADS = 16


class PackedFile(NamedTuple):
    base: str | None
    size: int


def blocks(fd: int, end: int, checkpoint: Checkpoint = lambda: None) -> Iterator[bytes]:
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
    """Safe from any thread. Only a holder of the catalog's write lock adds, replaces or removes a file."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._sound: dict[str, str] = {}

    def _path(self, name: str) -> str:
        return f"{self.folder.objects}/{name}"

    # Reading

    def open(self, content: Content, checkpoint: Checkpoint = lambda: None) -> io.FileIO | None:
        """The plain file, unverified, or else an unpacked copy. None if there is neither."""
        return self.open_plain(content) or self.open_unpacked(content, checkpoint)

    def present(self, content: Content) -> bool:
        """Whether the plain file can be found and has its size. If not, a download repairs it or reports the cause."""
        try:
            return os.stat(self._path(content.name)).st_size == content.size
        except OSError:
            return False

    def plain_stamp(self, name: str) -> str:
        return stamp(self._path(name))

    def open_plain(self, content: Content) -> io.FileIO | None:
        """The plain file, unverified; None if it is missing or has the wrong size."""
        with suppress(FileNotFoundError):
            file = io.FileIO(self._path(content.name))
            if os.fstat(file.fileno()).st_size == content.size:
                return file
            file.close()
        return None

    def open_sound(self, content: Content, checkpoint: Checkpoint = lambda: None) -> io.FileIO | None:
        """The plain file, or None if it is missing or damaged. A large one is read once per stamp."""
        if not (file := self.open_plain(content)):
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

    def open_unpacked(self, content: Content, checkpoint: Checkpoint = lambda: None) -> io.FileIO | None:
        """A verified, temporary copy from the packed file. None if that or a base is missing or damaged."""
        with closing(self.chain_reader(checkpoint)) as chains, suppress(Unusable):
            return chains.unpack(content.name, content)
        return None

    def chain_reader(self, checkpoint: Checkpoint = lambda: None, *, for_writer: bool = False) -> ChainReader:
        """A writer unpacks on the cache's own disk, which is made for files of this size."""
        return ChainReader(
            lambda name: io.FileIO(self._path(name)), checkpoint, self.folder.work if for_writer else None
        )

    def open_verified(self, content: Content, chains: ChainReader) -> io.FileIO:
        """The bytes from either file. Raises Unusable."""
        if file := self.open_sound(content, chains.checkpoint):
            return file
        if not self.has_packed_file(content.name):
            raise self.plain_fault(content) or Unusable(content.name)
        return chains.unpack(content.name, content)

    def plain_fault(self, content: Content) -> Unusable | None:
        """Reads all of the plain file."""
        try:
            with io.FileIO(self._path(content.name)) as file:
                return None if md5_of(file.fileno()) == content.checksum else Unusable(content.name)
        except OSError as error:
            return Unusable(content.name, error)

    # Packed files

    def open_packed(self, name: str) -> io.FileIO:
        return io.FileIO(self._path(name + SUFFIX))

    def packed_file(self, name: str) -> PackedFile | None:
        """None if there is none, or its start is damaged."""
        with suppress(FileNotFoundError, DamagedPack), self.open_packed(name) as file:
            return PackedFile(packed.base_of(file.fileno()), os.fstat(file.fileno()).st_size)
        return None

    def chain(self, name: str) -> Iterator[str]:
        """The object, its base, that one's base, and so on. It ends with a whole one, unless something is damaged."""
        seen: set[str] = set()
        link: str | None = name
        while link and link not in seen:
            seen.add(link)
            yield link
            link = found.base if (found := self.packed_file(link)) else None

    def write_packed(
        self,
        path: str,
        content: Content,
        source: int,
        base: tuple[str, int] | None,
        checkpoint: Checkpoint,
        *,
        md5: bool,
    ) -> bool:
        """Make a durable packed file, to be placed later. `base` is a name, and a descriptor of its plain bytes.

        Returns whether the file gives back the content's size and CRC, and if asked, its MD5.
        """
        digest, size, crc = hashlib.md5(usedforsecurity=False), 0, 0

        def read_back(segments: Iterable[bytes]) -> None:
            nonlocal size, crc
            for segment in segments:
                size, crc = size + len(segment), zlib.crc32(segment, crc)
                digest.update(segment if md5 else b"")

        with suppress(DamagedPack), self._new_draft(path) as draft, io.FileIO(path) as written:
            segments = packed.unpack(content.name, written.fileno(), base and base[1])
            # A second thread reads one frame back while the next is compressed, which saves a quarter of the time.
            with HelperThread(read_back, depth=2) as reader:
                for number, frame in enumerate(packed.pack(content.name, source, base)):
                    checkpoint()
                    files.write(draft.fileno(), frame)
                    if number:  # the last one is read below, so that a small file needs no thread
                        reader.put(itertools.islice(segments, 1))
            files.sync(draft.fileno())
            read_back(segments)
            return (size, crc) == (content.size, content.crc) and (not md5 or digest.hexdigest() == content.checksum)
        return False

    def copy_packed(self, source: Objects, name: str, path: str, bases: Container[str]) -> int | None:
        """Take another store's packed file, by way of `path`, unless this store has the same. Returns the bytes copied.

        None if it is missing or damaged there, or its base is not one of `bases`.
        """
        try:
            original = source.open_packed(name)
        except OSError:
            return None
        with original, suppress(DamagedPack):
            size = os.fstat(original.fileno()).st_size
            if (base := packed.base_of(original.fileno())) and base not in bases:
                return None
            if self.packed_file(name) == (base, size):
                with suppress(DamagedPack), self.open_packed(name) as own:
                    packed.verify(name, own.fileno())
                    return 0
            with self._new_draft(path) as draft:
                for block in readable_blocks(original, size):
                    files.write(draft.fileno(), block)
                files.sync(draft.fileno())
            try:
                with io.FileIO(path) as draft:
                    packed.verify(name, draft.fileno())
                self.place_packed(path, name)
            finally:
                files.remove(path)
            return size
        return None

    def _new_draft(self, path: str) -> io.FileIO:
        return io.FileIO(self.folder.create(path, bits=0o444), "w")

    # Adding and removing

    def name_for(self, path: str, checksum: str) -> tuple[str, str, bool]:
        """Where the file at `path` belongs: the name, its plain file's stamp, and whether that holds these bytes."""
        for name in itertools.chain([checksum], (f"{checksum}-{n}" for n in itertools.count(2))):
            stored, seen = self._open_unverified(name)
            if not stored:
                return name, "", False
            with stored, io.FileIO(path) as new:
                if _equal(stored.fileno(), new.fileno()):
                    return name, seen, bool(seen)
                if md5_of(stored.fileno()) != checksum:  # damaged, not a collision: replace it
                    return name, seen, False
        raise AssertionError

    def _open_unverified(self, name: str) -> tuple[io.FileIO | None, str]:
        """The plain file with its stamp, or else an unpacked copy without one."""
        with suppress(FileNotFoundError):
            file = io.FileIO(self._path(name))
            return file, stamp(file.fileno())
        if self.has_packed_file(name):
            with closing(self.chain_reader(for_writer=True)) as chains, suppress(Unusable):
                return chains.unpack(name), ""
        return None, ""

    def has_packed_file(self, name: str) -> bool:
        return os.access(self._path(name + SUFFIX), os.F_OK)

    def place_plain(self, path: str, name: str) -> None:
        os.replace(path, self._path(name))

    def place_packed(self, path: str, name: str) -> None:
        os.replace(path, self._path(name + SUFFIX))

    def sync(self) -> None:
        """Make the files that were placed survive a power cut."""
        files.sync_path(self.folder.objects)

    def sync_with_files(self, names: list[str]) -> None:
        """Also these plain files. Once all are written, several threads sync them in half of the time."""

        def sync_some(first: int) -> None:
            for name in names[first::SYNC_THREADS]:
                files.sync_path(self._path(name))

        with ThreadPoolExecutor(SYNC_THREADS) as pool:
            list(pool.map(sync_some, range(min(len(names), SYNC_THREADS))))
        self.sync()

    def remove_plain(self, name: str) -> None:
        self.remove_file(name)

    def remove_packed(self, name: str) -> None:
        self.remove_file(name + SUFFIX)

    def other_files(self, known: set[str]) -> set[str]:
        """The names of the files that belong neither to these objects nor to their bases."""
        listed = files.names(self.folder.objects)
        others = {name for name in listed if name.removesuffix(SUFFIX) not in known}
        if others:  # after an older catalog was restored, only the files know their bases
            needed: set[str] = set()
            for name in (name.removesuffix(SUFFIX) for name in listed if name not in others and name.endswith(SUFFIX)):
                needed.update(itertools.takewhile(lambda link: link not in needed, self.chain(name)))
            others = {name for name in others if name.removesuffix(SUFFIX) not in needed}
        return {name for name in others if os.path.isfile(self._path(name))}  # lost+found is a folder

    def remove_file(self, file_name: str) -> None:
        files.remove(self._path(file_name))


def readable_blocks(file: io.FileIO, size: int) -> Iterator[bytes]:
    """They end at a read error, so that a copy counts as damaged."""
    with suppress(OSError):
        yield from blocks(file.fileno(), size)


def _equal(one: int, other: int) -> bool:
    size = os.fstat(one).st_size
    return size == os.fstat(other).st_size and all(map(bytes.__eq__, blocks(one, size), blocks(other, size)))

"""Unpacks an object into a temporary file, after its base, and that one's base, and so on. Any thread may use it."""

from __future__ import annotations

import io
import itertools
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress

from feedkit._util import descriptors
from feedkit._util.deflate import zlib
from feedkit._util.threads import Checkpoint
from feedkit.cache.files import packed
from feedkit.cache.files.packed import SUFFIX, DamagedPack
from feedkit.errors import CacheError
from feedkit.feed_state import Content


class Unusable(Exception):
    """An object can't be read. The text names the file that is to blame, which may be a base's."""

    def __init__(self, file_name: str, cause: Exception | None = None) -> None:
        is_missing, reason = isinstance(cause, FileNotFoundError), getattr(cause, "strerror", None)
        state = "is missing" if is_missing else f"cannot be read ({reason})" if reason else "is damaged"
        super().__init__(f"objects/{file_name} {state}")


class ChainReader:
    """For one thread. It keeps the last object, so that a feed's versions, newest first, are each unpacked once.

    `open_file` opens a file of the store by its name. The copies go into `folder`, or the system's temporary one.
    """

    def __init__(self, open_file: Callable[[str], io.FileIO], checkpoint: Checkpoint, folder: str | None) -> None:
        self._open_file, self.checkpoint, self._folder = open_file, checkpoint, folder
        self._last: tuple[str, io.FileIO] | None = None
        self._unusable: dict[str, Unusable] = {}

    def close(self) -> None:
        if self._last:
            self._last[1].close()
        self._last = None

    def unpack(self, name: str, content: Content | None = None) -> io.FileIO:
        """A temporary copy from the packed file, verified if `content` is given. Raises Unusable.

        The caller closes it.
        """
        try:
            return self._kept(name, self._unpack(name, content, may_use_plain=True))
        except Unusable:  # a base's plain file may be damaged, or a file may have been packed anew meanwhile
            pass
        try:
            return self._kept(name, self._unpack(name, content, may_use_plain=False))
        except Unusable as error:
            self._unusable[name] = error
            raise

    def _kept(self, name: str, file: io.FileIO) -> io.FileIO:
        self.close()
        self._last = name, io.FileIO(os.dup(file.fileno()))
        return file

    def _unpack(self, name: str, content: Content | None, *, may_use_plain: bool) -> io.FileIO:
        with ExitStack() as cleanup:
            links, base = self._links(name, may_use_plain, cleanup)
            # Two files take turns as the base and the result.
            copies = [cleanup.enter_context(self._temporary_file()) for _ in links[:2]]
            for (link, file), copy in zip(reversed(links), itertools.cycle(copies)):
                size, crc = self._unpack_link(link, file, base, copy.fileno())
                base = copy.fileno()
            if content and (size, crc) != (content.size, content.crc):
                raise Unusable(name + SUFFIX)
            return io.FileIO(os.dup(copy.fileno()))

    def _links(
        self, name: str, may_use_plain: bool, cleanup: ExitStack
    ) -> tuple[list[tuple[str, io.FileIO | None]], int | None]:
        """The objects to unpack, the wanted one first, and a descriptor of the last one's base, if it has one.

        A whole file comes open, since it may be replaced by a patch at any moment.
        """
        links: dict[str, io.FileIO | None] = {}
        while True:
            if name in self._unusable:
                raise self._unusable[name]
            try:
                with ExitStack() as only_a_look:
                    file = only_a_look.enter_context(self._open_file(name + SUFFIX))
                    if (base := packed.base_of(file.fileno())) is None:
                        cleanup.push(only_a_look.pop_all())
                        return [*links.items(), (name, file)], None
                if base in links or base == name:
                    raise DamagedPack
            except (OSError, DamagedPack) as error:
                for patch in list(links)[-1:]:  # damage there may have changed the name of its base
                    self._verify(patch)
                raise _unusable(name, error) from None
            links[name], name = None, base
            if self._last and self._last[0] == name:
                return list(links.items()), self._last[1].fileno()
            if may_use_plain:
                with suppress(OSError):
                    return list(links.items()), cleanup.enter_context(self._open_file(name)).fileno()

    def _verify(self, name: str) -> None:
        try:
            with self._open_file(name + SUFFIX) as file:
                packed.verify(name, file.fileno())
        except (OSError, DamagedPack) as error:
            raise _unusable(name, error) from None

    def _unpack_link(self, name: str, opened: io.FileIO | None, base: int | None, copy: int) -> tuple[int, int]:
        """Write the object's bytes over those in `copy`, and return their size and CRC."""
        size = crc = 0
        try:
            with opened or self._open_file(name + SUFFIX) as file:
                for segment in packed.unpack(name, file.fileno(), base):
                    self.checkpoint()
                    self._write_to_copy(copy, segment, size)
                    size, crc = size + len(segment), zlib.crc32(segment, crc)
        except (OSError, DamagedPack) as error:
            raise _unusable(name, error) from None
        os.ftruncate(copy, size)
        return size, crc

    def _temporary_file(self) -> io.FileIO:
        try:
            return tempfile.TemporaryFile(buffering=0, dir=self._folder)
        except OSError as error:
            raise (error if descriptors.are_to_blame(error) else self._no_room(error)) from None

    def _write_to_copy(self, copy: int, data: bytes, offset: int) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.pwrite(copy, rest, offset + len(data) - len(rest)) :]
        except OSError as error:
            raise self._no_room(error) from None

    def _no_room(self, error: OSError) -> CacheError:
        place = "the cache" if self._folder else "the temporary folder, which TMPDIR can change"
        problem = f"a packed version could not be unpacked ({error.strerror})"
        return CacheError(problem, advice=f"it needs room for two copies in {place}")


def _unusable(name: str, error: Exception) -> Exception:
    """A lack of descriptors says nothing about the file."""
    return error if descriptors.are_to_blame(error) else Unusable(name + SUFFIX, error)

"""The file:// source."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from feedkit.download.sources.base import CHUNK, Ask, Reply
from feedkit.download.sources.pickup import Stat, denied, not_found, pick_up
from feedkit.errors import SourceUnavailable

SOURCE = "file://"


@contextmanager
def fetch(ask: Ask) -> Iterator[Reply | None]:
    with ExitStack() as stack:
        with _explained():
            reply = pick_up(_Local(stack), ask)
        yield reply


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise not_found(SOURCE) from None
    except PermissionError:
        raise denied(SOURCE) from None
    except OSError as error:
        raise SourceUnavailable(f"{SOURCE} cannot be read ({error.strerror}); check the disk", transient=True) from None


class _Local:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._open: io.FileIO | None = None

    def listing(self, folder: str) -> Iterator[tuple[str, None]]:
        with os.scandir(folder) as entries:
            yield from ((entry.name, None) for entry in entries)

    def stat(self, path: str) -> Stat | None:
        """Once the file is open, that one counts: a rename over it does not disturb us."""
        with _explained():
            try:
                found = os.stat(self._open.fileno() if self._open else path)
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ELOOP):  # a link may lead nowhere
                    return None
                raise
        return Stat(found.st_size, found.st_mtime) if stat.S_ISREG(found.st_mode) else None

    def read(self, path: str, offset: int) -> tuple[int, Iterator[bytes]]:
        self._open = self._stack.enter_context(io.FileIO(path))
        self._open.seek(offset)
        return offset, _chunks(self._open)


def _chunks(file: io.FileIO) -> Iterator[bytes]:
    with _explained():
        while chunk := file.read(CHUNK):
            yield chunk

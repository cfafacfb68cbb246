"""The file:// source, which reads a local file. Runs on a worker thread."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from feedkit.download.sources.base import CHUNK, SourceReply, SourceRequest
from feedkit.download.sources.pickup import Stat, denied, not_found, pick_up
from feedkit.errors import SourceUnavailable

SOURCE = "file://"


@contextmanager
def fetch(request: SourceRequest) -> Iterator[SourceReply | None]:
    with ExitStack() as stack:
        with _as_feed_errors():
            reply = pick_up(_LocalFiles(stack), request)
        yield reply


@contextmanager
def _as_feed_errors() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise not_found(SOURCE) from None
    except PermissionError:
        raise denied(SOURCE) from None
    except OSError as error:
        raise SourceUnavailable(
            f"{SOURCE} cannot be read ({error.strerror})", advice="check the disk", transient=True
        ) from None


class _LocalFiles:
    """Implements `pickup.FileAccess` for the local file system."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._file: io.FileIO | None = None

    def listing(self, folder: str) -> Iterator[tuple[str, None]]:
        with os.scandir(folder) as entries:
            yield from ((entry.name, None) for entry in entries)

    def stat(self, path: str) -> Stat | None:
        """Once a file is open, describe that file, so that a rename over its path does not count as a change."""
        with _as_feed_errors():
            try:
                found = os.stat(self._file.fileno() if self._file else path)
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ELOOP):  # a symbolic link may be dangling or circular
                    return None
                raise
        return Stat(found.st_size, found.st_mtime) if stat.S_ISREG(found.st_mode) else None

    def read(self, path: str, offset: int) -> tuple[int, Iterator[bytes]]:
        self._file = self._stack.enter_context(io.FileIO(path))
        self._file.seek(offset)
        return offset, _chunks(self._file)


def _chunks(file: io.FileIO) -> Iterator[bytes]:
    with _as_feed_errors():
        while chunk := file.read(CHUNK):
            yield chunk

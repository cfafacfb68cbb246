"""A file that keeps some disk space back. On a full disk, a call that may free space deletes it for its own commit.

The commit thread makes it at a manager's first commit, and after a publish.
The thread that called `forget`, `forget_reader` or `updates` deletes it, and makes it again.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from feedkit.cache.files.folder import Folder, write
from feedkit.errors import CacheError

T = TypeVar("T")

SIZE = 1 << 20


def keep(folder: Folder, *, as_much_as_fits: bool = False) -> None:
    """Make the file, or complete it. Unless `as_much_as_fits`, a disk that is too full for that is left as it was."""
    path = f"{folder.path}/reserve"
    with suppress(OSError):
        if os.stat(path).st_size >= SIZE:
            return
    with suppress(OSError), io.FileIO(folder.create(path, flags=os.O_WRONLY | os.O_APPEND), "a") as file:
        size = file.tell()
        try:
            write(file.fileno(), os.urandom(max(0, SIZE - size)))  # zeros take no space where files are compressed
        except OSError:
            if not as_much_as_fits:
                file.truncate(size)


def spend_if_needed(folder: Folder, work: Callable[[], T]) -> T:
    """Run `work`, and if the disk may have been too full for it, once more without the reserve."""
    try:
        return work()
    except CacheError as error:
        if error.transient or not _release(folder):
            raise
    try:
        return work()
    finally:
        keep(folder, as_much_as_fits=True)


def _release(folder: Folder) -> bool:
    """Whether there was a reserve to give up."""
    try:
        os.unlink(f"{folder.path}/reserve")
    except OSError:
        return False
    return True
